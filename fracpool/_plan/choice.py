"""Choose the kernels. `choose_route` is the one place that does."""

import math

from .._check.geometry import Geometry
from .._check.reduction import Care, Reduction
from .._check.windows import Regular, Transposed, Windows
from ..kernels.elements import decoded, size_of
from ..kernels.target import VECTOR_BYTES
from .route import UNIT, Kernel, Route, inputs_of, most_taps, outputs_of, overlap

# Jobs this small take microseconds on any kernel, and a specialised one half a second to compile.
SMALL_ELEMENTS, SMALL_TAPS = 1 << 12, 1 << 17
# Windows up to this long get unrolled code; longer ones share kernels that loop.
UNROLLED_TAPS = 7
# One fused stage skips the scratch rows, but reads an element once per window that holds it,
# and its taps must fit in registers.
FUSED_OVERLAP, FUSED_TAPS, FUSED_LINES = 9, 16, 4
# Longer axes become W, whose strips share one table instead of listing every window.
TABLE_ENTRIES = 1 << 16
# A stack has this many planes or more, each with at most so many inputs and outputs.
STACKED_PLANES, STACKED_PLANE = 8, 1 << 11

# `fold` reads an element once per long window; past this many, `slide`'s fixed cost is lower.
FOLD_OVERLAP = 3
# Each tap of `fold` is a stream for the hardware prefetcher, which follows only so many.
FOLD_STREAMS = 16
# Streams a multiple of this apart compete for the same few ways of the first cache.
ALIASING_BYTES, CACHE_WAYS = 4096, 8
# A pixel of this many registers repays the loop turn of `fold` or `pile` that it gets to itself.
WIDE_REGISTERS = 4
# `shift` and `unzip` compile once per stride, and keep only one lane in so many.
LONGEST_STRIDE = 8
# `unzip` pays a shuffle per tap, where `shift` pays a load.
UNZIP_OVERLAP = 3
# `pick` pays a permute per tap.
PICK_TAPS = 8
# `sweep` reads an element once per window, but fills its lanes where `slide` would use one.
SWEEP_OVERLAP = 7
# `stencil` unrolls every tap, numbers its columns in lanes as narrow as a byte, and keeps a
# whole plane in the first cache.
STENCIL_TAPS, STENCIL_ROW, STENCIL_PLANE = 13, 127, 1 << 12


def choose_route(geometry: Geometry, r: Reduction) -> Route:
    job = _Job(geometry, r)
    if job.last is UNIT:  # nothing is pooled
        return job.by_runs("fold")
    general = job.is_small()
    if r.indices and job.is_sparse() and not general:
        return job.by_rows("argmax_sweep")
    if r.indices and job.is_narrow:
        return _stacked(job.by_rows("argmax_steps", general))
    if r.indices:
        return job.by_runs("argmax_runs", general)
    if general:
        return job.by_rows("pick", general) if job.is_narrow else job.by_runs("fold", general)

    if job.suits_flood():
        return job.by_rows("flood")
    if job.suits_stencil():
        return Route(job.planes, (), job.leading[0], job.last, job.channels, None, "stencil")
    if job.suits_unzip():
        return _stacked(job.by_rows("unzip").seamless())
    if job.suits_shift():
        return job.by_rows("shift") if job.shifts_in_place() else job.in_two_stages("shift")
    if job.suits_sweep():
        return job.in_two_stages("sweep") if job.leading else job.by_rows("sweep")
    if job.suits_pick():
        if job.picks_in_place():
            return _stacked(job.by_rows("pick").seamless())
        return job.in_two_stages("pick")
    if job.last.outputs <= TABLE_ENTRIES and (job.fuses() or not job.leading):
        return job.by_runs("fold" if job.leading else _for_runs(job.last, job.pixel_bytes))
    return job.in_two_stages(_for_runs(job.last))


def _for_runs(windows: Windows, input_pitch: int = 0) -> Kernel:
    """The kernel for an axis that has a vector's worth of elements under each tap.

    `input_pitch` is the bytes from one tap to the next, if they lie in the caller's array.
    """
    if windows.longest > UNROLLED_TAPS and overlap(windows) > FOLD_OVERLAP and windows.slides:
        return "slide"
    streams = CACHE_WAYS if input_pitch % ALIASING_BYTES == 0 else FOLD_STREAMS
    return "pile" if input_pitch and windows.longest > streams else "fold"


def _stacked(route: Route) -> Route:
    """Small planes have too few rows, and too short, to repay setting each up."""
    small = (inputs_of(route.axes) + outputs_of(route.axes)) * route.channels <= STACKED_PLANE
    many = route.planes >= STACKED_PLANES and outputs_of(route.a) > 1
    return route._replace(
        stacked=small and many and inputs_of(route.axes) > 0 and not route.general
    )


def _keeps_size(windows: Windows) -> bool:
    """Whether each input has a short window of adjacent taps around it."""
    w = windows.regular
    if not w or (w.outputs, w.stride, w.dilation) != (w.size, 1, 1):
        return False
    return 0 <= w.before < w.taps and w.trimmed().taps <= STENCIL_TAPS


