"""Fold long windows that hardly overlap, a few taps at a time, onto a row of states.

`direct` would keep a vector of states in registers and read one vector of every
tap, which is more streams than the prefetchers follow.
"""

from functools import partial
from typing import Literal

from ...cuts import cuts
from ...loops.job import Job, give_stage, open_job, own_of_stage
from ...loops.runs import over_runs
from ...loops.taps import TapLoop, most_that_fit, read_b
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...reduce.signed_zero import ZeroWatch
from ...reduce.slots import Slot, Slots
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...schedule.fold import WIDE_REGISTERS
from ...schedule.records import Site
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variables,
    ceil_div,
    counting,
    maximum,
    minimum,
    opaque,
    round_up,
    word,
)
from ...vector.records import ordered, read, update
from ..family import Cutting
from ..spec import Spec, StageSpec, most_taps
from ..variants import looping_a
from .along_channels import AlongChannels

TAPS_PER_VISIT = 4

# What lies under a tap: one vector, a pixel small enough that a visit's are one stream, or more.
Under = Literal["vector", "pixel", "row"]


def partial_visits(is_only_stage: bool) -> int:
    """The visits before partial sums are settled. A second stage needs half of the rounding."""
    return 26 if is_only_stage else 12


@kernel
def accumulate(r: Reducer, a_axis: TapLoop, under: Under) -> tuple[Body, Body]:
    """The work area is a slot for the running states, and one for the settled."""
    narrow, taps_per_round = r.partial(), TAPS_PER_VISIT * partial_visits(r.last)

    def visit(
        job: Job, running: Slot, origin: Lanes, first: Lanes, stop: Lanes, length: Lanes, tap: Lanes
    ) -> None:
        """Add the B taps from `first` to `stop` of one line to the running states."""
        weight, span = a_axis.weight(r, job, tap), job.b.step * TAPS_PER_VISIT

        def add(at: Lanes, state: State) -> None:
            running.keep(at, narrow.combine(running.recall(at), r.weigh(state, weight)))

        # Whole visits go unchecked, as far as their last vectors stay inside the array.
        def fits(visit: Lanes) -> Lanes:
            last = (first + (visit + 1) * span - job.b.step) * job.b.stride
            return origin + last + length + r.lanes <= job.tile.src_end

        rest = first + most_that_fit((stop - first) // span, fits) * span
        steps = [job.b.step * index for index in range(TAPS_PER_VISIT)]
        sources = [r.moved(job.src, origin + step * job.b.stride) for step in steps]

        def read_visit(column: Lanes, at: Lanes) -> State:
            place = opaque(column * job.b.stride + at)  # as in `Run.places`
            for source in sources if under != "row" else ():
                r.read_ahead(source, place)
            weights = [r.weight(job.b.weights, column + step) for step in steps]
            return narrow.merge(map(r.weigh, (narrow.read(s, place) for s in sources), weights))

        if under == "vector":  # then the states can stay in registers
            state = Variables(narrow.identity())
            for column in counting(first, rest, span):
                state.set(narrow.combine(state.get(), read_visit(column, word(0))))
            add(word(0), state.get())
        else:
            for column in counting(first, rest, span):
                for at in counting(0, length, r.lanes):
                    add(at, read_visit(column, at))
        for column in counting(rest, stop, span):
            for at in counting(0, length, r.lanes):
                checked = partial(read_b, r, job, origin + at, ahead=False)
                add(at, narrow.fold(column, minimum(column + span, stop), job.b.step, checked))

    def fold_window(job: Job, slots: Slots, plane: Lanes, row: Lanes, a: Window, b: Window) -> None:
        running, settled = Slot(narrow, job.tile.work, slots, 0), Slot(r, job.tile.work, slots, 1)
        states = settled if r.partial_sum_dtype else running
        span = job.b.step * taps_per_round
        zeros = ZeroWatch(r)
        for chunk in counting(0, job.tile.length, slots.length):
            length = minimum(job.tile.length - chunk, slots.length)
            states.clear(length)
            for tap in a_axis.taps(job, a):
                origin = plane + a_axis.offset(job, tap) + chunk
                for first in counting(b.first, b.stop, span):
                    if r.partial_sum_dtype:
                        running.clear(length)
                    visit(job, running, origin, first, minimum(first + span, b.stop), length, tap)
                    for at in counting(0, length, r.lanes) if r.partial_sum_dtype else ():
                        settled.keep(at, r.combine(settled.recall(at), running.recall(at)))
            for at in counting(0, length, r.lanes):
                state = states.recall(at)
                zeros.add(state)
                r.write(job.dst, row, chunk + at, state, a.divisor * b.divisor)
        zeros.report(job.tile.zero_flags)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        over_runs(
            r, a_axis, TapLoop(True, ()), job, partial(fold_window, job, own_of_stage(Slots, stage))
        )

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        length = round_up(minimum(read(Slots, site.settings).length, site.run), r.lanes)
        give_stage(site.stage, Slots(length))
        size = length * (2 * r.members * size_of(r.accumulator))
        update(Site, site_address, work_bytes=maximum(site.work_bytes, size))

    return run, shape


# Each tap of `direct` is a stream for the hardware prefetcher, which follows only so many.
DIRECT_STREAMS = 16
# Streams a multiple of a page apart compete for this many ways of the first cache.
CACHE_WAYS = 8
# Up to this size the pixels of a visit are one stream, which prefetching helps.
STREAMED_PIXEL_BYTES = 1024


class Accumulate(AlongChannels):
    name = "accumulate"

    def can(self, spec: Spec) -> bool:
        return spec.feeds or self.works_alone(spec)

    def suits(self, spec: Spec) -> bool:
        # Only where lines are read once can it be worth assuming the worst of their pitch.
        may_alias = spec.channels * size_of(spec.source) > STREAMED_PIXEL_BYTES
        streams = CACHE_WAYS if may_alias and spec.last.overlap <= 2 else DIRECT_STREAMS
        return spec.last.longest > streams

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        under: Under = "vector" if stage.run <= r.lanes else "pixel"
        if not stage.last or stage.run * size_of(r.source) > STREAMED_PIXEL_BYTES:
            under = "row"
        return accumulate(r, looping_a(stage), under)

    def depth(self, stage: StageSpec) -> int:
        return most_taps(stage.a) * ceil_div(stage.own.longest, TAPS_PER_VISIT) + TAPS_PER_VISIT - 2

    def partial_depth(self, stage: StageSpec) -> int:
        return partial_visits(stage.last) + TAPS_PER_VISIT - 2

    def settings(self, stage: StageSpec, r: Reducer) -> list[int]:
        size = size_of(r.partial().accumulator)
        return ordered(Slots, length=ceil_div(cuts.running_bytes, size))

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        wide = WIDE_REGISTERS * VECTOR_BYTES // size_of(r.source)
        return usual._replace(least_strip=wide) if stage.last else usual
