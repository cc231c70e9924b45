"""The arithmetic of each stage: accumulators that are wide enough, and no wider."""

import math
from typing import NamedTuple

from ._reduction import Care, Reduction
from ._routes import FUSED_TAPS, UNROLLED_TAPS, Route, most_taps
from ._tables import shift_terms
from ._windows import Regular, Transposed, Windows, ceil_div
from .kernels.elements import decoded, is_float, limits, size_of
from .kernels.pile import BRIEF_VISITS, TAPS_PER_VISIT
from .kernels.records import SAW_NAN, SAW_OVERFLOW
from .kernels.reducer import BRIEF_TAPS, Finish, Lift, Reducer
from .kernels.slide import ROWS_PER_VISIT
from .kernels.status import flags_work
from .kernels.target import VECTOR_BYTES

# A float32 sum this many additions deep errs by at most 31 * 2**-24 of the sum of magnitudes.
# With the division that is within the promised 2e-6; deeper stages add in float64.
FLOAT32_DEPTH = 31
# Integer sums below these are exact in float32 and float64, and so is their rounded quotient.
FLOAT32_EXACT, FLOAT64_EXACT = 2**22, 2**51
# The most registers in a vector: each total, and its companion, must stay in registers.
# Only powers of two: LLVM carries other sizes across a branch lane by lane.
WIDTHS = (4, 2, 1)
# The code around a vector costs about as much as this many registers of work.
LOOP_COST, UNROLLED_LOOP_COST = 2.0, 0.3
# From this length on, `sweep` takes one window at a time in its widest vector.
SWEPT_REGISTERS = 26

_LIFTS: dict[float, Lift] = {0: "", 1: "abs", 2: "square", math.inf: "abs"}
_ROOTS: dict[float, Finish] = {0: "", 1: "", 2: "sqrt", math.inf: ""}


class Arithmetic(NamedTuple):
    stages: list[Reducer]
    divisor: float  # the part that all windows share
    varying: bool  # the rest comes from the tables of the axes that have no common divisor
    gain: float
    watched: int  # the float exceptions after which the job is repeated with more care


def kernel_size(windows: tuple[Windows | None, ...]) -> int:
    return math.prod(w.taps for w in windows if isinstance(w, Regular))


def _magnitude(dtype: str) -> float:
    return max(map(abs, limits(dtype)))


def _carried_dtype(r: Reduction, taps: int) -> str:
    """What totals are kept in between stages."""
    if r.norm:
        return "float64"  # powers of float32 values leave its range
    if r.op != "sum":
        return decoded(r.source)
    if is_float(r.source) or r.backward:  # a gradient's shares are fractions
        return "float64" if 8 in (size_of(r.source), size_of(r.sink)) else "float32"
    for dtype in ("int16", "int32", "int64"):
        if taps * _magnitude(r.source) <= limits(dtype)[1]:
            return dtype
    # An integer sink gets here only once the data itself was found to be small enough.
    return "float64" if is_float(r.sink) else "int64"


def _quotient_dtype(r: Reduction, accumulator: str, taps: int) -> str:
    if is_float(accumulator):
        return accumulator
    narrow_sink = size_of(r.sink) <= (4 if is_float(r.sink) else 2)
    exact = max(taps * _magnitude(r.source), r.divisor) < FLOAT32_EXACT
    return "float32" if narrow_sink and exact else "float64"


def _registers(length: int, lanes: int, loop_cost: float) -> int:
    """The vector width that covers a run most cheaply."""
    return min(WIDTHS, key=lambda width: ceil_div(length, width * lanes) * (width + loop_cost))


