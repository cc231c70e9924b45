"""The parts of a variant, and the widths, that several families work out alike."""

import math

from ..cuts import cuts
from ..loops.taps import TapLoop
from ..reduce.elements import size_of
from ..reduce.reducer import Reducer
from ..schedule.outline import MANY_PLANES, Bounds
from ..target import VECTOR_BYTES, covering
from ..vector import ceil_div
from .family import Cutting
from .spec import UNROLLED_TAPS, Spec, StageSpec, most_taps

# The taps of unrolled code over two axes, which must fit in registers.
FUSED_TAPS = 16
# Uneven windows up to this long cost less at their longest than a branch on each one's length.
CLAMPED_TAPS = 4
# With more lines than this in flight, prefetches evict each other from the first cache.
PREFETCHED_LINES = 4
# A kernel per stride keeps only one lane in so many.
LONGEST_STRIDE = 8
# The registers in a vector: each state, and its companion, must stay in registers.
# Only powers of two: LLVM carries other sizes across a branch lane by lane.
WIDTHS = (4, 2, 1)
# The code around a vector costs about as much as this many registers of work.
LOOP_COST, UNROLLED_LOOP_COST = 2.0, 0.3


def registers_for(stage: StageSpec, length: int, dtype: str) -> int:
    """The width that covers a run most cheaply."""
    if stage.spec.has_large_states:
        return 1
    lanes = VECTOR_BYTES // size_of(dtype)
    loop_cost = UNROLLED_LOOP_COST if stage.own.longest <= UNROLLED_TAPS else LOOP_COST
    return min(WIDTHS, key=lambda width: ceil_div(length, width * lanes) * (width + loop_cost))


def strided_row_lanes(stage: StageSpec, dtype: str) -> int:
    """A vector of results takes `stride` times its registers of input."""
    stride, row, lanes = stage.own.stride, stage.spec.row, VECTOR_BYTES // size_of(dtype)
    registers = min(registers_for(stage, row, dtype), max(WIDTHS[0] // stride, 1))
    if stride > 1 and stage.first and stage.own.overlap > 1:  # the shuffles fill the registers
        registers = 1
    if stride > 1 and registers == 1:
        lanes = min(lanes, covering(row))
    return max(lanes * registers, covering(stage.run) if stride > 1 else 1)


def is_stacked(spec: Spec) -> bool:
    """Whether a family along rows should take each A window down several planes at once."""
    has_rows = bool(spec.leading) and not all(b.whole for b in spec.leading)
    return spec.has_tiny_planes and has_rows and not merges_rows(spec)


def merges_rows(spec: Spec) -> bool:
    """Whether each outermost window can be a plane. Runs of alike rows then span the planes."""
    is_plain = not (spec.indices or spec.backward or spec.general or any(spec.outline.access))
    return spec.outline.seamless and is_plain


def stack_cutting(stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
    if not (stage.first and is_stacked(stage.spec)):
        return usual
    return Cutting(cuts.stack_bytes // size_of(r.source), 0, 0, 1, MANY_PLANES)


def is_listed(stage: StageSpec) -> bool:
    """Whether the kernel finds its A taps in a list. A general one always does."""
    return stage.first and (stage.spec.general or len(stage.a) > 1 or stage.spec.kind == "area")


def looping_a(stage: StageSpec) -> TapLoop:
    return TapLoop(bool(stage.a) or is_listed(stage), (), listed=is_listed(stage))


def _unrolled(
    stage: StageSpec, axes: tuple[Bounds, ...], most: int, stacked: bool = False
) -> TapLoop:
    """Unroll the `most` longest counts of some axes taken as one: nearly all windows have them."""
    longest = most_taps(axes)
    if stage.spec.general or longest > UNROLLED_TAPS:
        return TapLoop(True, (), listed=len(axes) > 1)
    shortest = max(math.prod(b.shortest for b in axes), longest + 1 - most, 1)
    fresh = min(math.prod(b.spacing for b in axes), longest)
    pace = axes[0].pace if len(axes) == 1 and not stacked else None
    return TapLoop(
        pooled=True,
        unrolled=tuple(range(shortest, longest + 1)),
        fresh=fresh if fresh <= PREFETCHED_LINES and stage.first and not stacked else 0,
        paced=pace is not None,
        stacked=stacked,
        listed=len(axes) > 1,
    )


def rows_a(stage: StageSpec, most: int = 3) -> TapLoop:
    """A, for a family along rows."""
    if stage.spec.general or most_taps(stage.a) > UNROLLED_TAPS:
        return looping_a(stage)
    if not stage.a:
        return TapLoop()
    axis = _unrolled(stage, stage.a, most, is_stacked(stage.spec))
    return axis._replace(repeats=axis.paced and stage.a[0].pace == 0)


def runs_axes(stage: StageSpec) -> tuple[TapLoop, TapLoop]:
    """A and B, for a family along the channels."""
    most = 2 if stage.a and stage.own.longest > 1 else 3  # two axes multiply their forms
    a_axis = _unrolled(stage, stage.a, most) if stage.a else TapLoop()
    b_axis = _unrolled(stage, (stage.own,), most)
    if not 0 < max(a_axis.unrolled, default=0) * max(b_axis.unrolled, default=0) <= FUSED_TAPS:
        return looping_a(stage), TapLoop(True, ())
    w = stage.own
    if (
        not b_axis.paced
        and w.dilation == 1
        and w.longest <= CLAMPED_TAPS
        and stage.first
        and stage.last
    ):
        return a_axis, b_axis._replace(unrolled=(w.longest,), fewest=max(w.shortest, 1))
    if not stage.a and stage.own.longest >= 4:
        # Along one axis, two variants serve all the longer windows.
        longest = stage.own.longest | 1
        fresh = b_axis.fresh and (1 if b_axis.fresh == 1 else min(longest, PREFETCHED_LINES))
        b_axis = b_axis._replace(unrolled=tuple(range(longest - 2, longest + 1)), fresh=fresh)
    return a_axis, b_axis
