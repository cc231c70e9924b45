"""Long windows at stride 1 along a row of single elements, as in moving statistics."""

from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.scan import scan
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage
from .family import Cutting, Family

# From these lengths on, `shift` moves more through its levels than a scan costs.
LONG_TAPS, LONG_TAPS_OF_LARGE_STATES = 256, 16
# It keeps no rows in scratch if it works alone, so its strips may be this many times as long.
STRIP_GROWTH = 4


class Scan(Family):
    name, lanes_along = "scan", "row"
    lists_windows, pads_rows, shares_taps, permutes = False, True, True, True

    def can(self, job: Job) -> bool:
        w = job.last
        return job.channels == w.stride == w.dilation == 1 and w.longest > VECTOR_BYTES // 4

    def suits(self, job: Job) -> bool:
        return job.last.longest >= (
            LONG_TAPS_OF_LARGE_STATES if job.has_large_states else LONG_TAPS
        )

    def works_alone(self, job: Job) -> bool:
        """It finds padding and weights only in scratch."""
        return not (job.leading or job.last.padded)

    def code(self, stage: Stage, r: Reducer) -> Code:
        return scan(r)

    def depth(self, stage: Stage) -> int:
        lanes = self.lanes(stage, "float32")
        return stage.own.longest // lanes + lanes.bit_length() + 1

    def settings(self, stage: Stage, r: Reducer) -> list[int]:
        return [stage.own.longest]

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(least_strip=STRIP_GROWTH * usual.least_strip)
