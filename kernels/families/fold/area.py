"""Sum taps that each have a weight of their own in each window, as at a fractional ratio.

Lanes run along what lies under a tap. All the axes in front of that are listed as A.
"""

from functools import partial
from typing import NamedTuple

from ...loops.job import Job, give_strip, open_job, own_of_strip
from ...loops.taps import Slices, TapLoop
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Source
from ...runtime.jit import Code, kernel
from ...runtime.records import Cover, Stage, Tap
from ...schedule.arena import listed_strips, take
from ...schedule.records import Site
from ...vector import Body, Lanes, Variables, clip, constant, counting, load, select, store
from ...vector.records import Address, read
from ..family import Family
from ..spec import Spec, StageSpec
from ..variants import WIDTHS
from .permute import Counts, Steps, shape_steps

_LISTED = TapLoop(pooled=True, unrolled=(), listed=True)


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


class Weights(NamedTuple):
    steps: Steps
    heads: Address
    bodies: Address
    tails: Address


@kernel
def area_row(r: Reducer) -> tuple[Body, Body]:
    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        steps, *tables = own_of_strip(Weights, job.tile.strip)
        for origin, a, row in Slices(TapLoop(), job):
            for step in steps.each(r.lanes):
                head, body, tail = (load(t, step.dst_at, "float64", r.lanes) for t in tables)
                first, last = origin + step.src_at, step.counts - 1
                sums = Variables(r.weigh(step.picked(r.read(job.src, first)), head))
                for tap in counting(1, step.taps):
                    taps = step.picked(r.read(job.src, first + tap * job.stage.w_step))
                    weighed = r.weigh(r.only(last >= tap, taps), select(last > tap, body, tail))
                    sums.set(r.combine(sums.get(), weighed))
                r.write(job.dst, row, step.dst_at, sums.get(), a.divisor)

    def shape(site_address: Lanes) -> None:
        shape_steps(r, Counts(0, 0, False), site_address)
        site = read(Site, site_address)
        channels = read(Stage, site.stage).channels
        for address, strip in listed_strips(site.strips):
            tables = [take(site.arena, 8 * (strip.dst_length + r.lanes)) for _ in Cover._fields]
            for index in counting(0, strip.window_count):
                cover = read(Cover, strip.weights, index)
                for at in counting(index * channels, (index + 1) * channels):
                    for table, weight in zip(tables, cover, strict=True):
                        store(table, at, weight)
            for table in tables:
                store(table, strip.dst_length, constant(0, "float64", r.lanes))
            give_strip(address, Weights(own_of_strip(Steps, address), *tables))

    return run, shape


# Under a tap of so many channels, its entry in a list of all taps is small.
LISTED_CHANNELS = 128


class AreaLines(Family):
    name, kinds, lanes_along, has_general_form = "area_lines", ("area",), "channels", True

    def suits(self, spec: Spec) -> bool:
        return spec.feeds or spec.channels >= LISTED_CHANNELS

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return area_lines(r)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return super().lanes(stage, dtype) * (WIDTHS[0] // (1 + any(stage.spec.missing)))


class AreaRow(Family):
    name, kinds, lanes_along, has_general_form = "area_row", ("area",), "row", True

    def suits(self, spec: Spec) -> bool:
        return True

    def works_alone(self, spec: Spec) -> bool:
        return not spec.leading

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return area_row(r)
