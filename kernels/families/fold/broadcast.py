"""Fill each row from one narrow pixel: the gradient of a window that is the whole row."""

from ...loops.job import open_job
from ...loops.taps import Slices, TapLoop
from ...reduce.elements import widened_size_of
from ...reduce.reducer import Reducer, taken
from ...runtime.jit import Code, kernel
from ...target import VECTOR_BYTES, covering
from ...vector import Body, Lanes, counting
from ..family import Family
from ..spec import Spec, StageSpec


@kernel
def broadcast(r: Reducer, channels: int) -> Body:
    results, pixel = r.lanes // channels * channels, r.with_lanes(covering(channels))

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for plane, a, row in Slices(TapLoop(), job):
            state = taken(
                pixel.read(job.src, plane), (i % channels for i in range(results)), r.lanes
            )
            for at in counting(0, job.strip.dst_length, results):
                r.write(job.dst, row, at, state, a.divisor)

    return run


class Broadcast(Family):
    name, lanes_along, lists_windows = "broadcast", "row", False

    def can(self, spec: Spec) -> bool:
        fits = spec.channels * widened_size_of(spec.sink) <= VECTOR_BYTES
        return spec.backward and spec.last.whole and fits and not spec.leading

    def suits(self, spec: Spec) -> bool:
        return True

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return broadcast(r, stage.run)
