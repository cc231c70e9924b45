"""Fold an array's axes to what the kernels see, and choose the kernels."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

from ._geometry import Geometry
from ._reduction import Care, Reduction
from ._windows import Regular, Transposed, Windows
from .kernels.elements import decoded, size_of
from .kernels.target import VECTOR_BYTES

Kernel = Literal[
    "fold",
    "slide",
    "pile",
    "flood",
    "shift",
    "pick",
    "sweep",
    "stencil",
    "unzip",
    "argmax_runs",
    "argmax_steps",
    "argmax_sweep",
]

UNIT = Regular(1, 1)

# Windows up to this long get unrolled code; longer ones share kernels that loop.
UNROLLED_TAPS = 7
# `fold` reads an element once per window; past this many, `slide`'s fixed cost is lower.
FOLD_OVERLAP = 3
# `sweep` reads a vector where `slide` reads one element.
SWEEP_OVERLAP = 7
# Each tap of `fold` is a stream for the hardware prefetcher, which follows only so many.
FOLD_TAPS = 16
# Streams a multiple of this apart compete for the same few ways of the first cache.
ALIASING_BYTES, CACHE_WAYS = 4096, 8
# A pixel of this many registers repays a visit of `pile`, which then takes a whole plane as one axis.
PILED_REGISTERS = 4
# `shift` compiles once per stride, and keeps only one lane in `stride`.
SHIFT_STRIDE = 8
# `unzip` pays a shuffle per tap, where `shift` pays a load.
UNZIP_OVERLAP = 3
# `pick` pays a permute per tap.
PICK_TAPS = 8
# One fused stage skips the scratch rows, but reads an element once per window that holds it,
# and its taps must fit in registers.
FUSED_OVERLAP, FUSED_TAPS, FUSED_LINES = 9, 16, 4
# `stencil` unrolls every tap, numbers its columns in lanes as narrow as a byte, and keeps a
# whole plane in the first cache.
STENCIL_TAPS, STENCIL_ROW, STENCIL_PLANE = 13, 127, 1 << 12
# A stack has this many planes or more, each with at most so many inputs and outputs.
STACKED_PLANES, STACKED_PLANE = 8, 1 << 11
# Longer axes become W, whose strips share one table instead of listing every window.
TABLE_ENTRIES = 1 << 16
# Jobs this small take microseconds on any kernel, and a specialised one half a second to compile.
SMALL_ELEMENTS, SMALL_TAPS = 1 << 12, 1 << 17


class Route(NamedTuple):
    """The array as (planes, *a, b, w, channels), and the kernels of its one or two stages."""

    planes: int
    a: tuple[Windows, ...]
    b: Windows
    w: Windows | None
    channels: int
    across: Kernel | None  # pools a and b, with lanes along whatever follows them
    along: Kernel | None  # pools w, and also a if it is the only stage
    general: bool = False  # the kernel is the one that is compiled for no windows in particular
    stacked: bool = False  # `along` takes each A window down several planes at once

    @property
    def axes(self) -> tuple[Windows, ...]:
        return (*self.a, self.b, self.w or UNIT)


def overlap(windows: Windows) -> float:
    """About how many windows an element belongs to."""
    return windows.longest * windows.outputs / max(windows.size, 1)


def most_taps(axes: "list[Windows] | tuple[Windows | None, ...]") -> int:
    return math.prod(max(windows.longest, 1) for windows in axes if windows)


def _folded(geometry: Geometry, r: Reduction) -> tuple[int, list[Windows], int]:
    """Merge the axes that need no windows of their own: (planes, pooled axes, channels)."""
    planes, axes, channels = 1, list[Windows](), 1
    for size, windows in zip(geometry.shape, geometry.windows, strict=True):
        idle = isinstance(windows, Regular) and windows.is_identity and not r.indices
        if windows is None or idle:
            channels *= size
            continue
        if not axes:
            planes = channels
        elif channels != 1:
            axes.append(Regular(channels, channels))
        axes.append(windows)
        channels = 1
    # A window over all of the last axes is one contiguous run.
    merges = channels == 1 or (_is_piled(channels, r) and not r.indices)
    while merges and len(axes) > 1 and all(w.is_whole for w in axes[-2:]):
        axes[-2:] = [Regular.whole(axes[-2].size * axes[-1].size)]
    return planes, axes, channels


def _is_piled(channels: int, r: Reduction) -> bool:
    return channels * size_of(decoded(r.source)) >= PILED_REGISTERS * VECTOR_BYTES


def _for_runs(windows: Windows, input_pitch: int = 0) -> Kernel:
    """The kernel for an axis that has a vector's worth of elements under each tap.

    `input_pitch` is the bytes from one tap to the next, if they lie in the caller's array.
    """
    if windows.longest > UNROLLED_TAPS and overlap(windows) > FOLD_OVERLAP and windows.slides:
        return "slide"
    streams = CACHE_WAYS if input_pitch % ALIASING_BYTES == 0 else FOLD_TAPS
    return "pile" if input_pitch and windows.longest > streams else "fold"


def _suits_stencil(axes: list[Windows], channels: int, r: Reduction) -> bool:
    row = axes[-1].size * channels
    small = len(axes) == 2 and row <= STENCIL_ROW and row * axes[0].size <= STENCIL_PLANE
    fills_vector = row * axes[0].size * size_of(r.source) >= VECTOR_BYTES
    return small and fills_vector and not any(r.missing) and all(map(_keeps_size, axes))


def _keeps_size(windows: Windows) -> bool:
    """Whether each input has a short window of adjacent taps around it."""
    w = windows.regular
    if not w or (w.outputs, w.stride, w.dilation) != (w.size, 1, 1):
        return False
    return 0 <= w.before < w.taps and w.trimmed().taps <= STENCIL_TAPS


def choose_route(geometry: Geometry, r: Reduction) -> Route:
    """The one place where kernels are chosen."""
    planes, axes, channels = _folded(geometry, r)
    if not axes:
        return Route(1, (), UNIT, None, channels, "fold", None)
    if r.backward:
        axes = [Transposed(windows, windows.size) for windows in axes]
    leading, last = tuple(axes[:-1]), axes[-1]
    narrow = 2 * channels * max(size_of(r.source), 4) <= VECTOR_BYTES
    small = (
        max(math.prod(geometry.shape), math.prod(geometry.out_shape)) <= SMALL_ELEMENTS
        and planes * channels * math.prod(w.outputs for w in axes) * most_taps(axes) <= SMALL_TAPS
        and not all(w.shortest == w.longest == 2 for w in axes)  # by far the commonest
    )
    # With windows this far apart, few share a vector, and with this many taps none is unrolled.
    sparse = 8 * last.size >= VECTOR_BYTES * last.outputs and most_taps(axes) > FUSED_TAPS
    if r.indices and channels == last.step == 1 and sparse and not small:
        return Route(planes, leading, UNIT, last, channels, None, "argmax_sweep")
    if r.indices or small:
        if narrow:
            kernel: Kernel = "argmax_steps" if r.indices else "pick"
            return _stacked(Route(planes, leading, UNIT, last, channels, None, kernel, small))
        return Route(
            planes,
            leading,
            last,
            None,
            channels,
            "argmax_runs" if r.indices else "fold",
            None,
            small,
        )

    if isinstance(last, Transposed) and last.forward.is_whole and channels == len(axes) == 1:
        return Route(planes, (), UNIT, last, 1, None, "flood")
    if _suits_stencil(axes, channels, r):
        return Route(planes, (), axes[0], last, channels, None, "stencil")

    lanes = VECTOR_BYTES // max(size_of(decoded(r.source)), 2 if r.op == "sum" else 1)
    stride = last.regular.stride if last.regular and last.outputs > 1 else math.inf
    pixel_bytes = channels * size_of(r.source)
    along: Kernel
    if stride <= SHIFT_STRIDE and channels < lanes and _suits_unzip(leading, last, channels, r):
        return _stacked(_seamless(Route(planes, leading, UNIT, last, channels, None, "unzip")))
    if (stride == 1 and channels < 4 * lanes) or (stride <= SHIFT_STRIDE and channels < lanes):
        along = "shift"
    elif (
        channels == last.step == 1
        and (last.longest > PICK_TAPS or last.outputs == 1)
        and overlap(last) <= SWEEP_OVERLAP * lanes
        and r.care < Care.ORDERED
        and not r.backward
    ):
        along = "sweep"
    elif narrow and last.longest <= PICK_TAPS:
        along = "pick"
    else:
        along = _for_runs(last, 0 if leading else pixel_bytes)

    if along in ("fold", "slide", "pile"):
        overlaps, taps = math.prod(map(overlap, axes)), most_taps(axes)
        fuses = (
            along == "fold"
            and not narrow
            and taps <= FUSED_TAPS
            and (overlaps <= FUSED_OVERLAP or taps == 1)
        )
        if (fuses or not leading) and last.outputs <= TABLE_ENTRIES:
            return Route(planes, leading, last, None, channels, along, None)
        along = _for_runs(last)
    elif _reads_in_place(along, leading, last, r):
        return _stacked(_seamless(Route(planes, leading, UNIT, last, channels, None, along)))
    b = leading[-1] if leading else UNIT
    return Route(
        planes, leading[:-1], b, last, channels, _for_runs(b, last.size * pixel_bytes), along
    )


def _reads_in_place(
    kernel: Kernel, leading: tuple[Windows, ...], last: Windows, r: Reduction
) -> bool:
    """Whether a kernel for narrow pixels can fold the leading axes too, with no scratch rows."""
    lines = most_taps(leading)
    unrolls = lines <= FUSED_LINES and last.longest <= min(UNROLLED_TAPS, FUSED_TAPS // lines)
    if leading and (kernel != "pick" or not unrolls):
        return False
    if kernel != "shift" or not (w := last.regular):
        return True
    # `shift` finds its padding, its levels and its weights in scratch.
    return max(w.before, w.after) <= 0 and w.taps <= UNROLLED_TAPS and not r.backward


def _suits_unzip(leading: tuple[Windows, ...], last: Windows, channels: int, r: Reduction) -> bool:
    w = last.regular
    if not w or r.backward or w.dilation > 1 or max(w.before, w.after) >= w.taps:
        return False
    # At stride 1 the shuffles pay only if they spare the scratch rows, and move single elements.
    few_taps = w.taps <= UNZIP_OVERLAP * w.stride and (
        w.stride > 1 or (channels == 1 and bool(leading))
    )
    return few_taps and w.taps <= SHIFT_STRIDE and most_taps(leading) <= UNROLLED_TAPS


def _seamless(route: Route) -> Route:
    """If the outermost windows tile their axis, make each a plane: tables shrink, and runs grow."""
    a = route.a[0] if route.a else None
    if (
        isinstance(a, Regular)
        and a.before == 0
        and a.extent <= a.stride
        and a.size == a.outputs * a.stride
    ):
        return route._replace(
            planes=route.planes * a.outputs, a=(replace(a, size=a.stride, outputs=1), *route.a[1:])
        )
    return route


def _stacked(route: Route) -> Route:
    """Small planes have too few rows, and too short, to repay setting each up."""
    sizes = (math.prod(getattr(w, count) for w in route.axes) for count in ("size", "outputs"))
    small = 0 < sum(sizes) * route.channels <= STACKED_PLANE
    several_rows = math.prod(windows.outputs for windows in route.a) > 1
    stacks = small and several_rows and route.planes >= STACKED_PLANES and not route.general
    return route._replace(stacked=stacks)
