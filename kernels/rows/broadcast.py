"""Fill each row from one narrow pixel: the gradient of a window that is the whole row."""

from ..loops.job import open_job
from ..loops.taps import Axis, Slices
from ..reduce.reducer import Reducer, taken
from ..runtime.jit import kernel
from ..target import covering
from ..vector import Body, Lanes, counting


@kernel
def broadcast(r: Reducer, channels: int) -> Body:
    results, pixel = r.lanes // channels * channels, r.with_lanes(covering(channels))

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for plane, a, row in Slices(Axis(), job):
            state = taken(
                pixel.read(job.src, plane), (i % channels for i in range(results)), r.lanes
            )
            for at in counting(0, job.strip.dst_length, results):
                r.write(job.dst, row, at, state, a.divisor)

    return run
