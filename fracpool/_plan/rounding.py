"""Which stages of a float32 sum must go on in float64 to keep the promised accuracy."""

from .._check.windows import ceil_div
from ..kernels.pile import TAPS_PER_VISIT, brief_visits
from ..kernels.reducer import BRIEF_TAPS
from ..kernels.shift import RADIX
from ..kernels.slide import ROWS_PER_VISIT
from .route import Leg, Route, most_taps
from .tables import shift_terms
from .widths import lanes_for

# A float32 sum this many roundings deep errs by at most 31 * 2**-24 of the sum of magnitudes.
# With the division that is within the promised 2e-6.
FLOAT32_DEPTH = 31


def _depth(route: Route, leg: Leg) -> int:
    """The longest chain of additions in a stage."""
    lines, taps = most_taps(leg.a), max(leg.windows.longest, 1)
    match leg.kernel:
        case "pile":
            return lines * ceil_div(taps, TAPS_PER_VISIT) + TAPS_PER_VISIT - 2
        case "sweep":
            lanes = lanes_for(route, leg, "float32")
            return taps // lanes + lanes.bit_length()
        case "shift" if leg.windows.regular:
            terms = shift_terms(leg.windows.regular, may_overlap=False)
            return len(terms) - 1 + (RADIX - 1) * terms[0].level
        case "stencil":
            lines = route.b.longest
    return lines + taps - 2


def brief_depth(leg: Leg) -> int:
    """The chain that stays in float32 when a stage goes on in float64, or 0 if none does."""
    match leg.kernel:
        case "pile":
            return brief_visits(leg.last) + TAPS_PER_VISIT - 2
        case "sweep":
            return BRIEF_TAPS - 1
        case "slide" if not leg.a and 0 < (leg.windows.pace or 0) <= ROWS_PER_VISIT:
            return ROWS_PER_VISIT + 3  # with the base's rounding, its sum, and the suffix's
    return 0


def float32_accumulators(route: Route, legs: list[Leg]) -> list[str]:
    depths, accumulators = [_depth(route, leg) for leg in legs], ["float32"] * len(legs)
    for stage in sorted(range(len(legs)), key=depths.__getitem__, reverse=True):
        if sum(depths) > FLOAT32_DEPTH:
            # Storing the total rounds once more.
            accumulators[stage], depths[stage] = "float64", brief_depth(legs[stage]) + 1
    return accumulators
