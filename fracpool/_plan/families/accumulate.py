"""Long windows that hardly overlap, as in global pooling of wide pixels."""

from ..._model.windows import ceil_div
from ...kernels.channels.accumulate import TAPS_PER_VISIT, Under, accumulate, brief_visits
from ...kernels.reduce.elements import size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.runtime.jit import Code
from ...kernels.switches import switches
from ...kernels.target import VECTOR_BYTES
from ..fold import WIDE_REGISTERS
from ..job import Job, Stage, most_taps
from .channels import AlongChannels
from .family import Cutting
from .variants import looping_a

# Each tap of `direct` is a stream for the hardware prefetcher, which follows only so many.
DIRECT_STREAMS = 16
# Streams a multiple of a page apart compete for this many ways of the first cache.
CACHE_WAYS = 8
# The states that it visits again and again: a quarter of the first cache.
SLOT_BYTES = 8 << 10
# Up to this size the pixels of a visit are one stream, which prefetching helps.
STREAMED_PIXEL_BYTES = 1024


class Accumulate(AlongChannels):
    name = "accumulate"

    def can(self, job: Job) -> bool:
        return job.feeds or self.works_alone(job)

    def suits(self, job: Job) -> bool:
        # Only where lines are read once can it be worth assuming the worst of their pitch.
        may_alias = job.channels * size_of(job.r.source) > STREAMED_PIXEL_BYTES
        streams = CACHE_WAYS if may_alias and job.last.overlap <= 2 else DIRECT_STREAMS
        return job.last.longest > streams

    def code(self, stage: Stage, r: Reducer) -> Code:
        under: Under = "vector" if stage.run <= r.lanes else "pixel"
        if not stage.last or stage.run * size_of(r.source) > STREAMED_PIXEL_BYTES:
            under = "row"
        return accumulate(r, looping_a(stage), under)

    def depth(self, stage: Stage) -> int:
        return most_taps(stage.a) * ceil_div(stage.own.longest, TAPS_PER_VISIT) + TAPS_PER_VISIT - 2

    def brief_depth(self, stage: Stage) -> int:
        return brief_visits(stage.last) + TAPS_PER_VISIT - 2

    def settings(self, stage: Stage, r: Reducer) -> list[int]:
        return [ceil_div(SLOT_BYTES, switches.shrink * size_of(r.briefly().accumulator))]

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        wide = WIDE_REGISTERS * VECTOR_BYTES // size_of(r.source)
        return usual._replace(least_strip=wide) if stage.last else usual
