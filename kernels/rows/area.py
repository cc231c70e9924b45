"""Sum along rows, with each window's first and last tap weighed by the part it covers.

The steps are those of `permute`. Three more tables give every result its `Cover`.
"""

from typing import NamedTuple

from ..loops.job import give_strip, open_job, own_of_strip
from ..loops.taps import Axis, Slices
from ..reduce.reducer import Reducer
from ..runtime.jit import kernel
from ..runtime.records import Cover, Stage
from ..shape.arena import listed_strips, take
from ..shape.records import Site
from ..vector import Body, Lanes, Variables, constant, counting, load, select, store
from ..vector.records import Address, read
from .permute import Counts, Steps, shape_steps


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
        for origin, a, row in Slices(Axis(), job):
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
