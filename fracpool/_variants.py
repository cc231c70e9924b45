"""Which compiled form of its kernel a stage gets.

Every distinct answer here costs a compile, so each depends on a few small
counts only, and long windows all share one form.
"""

import math

from ._reduction import Reduction
from ._routes import FUSED_TAPS, UNROLLED_TAPS, Kernel, Route
from ._tables import pace, shift_terms
from ._windows import Regular, Windows, ceil_div
from .kernels.argmax import Outputs, argmax_runs, argmax_steps, argmax_sweep
from .kernels.elements import size_of
from .kernels.flood import flood
from .kernels.fold import fold
from .kernels.pick import Counts, pick
from .kernels.pile import pile
from .kernels.reducer import Reducer
from .kernels.shift import Comb, shift
from .kernels.slide import slide
from .kernels.stencil import Reach, stencil
from .kernels.sweep import sweep
from .kernels.taps import Axis
from .kernels.target import VECTOR_BYTES
from .kernels.unzip import Teeth, unzip

# With more lines than this in flight, prefetches evict each other from the first cache.
PREFETCHED_LINES = 4
# The terms of `shift` that get unrolled code: each holds a register.
UNROLLED_TERMS = 10
# Rows that `sweep` takes at once: enough to share its final shuffles, few enough for registers.
SWEPT_TOGETHER = 4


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
    if (
        0 < w.longest <= UNROLLED_TAPS
        and 0 < w.longest * max(axis.unrolled, default=0) <= FUSED_TAPS
    ):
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


def kernel_for(
    name: Kernel, stage: Reducer, route: Route, r: Reduction, a: tuple[Windows, ...], last: Windows
) -> int:
    """The address of the kernel that pools `a` and `last`."""
    if name == "fold":
        return fold(stage, *_pair(route, a, last))
    if name == "slide":
        return slide(stage, _looping(route, a))
    if name == "pile":
        return pile(
            stage, _looping(route, a), stage.last and route.channels * size_of(r.source) <= 1024
        )
    if name == "flood":
        return flood(stage)
    if name == "pick":
        return pick(stage, *_steps(route, a, last, 3))
    if name == "stencil":
        return stencil(stage, reach_of(route.b), reach_of(last), route.channels)
    if name == "sweep":
        one_register = stage.lanes * size_of(stage.accumulator) == VECTOR_BYTES
        shares = stage.first and last.outputs == 1 and one_register
        return sweep(stage, min(SWEPT_TOGETHER, stage.lanes) if shares else 1)
    if name == "shift" and last.regular:
        stride, terms = last.regular.stride, shift_terms(last.regular, r.op != "sum")
        unrolled = len(terms) if len(terms) <= UNROLLED_TERMS else 0
        comb = Comb(stride, route.channels if stride > 1 else 1, unrolled, terms[0].level > 0)
        return shift(stage, comb)
    if name == "unzip" and (w := last.regular):
        return unzip(stage, _expected(route, a), _teeth(stage, w, route.channels))
    positions = math.prod(windows.size for windows in route.axes)
    outputs = Outputs("int32" if positions < 2**31 else "int64", r.values)
    if name == "argmax_sweep":
        return argmax_sweep(stage, _looping(route, a), outputs)
    if name == "argmax_steps":
        return argmax_steps(stage, *_steps(route, a, last, 2), outputs)
    return argmax_runs(stage, *_pair(route, a, last), outputs)
