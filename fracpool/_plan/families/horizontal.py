"""Long windows of adjacent elements, as in global pooling of planes."""

from ...kernels.reduce.elements import size_of
from ...kernels.reduce.reducer import BRIEF_TAPS, Reducer
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ...kernels.windows.horizontal import horizontal
from ..job import Job, Stage
from .family import Cutting, Family
from .variants import WIDTHS

# Up to this many taps, `permute` is quicker.
PERMUTED_TAPS = 8
# It reads an element once per window, but fills its lanes where `prefix_suffix` would use one.
MOST_OVERLAP = 7
# From this length on, it takes one window at a time in its widest vector.
LONG_REGISTERS = 26
# The rows taken at once: enough to share the final shuffles, few enough for the registers.
TOGETHER = 4


def _together(stage: Stage, r: Reducer) -> int:
    return max(r.lanes if stage.own.longest <= r.lanes and r.members == 1 else 0, TOGETHER)


class Horizontal(Family):
    name, lanes_along = "horizontal", "window"

    def can(self, job: Job) -> bool:
        return job.channels == job.last.dilation == 1 and not job.r.operation.backward

    def suits(self, job: Job) -> bool:
        w = job.last
        # Rows with one window each share its shuffles, but only if they need no scratch.
        is_long = w.longest > PERMUTED_TAPS or (w.whole and not job.leading)
        return is_long and not w.rough and w.overlap <= MOST_OVERLAP * job.lanes

    def works_alone(self, job: Job) -> bool:
        return not job.leading

    def code(self, stage: Stage, r: Reducer) -> Code:
        one_register = r.lanes * size_of(r.accumulator) == VECTOR_BYTES
        shares = stage.first and stage.own.whole and one_register
        return horizontal(r, min(_together(stage, r), r.lanes) if shares else 1)

    def lanes(self, stage: Stage, dtype: str) -> int:
        lanes = super().lanes(stage, dtype)
        is_long = stage.own.longest >= LONG_REGISTERS * lanes and not stage.job.carries_places
        return lanes * WIDTHS[0] if is_long else lanes

    def depth(self, stage: Stage) -> int:
        lanes = self.lanes(stage, "float32")
        return stage.own.longest // lanes + lanes.bit_length()

    def brief_depth(self, stage: Stage) -> int:
        return BRIEF_TAPS - 1

    def reorders(self, stage: Stage) -> bool:
        return True

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(row_multiple=_together(stage, r))
