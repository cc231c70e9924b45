"""Fold windows at stride 1 four at a time, which meets the taps that they share only once.

Each of the four is a suffix of the taps before the shared ones, those, and a prefix of the taps
after them. Unlike in `prefix_suffix`, all of that stays in registers.
"""

import itertools

from ..loops.job import Job, open_job
from ..loops.taps import Axis, Slices
from ..reduce.operations import State
from ..reduce.reducer import Reducer
from ..reduce.signed_zero import ZeroWatch
from ..runtime.jit import kernel
from ..runtime.records import Window
from ..vector import Body, Lanes, Variable, Variables, as_long_as, counting, minimum, opaque, when

TOGETHER = 4


def _states(r: Reducer, job: Job, windows: list[Window], at: Lanes) -> list[State]:
    """A window starts, and stops, at most one tap after the one before it."""
    tap = Variable(windows[0].first)
    offset = Variable(opaque(at + tap.get() * job.b.stride))

    def following(is_fresh: bool = False) -> State:
        if is_fresh:
            r.read_ahead(job.src, offset.get(), TOGETHER)
        state = r.weigh(r.read(job.src, offset.get()), r.weight(job.b.weights, tap.get()))
        tap.add(1)
        offset.add(job.b.stride)
        return state

    def up_to(stop: Lanes, is_fresh: bool = False) -> State:
        state = Variables(r.identity())
        with when(tap.get() < stop, likely=True):
            state.set(following(is_fresh))
        return state.get()

    heads, shared = [up_to(later.first) for later in windows[1:]], Variables(r.identity())
    with as_long_as(lambda: tap.get() < windows[0].stop - 1):
        shared.set(r.combine(shared.get(), following()))
    suffixes = [r.combine(shared.get(), up_to(windows[0].stop, True))]
    for head in reversed(heads):
        suffixes.insert(0, r.combine(head, suffixes[0]))
    tails = (up_to(later.stop, True) for later in windows[1:])
    return [suffixes[0], *map(r.combine, suffixes[1:], itertools.accumulate(tails, r.combine))]


@kernel
def quartet(r: Reducer) -> Body:
    def fold(job: Job, plane: Lanes, row: Lanes, a: Window, first: Lanes) -> None:
        # The last window stands in for those that are lacking.
        numbers = [minimum(first + later, job.b.entries - 1) for later in range(TOGETHER)]
        windows, zeros = [*map(job.b.window, numbers)], ZeroWatch(r)

        def fold_vector(job: Job, start: Lanes, at: Lanes) -> None:
            for number, b, state in zip(
                numbers, windows, _states(r, job, windows, start), strict=True
            ):
                zeros.add(state)
                to = row + number * job.stage.dst_pitch
                r.write(job.dst, to, at, state, a.divisor * b.divisor)

        # A partial vector runs into the next row, and so goes first.
        whole = job.tile.length & -r.lanes
        with when(whole < job.tile.length, likely=None):
            fold_vector(job, plane + whole, whole)
        inside = job._replace(src=r.moved(job.src, plane), dst=job.dst.unchecked())
        for at in counting(0, whole, r.lanes):
            fold_vector(inside, at, at)
        zeros.report(job.tile.doubt)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for plane, a, row in Slices(Axis(), job, job.b.entries):
            for first in counting(0, job.b.entries, TOGETHER):
                fold(job, plane, row, a, first)

    return run
