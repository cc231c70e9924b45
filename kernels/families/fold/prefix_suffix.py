"""Fold long windows along B at a cost per element that does not grow with them.

The windows that straddle a pivot are each a suffix of what lies before it and a
prefix of what follows (van Herk; Gil and Werman). Both are running states, and
nothing is ever subtracted, so a NaN or a huge value stays in its own windows.
Dilated windows are taken in phases: those whose taps lie on the same lattice.

States live in slots of scratch and advance a few rows at a time. Keeping them
in registers would mean walking down columns, which thrashes the cache when the
row length is a power of two.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...cuts import cuts
from ...loops.job import Job, give_stage, open_job, own_of_stage
from ...loops.taps import Slices, TapLoop, fold_a, read_b
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...reduce.signed_zero import ZeroWatch
from ...reduce.slots import Slot, Slots
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...schedule.records import Site
from ...vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    ceil_div,
    counting,
    counting_down,
    maximum,
    minimum,
    round_up,
    select,
    variables,
    when,
)
from ...vector.records import ordered, read, update
from ..family import Cutting
from ..spec import UNROLLED_TAPS, Spec, StageSpec
from ..variants import looping_a
from .along_channels import AlongChannels

# Rows folded in registers between visits to a slot; few enough for the prefetchers to follow.
ROWS_PER_VISIT = 8

# The slots before the suffixes. A running state is BASE + RECENT if the reducer has partial
# sums, and BASE is then a rounded copy of SETTLED, which takes the room of two slots.
SETTLED, BASE, EMPTY, RECENT, SUFFIXES = 0, 2, 3, 4, 5


class Settings(NamedTuple):
    longest_slot: Lanes
    straddling: Lanes  # the most windows that hold one row
    phases: Lanes


class Own(NamedTuple):
    slots: Slots
    phases: Lanes


class _Chunk:
    """The part of each row that is carried through all of a slice's windows at a time."""

    def __init__(
        self, full: Reducer, a_axis: TapLoop, job: Job, slots: Slots, a: Window, origin: Lanes,
        length: Lanes, phase: Lanes, phases: Lanes,
    ) -> None:  # fmt: skip
        self.phase, self.phases = phase, phases
        self.full, self.r, self.settles = full, full.partial(), bool(full.partial_sum_dtype)
        self.a_axis, self.job, self.slots, self.a = a_axis, job, slots, a
        self.origin, self.length = origin, length
        self.settled = Slot(full, job.tile.work, slots, SETTLED)

    def window(self, index: Lanes) -> Window:
        return self.job.b.window(self.phase + index * self.phases)

    def slot(self, index: Lanes | int) -> Slot:
        return Slot(self.r, self.job.tile.work, self.slots, index)

    def states(self, first: Lanes, stop: Lanes, zeros: ZeroWatch) -> Iterator[tuple[Lanes, State]]:
        """The state of rows [first, stop) at each vector."""
        r, job, a_axis = self.r, self.job, self.a_axis

        def one_row(at: Lanes, offset: Lanes) -> State:
            return read_b(r, job._replace(src=job.src.unchecked()), at + offset, first)

        def any_rows(at: Lanes, offset: Lanes) -> State:
            return r.fold(
                first, stop, job.b.step, partial(read_b, r, job, at + offset, ahead=False)
            )

        reach = self.origin + a_axis.last_offset(job, self.a) + first * job.b.stride + self.length
        is_simple = (stop - first == job.b.step) & (
            (reach + r.lanes <= job.tile.src_end) | (not r.first)
        )
        for applies, part in ((is_simple, one_row), (~is_simple, any_rows)):
            with when(applies, likely=part is one_row):
                for at in counting(0, self.length, r.lanes):
                    state = fold_a(r, a_axis, job, self.a, partial(part, self.origin + at))
                    if a_axis.pooled:  # then the pieces of a window do not meet in row-major order
                        zeros.add(state)
                    yield at, state

    def with_base(self, at: Lanes, recent: State) -> State:
        return self.r.combine(self.slot(BASE).recall(at), recent) if self.settles else recent

    def restart(self) -> None:
        if self.settles:
            self.settled.clear(self.length)
            self.slot(BASE).clear(self.length)

    def settle(self, settled_at: Variable, edge: Lanes, running: Variable) -> None:
        """Every few rows, move what RECENT holds into the wide sums."""
        if not self.settles:
            return
        with when(abs(edge - settled_at.get()) >= ROWS_PER_VISIT * self.job.b.step, likely=None):
            for at in counting(0, self.length, self.r.lanes):
                state = self.full.combine(self.settled.recall(at), self.slot(RECENT).recall(at))
                self.settled.keep(at, state)
                self.slot(BASE).keep(at, tuple(member.to(self.r.accumulator) for member in state))
            settled_at.set(edge)
            running.set(EMPTY)

    def keep_suffixes(self, first: Lanes, stop: Lanes, pivot: Lanes) -> None:
        """Those of windows [first, stop), last first. Rows from `edge` on are in slot `later`."""
        r, job = self.r, self.job
        edge, settled_at, later, done = variables(pivot, pivot, EMPTY, stop)
        self.restart()
        with as_long_as(lambda: done.get() > first):
            start, slot = self.window(done.get() - 1).first, done.get() - first + (SUFFIXES - 1)
            reach = maximum(start, edge.get() - ROWS_PER_VISIT * job.b.step)
            zeros = ZeroWatch(r._replace(watched_zeros=r.watched_zeros * self.a_axis.pooled))
            for at, state in self.states(reach, edge.get(), zeros):
                recent = r.combine(state, self.slot(later.get()).recall(at))
                if self.settles:
                    self.slot(RECENT).keep(at, recent)
                self.slot(slot).keep(at, self.with_base(at, recent))
            zeros.report(job.tile.zero_flags)
            edge.set(reach)
            later.set(RECENT if self.settles else slot)
            done.set(done.get() - (reach <= start))
            self.settle(settled_at, reach, later)

    def add_prefixes(
        self, first: Lanes, stop: Lanes, pivot: Lanes, row: Lanes, chunk: Lanes
    ) -> None:
        """And write the results. Rows from the pivot to `edge` are in slot `earlier`."""
        r, job = self.r, self.job
        edge, settled_at, earlier = variables(pivot, pivot, EMPTY)
        self.restart()
        for index in counting(first, stop):
            b = self.window(index)
            suffix = self.slot(index - first + SUFFIXES)
            zeros = ZeroWatch(r)
            to = row + (self.phase + index * self.phases) * job.stage.dst_pitch
            # No vector may run into the next row if that is of an earlier phase, or another strip.
            is_cut = (self.phases > 1) | (job.tile.length < job.stage.dst_pitch)
            dst = job.dst._replace(end=select(is_cut, to + job.tile.length, job.tile.dst_end))
            for at, state in self.states(edge.get(), b.stop, zeros):
                recent = r.combine(self.slot(earlier.get()).recall(at), state)
                self.slot(RECENT).keep(at, recent)
                whole = r.combine(suffix.recall(at), self.with_base(at, recent))
                zeros.add(whole)
                r.write(dst, to, chunk + at, whole, self.a.divisor * b.divisor)
            zeros.report(job.tile.zero_flags)
            edge.set(b.stop)
            earlier.set(RECENT)
            self.settle(settled_at, b.stop, earlier)

    def fold(self, row: Lanes, chunk: Lanes) -> None:
        count = ceil_div(self.job.b.entries - self.phase, self.phases)
        first, stop = variables(0, 0)
        with as_long_as(lambda: first.get() < count):
            pivot = self.window(first.get()).stop

            def straddles() -> Lanes:
                following = self.window(minimum(stop.get(), count - 1))
                return (stop.get() < count) & (following.first < minimum(pivot, following.stop))

            stop.set(first.get() + 1)
            with as_long_as(straddles):
                stop.add(1)
            self.keep_suffixes(first.get(), stop.get(), pivot)
            self.add_prefixes(first.get(), stop.get(), pivot, row, chunk)
            first.set(stop.get())


