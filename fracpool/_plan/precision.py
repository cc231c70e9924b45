"""The arithmetic of each stage: accumulators that are wide enough, and no wider."""

import math
from typing import NamedTuple

from .._check.reduction import Care, Reduction
from .._check.windows import Transposed
from ..kernels.elements import decoded, is_float, limits, size_of
from ..kernels.records import SAW_NAN, SAW_OVERFLOW
from ..kernels.reducer import Finish, Lift, Reducer
from ..kernels.status import flags_work
from .rounding import brief_depth, float32_accumulators
from .route import Leg, Route, most_taps
from .widths import lanes_for

# Integer sums below these are exact in float32 and float64, and so is their rounded quotient.
FLOAT32_EXACT, FLOAT64_EXACT = 2**22, 2**51

_LIFTS: dict[float, Lift] = {0: "", 1: "abs", 2: "square", math.inf: "abs"}
_ROOTS: dict[float, Finish] = {0: "", 1: "", 2: "sqrt", math.inf: ""}


class Arithmetic(NamedTuple):
    stages: list[Reducer]
    divisor: float  # the part that all windows share
    varying: bool  # the rest comes from the tables of the axes that have no common divisor
    gain: float
    watched: int  # the float exceptions after which the job is repeated with more care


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


def _accumulators(route: Route, legs: list[Leg], r: Reduction, carried: str) -> list[str]:
    if r.op == "sum" and carried == "float32":
        return float32_accumulators(route, legs)
    permuted = "int32" if size_of(carried) < 4 else carried  # permutes need lanes of 32 bits
    return [permuted if leg.kernel in ("pick", "argmax_steps") else carried for leg in legs]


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


def _risks(r: Reduction, carried: str) -> int:
    """The float exceptions that would make a hopeful result wrong."""
    if r.op != "sum":
        return SAW_NAN if is_float(r.source) and not r.missing.nan else 0
    full_range = r.source in ("float32", "bfloat16") and carried == "float32"
    return SAW_OVERFLOW if r.mean and not r.backward and full_range else 0


def _start(r: Reduction) -> float:
    """The result of an empty window."""
    lowest, highest = limits(r.source)
    return 0 if r.op == "sum" or r.norm else lowest if r.op == "max" else highest


def _reorders(leg: Leg) -> bool:
    """Whether partial extremes of a stage meet in other than row-major order."""
    by_columns = bool(leg.a) and leg.kernel not in ("fold", "pile")
    return by_columns or leg.kernel == "sweep" or not leg.last


def choose_arithmetic(route: Route, legs: list[Leg], r: Reduction, size: int) -> Arithmetic:
    """`size` is the number of taps in a whole window, padding included."""
    taps = most_taps(route.axes)
    carried = _carried_dtype(r, taps)
    divisor, varying = _shared_divisor(route, r, size)
    finish, weighted = _finish(route, r, divisor, varying), r.backward and varying

    risks = _risks(r, carried)
    # A small job's NaN would cost a second compile, and its care costs next to nothing.
    hopeful = r.care is Care.HOPEFUL and not (route.general and risks == SAW_NAN)
    watched = risks if risks and hopeful and flags_work() else 0
    guarded = risks & ~watched
    lift, gain = _LIFTS.get(r.norm, "power"), 1.0
    if guarded == SAW_OVERFLOW:
        # Scaling by a power of two is exact, short of subnormals: other windows keep their bits.
        lift, gain = "gain", 0.5 ** taps.bit_length()
    has_signed_ties = r.op != "sum" and is_float(r.source) and not r.indices

    # Where lanes cross pixels, divisors and weights vary by lane.
    by_element = route.along in ("shift", "unzip", "pick", "stencil")
    flat = route.axes[-2:] if route.along == "stencil" else route.axes[-1:]
    uneven = route.general or (varying and any(w.common_divisor is None for w in flat))

    def reducer(leg: Leg, accumulator: str) -> Reducer:
        brief = carried if accumulator != carried == "float32" and brief_depth(leg) else ""
        totals = brief if brief and leg.kernel == "slide" else accumulator
        ending = finish if leg.last else ""
        return Reducer(
            r.op,
            _start(r),
            source=r.source if leg.first else carried,
            accumulator=accumulator,
            sink=r.sink if leg.last else carried,
            lanes=lanes_for(route, leg, brief or accumulator),
            first=leg.first,
            last=leg.last,
            brief=brief,
            companion=r.indices or "uint8",
            lift=lift if leg.first else "",
            finish=ending,
            quotient=_quotient_dtype(r, totals, taps) if ending else "",
            missing=r.missing,
            weighted=weighted and (leg.first or not by_element),
            weighs_columns=weighted and leg.first and by_element,
            lanewise=ending == "divide" and by_element and uneven,
            nan_wins=guarded == SAW_NAN,
            watches_zeros=has_signed_ties and r.care < Care.ORDERED and _reorders(leg),
        )

    stages = list(map(reducer, legs, _accumulators(route, legs, r, carried)))
    return Arithmetic(stages, divisor, varying and not weighted, gain, watched)
