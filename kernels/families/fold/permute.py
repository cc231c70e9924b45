"""Fold any short windows along a row, for pixels too narrow to fill the lanes.

A table cuts the row's results into steps. The windows of a step start within
one vector of each other, so each tap is one load and one permute.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from ...loops.job import Job, give_strip, open_job, own_of_strip
from ...loops.rows import RowKernel, Rows
from ...loops.taps import TapLoop, fold_a
from ...reduce.elements import widened_size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Target
from ...reduce.signed_zero import ZeroWatch
from ...runtime.jit import Code, kernel
from ...runtime.records import Stage, Strip, Window
from ...schedule.arena import listed_strips, take
from ...schedule.records import Site
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    ceil_div,
    constant,
    counting,
    load,
    maximum,
    store,
    variables,
    when,
    word,
)
from ...vector.records import Address, bytes_in, each, read, update, write
from ..family import Cutting, Family
from ..spec import UNROLLED_TAPS, Spec, StageSpec, most_taps
from ..variants import FUSED_TAPS, looping_a, rows_a, stack_cutting


class Heading(NamedTuple):
    """How a step's entry starts. Three vectors of int32 follow: the rest of a `Permutation`."""

    src_at: Lanes
    dst_at: Lanes
    taps: Lanes
    spare: Lanes  # keeps the vectors aligned


class Permutation(NamedTuple):
    src_at: Lanes
    dst_at: Lanes
    taps: Lanes
    positions: Lanes  # of each lane's first tap, from src_at
    counts: Lanes
    pixels: Lanes  # the same positions in pixels, from the start of the strip

    def picked(self, state: State) -> State:
        return tuple(member.permute(self.positions) for member in state)


def _permutation(address: Lanes, heading: tuple[Lanes, ...], lanes: int) -> Permutation:
    body = address + bytes_in(Heading)
    return Permutation(*heading, *(load(body, i * lanes, "int32", lanes) for i in range(3)))


class Steps(NamedTuple):
    """The steps of a strip. A blank one lies at the stop, to be read ahead."""

    first: Address
    stop: Address

    def total(self, lanes: int) -> Lanes:
        return (self.stop - self.first) // _step_bytes(lanes)

    def at(self, index: Lanes, lanes: int) -> Permutation:
        address = self.first + index * _step_bytes(lanes)
        return _permutation(address, read(Heading, address)[:3], lanes)

    def each(self, lanes: int) -> Iterator[Permutation]:
        size = _step_bytes(lanes)
        # Read a step early, so that no later load waits to learn where this step's store goes.
        places = Variables(read(Heading, self.first)[:2])
        for address in counting(self.first, self.stop, size):
            heading = (*places.get(), read(Heading, address).taps)
            places.set(read(Heading, address + size)[:2])
            yield _permutation(address, heading, lanes)


class Counts(NamedTuple):
    """What `permute` is compiled to expect of the windows along a row."""

    shortest: int  # taps below this need no mask
    longest: int  # or 0 to loop over them
    adjacent: bool  # taps are one element apart

    def places(self, job: Job, step: Permutation) -> list[Lanes]:
        spacing = 1 if self.adjacent else job.stage.w_step
        return [step.src_at + spacing * tap for tap in range(self.longest)]


def steps_axes(stage: StageSpec, most: int) -> tuple[TapLoop, Counts]:
    """A and W, for a family that takes a row in the steps of `permute`."""
    axis, w = rows_a(stage, most), stage.own
    if w.longest <= UNROLLED_TAPS and 0 < w.longest * max(axis.unrolled, default=0) <= FUSED_TAPS:
        return axis, Counts(w.shortest, w.longest, w.dilation * stage.run == 1)
    return looping_a(stage), Counts(0, 0, False)