@kernel
def prefix_suffix(r: Reducer, a_axis: TapLoop) -> tuple[Body, Body]:
    def run(stage: Lanes, tile: Lanes) -> None:
        job, (slots, phases) = open_job(r, stage, tile), own_of_stage(Own, stage)
        Slot(r.partial(), job.tile.work, slots, EMPTY).clear(slots.length)
        for plane, a, row in Slices(a_axis, job, job.b.entries):
            # Last chunk first: it alone runs past its row, into the next row's first chunk.
            for index in counting_down(ceil_div(job.tile.length, slots.length)):
                start = index * slots.length
                length = minimum(slots.length, job.tile.length - start)
                for phase in counting(0, minimum(phases, job.b.entries)):
                    chunk = _Chunk(r, a_axis, job, slots, a, plane + start, length, phase, phases)
                    chunk.fold(row, start)

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        longest, straddling, phases = read(Settings, site.settings)
        length = round_up(minimum(longest, site.run), r.lanes)
        give_stage(site.stage, Own(Slots(length), phases))
        slots = minimum(straddling, site.windows) + SUFFIXES
        size = slots * length * (r.members * size_of(r.partial().accumulator))
        update(Site, site_address, work_bytes=maximum(site.work_bytes, size))

    return run, shape


# `direct` reads an element once per long window; past this many, the fixed cost here is lower.
DIRECT_OVERLAP = 2
# With fewer suffixes than this to keep, that part grows to match: longer streams prefetch better.
ROOMY_SLOTS = 8
# A tile has many rows, so its strips may be this many times as long as usual.
STRIP_GROWTH = 8


def _phases(stage: StageSpec) -> int:
    """From one window to the next whose taps lie on the same lattice."""
    return stage.own.dilation // math.gcd(stage.own.dilation, stage.own.stride or 1)


def _straddling(stage: StageSpec) -> int:
    return stage.own.depth * stage.own.dilation // _phases(stage)


class PrefixSuffix(AlongChannels):
    name, shares_taps = "prefix_suffix", True

    def can(self, spec: Spec) -> bool:
        return not spec.last.erratic

    def suits(self, spec: Spec) -> bool:
        w = spec.last  # if they are rough, `longest` is only an upper bound
        return w.longest > UNROLLED_TAPS and w.overlap > DIRECT_OVERLAP and not w.rough

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return prefix_suffix(r, looping_a(stage))

    def partial_depth(self, stage: StageSpec) -> int:
        settles = not stage.a and 0 < stage.own.stride <= ROWS_PER_VISIT
        return ROWS_PER_VISIT + 3 if settles else 0  # with the base's rounding, and two more sums

    def finishes_in(self, r: Reducer) -> str:
        return r.partial().accumulator

    def reorders(self, stage: StageSpec) -> bool:
        return bool(stage.a) or not stage.last

    def settings(self, stage: StageSpec, r: Reducer) -> list[int]:
        size = cuts.suffix_bytes * max(1, ROOMY_SLOTS // stage.own.depth)
        return ordered(
            Settings,
            longest_slot=max(size // size_of(r.source), 1),
            straddling=_straddling(stage),
            phases=_phases(stage),
        )

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        usual = usual._replace(strip=usual.strip * STRIP_GROWTH)
        return self.sharing_rows(stage, usual, _straddling(stage) * _phases(stage))
