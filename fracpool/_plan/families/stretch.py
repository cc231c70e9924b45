"""Short adaptive windows along a signal so long that listing them would be most of the work."""

from ...kernels.reduce.elements import widened_size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.stretch import stretch
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage
from .family import Family

# Longer windows are few enough to list, and `horizontal` fills its lanes with them.
MOST_TAPS = 16


class Stretch(Family):
    name, lanes_along = "stretch", "row"
    lists_windows, lists_divisors, permutes = False, False, True

    def can(self, job: Job) -> bool:
        is_plain = not (job.leading or job.r.operation.backward or job.outline.wide_positions)
        return job.last.adaptive and job.is_narrow and is_plain and job.last.longest <= MOST_TAPS

    def suits(self, job: Job) -> bool:
        return job.outline.long_axis

    def code(self, stage: Stage, r: Reducer) -> Code:
        return stretch(r, stage.run)

    def lanes(self, stage: Stage, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)
