"""Windows along one axis. Every kind of pooling is one of these per pooled axis.

A window's taps all lie inside the input: padding is not a tap. Only cells list
their windows, so the description of a long axis stays small.
"""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]

# ``make(Regular, fields)`` takes a third of the time of the constructor, which new shapes notice.
make = tuple.__new__


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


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

    @classmethod
    def whole(cls, size: int) -> Regular:
        return cls(size, 1, size, size)

    @property
    def extent(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    @property
    def longest(self) -> int:
        return min(self.taps, ceil_div(self.size, self.dilation))

    def _begins(self) -> Ints:
        return np.arange(self.outputs, dtype=np.int64) * self.stride

    def _taps_below(self, room: int, most: int) -> Ints:
        return np.clip(-((self._begins() - room) // self.dilation), 0, most)

    def divisors(self) -> Ints:
        """What an average divides by: 1 for an empty window, whose sum is 0."""
        if self.counted_taps:
            return np.maximum(self._taps_below(self.counted_room, self.counted_taps), 1)
        return np.maximum(self._lengths(), 1)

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
        if len(inner) == self.outputs:
            return self.taps
        rims = (0, inner.start), (inner.stop, self.outputs)
        return min(int(self.cut(*rim)[1]._lengths().min()) for rim in rims if rim[0] < rim[1])

    def cut(self, lo: int, hi: int) -> tuple[int, Regular]:
        """Windows [lo, hi) over just the inputs they need, and where those inputs start."""
        begin, length = lo * self.stride - self.before, (hi - lo - 1) * self.stride
        origin = _clip(begin, 0, self.size)
        stop = _clip(begin + length + self.extent, origin, self.size)
        assert not self.counted_taps  # only the facades count so, and they cut nothing
        return origin, self._replace(size=stop - origin, outputs=hi - lo, before=origin - begin)

    def trimmed(self) -> Regular:
        """The same windows, without the outer taps that lie in the padding for all of them."""
        last_begin = (self.outputs - 1) * self.stride - self.before
        skipped = _clip(ceil_div(-last_begin, self.dilation), 0, self.taps - 1)
        stop = _clip(ceil_div(self.size + self.before, self.dilation), skipped + 1, self.taps)
        # If even the tap that is left lies in the padding, it may as well lie next to the data.
        before = self.before - skipped * self.dilation
        if stop - skipped == 1:
            before = _clip(before, -self.size, (self.outputs - 1) * self.stride + 1)
        return self._replace(taps=stop - skipped, before=before)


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

    def _places(self) -> Ints:
        return np.arange(self.first, self.first + self.outputs, dtype=np.int64) * self.whole_size

    def starts(self) -> Ints:
        return self._places() // self.whole_outputs - self.origin

    def divisors(self) -> Ints:
        stops = -(-(self._places() + self.whole_size) // self.whole_outputs)
        return stops - self.origin - self.starts()

    def cut(self, lo: int, hi: int) -> tuple[int, Adaptive]:
        n, m = self.whole_size, self.whole_outputs
        origin, stop = (self.first + lo) * n // m, ceil_div((self.first + hi) * n, m)
        return origin - self.origin, Adaptive(stop - origin, hi - lo, n, m, self.first + lo, origin)


class Cells(NamedTuple):
    """The cells of fractional pooling. Overlapping ones also take their far boundary.

    The boundaries change with every call, so a plan is made without them: `slot` tells
    which of a call's arrays they are.
    """

    size: int
    outputs: int
    overlapping: bool
    slot: int
    least_gap: int  # between two boundaries
    most_gap: int
    boundaries: Ints | None = None

    @property
    def longest(self) -> int:
        return self.most_gap + self.overlapping

    @property
    def spacing(self) -> int:
        """A bound on the gaps, by which sizes that divide get no kernels of their own."""
        return max(self.most_gap, self.least_gap + 1)

    @property
    def extent(self) -> int:
        return self.longest

    @property
    def shortest(self) -> int:
        return int(self.divisors().min())

    def _edges(self) -> Ints:
        assert self.boundaries is not None
        return self.boundaries

    def starts(self) -> Ints:
        return self._edges()[:-1]

    def divisors(self) -> Ints:
        return np.minimum(self._edges()[1:] + self.overlapping, self.size) - self.starts()

    def cut(self, lo: int, hi: int) -> tuple[int, Cells]:
        edges = self._edges()[lo : hi + 1]
        origin, stop = int(edges[0]), min(int(edges[-1]) + self.overlapping, self.size)
        return origin, self._replace(size=stop - origin, outputs=hi - lo, boundaries=edges - origin)


Windows: TypeAlias = Regular | Adaptive | Cells
