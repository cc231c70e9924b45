"""Windows along one axis. Every kind of pooling is one of these per pooled axis.

Window ``o`` has the taps ``start[o] + j * step`` for ``j < count[o]``, all of
them inside the input: padding is not a tap. Tables are made on demand, so the
description of a long axis stays small.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

# What the tables of one listed window take, with the temporaries that make them.
WINDOW_BYTES = 128


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def _clip(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))


class Windows(ABC):
    """`outputs` windows over `size` inputs."""

    __slots__ = ()
    size: int
    outputs: int

    @property
    def step(self) -> int:
        """The distance between taps."""
        return 1

    @property
    def slides(self) -> bool:
        """Whether taps are adjacent, and starts and stops never fall."""
        return self.step == 1

    @property
    @abstractmethod
    def longest(self) -> int:
        """A bound on the counts."""

    @property
    def shortest(self) -> int:
        """A bound on the counts from below."""
        return 0

    @abstractmethod
    def spans(self) -> tuple[Ints, Ints]:
        """The starts and the counts."""

    @abstractmethod
    def cut(self, lo: int, hi: int) -> tuple[int, Windows]:
        """Windows [lo, hi) over just the inputs they need, and where those inputs start."""

    @property
    def regular(self) -> Regular | None:
        """The same taps as evenly spaced windows, if they are."""
        return None

    @property
    def pace(self) -> int | None:
        """How far a window lies from the one before it, if that is often the same."""
        return self.regular.stride if self.regular else None

    @property
    def is_whole(self) -> bool:
        """Whether there is one window, over the whole axis."""
        return False

    @property
    def common_divisor(self) -> int | None:
        """The divisor, if it is known to be the same for all windows."""
        return None

    def divisors(self) -> Ints:
        """What an average divides by: 1 for an empty window, whose sum is 0."""
        return np.maximum(self.spans()[1], 1)

    def covering(self, inputs: Ints) -> tuple[Ints, Ints]:
        """For each input, the range of windows whose extent holds it."""
        start, count = self.spans()
        return (start + count).searchsorted(inputs, "right"), start.searchsorted(inputs, "right")


@dataclass(frozen=True, slots=True)
class Regular(Windows):
    """Evenly spaced windows. Window ``o`` begins at ``o * stride - before``."""

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    counted_after: int | None = None  # if set, divisors count padding, up to this far past the end

    @classmethod
    def whole(cls, size: int) -> Regular:
        return cls(size, 1, size, size)

    @property
    def step(self) -> int:
        return self.dilation

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """How far the last window reaches past the input; negative if it stops short."""
        return (self.outputs - 1) * self.stride - self.before + self.extent - self.size

    @property
    def longest(self) -> int:
        return min(self.taps, ceil_div(self.size, self.dilation))

    @property
    def shortest(self) -> int:
        return max(self.taps - max(self.before, 0) - max(self.after, 0), 0)

    @property
    def regular(self) -> Regular:
        return self

    @property
    def is_identity(self) -> bool:
        return (self.taps, self.stride, self.before, self.outputs) == (1, 1, 0, self.size)

    @property
    def is_whole(self) -> bool:
        return (self.outputs, self.taps, self.dilation, self.before) == (1, self.size, 1, 0)

    @property
    def common_divisor(self) -> int | None:
        if self.counted_after is None:
            return self.taps if self.before <= 0 and self.after <= 0 else None
        return self.taps if self.after <= self.counted_after else None

    def _begins(self) -> Ints:
        return np.arange(self.outputs, dtype=np.int64) * self.stride - self.before

    def _taps_below(self, limit: int, begins: Ints) -> Ints:
        return np.minimum(np.maximum(-((begins - limit) // self.dilation), 0), self.taps)

    def spans(self) -> tuple[Ints, Ints]:
        begins = self._begins()
        skipped = self._taps_below(0, begins)
        start = np.minimum(np.maximum(begins + skipped * self.dilation, 0), self.size)
        return start, self._taps_below(self.size, begins) - skipped

    def divisors(self) -> Ints:
        if self.counted_after is None:
            return Windows.divisors(self)
        return np.maximum(self._taps_below(self.size + self.counted_after, self._begins()), 1)

    def covering(self, inputs: Ints) -> tuple[Ints, Ints]:
        padded = inputs + self.before
        lo, hi = (padded - self.extent) // self.stride + 1, padded // self.stride + 1
        return lo.clip(0, self.outputs), hi.clip(0, self.outputs)

    def cut(self, lo: int, hi: int) -> tuple[int, Regular]:
        begin = lo * self.stride - self.before
        end = (hi - 1) * self.stride - self.before + self.extent
        origin = _clip(begin, 0, self.size)
        stop = _clip(end, origin, self.size)
        counted = self.counted_after
        if counted is not None:
            counted = min(self.size + counted, end) - stop
        shape = self.taps, self.stride, self.dilation
        return origin, Regular(stop - origin, hi - lo, *shape, origin - begin, counted)

    def trimmed(self) -> Regular:
        """The same spans, without the outer taps that lie in the padding for every window."""
        last_begin = (self.outputs - 1) * self.stride - self.before
        skipped = _clip(ceil_div(-last_begin, self.dilation), 0, self.taps - 1)
        stop = _clip(ceil_div(self.size + self.before, self.dilation), skipped + 1, self.taps)
        return replace(self, taps=stop - skipped, before=self.before - skipped * self.dilation)


class Listed(Windows):
    """Windows of adjacent taps, given by their starts and stops."""

    __slots__ = ("_count", "_longest", "_start", "outputs", "size")

    def __init__(self, size: int, start: Ints, stop: Ints) -> None:
        self.size, self.outputs = size, len(start)
        self._start, self._count = start, stop - start
        self._longest = int(self._count.max(initial=0))

    @property
    def longest(self) -> int:
        return self._longest

    @property
    def shortest(self) -> int:
        return int(self._count.min(initial=self._longest))

    def spans(self) -> tuple[Ints, Ints]:
        return self._start, self._count

    def cut(self, lo: int, hi: int) -> tuple[int, Windows]:
        origin = int(self._start[min(lo, self.outputs - 1)])
        start = self._start[lo:hi] - origin
        stop = start + self._count[lo:hi]
        return origin, Listed(int(stop[-1]) if hi > lo else 0, start, stop)


def adaptive(size: int, outputs: int) -> Windows:
    """Window ``o`` runs from the floor of ``o * size / outputs`` to the ceiling of the next."""
    if size % outputs == 0:
        return Regular(size, outputs, size // outputs, size // outputs)
    whole, part = divmod(size, outputs)
    index = np.arange(outputs + 1, dtype=np.int64)
    floors, remainders = np.divmod(index * part, outputs)
    floors += index * whole
    return Listed(size, floors[:-1], floors[1:] + (remainders[1:] > 0))


def cells(size: int, boundaries: Ints, overlapping: bool) -> Windows:
    """The cells of fractional pooling. Overlapping ones also take their far boundary."""
    stop = np.minimum(boundaries[1:] + 1, size) if overlapping else boundaries[1:]
    return Listed(size, boundaries[:-1].copy(), stop)


@dataclass(frozen=True, slots=True)
class Transposed(Windows):
    """For each input of `forward` from `first` on, the windows that hold it.

    The gradient of a window sum is a window sum over these, so it needs no
    scatter, and no two threads write to one place.
    """

    forward: Windows
    outputs: int
    first: int = 0

    @property
    def size(self) -> int:  # type: ignore[override]
        return self.forward.outputs

    @property
    def step(self) -> int:
        forward = self.forward.regular
        return forward.dilation // math.gcd(forward.stride, forward.dilation) if forward else 1

    @property
    def slides(self) -> bool:
        return self.forward.slides  # dilation leaves some inputs in no window at all

    @property
    def longest(self) -> int:
        if forward := self.forward.regular:
            return ceil_div(min(self.size, ceil_div(forward.extent, forward.stride)), self.step)
        # The deepest overlap is found where some window starts.
        lo, hi = self.forward.covering(self.forward.spans()[0])
        return int((hi - lo).max(initial=0))

    @property
    def shortest(self) -> int:
        forward = self.forward.regular
        if not forward or forward.dilation > 1 or forward.taps < forward.stride:
            return 0
        return int(forward.before + self.first >= 0 and forward.after >= 0)

    @property
    def regular(self) -> Regular | None:
        forward = self.forward.regular
        if not forward or forward.stride > 1:
            return None
        before = forward.extent - 1 - forward.before - self.first
        return Regular(self.size, self.outputs, forward.taps, 1, forward.dilation, before)

    @property
    def pace(self) -> int | None:
        if self.regular:
            return 1
        return 0 if self.outputs >= 2 * self.size * self.longest else None  # neighbours agree

    def spans(self) -> tuple[Ints, Ints]:
        inputs = np.arange(self.first, self.first + self.outputs, dtype=np.int64)
        lo, hi = self.forward.covering(inputs)
        forward = self.forward.regular
        if not forward or forward.dilation == 1:
            return lo, hi - lo
        # Solve o * stride = input + before (mod dilation) for o.
        shared, step = math.gcd(forward.stride, forward.dilation), self.step
        scaled, misses = np.divmod(inputs + forward.before, shared)
        residue = scaled % step * pow(forward.stride // shared, -1, step)
        lo = np.minimum(lo + (residue - lo) % step, hi)
        return lo, np.where(misses, 0, -((lo - hi) // step))

    def weights(self) -> NDArray[np.float64]:
        """The share of each window's gradient that one of its taps receives."""
        return 1 / self.forward.divisors()

    def cut(self, lo: int, hi: int) -> tuple[int, Windows]:
        firsts, stops = self.forward.covering(np.array([lo, hi - 1], np.int64) + self.first)
        origin = int(firsts[0])
        shift, forward = self.forward.cut(origin, int(stops[1]))
        return origin, Transposed(forward, hi - lo, self.first + lo - shift)
