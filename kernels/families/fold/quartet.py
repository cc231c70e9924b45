"""Fold windows at stride 1 four at a time, which meets the taps that they share only once.

Each of the four is a suffix of the taps before the shared ones, those, and a prefix of the taps
after them. Unlike in `prefix_suffix`, all of that stays in registers.
"""

import itertools

from ...loops.job import Job, open_job
from ...loops.taps import Slices, TapLoop
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...reduce.signed_zero import ZeroWatch
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    as_long_as,
    counting,
    minimum,
    opaque,
    select,
    when,
)
from ..family import Cutting
from ..spec import Spec, StageSpec
from .along_channels import AlongChannels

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
        is_cut = job.tile.length < job.stage.dst_pitch

        def fold_vector(job: Job, start: Lanes, at: Lanes) -> None:
            for number, b, state in zip(
                numbers, windows, _states(r, job, windows, start), strict=True
            ):
                zeros.add(state)
                to = row + number * job.stage.dst_pitch
                dst = job.dst
                if dst.end is not None:  # no vector may run into another strip
                    dst = dst._replace(end=select(is_cut, to + job.tile.length, dst.end))
                r.write(dst, to, at, state, a.divisor * b.divisor)

        # A partial vector runs into the next row, and so goes first.
        whole = job.tile.length & -r.lanes
        with when(whole < job.tile.length, likely=None):
            fold_vector(job, plane + whole, whole)
        inside = job._replace(src=r.moved(job.src, plane), dst=job.dst.unchecked())
        for at in counting(0, whole, r.lanes):
            fold_vector(inside, at, at)
        zeros.report(job.tile.zero_flags)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for plane, a, row in Slices(TapLoop(), job, job.b.entries):
            for first in counting(0, job.b.entries, TOGETHER):
                fold(job, plane, row, a, first)

    return run


# With more taps, lines that lie a multiple of a page apart evict each other from the first cache.
MOST_TAPS = 9
# Scratch rows are quick to read again, so along those it takes this many to gain on `direct`.
LEAST_LAST_TAPS = 5
# For each of its states.
REGISTERS = 2


class Quartet(AlongChannels):
    name = "quartet"

    def can(self, spec: Spec) -> bool:
        w, has_a = spec.last, spec.feeds and bool(spec.leading)
        return w.stride == w.dilation == 1 and w.longest >= TOGETHER - 1 and not has_a

    def suits(self, spec: Spec) -> bool:
        return (
            spec.feeds or spec.last.longest >= LEAST_LAST_TAPS
        ) and spec.last.longest <= MOST_TAPS

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return quartet(r)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return min(super().lanes(stage, dtype), REGISTERS * VECTOR_BYTES // size_of(dtype))

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return self.sharing_rows(stage, usual, TOGETHER)
