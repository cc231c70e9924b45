"""Fold short, uneven windows over rows of narrow pixels.

It takes one or two of `permute`'s steps down a *band* of rows, so the steps stay in registers.
A row merges its lines, and then picks all its taps out of that.
"""

import contextlib
from typing import NamedTuple

from ...loops.job import Job, open_job, own_of_strip
from ...loops.stream import Stream
from ...loops.taps import Slices, TapLoop, fold_a
from ...reduce.elements import size_of, widened_size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Source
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
    word,
)
from ...vector.records import bytes_in, read
from ..family import Cutting, Family
from ..spec import Spec, StageSpec
from .permute import Counts, Permutation, Steps, shape_steps

_A = TapLoop(pooled=True, unrolled=())


class Form(NamedTuple):
    lines: range  # the heights of all windows but empty ones
    counts: Counts
    registers: int  # in which all the taps of a step lie


class _Band:
    """Some rows of a plane."""

    def __init__(self, r: Reducer, form: Form, job: Job, slices: Slices) -> None:
        self.r, self.wide, self.form, self.job = (
            r,
            r.with_lanes(form.registers * r.lanes),
            form,
            job,
        )
        self.plane, self.phase, self.row, left = slices.current()
        self.steps, self.zeros = own_of_strip(Steps, job.tile.strip), ZeroWatch(r)
        most, rows = minimum(left, job.a.entries - self.phase), Variable(0)

        def needs_no_checks() -> Lanes:
            a = job.a.window(self.phase + minimum(rows.get(), most - 1))
            fits = self.plane + (a.stop - 1) * job.a.stride + job.strip.reach <= job.tile.src_end
            return (rows.get() < most) & (a.stop - a.first >= form.lines.start) & fits

        with as_long_as(needs_no_checks):
            rows.add(1)
        self.rows = rows.get()

    def _along(self, step: Permutation, state: State) -> State:
        r, counts = self.r, self.form.counts
        state, folded = r.weigh_columns(self.job.strip.weights, state, step.src_at), r.identity()
        for tap in range(counts.longest):
            positions = (step.positions + self.job.stage.w_step * tap) & (self.wide.lanes - 1)
            picked = tuple(member.permute(positions) for member in state)
            merged = r.combine(folded, picked) if tap else picked
            is_there = (step.counts > tap) | (tap < counts.shortest)
            folded = tuple(select(is_there, *pair) for pair in zip(merged, folded, strict=True))
        return folded

    def _taken(self, step: Permutation, line: State) -> State:
        """In row-major order each line is folded on its own, and otherwise all at once."""
        return self._along(step, line) if self.r.ordered else line

    def _finished(self, step: Permutation, state: State) -> State:
        if self.r.ordered:
            return state
        self.zeros.add(state)
        return self._along(step, state)

    def take_first_row(self) -> None:
        """With checks on its loads."""
        job, a = self.job, self.job.a.window(self.phase)
        dst = job.dst._replace(end=self.row + job.strip.dst_length)
        for step in self.steps.each(self.r.lanes):

            def line(offset: Lanes, step: Permutation = step) -> State:
                return self._taken(step, self.wide.read(job.src, self.plane + offset + step.src_at))

            state = fold_a(self.r if self.r.ordered else self.wide, _A, job, a, line)
            self.r.write(dst, self.row, step.dst_at, self._finished(step, state), a.divisor)

    def _merged(self, steps: list[Permutation], sources: list[Source], a: Window) -> list[State]:
        r, job, lines, top = self.r, self.job, self.form.lines, a.first * self.job.a.stride

        def line(index: int) -> list[State]:
            weight, at = _A.weight(r, job, a.first + index), opaque(top + job.a.stride * index)
            reads = (r.weigh(self.wide.read(source, at), weight) for source in sources)
            return [*map(self._taken, steps, reads)]

        states = [
            Variables(r.merge(each)) for each in zip(*map(line, range(lines[0])), strict=True)
        ]
        with contextlib.ExitStack() as nested:  # each step repeats the heights, so CPUs learn them
            for index in lines[:-1]:
                nested.enter_context(when(a.stop - a.first > index, likely=None))
                for state, later in zip(states, line(index), strict=True):
                    state.set(r.combine(state.get(), later))
        return [
            self._finished(step, state.get()) for step, state in zip(steps, states, strict=True)
        ]

    def _descend(self, steps: list[Permutation], streams: list[Stream], end: Lanes | None) -> None:
        r, job, pitch, size = self.r, self.job, self.job.stage.dst_pitch, bytes_in(Window)
        sources = [r.moved(job.src, self.plane + step.src_at) for step in steps]
        targets = [
            r.aimed(job.dst._replace(end=end), self.row + step.dst_at)._replace(
                divisors=opaque(job.strip.divisors + step.dst_at * size_of(r.operation.quotient))
            )
            for step in steps
        ]
        # What runs past a step, the next one overwrites. A lone step's excess, the next row does.
        is_lone = (self.steps.total(r.lanes) == 1) & (job.strip.dst_length == pitch)
        table, to = job.a.table + self.phase * size, Variable(0)
        for a in (read(Window, at) for at in counting(table, table + self.rows * size, size)):
            for target, state in zip(targets, self._merged(steps, sources, a), strict=True):
                if target.end is not None:
                    room = select(is_lone, job.tile.dst_end - self.row, to.get() + target.end)
                    target = target._replace(end=room)
                r.write(target, to.get(), word(0), state, a.divisor)
            to.set(opaque(to.get() + pitch))
            for stream in streams:
                stream.fetch(len(steps))

    def take(self) -> None:
        r, job, steps, lanes = self.r, self.job, self.steps, self.r.lanes
        top, bottom = job.a.window(self.phase), job.a.window(self.phase + self.rows - 1)
        first, stop = (self.plane + tap * job.a.stride for tap in (top.first, bottom.stop))
        turns, last = self.rows * steps.total(lanes), self.row + self.rows * job.stage.dst_pitch
        streams = [
            Stream(
                job.tile.src, first, stop, size_of(r.source), turns, self.form.registers**2 * lanes
            ),
            Stream(job.tile.dst, self.row, last, size_of(r.sink), turns, lanes),
        ]
        index = Variable(0)

        def pair_fits() -> Lanes:
            later = steps.at(minimum(index.get() + 1, steps.total(lanes)), lanes)
            return (index.get() + 1 < steps.total(lanes)) & (
                later.dst_at + lanes <= job.strip.dst_length
            )

        with as_long_as(pair_fits):
            self._descend([steps.at(index.get() + n, lanes) for n in range(2)], streams, None)
            index.add(2)
        for rest in counting(index.get(), steps.total(lanes)):
            self._descend([steps.at(rest, lanes)], streams, self.row + job.strip.dst_length)


