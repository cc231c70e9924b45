"""Fold an array's axes to what the kernels see, and choose the kernels."""

import math
from typing import Literal, NamedTuple

from ._geometry import Geometry
from ._reduction import Care, Reduction
from ._windows import Regular, Transposed, Windows
from .kernels.elements import decoded, size_of
from .kernels.target import VECTOR_BYTES

Kernel = Literal["fold", "slide", "shift", "pick", "sweep", "argmax"]

UNIT = Regular(1, 1)
import os
# `fold` reads each element once per window; past this many, `slide`'s fixed cost is lower.
FOLD_OVERLAP = float(os.environ.get("FO", 7))
# Each tap is a stream for the hardware prefetcher, which follows only so many.
FOLD_TAPS = int(os.environ.get("FT", 16))
# `shift` compiles once per stride, and wastes all but one lane in `stride`.
SHIFT_STRIDE = 8
# `pick` pays a permute per tap.
PICK_TAPS = 8
# Fused stages reread each element per window, but skip the scratch rows.
FUSED_OVERLAP = float(os.environ.get("FU", 9))
FUSED_TAPS, FUSED_ROWS = int(os.environ.get("FTA", 16)), int(os.environ.get("FRO", 4))
# Windows up to this long get unrolled code; longer ones share one kernel that loops.
UNROLLED_TAPS = 7
# Past this many taps, `shift` is cheaper from levels of partial totals.
SHIFT_TAPS = int(os.environ.get("ST", 7))
# Longer axes become W, whose strips share one table instead of listing every window.
TABLE_ENTRIES = 1 << 16


class Route(NamedTuple):
    """The array as (planes, *a, b, w, channels), and the kernels of its one or two stages."""

    planes: int
    a: tuple[Windows, ...]
    b: Windows
    w: Windows | None
    channels: int
    across: Kernel | None  # pools a and b
    along: Kernel | None  # pools w

    @property
    def axes(self) -> tuple[Windows, ...]:
        return (*self.a, self.b, self.w or UNIT)


def overlap(windows: Windows) -> float:
    """About how many windows an element belongs to."""
    return windows.longest * windows.outputs / max(windows.size, 1)


def _folded(geometry: Geometry, r: Reduction) -> tuple[int, list[Windows], int]:
    """Merge the axes that are left alone: (planes, pooled axes, channels)."""
    planes, axes, pending = 1, list[Windows](), 1
    for size, windows in zip(geometry.shape, geometry.windows, strict=True):
        idle = isinstance(windows, Regular) and windows.is_identity and not r.indices
        if windows is None or idle:
            pending *= size
            continue
        if not axes:
            planes = pending
        elif pending != 1:
            axes.append(Regular(pending, pending))
        axes.append(windows)
        pending = 1
    return planes, axes, pending


def _merge_whole_axes(axes: list[Windows]) -> None:
    """A window over all of the last axes is one contiguous run."""
    while len(axes) > 1 and all(isinstance(w, Regular) and w.is_whole for w in axes[-2:]):
        axes[-2:] = [Regular.whole(axes[-2].size * axes[-1].size)]


def _for_runs(windows: Windows) -> Kernel:
    """The kernel for an axis that has a vector's worth of elements under each tap."""
    long = overlap(windows) > FOLD_OVERLAP or windows.longest > FOLD_TAPS
    return "slide" if long and windows.step == 1 else "fold"


def choose_route(geometry: Geometry, r: Reduction) -> Route:
    planes, axes, channels = _folded(geometry, r)
    if not axes:
        return Route(1, (), UNIT, None, channels, "fold", None)
    if channels == 1:
        _merge_whole_axes(axes)
    if r.backward:
        axes = [Transposed(windows, windows.size) for windows in axes]
    *leading, last = axes
    a, b = tuple(leading[:-1]), leading[-1] if leading else UNIT
    if r.indices:
        if 2 * channels * max(size_of(r.source), 4) <= VECTOR_BYTES:
            return Route(planes, tuple(leading), UNIT, last, channels, None, "argmax")
        return Route(planes, tuple(leading), last, None, channels, "argmax", None)

    lanes = VECTOR_BYTES // max(size_of(decoded(r.source)), 2 if r.op == "sum" else 1)
    stride = last.regular.stride if last.regular and last.outputs > 1 else math.inf
    along: Kernel
    if stride == 1 and channels < 4 * lanes or stride <= SHIFT_STRIDE and channels < lanes:
        along = "shift"
    elif (
        channels == 1
        and last.step == 1
        and (last.longest > PICK_TAPS or last.outputs == 1)
        and overlap(last) <= FOLD_OVERLAP * lanes
        and r.care < Care.ORDERED
        and not r.backward
    ):
        along = "sweep"
    elif 8 * channels <= VECTOR_BYTES and last.longest <= PICK_TAPS:
        along = "pick"
    else:
        along = _for_runs(last)

    if along in ("fold", "slide"):
        fuses = (
            along == "fold"
            and 8 * channels > VECTOR_BYTES
            and math.prod(map(overlap, axes)) <= FUSED_OVERLAP
            and math.prod(windows.longest for windows in axes) <= FUSED_TAPS
        )
        if (fuses or not leading) and last.outputs <= TABLE_ENTRIES:
            return Route(planes, tuple(leading), last, None, channels, along, None)
    elif _reads_in_place(along, leading, last, r):
        return Route(planes, tuple(leading), UNIT, last, channels, None, along)
    return Route(planes, a, b, last, channels, _for_runs(b), along)


def _reads_in_place(kernel: Kernel, leading: list[Windows], last: Windows, r: Reduction) -> bool:
    """Whether a kernel for narrow pixels can fold the leading axes too, with no scratch rows."""
    rows = math.prod(windows.longest for windows in leading)
    if kernel == "sweep":
        return not leading
    if leading and (rows > FUSED_ROWS or rows * last.longest > FUSED_TAPS or last.longest > UNROLLED_TAPS):
        return False
    if kernel == "pick" or last.regular is None:
        return True
    # `shift` finds its padding, its levels and its weights in scratch.
    regular = last.regular
    padded = regular.before > 0 or regular.after > 0
    overlaps = math.prod(map(overlap, leading)) > 2
    return not (padded or overlaps or regular.taps > SHIFT_TAPS or r.backward)
