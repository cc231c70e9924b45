"""Where the windows of one dimension lie, counted in its elements."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._model.windows import Adaptive, Ints, Regular, Windows

# A coordinate is padded to whole blocks. Beyond this much, a window is only a way to say "all".
_MOST_PADDING = 2**16


@dataclass(frozen=True)
class Placement:
    windows: Windows
    by_area: bool  # windows that do not divide the axis end inside elements
    has_boundary: bool
    is_mapped: bool  # an axis of a raster, whose file can hold only an even grid

    @property
    def kept(self) -> slice | None:
        """The input's labels that the result takes as they are, if it does."""
        w = self.windows
        if type(w) is not Regular or w.stride != 1:
            return None
        if w.outputs == w.size:
            return slice(0, w.size)
        if w.taps % 2 and not w.before and w.outputs == w.size - w.extent + 1:
            return slice(w.extent // 2, w.size - w.extent // 2)
        return None

    @property
    def block(self) -> int:
        """The length of the windows if `coarsen` could make them, and otherwise 0."""
        w = self.windows
        if type(w) is not Regular or w.before or not w.stride == w.taps == w.extent:
            return 0
        return w.taps if w.outputs * w.taps - w.size < min(w.taps, _MOST_PADDING) else 0

    @property
    def parts(self) -> int:
        """`spans` count in this many parts of an element, so that they are exact."""
        return self.windows.outputs if self.by_area and type(self.windows) is Adaptive else 1

    @cached_property
    def spans(self) -> tuple[Ints, Ints]:
        """Each window's first and last element. An empty window ends before it begins.

        Padding counts only where it holds values, or a raster's grid has to go on.
        """
        w, numbers = self.windows, np.arange(self.windows.outputs, dtype=np.int64)
        if self.parts > 1:
            return numbers * w.size, (numbers + 1) * w.size - self.parts
        if not isinstance(w, Regular):
            return w.starts(), w.starts() + w.divisors() - 1
        first = numbers * w.stride - w.before
        last = first + w.extent - 1
        if self.has_boundary or (self.is_mapped and not self.kept):
            return first, last
        lowest, highest = first % w.dilation, w.size - 1 - (w.size - 1 - last) % w.dilation
        return np.maximum(first, lowest), np.minimum(last, highest)

    @property
    def centres(self) -> Ints:
        """In halves of `parts`."""
        return self.spans[0] + self.spans[1]

    @property
    def middles(self) -> Ints:
        """The element nearest to each centre, or the earlier of two."""
        return ((self.centres + self.parts - 1) // (2 * self.parts)).clip(0, self.windows.size - 1)

    @property
    def is_off_elements(self) -> NDArray[np.bool_]:
        """Which windows are more than a set of whole elements, and so are not at their mean."""
        first, last = self.spans
        overhangs = (first <= last) & ((first < 0) | (last >= self.windows.size))
        return overhangs | (self.parts > 1)

    @property
    def grid(self) -> tuple[float, float]:
        """Where an even grid through the first and last labels begins, and its cells' size."""
        if self.kept:
            return self.kept.start, 1
        w, centres = self.windows, self.centres / (2 * self.parts)
        if self.parts > 1:
            return 0, w.size / w.outputs
        if isinstance(w, Regular):
            step: float = w.stride
        else:
            step = (centres[-1] - centres[0]) / (w.outputs - 1) if w.outputs > 1 else w.longest
        return centres[0] + (1 - step) / 2, step