def _step_bytes(lanes: int) -> int:
    return bytes_in(Heading) + 32 * -(-12 * lanes // 32)


def _list_steps(
    arena: Lanes, stage: Stage, strip: Strip, lanes: int, span: int
) -> tuple[Steps, Lanes]:
    """The steps of a strip, and the most taps of any."""

    def blank_step() -> Lanes:
        address = take(arena, _step_bytes(lanes))
        store(address, 0, constant(0, "int64", _step_bytes(lanes) // 8))
        return address

    first = blank_step()
    step, blank, used, base = variables(first, first, lanes, 0)
    result, most, longest = Variable(0), Variable(0), Variable(0)
    for window in each(Window, strip.windows, strip.window_count):
        count = Variable(window.stop - window.first)
        with when(stage.b_step > 1):
            count.set(ceil_div(count.get(), stage.b_step))
        longest.set(maximum(longest.get(), count.get()))
        room = (
            maximum(-maximum(count.get() - 1, 0) * stage.w_step + span, 1) if span else word(lanes)
        )
        for at in counting(window.first * stage.channels, (window.first + 1) * stage.channels):
            with when((used.get() == lanes) | ((at - base.get()).bits() >= room), likely=None):
                step.set(blank.get())
                blank.set(blank_step())
                write(step.get(), Heading(at, result.get(), word(0), word(0)))
                for variable, value in ((used, 0), (base, at), (most, 0)):
                    variable.set(value)
            most.set(maximum(most.get(), count.get()))
            update(Heading, step.get(), taps=most.get())
            for index, value in enumerate((at - base.get(), count.get(), window.first)):
                store(step.get() + bytes_in(Heading), used.get() + index * lanes, value.to("int32"))
            used.add(1)
            result.add(1)
    return Steps(first, blank.get()), longest.get()


def shape_steps(r: Reducer, counts: Counts, site_address: Lanes, span: int = 0) -> None:
    """With a `span`, all the taps of a step lie within so many elements, and not just the first."""
    site = read(Site, site_address)
    stage, beyond = read(Stage, site.stage), Variable(0)
    for address, strip in listed_strips(site.strips):
        steps, longest = _list_steps(site.arena, stage, strip, r.lanes, span)
        give_strip(address, steps)
        # Every tap of a step is read before any is masked.
        last_tap = stage.w_step * maximum(maximum(longest, counts.longest) - 1, 0)
        beyond.set(maximum(beyond.get(), last_tap))
        if r.first:
            beyond_row = span or last_tap + r.lanes
            update(Strip, address, reach=strip.src_length + stage.channels + beyond_row)
    update(Site, site_address, rows_end=site.rows_end + beyond.get())


@kernel
def permute(r: Reducer, a_axis: TapLoop, counts: Counts) -> tuple[Body, Body]:
    def masked(step: Permutation, tap: Lanes | int, state: State) -> State:
        is_sure = isinstance(tap, int) and tap < counts.shortest
        return step.picked(state) if is_sure else r.only(step.counts > tap, step.picked(state))

    def unrolled(job: Job, steps: Steps, rows: Rows) -> None:
        for row, step in rows.visit(partial(steps.each, r.lanes)):
            weights = [a_axis.weight(r, job, line.tap + row.later_taps) for line in rows.lines]
            rows.read_ahead(r, row, step.src_at)
            places = counts.places(job, step)
            # In row-major order each line is permuted, and otherwise all of them at once.
            groups = [[source] for source in row.sources] if r.ordered else [row.sources]
            parts = []
            for sources in groups:
                for tap, at in enumerate(places):
                    lines = (r.read(source, at + row.offset) for source in sources)
                    column = r.merge(map(r.weigh, lines, weights))
                    if len(sources) > 1:
                        rows.zeros.add(column)
                    parts.append(masked(step, tap, r.weigh_columns(job.strip.weights, column, at)))
            r.write(row.target, 0, step.dst_at, r.merge(parts), row.divisor)

    def looping(job: Job, steps: Steps, dst: Target, plane: Lanes, row: Lanes, a: Window) -> None:
        def line(step: Permutation, offset: Lanes) -> State:
            def tap(index: Lanes) -> State:
                at = plane + offset + step.src_at + index * job.stage.w_step
                return masked(step, index, r.read(job.src, at))

            return r.fold(0, step.taps, 1, tap)

        def column(step: Permutation, tap: Lanes) -> State:
            at = step.src_at + tap * job.stage.w_step
            state = fold_a(r, a_axis, job, a, lambda offset: r.read(job.src, plane + at + offset))
            zeros.add(state)
            return masked(step, tap, r.weigh_columns(job.strip.weights, state, at))

        zeros = ZeroWatch(r)
        for step in steps.each(r.lanes):
            if r.ordered:
                state = fold_a(r, a_axis, job, a, partial(line, step))
            else:
                state = r.fold(0, step.taps, 1, partial(column, step))
            r.write(dst, row, step.dst_at, state, a.divisor)
        zeros.report(job.tile.zero_flags)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        steps = own_of_strip(Steps, job.tile.strip)
        quick = partial(unrolled, job, steps) if counts.longest else None
        RowKernel(r, a_axis, job, partial(looping, job, steps), quick).run()

    def shape(site: Lanes) -> None:
        shape_steps(r, counts, site)

    return run, shape


# It pays a permute per tap.
MOST_TAPS = 8
# A strided gradient has no other kernel along a row, so there a pixel may have so many in all.
GRADIENT_TAPS = 48
# `direct` sets up each uneven window anew, which pixels of up to so many bytes do not repay.
SLIM_PIXEL_BYTES = 64
# With more lines under a row, a first stage is quicker.
FUSED_LINES = 4


class Permute(Family):
    name, lanes_along = "permute", "row"
    has_general_form, has_ordered_form, permutes, merges_seamless = True, True, True, True

    def suits(self, spec: Spec) -> bool:
        w = spec.last
        if spec.is_narrow:
            is_gradient = spec.backward and spec.forward_axes[-1].stride > 1
            most = max(GRADIENT_TAPS // spec.channels if is_gradient else 0, MOST_TAPS)
            return w.longest <= most or w.rough or spec.general
        is_slim = spec.channels * widened_size_of(spec.source) <= SLIM_PIXEL_BYTES
        return is_slim and not w.stride and len(spec.leading) == 1 and self.works_alone(spec)

    def works_alone(self, spec: Spec) -> bool:
        unrolls = most_taps(spec.axes) <= FUSED_TAPS and spec.last.longest <= UNROLLED_TAPS
        return (
            spec.general or not spec.leading or (unrolls and most_taps(spec.leading) <= FUSED_LINES)
        )

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return permute(r, *steps_axes(stage, 3))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return stack_cutting(stage, r, usual)
