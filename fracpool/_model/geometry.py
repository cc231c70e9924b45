"""The windows of every axis of an array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from .windows import Cells, Ints, Regular, Windows

Shape = tuple[int, ...]
Boundaries = Sequence[Ints]  # of cells, one array for each slot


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
        return math.prod([max(w.longest, 1) for w in self.windows if w])

    def transposed(self, order: Shape) -> Geometry:
        return Geometry(*[tuple([field[axis] for axis in order]) for field in self])  # type: ignore[arg-type]

    def with_boundaries(self, boundaries: Boundaries) -> Geometry:
        windows = (
            w._replace(boundaries=boundaries[w.slot]) if type(w) is Cells else w
            for w in self.windows
        )
        return self._replace(windows=tuple(windows))

    def apart(self) -> tuple[Geometry, Boundaries]:
        """Undo `with_boundaries`, which gives a geometry that can be a key."""
        cells = sorted((w for w in self.windows if type(w) is Cells), key=lambda w: w.slot)
        windows = (w._replace(boundaries=None) if type(w) is Cells else w for w in self.windows)
        boundaries = [w.boundaries for w in cells if w.boundaries is not None]
        return self._replace(windows=tuple(windows)), boundaries
