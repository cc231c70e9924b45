"""Sum taps that each have a weight of their own in each window, as at a fractional ratio.

Lanes run along what lies under a tap. All the axes in front of that are listed as A.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...loops.job import Job, give_strip, open_job, own_of_strip
from ...loops.taps import Slices, TapLoop
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Source
from ...runtime.jit import Code, kernel
from ...runtime.records import Cover, Stage, Tap, Window
from ...schedule.arena import listed_strips, take
from ...schedule.outline import SHORT
from ...schedule.records import Site
from ...vector import (
    Body,
    Lanes,
    Variables,
    clip,
    constant,
    counting,
    load,
    opaque,
    select,
    store,
    when,
)
from ...vector.records import Address, read
from ..family import Family
from ..spec import Spec, StageSpec
from ..variants import WIDTHS
from .permute import Counts, Permutation, Steps, shape_steps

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
    # Of each result's weights: one table for each tap of short windows, or else of each `Cover`.
    tables: Address
    pitch: Lanes


@kernel
def area_row(r: Reducer, is_short: bool) -> tuple[Body, Body]:
    count = SHORT if is_short else len(Cover._fields)

    def fold(job: Job, step: Permutation, first: Lanes, weights: Iterator[Lanes]) -> State:
        def taps(tap: Lanes | int) -> State:
            return step.picked(r.read(job.src, first + job.stage.w_step * tap))

        sums = Variables(r.weigh(taps(0), next(weights)))

        def add(tap: Lanes | int, is_there: Lanes, weight: Lanes) -> None:
            sums.set(r.combine(sums.get(), r.weigh(r.only(is_there, taps(tap)), weight)))

        if is_short:
            for tap in range(1, SHORT):
                with when((step.taps > tap) | (tap == 1), likely=None):
                    weight = next(weights)
                    add(tap, weight != 0, weight)
            return sums.get()
        (body, tail), last = weights, step.counts - 1
        for later in counting(1, step.taps):
            add(later, last >= later, select(last > later, body, tail))
        return sums.get()

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        steps, tables, pitch = own_of_strip(Weights, job.tile.strip)
        starts = [opaque(tables + 8 * n * pitch) for n in range(count)]
        for origin, a, row in Slices(TapLoop(), job):
            for step in steps.each(r.lanes):
                weights = (load(start, step.dst_at, "float64", r.lanes) for start in starts)
                r.write(
                    job.dst,
                    row,
                    step.dst_at,
                    fold(job, step, origin + step.src_at, weights),
                    a.divisor,
                )

    def shape(site_address: Lanes) -> None:
        shape_steps(r, Counts(0, 2 * is_short, False), site_address)
        site = read(Site, site_address)
        channels = read(Stage, site.stage).channels
        for address, strip in listed_strips(site.strips):
            pitch = strip.dst_length + r.lanes
            tables = take(site.arena, 8 * count * pitch)
            for index in counting(0, strip.window_count):
                head, body, tail = weights = read(Cover, strip.weights, index)
                first, stop, *_ = read(Window, strip.windows, index)
                later = (
                    select(first + n < stop - 1, body, select(first + n < stop, tail, 0))
                    for n in range(1, SHORT)
                )
                for n, weight in enumerate([head, *later] if is_short else weights):
                    for at in counting(index * channels, (index + 1) * channels):
                        store(tables, n * pitch + at, weight)
            for n in range(count):
                store(tables, n * pitch + strip.dst_length, constant(0, "float64", r.lanes))
            give_strip(address, Weights(own_of_strip(Steps, address), tables, pitch))

    return run, shape


# Under a tap of so many channels, its entry in a list of all taps is small.
LISTED_CHANNELS = 128


class AreaLines(Family):
    name, lanes_along, has_general_form = "area_lines", "channels", True

    def suits(self, spec: Spec) -> bool:
        return spec.feeds or spec.channels >= LISTED_CHANNELS

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return area_lines(r)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return super().lanes(stage, dtype) * (WIDTHS[0] // (1 + any(stage.spec.missing)))


class AreaRow(Family):
    name, lanes_along, has_general_form = "area_row", "row", True

    def suits(self, spec: Spec) -> bool:
        return True

    def works_alone(self, spec: Spec) -> bool:
        return not spec.leading

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return area_row(r, stage.own.longest <= SHORT)
