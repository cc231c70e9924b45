"""Any short windows of narrow pixels: cells, adaptive windows, long strides and gradients."""

from ...kernels.reduce.elements import widened_size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.permute import permute
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ..job import UNROLLED_TAPS, Job, Stage, most_taps
from .family import Cutting, Family
from .variants import FUSED_TAPS, stack_cutting, steps_axes

# It pays a permute per tap.
MOST_TAPS = 8
# A strided gradient has no other kernel along a row, so there a pixel may have so many in all.
GRADIENT_TAPS = 48
# `direct` sets up each uneven window anew, which pixels of up to so many bytes do not repay.
SLIM_PIXEL_BYTES = 64
# With more lines under a row, a first stage is quicker.
FUSED_LINES = 4


class Permute(Family):
    name, lanes_along = "permute", "row"
    has_general_form, has_ordered_form, permutes, merges_seamless = True, True, True, True

    def suits(self, job: Job) -> bool:
        w = job.last
        if job.is_narrow:
            is_gradient = job.r.operation.backward and job.outline.axes[-1].stride > 1
            most = max(GRADIENT_TAPS // job.channels if is_gradient else 0, MOST_TAPS)
            return w.longest <= most or w.rough or job.general
        is_slim = job.channels * widened_size_of(job.r.source) <= SLIM_PIXEL_BYTES
        return is_slim and not w.stride and len(job.leading) == 1 and self.works_alone(job)

    def works_alone(self, job: Job) -> bool:
        unrolls = most_taps(job.axes) <= FUSED_TAPS and job.last.longest <= UNROLLED_TAPS
        return job.general or not job.leading or (unrolls and most_taps(job.leading) <= FUSED_LINES)

    def code(self, stage: Stage, r: Reducer) -> Code:
        return permute(r, *steps_axes(stage, 3))

    def lanes(self, stage: Stage, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return stack_cutting(stage, r, usual)