def _merged(geometry: Geometry, r: Reduction) -> tuple[int, list[Windows], int]:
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
    # A window over all of the last axes is one run of pixels. But to reduce narrow pixels of
    # several channels, only a row at a time fills the lanes.
    is_wide = channels * size_of(decoded(r.source)) >= WIDE_REGISTERS * VECTOR_BYTES
    merges = channels == 1 or r.backward or (is_wide and not r.indices)
    while merges and len(axes) > 1 and all(w.is_whole for w in axes[-2:]):
        axes[-2:] = [Regular.whole(axes[-2].size * axes[-1].size)]
    return planes, axes, channels


class _Job:
    """An array as (planes, *leading, last, channels), and what each kernel needs of it."""

    def __init__(self, geometry: Geometry, r: Reduction) -> None:
        self.r = r
        self.planes, axes, self.channels = _merged(geometry, r)
        self.axes = [Transposed(w, w.size) if r.backward else w for w in axes] or [UNIT]
        self.leading, self.last = tuple(self.axes[:-1]), self.axes[-1]
        self.taps, self.pixel_bytes = most_taps(self.axes), self.channels * size_of(r.source)
        self.lanes = VECTOR_BYTES // max(size_of(decoded(r.source)), 2 if r.op == "sum" else 1)
        # Two pixels fit in the lanes of a permute, which are 32 bits or more.
        self.is_narrow = 2 * max(self.pixel_bytes, 4 * self.channels) <= VECTOR_BYTES
        self.even = self.last.regular if self.last.outputs > 1 else None

    def by_runs(self, kernel: Kernel, general: bool = False) -> Route:
        return Route(
            self.planes, self.leading, self.last, None, self.channels, kernel, None, general
        )

    def by_rows(self, kernel: Kernel, general: bool = False) -> Route:
        return Route(
            self.planes, self.leading, UNIT, self.last, self.channels, None, kernel, general
        )

    def in_two_stages(self, along: Kernel) -> Route:
        *a, b = self.leading or [UNIT]
        across = _for_runs(b, self.last.size * self.pixel_bytes)
        return Route(self.planes, tuple(a), b, self.last, self.channels, across, along)

    def is_small(self) -> bool:
        copies = self.planes * self.channels
        inputs, outputs = copies * inputs_of(self.axes), copies * outputs_of(self.axes)
        if max(inputs, outputs) > SMALL_ELEMENTS or outputs * self.taps > SMALL_TAPS:
            return False
        return not all(w.shortest == w.longest == 2 for w in self.axes)  # by far the commonest

    def is_sparse(self) -> bool:
        """Whether few windows share a vector of positions, and none can be unrolled."""
        far_apart = 8 * self.last.size >= VECTOR_BYTES * self.last.outputs
        return self.channels == self.last.step == 1 and far_apart and self.taps > FUSED_TAPS

    def suits_flood(self) -> bool:
        whole = isinstance(self.last, Transposed) and self.last.forward.is_whole
        return (
            whole
            and self.channels * max(size_of(self.r.sink), 4) <= VECTOR_BYTES
            and not self.leading
        )

    def suits_stencil(self) -> bool:
        if len(self.axes) != 2 or any(self.r.missing) or not all(map(_keeps_size, self.axes)):
            return False
        row, plane = self.last.size * self.channels, inputs_of(self.axes) * self.channels
        fills_a_vector = plane * size_of(self.r.source) >= VECTOR_BYTES
        return row <= STENCIL_ROW and plane <= STENCIL_PLANE and fills_a_vector

    def suits_unzip(self) -> bool:
        w = self.last.regular if self.leading else self.even
        if not w or self.r.backward or w.dilation > 1 or max(w.before, w.after) >= w.taps:
            return False
        # At stride 1 the shuffles pay only if they spare scratch rows, and move single elements.
        if w.stride == 1 and (self.channels > 1 or not self.leading or not self.even):
            return False
        short = max(w.taps, w.stride) <= LONGEST_STRIDE and w.taps <= UNZIP_OVERLAP * w.stride
        return short and self.channels < self.lanes and most_taps(self.leading) <= UNROLLED_TAPS

    def suits_shift(self) -> bool:
        if not self.even or self.even.stride > LONGEST_STRIDE:
            return False
        return self.channels < self.lanes * (WIDE_REGISTERS if self.even.stride == 1 else 1)

    def shifts_in_place(self) -> bool:
        """`shift` finds padding, levels and weights only in scratch."""
        w = self.even
        if not w or self.leading or self.r.backward:
            return False
        return max(w.before, w.after) <= 0 and w.taps <= UNROLLED_TAPS

    def suits_sweep(self) -> bool:
        last, r = self.last, self.r
        if not self.channels == last.step == 1 or r.backward or r.care is Care.ORDERED:
            return False
        # Rows with one window each share its shuffles, but only if they need no scratch.
        long = last.longest > PICK_TAPS or (last.outputs == 1 and not self.leading)
        return long and overlap(last) <= SWEEP_OVERLAP * self.lanes

    def suits_pick(self) -> bool:
        return self.is_narrow and self.last.longest <= PICK_TAPS

    def picks_in_place(self) -> bool:
        unrolls = self.taps <= FUSED_TAPS and self.last.longest <= UNROLLED_TAPS
        return not self.leading or (unrolls and most_taps(self.leading) <= FUSED_LINES)

    def fuses(self) -> bool:
        """Whether `fold` should take all the axes in one stage."""
        if self.is_narrow or self.taps > FUSED_TAPS or _for_runs(self.last) != "fold":
            return False
        return self.taps == 1 or math.prod(map(overlap, self.axes)) <= FUSED_OVERLAP
