"""Very many rows of a few elements each."""

from ..._model.operations import Norm, Variance
from ...kernels.reduce.elements import size_of, widened_size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.thin import thin
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage, most_taps
from .family import Cutting, Family
from .variants import looping_a

# It shares no work among the windows of A.
MOST_LINES = 12
# Up to so many taps along a row, their permutes and masks stay in registers.
RESIDENT_TAPS = 3


class Thin(Family):
    name, lanes_along, permutes, has_ordered_form = "thin", "row", True, True

    def can(self, job: Job) -> bool:
        is_double = size_of(job.r.source) == 8 or isinstance(job.r.operation, (Norm, Variance))
        fits = 0 < job.outline.thin_row <= VECTOR_BYTES // (8 if is_double else 4)
        return fits and most_taps(job.leading) <= MOST_LINES and not job.r.operation.backward

    def suits(self, job: Job) -> bool:
        if job.last.whole and job.channels == 1 and not job.leading:  # one result to a row
            return False
        return len(job.leading) <= 1 and not (job.has_tiny_planes and job.leading)

    def code(self, stage: Stage, r: Reducer) -> Code:
        return thin(r, looping_a(stage), RESIDENT_TAPS * (stage.own.longest <= RESIDENT_TAPS))

    def lanes(self, stage: Stage, dtype: str) -> int:
        return max(VECTOR_BYTES // widened_size_of(dtype), stage.job.outline.thin_row)

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(strip=0)
