"""Sums whose taps weigh as much as their window covers of them."""

from ...kernels.channels.area import area_lines
from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.area import area_row
from ...kernels.runtime.jit import Code
from ..job import Job, Stage
from .family import Family
from .variants import WIDTHS

# Under a tap of so many channels, its entry in a list of all taps is small.
LISTED_CHANNELS = 128


class AreaLines(Family):
    name, kind, lanes_along, has_general_form = "area_lines", "area", "channels", True

    def suits(self, job: Job) -> bool:
        return job.feeds or job.channels >= LISTED_CHANNELS

    def code(self, stage: Stage, r: Reducer) -> Code:
        return area_lines(r)

    def lanes(self, stage: Stage, dtype: str) -> int:
        return super().lanes(stage, dtype) * (WIDTHS[0] // (1 + any(stage.job.r.missing)))


class AreaRow(Family):
    name, kind, lanes_along, has_general_form = "area_row", "area", "row", True

    def suits(self, job: Job) -> bool:
        return True

    def works_alone(self, job: Job) -> bool:
        return not job.leading

    def code(self, stage: Stage, r: Reducer) -> Code:
        return area_row(r)
