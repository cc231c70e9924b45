"""Short windows over wide pixels or whole rows, and whatever no other family takes."""

import math

from ...kernels.channels.direct import direct
from ...kernels.reduce.reducer import Reducer
from ...kernels.runtime.jit import Code
from ..job import Job, Stage, most_taps
from .channels import AlongChannels
from .variants import FUSED_TAPS, runs_axes

# One fused stage skips the scratch rows, but reads an element once per window that holds it.
FUSED_OVERLAP = 9


class Direct(AlongChannels):
    name, has_general_form = "direct", True

    def suits(self, job: Job) -> bool:
        return True

    def works_alone(self, job: Job) -> bool:
        if job.general or super().works_alone(job):
            return True
        if job.is_narrow or job.outline.long_axis or most_taps(job.axes) > FUSED_TAPS:
            return False
        return math.prod(bounds.overlap for bounds in job.axes) <= FUSED_OVERLAP or job.taps == 1

    def code(self, stage: Stage, r: Reducer) -> Code:
        return direct(r, *runs_axes(stage))
