"""Windows along one axis. Every kind of pooling is one of these per pooled axis.

Padding is not a tap, unless a `pad_mode` fills it. Only cells list their windows, so the
description of a long axis stays small. The classifier reads these tuples field by field.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..kernels.schedule.padding import WRAP
from ..kernels.vector import ceil_div

Ints = NDArray[np.int64]

# ``make(Regular, fields)`` takes a third of the time of the constructor, which new shapes notice.
make = tuple.__new__


def _clip(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))


class Regular(NamedTuple):
    """Evenly spaced windows. Window ``o`` begins at ``o * stride - before``."""

    size: int
    outputs: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    # If divisors count padding: the taps of a full window, and how far from the first
    # window's beginning they count.
    counted_taps: int = 0
    counted_room: int = 0
    pad_mode: int = 0  # what the padding holds: a number of `kernels.schedule.padding`

    @classmethod
    def whole(cls, size: int) -> Regular:
        return cls(size, 1, size, size)

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def longest(self) -> int:
        return self.taps if self.pad_mode else min(self.taps, ceil_div(self.size, self.dilation))

    def _begins(self) -> Ints:
        return np.arange(self.outputs, dtype=np.int64) * self.stride

    def _taps_below(self, room: int, most: int) -> Ints:
        return np.clip(-((self._begins() - room) // self.dilation), 0, most)

    def divisors(self) -> Ints:
        """What an average divides by: 1 for an empty window, whose sum is 0."""
        if self.counted_taps:
            return np.maximum(self._taps_below(self.counted_room, self.counted_taps), 1)
        return np.full(self.outputs, self.taps) if self.pad_mode else np.maximum(self._lengths(), 1)

    def real_ends(self, distinct: bool = False) -> Ints:
        """For each window, or each `distinct` one: where its real taps start and stop."""
        if self.pad_mode or len(self.inner) == self.outputs:
            return np.array([[0], [self.taps]])
        ends = np.stack(
            [self._taps_below(self.before + edge, self.taps) for edge in (0, self.size)]
        )
        return np.unique(ends, axis=1) if distinct else ends

    def _lengths(self) -> Ints:
        lo, hi = (self._taps_below(self.before + edge, self.taps) for edge in (0, self.size))
        return hi - lo

    @property
    def inner(self) -> range:
        """The windows that hold no padding."""
        first = _clip(ceil_div(self.before, self.stride), 0, self.outputs)
        stop = (self.size + self.before - self.extent) // self.stride + 1
        return range(first, _clip(stop, first, self.outputs))

    @property
    def shortest(self) -> int:
        inner = self.inner
        if self.pad_mode or len(inner) == self.outputs:
            return self.taps
        rims = (0, inner.start), (inner.stop, self.outputs)
        return min(int(self.cut(*rim)[1]._lengths().min()) for rim in rims if rim[0] < rim[1])

    @property
    def phases(self) -> int:
        """Windows that are so many apart hold the same lattice of inputs."""
        return self.dilation // math.gcd(self.stride, self.dilation)

    def phase(self, first: int) -> tuple[slice, slice, Regular]:
        """The windows from `first` on that hold the same lattice of inputs, undilated on that."""
        step, begin = self.phases, first * self.stride
        skipped, origin = divmod(begin - self.before, self.dilation)
        sizes = len(range(origin, self.size, self.dilation)), len(range(first, self.outputs, step))
        part = Regular(*sizes, self.taps, self.stride * step // self.dilation, 1, -skipped)
        return slice(first, None, step), slice(origin, None, self.dilation), part

    def cut(self, lo: int, hi: int) -> tuple[int, Regular]:
        """Windows [lo, hi) over just the inputs they need, and where those inputs start."""
        begin, length = lo * self.stride - self.before, (hi - lo - 1) * self.stride
        end = begin + length + self.extent
        first, last = begin, end
        if self.pad_mode == WRAP and (begin < 0 or end > self.size):
            first, last = 0, self.size
        elif self.pad_mode:  # also those that the padding repeats
            first, last = min(begin, 2 * self.size - end - (end > self.size)), max(end, 1 - begin)
        origin = _clip(first, 0, self.size)
        stop = _clip(last, origin, self.size)
        assert not self.counted_taps  # only the facades count so, and they cut nothing
        return origin, self._replace(size=stop - origin, outputs=hi - lo, before=origin - begin)


class Adaptive(NamedTuple):
    """Of m windows over n inputs, number ``o`` runs from the floor of ``o * n / m`` to the
    ceiling of the next such place. These are the ones from `first` on, and start at `origin`.
    """

    size: int
    outputs: int
    whole_size: int
    whole_outputs: int
    first: int = 0
    origin: int = 0

    @property
    def longest(self) -> int:
        n, m = self.whole_size, self.whole_outputs
        return ceil_div(n, m) + (n % m > math.gcd(n, m))

    @property
    def extent(self) -> int:
        return self.longest

    @property
    def shortest(self) -> int:
        return ceil_div(self.whole_size, self.whole_outputs)

    def _scaled_starts(self) -> Ints:
        return np.arange(self.first, self.first + self.outputs, dtype=np.int64) * self.whole_size

    def starts(self) -> Ints:
        return self._scaled_starts() // self.whole_outputs - self.origin

    def divisors(self) -> Ints:
        stops = -(-(self._scaled_starts() + self.whole_size) // self.whole_outputs)
        return stops - self.origin - self.starts()

    def cut(self, lo: int, hi: int) -> tuple[int, Adaptive]:
        n, m = self.whole_size, self.whole_outputs
        origin, stop = (self.first + lo) * n // m, ceil_div((self.first + hi) * n, m)
        return origin - self.origin, Adaptive(stop - origin, hi - lo, n, m, self.first + lo, origin)


class Cells(NamedTuple):
    """The cells of fractional pooling. Overlapping ones also take their far edge.

    The edges change with every call, so a plan is made without them: `slot` tells
    which of a call's arrays they are.
    """

    size: int
    outputs: int
    overlapping: bool
    slot: int
    least_gap: int  # between two edges
    most_gap: int
    edges: Ints | None = None

    @property
    def longest(self) -> int:
        return self.most_gap + self.overlapping

    @property
    def extent(self) -> int:
        return self.longest

    @property
    def shortest(self) -> int:
        return int(self.divisors().min())

    def _edges(self) -> Ints:
        assert self.edges is not None
        return self.edges

    def starts(self) -> Ints:
        return self._edges()[:-1]

    def divisors(self) -> Ints:
        return np.minimum(self._edges()[1:] + self.overlapping, self.size) - self.starts()

    def cut(self, lo: int, hi: int) -> tuple[int, Cells]:
        edges = self._edges()[lo : hi + 1]
        origin, stop = int(edges[0]), min(int(edges[-1]) + self.overlapping, self.size)
        return origin, self._replace(size=stop - origin, outputs=hi - lo, edges=edges - origin)


Windows: TypeAlias = Regular | Adaptive | Cells


def spans_axis(w: Windows | None) -> bool:
    return type(w) is Regular and w.outputs == 1 and w.shortest == w.size > 1 and not w.pad_mode
