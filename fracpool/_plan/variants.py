"""Which compiled form of its kernel a stage gets.

Every distinct answer here costs a compile, so each depends on a few small
counts only, and long windows all share one form.
"""

import math

from .._check.reduction import Reduction
from .._check.windows import Regular, Windows, ceil_div
from ..kernels.argmax import argmax_runs, argmax_steps, argmax_sweep
from ..kernels.contest import Contest
from ..kernels.elements import size_of
from ..kernels.flood import flood
from ..kernels.fold import fold
from ..kernels.pick import Counts, pick
from ..kernels.pile import Under, pile
from ..kernels.reducer import Reducer
from ..kernels.shift import Comb, shift
from ..kernels.slide import slide
from ..kernels.stencil import Reach, stencil
from ..kernels.sweep import sweep
from ..kernels.taps import Axis
from ..kernels.target import VECTOR_BYTES
from ..kernels.unzip import Teeth, unzip
from .choice import FUSED_TAPS, UNROLLED_TAPS
from .route import Leg, Route, inputs_of
from .tables import pace, shift_terms

# With more lines than this in flight, prefetches evict each other from the first cache.
PREFETCHED_LINES = 4
# The terms of `shift` that get unrolled code: each holds a register.
UNROLLED_TERMS = 10
# Rows that `sweep` takes at once: enough to share its final shuffles, few enough for registers.
SWEPT_TOGETHER = 4
# Up to this size the pixels of a visit of `pile` are one stream, which prefetching helps.
STREAMED_PIXEL_BYTES = 1024


def is_listed(route: Route, axes: tuple[Windows, ...]) -> bool:
    """Whether a kernel finds the A taps in a list. The general kernel always does."""
    return route.general or len(axes) > 1


def _looping(route: Route, axes: tuple[Windows, ...]) -> Axis:
    return Axis(bool(axes) or route.general, (), listed=is_listed(route, axes))


def _expected(route: Route, axes: tuple[Windows, ...], most: int = 3) -> Axis:
    """Unroll the `most` longest counts of some axes taken as one: nearly all windows have them."""
    longest = math.prod(windows.longest for windows in axes)
    if route.general or not 0 < longest <= UNROLLED_TAPS:
        return _looping(route, axes)
    if not axes:
        return Axis()
    shortest = max(math.prod(windows.shortest for windows in axes), longest + 1 - most, 1)
    fresh = min(math.prod(ceil_div(windows.size, windows.outputs) for windows in axes), longest)
    return Axis(
        pooled=True,
        unrolled=tuple(range(shortest, longest + 1)),
        fresh=fresh if fresh <= PREFETCHED_LINES and not route.stacked else 0,
        paced=pace(*axes) is not None and not route.stacked,
        repeats=pace(*axes) == 0 and not route.across and not route.stacked,
        stacked=route.stacked,
        listed=is_listed(route, axes),
    )


def _pair(route: Route, a: tuple[Windows, ...], b: Windows) -> tuple[Axis, Axis]:
    most = 2 if a and b.longest > 1 else 3  # two axes multiply their forms
    a_axis, b_axis = _expected(route, a, most), _expected(route, (b,), most)
    if 0 < max(a_axis.unrolled, default=0) * max(b_axis.unrolled, default=0) <= FUSED_TAPS:
        return a_axis, b_axis
    return _looping(route, a), Axis(True, ())


def _steps(route: Route, a: tuple[Windows, ...], w: Windows, most: int) -> tuple[Axis, Counts]:
    axis = _expected(route, a, most)
    taps = w.longest * max(axis.unrolled, default=0)
    if w.longest <= UNROLLED_TAPS and 0 < taps <= FUSED_TAPS:
        return axis, Counts(w.shortest, w.longest, w.step * route.channels == 1)
    return _looping(route, a), Counts(0, 0, False)


def reach_of(windows: Windows) -> Reach:
    assert windows.regular
    trimmed = windows.regular.trimmed()
    return Reach(trimmed.before, trimmed.after)


def _teeth(stage: Reducer, w: Regular, channels: int) -> Teeth:
    taps, pixels = w.trimmed().taps, stage.lanes // channels
    # Overlapping windows hang over into one more register, unless a step leaves the last few.
    fewer = (stage.lanes * w.stride // channels - taps) // w.stride + 1
    if 0 < fewer < pixels and ceil_div(w.outputs, fewer) == ceil_div(w.outputs, pixels):
        pixels = fewer
    return Teeth(taps, w.stride, channels, pixels, w.before > 0 or w.after > 0)


def _comb(stage: Reducer, w: Regular, channels: int) -> Comb:
    terms = shift_terms(w, may_overlap=stage.op != "sum")
    unrolled = len(terms) if len(terms) <= UNROLLED_TERMS else 0
    return Comb(w.stride, channels if w.stride > 1 else 1, unrolled, terms[0].level > 0)


def _under(stage: Reducer, leg: Leg) -> Under:
    if not leg.last or leg.run * size_of(stage.source) > STREAMED_PIXEL_BYTES:
        return "row"
    return "vector" if leg.run <= stage.lanes else "pixel"


def _rows_together(stage: Reducer, w: Windows) -> int:
    one_register = stage.lanes * size_of(stage.accumulator) == VECTOR_BYTES
    shares = stage.first and w.outputs == 1 and one_register
    return min(SWEPT_TOGETHER, stage.lanes) if shares else 1


def kernel_for(route: Route, leg: Leg, stage: Reducer, r: Reduction) -> int:
    """The address of a stage's kernel."""
    a, own = leg.a, leg.windows
    match leg.kernel:
        case "fold":
            return fold(stage, *_pair(route, a, own))
        case "slide":
            return slide(stage, _looping(route, a))
        case "pile":
            return pile(stage, _looping(route, a), _under(stage, leg))
        case "unzip" if own.regular:
            return unzip(stage, _expected(route, a), _teeth(stage, own.regular, leg.run))
        case "shift" if own.regular:
            return shift(stage, _comb(stage, own.regular, leg.run))
        case "pick":
            return pick(stage, *_steps(route, a, own, 3))
        case "stencil":
            return stencil(stage, reach_of(route.b), reach_of(own), leg.run)
        case "flood":
            return flood(stage, leg.run)
        case "sweep":
            return sweep(stage, _rows_together(stage, own))
    contest = Contest(stage, "int32" if inputs_of(route.axes) < 2**31 else "int64", r.values)
    if leg.kernel == "argmax_sweep":
        return argmax_sweep(contest, _looping(route, a))
    if leg.kernel == "argmax_steps":
        return argmax_steps(contest, *_steps(route, a, own, 2))
    return argmax_runs(contest, *_pair(route, a, own))
