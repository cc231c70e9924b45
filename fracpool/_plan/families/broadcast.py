"""The gradient of a global average over narrow pixels."""

from ...kernels.reduce.elements import widened_size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.broadcast import broadcast
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage
from .family import Family


class Broadcast(Family):
    name, lanes_along, lists_windows = "broadcast", "row", False

    def can(self, job: Job) -> bool:
        fits = job.channels * widened_size_of(job.r.sink) <= VECTOR_BYTES
        return job.r.operation.backward and job.last.whole and fits and not job.leading

    def suits(self, job: Job) -> bool:
        return True

    def code(self, stage: Stage, r: Reducer) -> Code:
        return broadcast(r, stage.run)
