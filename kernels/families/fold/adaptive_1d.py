"""Fold the adaptive windows of a very long row, working out where they lie a vector at a time.

A table of them, as `permute` has, would take far longer to fill than the row takes to pool.
"""

from ...loops.job import Job, open_job
from ...loops.taps import Slices, TapLoop
from ...reduce.elements import encode, widened_size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...runtime.jit import Code, kernel
from ...runtime.records import Strip
from ...schedule.arena import listed_strips
from ...schedule.records import Extent, Site
from ...schedule.windows import Adaptive
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    ceil_div,
    counting,
    minimum,
    select,
    stack_words,
    store,
    vector_of,
    word,
)
from ...vector.records import read, update
from ..family import Family
from ..spec import Spec, StageSpec


def _divided(windows: Lanes, size: Lanes, outputs: Lanes) -> tuple[Lanes, Lanes]:
    """The whole pixels under so many windows, and the rest, in 1 / `outputs` of a pixel."""
    places = windows.to("float64") * size
    whole = ((places + 0.5) / outputs).floor()
    return encode(whole, "int32"), encode(places - whole * outputs, "int32")


@kernel
def adaptive_1d(r: Reducer, channels: int) -> tuple[Body, Body]:
    def fold(job: Job, source: Lanes, shortest: Lanes, positions: Lanes, counts: Lanes) -> State:
        """All windows have the `shortest` taps, which so share a permute. Some have one more."""

        def tap(index: Lanes) -> State:
            return r.read(job.src, source + index * channels)

        shared, last = (
            tuple(member.permute(positions) for member in state)
            for state in (r.fold(0, shortest, 1, tap), tap(shortest))
        )
        return r.combine(shared, r.only(counts > shortest, last))

    def run(stage: Lanes, tile: Lanes) -> None:
        job, divisors = open_job(r, stage, tile), stack_words(r.lanes)
        _, size, outputs, first, origin = read(Adaptive, read(Extent, job.strip.extent).windows)
        pixels, channel = (
            vector_of((divmod(lane, channels)[part] for lane in range(r.lanes)), "int32")
            for part in (0, 1)
        )
        # The windows of a step start within one vector of each other.
        together = minimum(outputs * (r.lanes // channels - 1) // size + 1, r.lanes // channels)
        shortest, step = ceil_div(size, outputs), together * size
        whole, part = step // outputs, step % outputs
        place = (first + job.strip.first) * size

        # Where each lane's window starts and stops, if that of lane 0 starts with a pixel.
        starts, start_rests = _divided(pixels, size, outputs)
        stops, stop_rests = _divided(pixels + 1, size, outputs)
        for plane, a, row in Slices(TapLoop(), job):
            pixel, rest = Variable(place // outputs), Variable(place % outputs)
            for at in counting(0, job.strip.dst_length, together * channels):
                room = outputs - rest.get()
                begins = starts + (start_rests >= room)
                counts = stops + (stop_rests > -rest.get()) + (stop_rests > room) - begins
                positions = (begins * channels + channel) & (r.lanes - 1)
                source = plane + (pixel.get() - origin - job.strip.origin) * channels
                r.read_ahead(job.src, source)
                store(divisors, 0, counts.to(r.operation.quotient))
                state = fold(job, source, shortest, positions, counts)
                r.write(job.dst._replace(divisors=divisors), row + at, word(0), state, a.divisor)
                carries = rest.get() + part >= outputs
                pixel.add(whole + carries)
                rest.add(part - select(carries, outputs, 0))

    def shape(site_address: Lanes) -> None:
        for address, strip in listed_strips(read(Site, site_address).strips):
            update(Strip, address, reach=strip.src_length + 2 * channels + r.lanes)

    return run, shape


# Longer windows are few enough to list, and `horizontal` fills its lanes with them.
MOST_TAPS = 16


class Adaptive1d(Family):
    name, lanes_along = "adaptive_1d", "row"
    lists_windows, lists_divisors, permutes = False, False, True

    def can(self, spec: Spec) -> bool:
        is_plain = not (spec.leading or spec.backward or spec.outline.wide_positions)
        return spec.last.adaptive and spec.is_narrow and is_plain and spec.last.longest <= MOST_TAPS

    def suits(self, spec: Spec) -> bool:
        return spec.outline.long_axis

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return adaptive_1d(r, stage.run)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)
