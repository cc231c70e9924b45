"""The arithmetic of each stage: accumulators that are wide enough, and no wider."""

import math
from typing import NamedTuple

from ._reduction import Care, Reduction
from ._routes import Route
from ._tables import shift_terms
from ._windows import Regular, Transposed, Windows, ceil_div
from .kernels.elements import decoded, is_float, limits, size_of
from .kernels.records import SAW_NAN, SAW_NEGATIVE_ZERO, SAW_OVERFLOW
from .kernels.reducer import Finish, Lift, Reducer
from .kernels.target import VECTOR_BYTES

# A float32 sum this many additions deep errs by at most 30 * 2**-24 of the sum of magnitudes.
# With the division that is within the promised 2e-6; deeper stages add in float64.
FLOAT32_DEPTH = 30
# Integer sums below these are exact in float32 and float64, and so is their rounded quotient.
FLOAT32_EXACT, FLOAT64_EXACT = 2**22, 2**51
# The most registers in a vector: each total, and its companion, must stay in registers.
REGISTERS = 4
# The loop around a vector costs about as much as this many registers of work.
LOOP_COST = 2

_LIFTS: dict[float, Lift] = {0: "", 1: "abs", 2: "square", math.inf: "abs"}
_ROOTS: dict[float, Finish] = {0: "", 1: "", 2: "sqrt", math.inf: ""}


class Arithmetic(NamedTuple):
    across: Reducer | None
    along: Reducer | None
    divisor: float  # the part that all windows share
    varying: bool  # the rest comes from the tables of the axes that have no common divisor
    weighted: bool  # a gradient that takes all of it from tables of weights instead
    gain: float


def kernel_size(windows: tuple[Windows | None, ...]) -> int:
    return math.prod(w.taps for w in windows if isinstance(w, Regular))


def most_taps(windows: tuple[Windows | None, ...]) -> int:
    return math.prod(max(w.longest, 1) for w in windows if w)


def _magnitude(dtype: str) -> float:
    return max(map(abs, limits(dtype)))


def _carried_dtype(r: Reduction, taps: int) -> str:
    """What totals are kept in between stages."""
    if r.norm:
        return "float64"  # powers of float32 values leave its range
    if r.op != "sum":
        return decoded(r.source)
    if is_float(r.source):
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


def _registers(length: int, lanes: int) -> int:
    """The vector width that covers a run most cheaply."""
    widths = range(REGISTERS, 0, -1)
    return min(widths, key=lambda width: ceil_div(length, width * lanes) * (width + LOOP_COST))