@kernel
def downward(r: Reducer, form: Form) -> tuple[Body, Body]:
    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        slices = Slices(_A, job)
        with as_long_as(slices.remain):
            band = _Band(r, form, job, slices)
            with when(band.rows > 0, likely=True):
                band.take()
            with when(band.rows == 0):
                band.take_first_row()
            band.zeros.report(job.tile.zero_flags)
            slices.advance(band.rows + (band.rows == 0))

    def shape(site: Lanes) -> None:
        shape_steps(r, form.counts, site, form.registers * r.lanes)

    return run, shape


# Along each axis.
MOST_TAPS = 5
# The fewest rows that repay loading the steps.
BAND_ROWS = 8
# `batch_lanes` is quicker on planes up to this size, and `permute` if more rows are alike.
TINY_PLANE, COPIED_ROWS = 1024, 3


def _registers(spec: Spec, lanes: int) -> int:
    return 1 if spec.backward or spec.row * spec.last.spacing <= lanes else 2


class Downward(Family):
    name, lanes_along, has_ordered_form, permutes = "downward", "row", True, True

    def can(self, spec: Spec) -> bool:
        w, lanes = spec.last, VECTOR_BYTES // widened_size_of(spec.source)
        if len(spec.leading) != 1 or spec.fetches or spec.in_doubles or not spec.is_narrow:
            return False
        are_short = all(b.longest <= MOST_TAPS and b.dilation == 1 for b in spec.axes)
        return are_short and 2 * (w.longest - 1) * spec.channels <= _registers(spec, lanes) * lanes

    def suits(self, spec: Spec) -> bool:
        copies_rows = spec.axes[0].repeats and spec.axes[0].depth > COPIED_ROWS
        is_uneven = not (spec.last.stride or spec.last.whole)
        plane, tiny = spec.outline.plane, TINY_PLANE // (4 if spec.backward else 1)
        # Only AVX-512 picks from two registers at once.
        gains = spec.backward or VECTOR_BYTES == 64 or plane > 0
        return is_uneven and gains and not (copies_rows or 0 < plane <= tiny)

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        (a,), w = stage.a, stage.own
        lines, counts = (
            range(max(a.shortest, 1), a.longest + 1),
            Counts(w.shortest, w.longest, False),
        )
        return downward(r, Form(lines, counts, _registers(stage.spec, r.lanes)))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        """A band and the next should both fit in the first cache."""
        usual = usual._replace(tile=max(usual.tile // (2 if stage.spec.backward else 4), 1))
        if stage.spec.outline.access.writes_view:  # which takes whole rows
            return usual
        return usual._replace(row_multiple=BAND_ROWS, keeps_to_strips=True)
