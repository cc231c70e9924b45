"""Fold long windows that hardly overlap, a few taps at a time, onto a row of states.

`direct` would keep a vector of states in registers and read one vector of every
tap, which is more streams than the prefetchers follow.
"""

from functools import partial
from typing import Literal

from ..loops.job import Job, give_stage, open_job, own_of_stage
from ..loops.runs import over_runs
from ..loops.taps import Axis, most_that_fit, read_b
from ..reduce.elements import size_of
from ..reduce.operations import State
from ..reduce.reducer import Reducer
from ..reduce.signed_zero import ZeroWatch
from ..reduce.slots import Slot, Slots
from ..runtime.jit import kernel
from ..runtime.records import Window
from ..shape.records import Site
from ..vector import Body, Lanes, Variables, counting, maximum, minimum, opaque, round_up, word
from ..vector.records import read, update

TAPS_PER_VISIT = 4

# What lies under a tap: one vector, a pixel small enough that a visit's are one stream, or more.
Under = Literal["vector", "pixel", "row"]


def brief_visits(is_only_stage: bool) -> int:
    """The visits before brief sums are settled. A second stage needs half of the rounding."""
    return 26 if is_only_stage else 12


@kernel
def accumulate(r: Reducer, a_axis: Axis, under: Under) -> tuple[Body, Body]:
    """The work area is a slot for the running states, and one for the settled."""
    brief, taps_per_round = r.briefly(), TAPS_PER_VISIT * brief_visits(r.last)

    def visit(
        job: Job, running: Slot, origin: Lanes, first: Lanes, stop: Lanes, length: Lanes, tap: Lanes
    ) -> None:
        """Add the B taps from `first` to `stop` of one line to the running states."""
        weight, span = a_axis.weight(r, job, tap), job.b.step * TAPS_PER_VISIT

        def add(at: Lanes, state: State) -> None:
            running.keep(at, brief.combine(running.recall(at), r.weigh(state, weight)))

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
            return brief.merge(map(r.weigh, (brief.read(s, place) for s in sources), weights))

        if under == "vector":  # then the states can stay in registers
            state = Variables(brief.identity())
            for column in counting(first, rest, span):
                state.set(brief.combine(state.get(), read_visit(column, word(0))))
            add(word(0), state.get())
        else:
            for column in counting(first, rest, span):
                for at in counting(0, length, r.lanes):
                    add(at, read_visit(column, at))
        for column in counting(rest, stop, span):
            for at in counting(0, length, r.lanes):
                checked = partial(read_b, r, job, origin + at, ahead=False)
                add(at, brief.fold(column, minimum(column + span, stop), job.b.step, checked))

    def fold_window(job: Job, slots: Slots, plane: Lanes, row: Lanes, a: Window, b: Window) -> None:
        running, settled = Slot(brief, job.tile.work, slots, 0), Slot(r, job.tile.work, slots, 1)
        states, span, zeros = (
            settled if r.brief else running,
            job.b.step * taps_per_round,
            ZeroWatch(r),
        )
        for chunk in counting(0, job.tile.length, slots.length):
            length = minimum(job.tile.length - chunk, slots.length)
            states.clear(length)
            for tap in a_axis.taps(job, a):
                origin = plane + a_axis.offset(job, tap) + chunk
                for first in counting(b.first, b.stop, span):
                    if r.brief:
                        running.clear(length)
                    visit(job, running, origin, first, minimum(first + span, b.stop), length, tap)
                    for at in counting(0, length, r.lanes) if r.brief else ():
                        settled.keep(at, r.combine(settled.recall(at), running.recall(at)))
            for at in counting(0, length, r.lanes):
                state = states.recall(at)
                zeros.add(state)
                r.write(job.dst, row, chunk + at, state, a.divisor * b.divisor)
        zeros.report(job.tile.doubt)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        over_runs(
            r, a_axis, Axis(True, ()), job, partial(fold_window, job, own_of_stage(Slots, stage))
        )

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        length = round_up(minimum(read(Slots, site.settings).length, site.run), r.lanes)
        give_stage(site.stage, Slots(length))
        size = length * (2 * r.members * size_of(r.accumulator))
        update(Site, site_address, work_bytes=maximum(site.work_bytes, size))

    return run, shape
