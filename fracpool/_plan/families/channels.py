"""The base of the families whose lanes run along what lies under one tap."""

from ...kernels.reduce.elements import size_of, widened_size_of
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage
from .family import Family
from .variants import registers_for


class AlongChannels(Family):
    """Any of them can also be a first stage, with a whole row under each tap."""

    lanes_along = "channels"

    def works_alone(self, job: Job) -> bool:
        return not job.leading and not job.outline.long_axis

    def lanes(self, stage: Stage, dtype: str) -> int:
        if stage.job.general:
            return VECTOR_BYTES // widened_size_of(dtype)
        return VECTOR_BYTES // size_of(dtype) * registers_for(stage, stage.run, dtype)

    def reorders(self, stage: Stage) -> bool:
        return not stage.last
