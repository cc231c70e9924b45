"""Sum taps that each have a weight of their own in each window, as at a fractional ratio.

Lanes run along what lies under a tap. All the axes in front of that are listed as A.
"""

from functools import partial

from ..loops.job import Job, open_job
from ..loops.taps import Axis, Slices
from ..reduce.operations import State
from ..reduce.reducer import Reducer, Source
from ..runtime.jit import kernel
from ..runtime.records import Tap
from ..vector import Body, Lanes, clip, counting
from ..vector.records import read

_LISTED = Axis(pooled=True, unrolled=(), listed=True)


@kernel
def area_lines(r: Reducer) -> Body:
    def weighed(job: Job, src: Source, origin: Lanes, tap: Lanes) -> State:
        at = origin + _LISTED.offset(job, tap)
        r.read_ahead(src, at, streams=4)
        return r.weigh(r.read(src, at), read(Tap, job.stage.a_taps, tap).weight)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for plane, a, row in Slices(_LISTED, job):
            room = job.tile.src_end - plane - _LISTED.last_offset(job, a)
            inside = clip(room, 0, job.tile.length) & -r.lanes
            for src, lo, hi in (job.src.unchecked(), 0, inside), (job.src, inside, job.tile.length):
                for at in counting(lo, hi, r.lanes):
                    state = r.fold(a.first, a.stop, 1, partial(weighed, job, src, plane + at))
                    r.write(job.dst, row, at, state, a.divisor)

    return run
