"""The windows of every axis of an array."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .windows import Adaptive, Cells, Ints, Regular, Windows

Shape = tuple[int, ...]
# The edges of a call's cells: the bytes of an int64 array for each slot.
CellEdges = tuple[bytes, ...]


class Geometry(NamedTuple):
    shape: Shape
    out_shape: Shape
    windows: tuple[Windows | None, ...]  # None where an axis is left alone

    @classmethod
    def of(cls, shape: Shape, windows: Sequence[Windows | None]) -> Geometry:
        outputs = [w.outputs if w else size for size, w in zip(shape, windows, strict=True)]
        return cls(shape, tuple(outputs), tuple(windows))

    @property
    def pooled_axes(self) -> Shape:
        return tuple([axis for axis, w in enumerate(self.windows) if w])

    @property
    def window_size(self) -> int:
        """The taps of a whole window, padding included."""
        return math.prod([w.taps for w in self.windows if type(w) is Regular])

    @property
    def most_taps(self) -> int:
        taps = 1
        for w in self.windows:
            taps *= (w and w.longest) or 1
        return taps

    @property
    def fewest_taps(self) -> int:
        return math.prod([w.shortest for w in self.windows if w])

    def divisors(self) -> Ints:
        """Those of an average, in an array that broadcasts to the result."""
        axes = (w.divisors() if w else np.ones(1, np.int64) for w in self.windows)
        return functools.reduce(np.multiply.outer, (d if np.ptp(d) else d[:1] for d in axes))

    def weight(self, by_area: bool) -> int:
        """The most that the taps of a window weigh together."""
        if not by_area:
            return self.most_taps
        return math.prod(
            [w.whole_size if type(w) is Adaptive else w.longest for w in self.windows if w]
        )

    def transposed(self, order: Shape) -> Geometry:
        if len(order) == 1:
            return self
        moved = operator.itemgetter(*order)
        return Geometry(moved(self.shape), moved(self.out_shape), moved(self.windows))

    def with_edges(self, edges: CellEdges) -> Geometry:
        windows = (
            w._replace(edges=np.frombuffer(edges[w.slot], np.int64)) if type(w) is Cells else w
            for w in self.windows
        )
        return self._replace(windows=tuple(windows))

    def apart(self) -> tuple[Geometry, CellEdges]:
        """Undo `with_edges`, which gives a geometry that can be a key."""
        cells = sorted((w for w in self.windows if type(w) is Cells), key=lambda w: w.slot)
        windows = (w._replace(edges=None) if type(w) is Cells else w for w in self.windows)
        packed = tuple(w.edges.tobytes() for w in cells if w.edges is not None)
        return self._replace(windows=tuple(windows)), packed
