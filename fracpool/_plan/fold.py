"""Merge an array's axes into those that kernels see: (outer..., pooled..., channels)."""

from collections.abc import Callable
from typing import NamedTuple

from .._model.geometry import Geometry
from .._model.operations import Reduction
from .._model.windows import Regular, Windows
from ..kernels.reduce.elements import decoded, size_of
from ..kernels.target import VECTOR_BYTES

UNIT = Regular(1, 1)
# A pixel of this many registers repays a loop turn that it gets to itself.
WIDE_REGISTERS = 4

# Whether the elements along an axis and along a later one are evenly spaced as one run.
Joins = Callable[[int, int], bool]


class Folded(NamedTuple):
    outer: list[int]  # at least one; the last counts planes
    pooled: list[Windows]  # at least one
    channels: int
    axes: list[int]  # for each of all those, the innermost axis that it was made of, or -1


def is_whole(w: Windows) -> bool:
    """Whether there is one window, over the whole axis."""
    if w.outputs > 1 or type(w) is not Regular:
        return False
    return w.taps == w.size and (w.dilation, w.before) == (1, 0) and w.counted_taps in (0, w.taps)


def fold(geometry: Geometry, r: Reduction, joins: Joins | None = None) -> Folded:
    """Without `joins`, all the arrays are contiguous."""
    outer, pooled, axes, run, last = list[int](), list[Windows](), list[int](), 1, -1
    for axis, w in enumerate(geometry.windows):
        size = geometry.shape[axis]
        if type(w) is Regular:
            if w.taps * w.dilation > size:
                w = w.trimmed()
            is_idle = w.taps == 1 and w.outputs == size and not w.before and w.counted_taps < 2
            if is_idle and (size == 1 or (w.stride == 1 and not r.indices)):
                w = None
        if w is None and size == 1:
            continue
        if w is None and (run == 1 or joins is None or joins(last, axis)):
            run, last = run * size, axis
            continue
        if not pooled and (run > 1 or not outer):
            outer.append(run)
            axes.append(last)
        elif run > 1:
            pooled.append(Regular(run, run))
            axes.append(last)
        run, last = (1, -1) if w else (size, axis)
        if w:
            pooled.append(w)
            axes.append(axis)
    if not pooled:
        return Folded(outer or [1], [UNIT], run, [*(axes or [-1]), -1, last])
    if pooled[-1].outputs == 1 and len(pooled) > 1:
        _merge_whole_axes(pooled, axes, run, r, joins)
    axes.append(last)
    return Folded._make((outer, pooled, run, axes))


def _merge_whole_axes(
    pooled: list[Windows], axes: list[int], channels: int, r: Reduction, joins: Joins | None
) -> None:
    """A window over all of the last axes is one run of pixels."""
    # But to reduce narrow pixels of several channels, only a row at a time fills the lanes.
    is_wide = channels * size_of(decoded(r.source)) >= WIDE_REGISTERS * VECTOR_BYTES
    if not (channels == 1 or r.operation.backward or (is_wide and not r.indices)):
        return
    front = axes[-1]
    while len(pooled) > 1 and is_whole(pooled[-1]) and is_whole(pooled[-2]):
        if joins and not joins(axes[-2], front):
            return
        pooled[-2:], front = [Regular.whole(pooled[-2].size * pooled[-1].size)], axes.pop(-2)