def _covering(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _lanes(kernel: str, route: Route, is_along: bool, accumulator: str) -> int:
    lanes, w = VECTOR_BYTES // size_of(accumulator), route.w
    if route.general:
        return min(lanes, VECTOR_BYTES // 4)
    run = route.channels * (w.size if w and not is_along else 1)
    windows = w if w and is_along else route.b
    loop_cost = UNROLLED_LOOP_COST if windows.longest <= UNROLLED_TAPS else LOOP_COST
    if kernel in ("shift", "unzip") and w and w.regular:
        if w.regular.stride == 1:
            return lanes * _registers(w.outputs * route.channels, lanes, loop_cost)
        row = w.outputs * route.channels
        pair = w.regular.stride == 2 and _registers(row, lanes, loop_cost) > 1
        lanes = 2 * lanes if pair else min(lanes, max(_covering(row), 4))
        return max(lanes, _covering(route.channels))
    if kernel == "sweep":
        return lanes * (WIDTHS[0] if windows.longest >= SWEPT_REGISTERS * lanes else 1)
    if kernel.startswith("argmax"):
        lanes = min(lanes, VECTOR_BYTES // 4)  # positions take 32 bits, whatever the values take
        # Unrolled code needs the registers for its positions.
        widest = 2 if most_taps(route.axes) <= FUSED_TAPS else WIDTHS[0]
        return lanes if w else lanes * min(_registers(run, lanes, loop_cost), widest)
    return lanes if kernel in ("pick", "stencil") else lanes * _registers(run, lanes, loop_cost)


def _depths(route: Route, carried: str) -> list[int]:
    """The longest chain of additions in each stage."""
    across = max(most_taps(route.a) + route.b.longest - 2, 0)
    if route.across == "pile":
        visits = most_taps(route.a) * ceil_div(route.b.longest, TAPS_PER_VISIT)
        across = visits + TAPS_PER_VISIT - 2
    w = route.w
    along = w.longest - 1 if w else 0
    if w and route.along == "sweep":
        lanes = _lanes("sweep", route, True, carried)
        along = w.longest // lanes + lanes.bit_length()
    elif w and w.regular and route.along == "shift":
        terms = shift_terms(w.regular, may_overlap=False)
        along = len(terms) - 1 + 3 * terms[0].level
    return [across, along] if route.across else [0, across + along]


def _brief_depth(route: Route, is_along: bool) -> int:
    """The additions in float32 of a stage that then goes on in float64, or 0 if it makes none."""
    kernel, windows = (route.along, route.axes[-1]) if is_along else (route.across, route.b)
    if kernel == "slide" and (is_along or not route.a):
        return ROWS_PER_VISIT + 3 if 0 < (windows.pace or 0) <= ROWS_PER_VISIT else 0
    return {"pile": BRIEF_VISITS + TAPS_PER_VISIT - 2, "sweep": BRIEF_TAPS - 1}.get(kernel or "", 0)


def _accumulators(route: Route, r: Reduction, carried: str) -> list[str]:
    accumulators = [carried, carried]
    if r.op == "sum" and carried == "float32":
        depths = _depths(route, carried)
        while sum(depths) > FLOAT32_DEPTH:
            deepest = max(
                (0, 1), key=lambda stage: depths[stage] * (accumulators[stage] == carried)
            )
            accumulators[deepest] = "float64"
            depths[deepest] = _brief_depth(route, bool(deepest)) + 1  # and one to store the total
    if size_of(carried) < 4 and route.along in ("pick", "argmax_steps"):
        accumulators[1] = "int32"  # run-time permutes need lanes of 32 bits
    return accumulators


def _shared_divisor(route: Route, r: Reduction, size: int) -> tuple[float, bool]:
    """The factor that all divisors share, and whether they have other factors."""
    if not r.mean or (any(r.missing) and not r.includes_padding):
        return 1.0, False
    if r.divisor or (r.includes_padding and not any(r.missing)):
        return float(r.divisor or size), False
    common = [(w.forward if isinstance(w, Transposed) else w).common_divisor for w in route.axes]
    return float(math.prod(filter(None, common))), None in common


def _finish(route: Route, r: Reduction, divisor: float, varying: bool) -> Finish:
    if not r.mean:
        return _ROOTS.get(r.norm, "root")
    if r.backward:  # it has more results than taps, too many to divide each
        return "" if varying else "scale"
    exact_reciprocal = math.frexp(divisor)[0] == 0.5 and not varying and not any(r.missing)
    if route.general or not exact_reciprocal:
        return "divide"
    # Only a whole window's own divisor is sure to leave room in the sum for the rounding.
    halves = (
        r.source.startswith("uint")
        and not is_float(r.sink)
        and 1 < divisor == most_taps(route.axes)
    )
    return "halve" if halves else "scale"


def choose_arithmetic(route: Route, r: Reduction, size: int) -> Arithmetic:
    """`size` is the number of taps in a whole window, padding included."""
    taps = most_taps(route.axes)
    carried = _carried_dtype(r, taps)
    divisor, varying = _shared_divisor(route, r, size)
    finish, weighted = _finish(route, r, divisor, varying), r.backward and varying

    float_extreme = r.op != "sum" and is_float(r.source)
    has_nan = float_extreme and not r.missing.nan
    may_overflow = (
        r.mean and not r.backward and r.source in ("float32", "bfloat16") and carried == "float32"
    )
    hopeful = r.care is Care.HOPEFUL and not (route.general and has_nan)
    hopeful = hopeful and (has_nan or may_overflow) and flags_work()
    watched = (SAW_NAN * has_nan | SAW_OVERFLOW * may_overflow) * hopeful
    lift, gain = _LIFTS.get(r.norm, "power"), 1.0
    if may_overflow and not hopeful:
        # Scaling by a power of two is exact, so the other windows keep their bits.
        lift, gain = "gain", 0.5 ** taps.bit_length()

    lowest, highest = limits(r.source)
    start = 0 if r.op == "sum" or r.norm else lowest if r.op == "max" else highest
    # Lanes cross pixels, so factors vary by lane.
    by_element = route.along in ("shift", "unzip", "pick", "stencil")
    flat = route.axes[-2:] if route.along == "stencil" else route.axes[-1:]
    uneven_row = route.general or (varying and any(w.common_divisor is None for w in flat))
    accumulators, stages = _accumulators(route, r, carried), list[Reducer]()
    for is_along, kernel in ((False, route.across), (True, route.along)):
        if kernel is None:
            continue
        accumulator, first, last = accumulators[is_along], not stages, is_along or not route.along
        # Whether partial extremes of this stage meet in other than row-major order.
        reorders = (
            kernel == "sweep"
            or not last
            or (kernel not in ("fold", "pile") and first and bool(route.a))
        )
        briefly = accumulator != carried == "float32" and bool(_brief_depth(route, is_along))
        stage = Reducer(
            r.op,
            start,
            source=r.source if first else carried,
            accumulator=accumulator,
            sink=r.sink if last else carried,
            lanes=_lanes(kernel, route, is_along, carried if briefly else accumulator),
            brief=carried if briefly else "",
            companion=r.indices or "uint8",
            first=first,
            last=last,
            lift=lift if first else "",
            finish=finish if last else "",
            quotient=_quotient_dtype(
                r, carried if briefly and kernel == "slide" else accumulator, taps
            )
            if last and finish
            else "",
            missing=r.missing,
            weighted=weighted and (first or not by_element),
            weighs_columns=weighted and first and by_element,
            lanewise=last and finish == "divide" and by_element and uneven_row,
            nan_wins=has_nan and not hopeful,
            watches_zeros=float_extreme and reorders and not r.indices and r.care < Care.ORDERED,
        )
        stages.append(stage)
    return Arithmetic(stages, divisor, varying and not weighted, gain, watched)
