"""Fold long windows at stride 1 along a row, at a cost per element that does not grow with them.

As in `prefix_suffix`, the windows that straddle a pivot are each a suffix of what lies before it
and a prefix of what follows. Here both are scans: within a register, and then from one to the next.
"""

from typing import NamedTuple

from ..loops.job import Job, give_stage, open_job, own_of_stage
from ..loops.taps import Axis, Slices
from ..reduce.elements import size_of
from ..reduce.operations import State
from ..reduce.reducer import Reducer, taken
from ..reduce.slots import Slot, Slots
from ..runtime.jit import kernel
from ..runtime.records import Strip
from ..shape.arena import listed_strips
from ..shape.records import Site
from ..vector import Body, Lanes, Variables, counting, joined, load, maximum, minimum, vector_of
from ..vector.records import read, update
from .shift import lay_gaps


class Span(NamedTuple):
    taps: Lanes
    block: Lanes  # the windows that share a pivot: whole vectors, and fewer than the taps


def _distances(r: Reducer) -> list[int]:
    return [1 << step for step in range(r.lanes.bit_length() - 1)]


def _prefixes(r: Reducer, state: State) -> State:
    for distance in _distances(r):
        padded = tuple(map(joined, r.identity(), state))
        state = r.combine(
            taken(padded, range(r.lanes - distance, 2 * r.lanes - distance), 0), state
        )
    return state


def _suffixes(r: Reducer, state: State) -> State:
    for distance in _distances(r):
        padded = tuple(map(joined, state, r.identity()))
        state = r.combine(state, taken(padded, range(distance, r.lanes + distance), 0))
    return state


def _fold_block(
    r: Reducer, job: Job, w: Span, origin: Lanes, row: Lanes, first: Lanes, divisor: Lanes
) -> None:
    suffixes, lanes = Slot(r, job.tile.work, Slots(w.block), 0), r.lanes
    # The first window's taps beyond the pivot, but for its last, belong to all of the block.
    shared = vector_of(range(lanes), f"i{size_of(r.accumulator)}") < w.taps - 1 - w.block
    middle = _suffixes(r, r.only(shared, r.read(job.src, origin + w.block)))
    later = Variables(taken(middle, [0], lanes))
    for done in counting(0, w.block, lanes):
        at = w.block - lanes - done
        state = r.combine(_suffixes(r, r.read(job.src, origin + at)), later.get())
        suffixes.keep(at, state)
        later.set(taken(state, [0], lanes))
    earlier = Variables(r.identity())
    for at in counting(0, minimum(w.block, job.strip.dst_length - first), lanes):
        r.read_ahead(job.src, origin + w.taps + at)
        state = r.combine(earlier.get(), _prefixes(r, r.read(job.src, origin + w.taps - 1 + at)))
        earlier.set(taken(state, [lanes - 1], lanes))
        r.write(job.dst, row, first + at, r.combine(suffixes.recall(at), state), divisor)


@kernel
def scan(r: Reducer) -> tuple[Body, Body]:
    """The setting is the taps of a window, which are more than the lanes."""

    def run(stage: Lanes, tile: Lanes) -> None:
        job, w = open_job(r, stage, tile), own_of_stage(Span, stage)
        if not r.first:
            lay_gaps(r, job)
        for origin, a, row in Slices(Axis(), job):
            for first in counting(0, job.strip.dst_length, w.block):
                _fold_block(r, job, w, origin - job.strip.lead + first, row, first, a.divisor)

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        taps = load(site.settings)
        block = (taps - 1) & -r.lanes
        give_stage(site.stage, Span(taps, block))
        size = block * (r.members * size_of(r.accumulator))
        update(Site, site_address, work_bytes=maximum(site.work_bytes, size))
        for address, strip in listed_strips(site.strips) if r.first else ():
            update(Strip, address, reach=strip.dst_length - strip.lead + taps + r.lanes)

    return run, shape
