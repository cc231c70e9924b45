"""Cut a gradient into blocks of its result, for those that need temporary arrays.

Each element is written once, from all the windows that hold it, so seams add no rounding.
"""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._check.memory import check_fits
from .._check.out import check_out
from .._containers.masks import Array, split_mask
from .._model.geometry import Geometry, Shape
from .._model.windows import Windows
from .._plan.strides import undoing
from .prepared import explaining, report

# Small enough for a few float64 temporaries to stay in a cache.
BLOCK_ELEMENTS = 1 << 17
# Neighbouring blocks both work on the windows between them, so each spans several.
BLOCK_WINDOWS = 4

Slices = tuple[slice, ...]


class Block(NamedTuple):
    own: Slices  # its part of the input
    pooled: Slices  # the windows that reach into that
    source: Slices  # all that those hold
    geometry: Geometry  # of the source

    @property
    def inner(self) -> Slices:
        """Where its own part lies in the source."""
        pairs = zip(self.own, self.source, strict=True)
        return tuple(slice(own.start - at.start, own.stop - at.start) for own, at in pairs)


def _span(windows: Windows | None, start: int, stop: int) -> tuple[Any, ...] | None:
    """One axis of a block, unless no window reaches into it."""
    if windows is None:
        return (*[slice(start, stop)] * 3, None)

    def ends(index: int) -> tuple[int, int]:
        origin, one = windows.cut(index, index + 1)
        return origin, origin + one.size

    lo = bisect_left(range(windows.outputs), True, key=lambda index: ends(index)[1] > start)
    hi = bisect_left(range(windows.outputs), True, key=lambda index: ends(index)[0] >= stop)
    if lo >= hi:
        return None
    origin, part = windows.cut(lo, hi)
    own = slice(max(start, origin), min(stop, origin + part.size))
    return own, slice(lo, hi), slice(origin, origin + part.size), part


def blocks(
    geometry: Geometry, order: Shape, within: Sequence[slice] = (), windows: int = BLOCK_WINDOWS
) -> Iterator[Block]:
    """Cut the input, or a part of it, along its outermost axes, no less than `windows` apart."""
    within = within or [slice(0, size) for size in geometry.shape]
    steps = [part.stop - part.start for part in within]
    if 0 in steps:
        return
    for axis in order:
        along, others = geometry.windows[axis], math.prod(steps) // steps[axis]
        wanted = BLOCK_ELEMENTS // others
        steps[axis] = min(steps[axis], max(wanted, windows * along.extent if along else 1, 1))
    spans = (
        [_span(along, at, min(at + step, part.stop)) for at in range(part.start, part.stop, step)]
        for along, part, step in zip(geometry.windows, within, steps, strict=True)
    )
    for axes in itertools.product(*(filter(None, axis) for axis in spans)):
        own, pooled, source, cut = zip(*axes, strict=True)
        shape = tuple(part.stop - part.start for part in source)
        yield Block(own, pooled, source, Geometry.of(shape, cut))
        if explaining():
            return report("temporary arrays are made a block at a time; that was the first")


def cleared(shape: Shape, dtype: np.dtype[Any], order: Shape, out: Any, **inputs: Array) -> Array:
    """A result of zeros: `out`, or a new array with its axes in this order in memory."""
    if out is not None:
        check_out(out, shape, dtype, **{name: split_mask(x)[0] for name, x in inputs.items()})
    if out is None or explaining():
        check_fits(shape, dtype.itemsize)
        return np.zeros([shape[axis] for axis in order], dtype).transpose(undoing(order) or order)
    result = np.asarray(out)
    result[...] = 0
    return result
