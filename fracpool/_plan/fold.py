"""Merge an array's axes into those that kernels see: (outer..., pooled..., channels)."""

from collections.abc import Callable
from typing import NamedTuple

from .._model.geometry import Geometry
from .._model.operations import Reduction
from .._model.windows import Regular, Windows, make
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


def _reduced(w: Regular, r: Reduction) -> Regular | None:
    """Without the taps that no window has, and None if that leaves the axis alone."""
    w = w.trimmed() if w.taps > 1 else w
    is_idle = w.taps == 1 and w.outputs == w.size and not w.before and w.counted_taps < 2
    # An axis that is dropped no longer counts in the winners' positions.
    return None if is_idle and (w.size == 1 or (w.stride == 1 and not r.indices)) else w


def fold(geometry: Geometry, r: Reduction, joins: Joins | None = None) -> Folded:
    """Without `joins`, all the arrays are contiguous."""
    outer: list[int] = []
    pooled: list[Windows] = []
    axes: list[int] = []
    # `run` is the product of the axes that were left alone since the last pooled one.
    run, last, axis, shape = 1, -1, -1, geometry.shape
    for w in geometry.windows:
        axis += 1
        if type(w) is Regular and (w.taps == 1 or w.taps * w.dilation > w.size):
            w = _reduced(w, r)
        if w is None:
            if (size := shape[axis]) == 1:
                continue
            if run == 1 or joins is None or joins(last, axis):
                run, last = run * size, axis
                continue
        if not pooled and (run > 1 or not outer):
            outer.append(run)
            axes.append(last)
        elif run > 1:
            pooled.append(Regular(run, run))
            axes.append(last)
        if w is None:
            run, last = size, axis
        else:
            run, last = 1, -1
            pooled.append(w)
            axes.append(axis)
    if not pooled:
        return Folded(outer or [1], [UNIT], run, [*(axes or [-1]), -1, last])
    if pooled[-1].outputs == 1 and len(pooled) > 1:
        _merge_whole_axes(pooled, axes, run, r, joins)
    axes.append(last)
    return make(Folded, (outer, pooled, run, axes))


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
