"""Windows of a middling length at stride 1."""

from ...kernels.channels.quartet import TOGETHER, quartet
from ...kernels.reduce.elements import size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage
from .channels import AlongChannels
from .family import Cutting

# With more taps, lines that lie a multiple of a page apart evict each other from the first cache.
MOST_TAPS = 9
# Scratch rows are quick to read again, so along those it takes this many to gain on `direct`.
LEAST_LAST_TAPS = 6
# For each of its states.
REGISTERS = 2


class Quartet(AlongChannels):
    name = "quartet"

    def can(self, job: Job) -> bool:
        w, has_a = job.last, job.feeds and bool(job.leading)
        return w.stride == w.dilation == 1 and w.longest >= TOGETHER - 1 and not has_a

    def suits(self, job: Job) -> bool:
        return (job.feeds or job.last.longest >= LEAST_LAST_TAPS) and job.last.longest <= MOST_TAPS

    def code(self, stage: Stage, r: Reducer) -> Code:
        return quartet(r)

    def lanes(self, stage: Stage, dtype: str) -> int:
        return min(super().lanes(stage, dtype), REGISTERS * VECTOR_BYTES // size_of(dtype))

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        # Alone, strips would leave it one row to a tile, and so nothing to share.
        return usual._replace(strip=0 if stage.last else usual.strip, row_multiple=TOGETHER)
