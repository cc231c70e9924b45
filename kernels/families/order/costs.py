"""What the ways to a quantile cost, by which they are chosen."""

from ...reduce.elements import decoded, size_of
from ...target import VECTOR_BYTES
from ..spec import Spec

# Bisection nearly always ends within so many passes.
USUAL_PASSES = 24
# Rough costs, in cycles: of copying a tap, of a vector, and of the rest of a pass.
COPY_COST, VECTOR_COST, PASS_COST = 2.5, 5, 70


def value_lanes(spec: Spec) -> int:
    return VECTOR_BYTES // size_of(decoded(spec.source))


def bisection_cost(spec: Spec) -> float:
    """For each tap. Holding it costs about as much as four more passes."""
    return 2 * (min(8 * size_of(decoded(spec.source)), USUAL_PASSES) + 4) / value_lanes(spec)