def _lanes(kernel: str, route: Route, is_along: bool, accumulator: str) -> int:
    lanes, w = VECTOR_BYTES // size_of(accumulator), route.w
    if w is None:
        return lanes * _registers(route.channels, lanes)
    match kernel:
        case "shift":
            stride = w.regular.stride if w.regular else 1
            widest = max(REGISTERS // stride, ceil_div(route.channels, lanes) if stride > 1 else 1)
            wanted = _registers(w.outputs * route.channels, lanes)
            return lanes * (wanted if stride == 1 else min(max(wanted, ceil_div(route.channels, lanes)), widest))
        case "sweep":
            return lanes * (REGISTERS if w.longest >= 4 * REGISTERS * lanes else 1)
        case "pick":
            return lanes
        case "argmax":
            return lanes * (2 if route.channels % (2 * lanes) == 0 else 1)
    return lanes * _registers(route.channels * (1 if is_along else w.size), lanes)


def _depths(route: Route, carried: str) -> list[int]:
    """The longest chain of additions in each stage."""
    across = most_taps(route.a) + route.b.longest - 2 if route.across else 0
    w = route.w
    along = w.longest - 1 if w else 0
    if w and route.along == "sweep":
        lanes = _lanes("sweep", route, True, carried)
        along = w.longest // lanes + lanes.bit_length()
    elif w and w.regular and route.along == "shift":
        terms = shift_terms(w.regular.trimmed().taps, may_overlap=False)
        along = len(terms) - 1 + 3 * terms[0].level
    return [across, along]


def _accumulators(route: Route, r: Reduction, carried: str) -> list[str]:
    accumulators = [carried, carried]
    if r.op == "sum" and carried == "float32":
        depths = _depths(route, carried)
        while sum(depths) > FLOAT32_DEPTH:
            deepest = depths.index(max(depths))
            accumulators[deepest], depths[deepest] = "float64", 4
    if size_of(carried) < 4:  # run-time permutes need lanes of 32 bits
        if route.across == "argmax":
            accumulators[0] = "int32"
        if route.along == "pick":
            accumulators[1] = "int32"
    return accumulators


def _guard_extremes(stages: list[Reducer], kernels: list[str], r: Reduction) -> list[Reducer]:
    """Make the stages of a float maximum or minimum honour NaN and signed zeros.

    A maximum that keeps NaN takes three instructions, a plain one only one. So
    the first stage watches for NaN, and later ones assume that it found none.
    """
    guarded = []
    for index, (stage, kernel) in enumerate(zip(stages, kernels, strict=True)):
        nan_wins, alarms = r.care > Care.HOPEFUL, 0
        if r.missing.nan:
            nan_wins = False
        elif r.care is Care.HOPEFUL and index == 0:
            nan_wins = kernel != "fold" or stage.counts
            alarms = 0 if nan_wins and stage.last else SAW_NAN
        if r.care < Care.ORDERED and (kernel == "sweep" or not stage.last):
            alarms |= SAW_NEGATIVE_ZERO
        guarded.append(stage._replace(nan_wins=nan_wins, alarms=alarms))
    return guarded


def _shared_divisor(route: Route, r: Reduction, size: int) -> tuple[float, bool]:
    """The factor that all divisors share, and whether they have other factors."""
    if not r.mean or (any(r.missing) and not r.includes_padding):
        return 1.0, False
    if r.divisor or (r.includes_padding and not any(r.missing)):
        return float(r.divisor or size), False
    common = [(w.forward if isinstance(w, Transposed) else w).common_divisor for w in route.axes]
    return float(math.prod(filter(None, common))), None in common


def arithmetic(route: Route, r: Reduction, size: int) -> Arithmetic:
    """`size` is the number of taps in a whole window, padding included."""
    taps = most_taps(route.axes)
    carried = _carried_dtype(r, taps)
    divisor, varying = _shared_divisor(route, r, size)
    weighted = r.backward and varying

    lift, finish = _LIFTS.get(r.norm, "power"), _ROOTS.get(r.norm, "root")
    if r.mean and not weighted:
        exact_reciprocal = math.frexp(divisor)[0] == 0.5 and not varying and not any(r.missing)
        finish = "scale" if exact_reciprocal else "divide"
    may_overflow = r.mean and not r.backward and r.source in ("float32", "bfloat16")
    may_overflow &= carried == "float32"
    gain = 1.0
    if may_overflow and r.care > Care.HOPEFUL:
        # Scaling by a power of two is exact, so other windows keep their bits.
        lift, gain = "gain", 0.5 ** taps.bit_length()

    lowest, highest = limits(r.source)
    start = 0 if r.op == "sum" or r.norm else lowest if r.op == "max" else highest
    per_lane = route.along in ("shift", "pick", "sweep")
    stages, kernels = list[Reducer](), list[str]()
    accumulators = _accumulators(route, r, carried)
    for is_along, kernel in enumerate((route.across, route.along)):
        if kernel is None:
            continue
        accumulator, first, last = accumulators[is_along], not stages, is_along or not route.along
        stage = Reducer(
            r.op,
            start,
            source=r.source if first else carried,
            accumulator=accumulator,
            sink=r.sink if last else carried,
            lanes=_lanes(kernel, route, bool(is_along), accumulator),
            first=first,
            last=bool(last),
            lift=lift if first else "",
            missing=r.missing,
            weighted=weighted and not (is_along and per_lane),
            lanewise=weighted and per_lane and not last,
        )
        if last and finish:
            varies = varying and route.w is not None and route.w.common_divisor is None
            stage = stage._replace(
                finish=finish,
                quotient=_quotient_dtype(r, accumulator, taps),
                lanewise=varies and kernel in ("shift", "pick"),
                alarms=SAW_OVERFLOW if may_overflow and r.care is Care.HOPEFUL else 0,
            )
        stages.append(stage)
        kernels.append(kernel)
    if r.op != "sum" and is_float(r.source) and not r.indices:
        stages = _guard_extremes(stages, kernels, r)
    across = stages[0] if route.across else None
    return Arithmetic(across, stages[-1] if route.along else None, divisor, varying, weighted, gain)
