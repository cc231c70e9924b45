"""The loop nests of the kernels that pool along a row.

As in `runs`, unrolled code takes the rows that it safely can, and looping code
the rest. Rows come one after the other, or, if the planes are small, the same row
of a whole stack of planes at a time.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .elements import size_of, stored
from .records import Strip, Window, open_job, read_strip, read_window, window_at
from .reducer import Reducer
from .taps import Axis, Line, lines_of, most_that_fit, next_slice
from .target import CACHE_LINE, PREFETCH_BYTES
from .ties import ZeroWatch
from .vector import (
    Lanes,
    Variable,
    constant,
    counting,
    load,
    minimum,
    prefetch,
    select,
    store,
    traced,
)

_Place = TypeVar("_Place")


class Row(NamedTuple):
    """One of a run of rows, each pooled along W from the same number of lines."""

    sources: list[Any]  # the job, moved to each line
    offset: Lanes | int  # and the elements from there to this row
    line_offset: Lanes | int  # from the run's first lines to this row's
    target: Any  # the job, aimed at this row
    divisor: Lanes


class Rows(NamedTuple):
    lines: list[Line]
    each: Callable[[], Iterator[Row]]
    zeros: ZeroWatch
    stacked: bool

    def read_ahead(self, r: Reducer, row: Row, at: Lanes) -> None:
        streams = sum(line.is_fresh for line in self.lines)
        for line, source in zip(self.lines, row.sources, strict=True):
            if line.is_fresh:
                r.read_ahead(source, at + row.offset, streams)

    def visit(self, places: Callable[[], Iterator[_Place]]) -> Iterator[tuple[Row, _Place]]:
        """Every place in every row. Down a stack, what a place needs stays in registers."""
        if self.stacked:
            return ((row, place) for place in places() for row in self.each())
        return ((row, place) for row in self.each() for place in places())


class RowKernel(NamedTuple):
    """The parts of a kernel that differ. All are traced."""

    r: Reducer
    a_axis: Axis
    looping: Callable[[Any, Strip, Lanes, Lanes, Window], None]
    unrolled: Callable[[Any, Strip, Rows], None] | None = None
    # How many elements of a line the unrolled code reads.
    reach: Callable[[Any, Strip], Lanes] = lambda job, strip: strip.src_length
    prepare: Callable[[Any, Strip], None] = lambda job, strip: None

    def build(self) -> Any:
        return _over_stacks(self) if self.a_axis.stacked else _over_rows(self)

    def take_unrolled(
        self, job: Any, strip: Strip, plane: Lanes, a: Window, count: Lanes, pace: Lanes,
        each: Callable[[list[Line], Lanes], Iterator[Row]],
    ) -> Lanes:  # fmt: skip
        """Take up to `count` rows whose lines lie `pace` apart, and return how many."""
        r, axis, taken = self.r, self.a_axis, Variable(constant(0, "int64"))
        if not self.unrolled:
            return taken.get()
        if r.first:
            start = plane + axis.line(job, a.first) * job.a_stride
            room = job.src_end - plane - axis.last_line(job, a) * job.a_stride
            room -= self.reach(job, strip)
            count = select(start >= strip.lead, most_that_fit(count, lambda n: n * pace <= room), 0)
        zeros = ZeroWatch(r)
        for height in axis.counts(a, job.a_step, count > 0):
            lines = lines_of(r, axis, job, plane, a, height)
            self.unrolled(job, strip, Rows(lines, partial(each, lines, count), zeros, axis.stacked))
            taken.set(count)
        zeros.report(job)
        return taken.get()


def _over_rows(kernel: RowKernel) -> Any:
    r, axis, repeats = kernel.r, kernel.a_axis, kernel.a_axis.repeats
    needs_loops = r.first or not kernel.unrolled  # scratch has margins, and no A to fold
    prepare, take_one = traced(kernel.prepare), traced(kernel.looping)
    advance, repeat = traced(partial(next_slice, axis)), traced(partial(_repeat, r))

    @traced
    def take_run(
        job: Any, strip: Strip, plane: Lanes, row: Lanes, phase: Lanes, left: Lanes
    ) -> Lanes:
        a, count, pace = window_at(job.a_table, phase), left, job.plane_stride
        if axis.pooled and axis.paced and not repeats:
            count = select(job.a_period == 1, left, minimum(a.alike, left))
            pace = select(job.a_period == 1, pace, job.a_pace * job.a_stride)
        elif axis.pooled:
            count = constant(1, "int64")

        def each(lines: list[Line], count: Lanes) -> Iterator[Row]:
            entry = Variable(phase)
            for later in counting(0, count):
                sources = [r.moved(line.source, later * pace) for line in lines]
                target = r.aimed(job, row + later * job.dst_pitch)
                divisor = window_at(job.a_table, entry.get()).divisor
                yield Row(sources, 0, later * job.a_pace, target, divisor)
                if not axis.pooled:  # then rows are alike in all but their divisors
                    entry.set(select(entry.get() + 1 < job.a_period, entry.get() + 1, 0))

        return kernel.take_unrolled(job, strip, plane, a, count, pace, each)

    def rows(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        prepare(job, strip)
        plane, phase, row, left = job.src_at, job.phase, job.dst_at, job.slices
        while left:
            count = take_run(job, strip, plane, row, phase, left)
            if needs_loops and not count:
                take_one(job, strip, plane, row, read_window(job.a_table, phase))
                count = 1
            if repeats:
                count = repeat(job, strip, row, phase, left)
            plane, phase = advance(job, plane, phase, count)
            row += count * job.dst_pitch
            left -= count

    return rows


def _repeat(r: Reducer, job: Any, strip: Strip, row: Lanes, phase: Lanes, left: Lanes) -> Lanes:
    """Copy a row to those after it that have the same window, and count them all."""
    count, dtype = minimum(window_at(job.a_table, phase).alike, left), stored(r.sink)
    lanes = CACHE_LINE // size_of(dtype)
    for to in counting(row + job.dst_pitch, row + count * job.dst_pitch, job.dst_pitch):
        for at in counting(0, strip.dst_length, lanes):
            prefetch(job.dst + (to + at) * size_of(dtype) + PREFETCH_BYTES)
            store(job.dst, to + at, load(job.dst, row + at, dtype, lanes, job.dst_end), job.dst_end)
    return count


def _over_stacks(kernel: RowKernel) -> Any:
    r, fetch_next_tile = kernel.r, traced(partial(_fetch_next_tile, kernel.r))

    def in_plane(job: Any, row: Lanes, phase: Lanes) -> Any:
        """The next plane's first rows are done, so no vector may run into them."""
        return job._replace(dst_end=row + (job.a_period - phase) * job.dst_pitch)

    @traced
    def take_stack(job: Any, strip: Strip, row: Lanes, phase: Lanes, planes: Lanes) -> Lanes:
        a = window_at(job.a_table, phase)

        def each(lines: list[Line], count: Lanes) -> Iterator[Row]:
            first, to = r.aimed(in_plane(job, row, phase), row), Variable(constant(0, "int64"))
            for offset in counting(0, count * job.plane_stride, job.plane_stride):
                target = r.aimed(first._replace(dst_end=None), to.get())
                sources = [line.source for line in lines]
                yield Row(sources, offset, 0, target._replace(dst_end=first.dst_end), a.divisor)
                to.set(to.get() + job.a_period * job.dst_pitch)

        return kernel.take_unrolled(job, strip, job.src_at, a, planes, job.plane_stride, each)

    @traced
    def take_one(job: Any, strip: Strip, plane: Lanes, row: Lanes, phase: Lanes) -> None:
        kernel.looping(in_plane(job, row, phase), strip, plane, row, window_at(job.a_table, phase))

    def stacks(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip, planes = read_strip(job.strip), job.slices // job.a_period
        for phase in range(job.a_period):
            fetch_next_tile(job, planes, phase)
            row = job.dst_at + phase * job.dst_pitch
            for late in range(take_stack(job, strip, row, phase, planes), planes):
                to = row + late * job.a_period * job.dst_pitch
                take_one(job, strip, job.src_at + late * job.plane_stride, to, phase)

    return stacks


def _fetch_next_tile(r: Reducer, job: Any, planes: Lanes, phase: Lanes) -> None:
    """One window's share of it. The hardware cannot follow loads that hop between planes."""
    source = job.src, job.src_at, planes * job.plane_stride, size_of(r.source)
    target = job.dst, job.dst_at, job.slices * job.dst_pitch, size_of(r.sink)
    for array, start, elements, size in (source, target):
        share = elements / job.a_period * size
        first = array + (start + elements) * size + phase * share
        for address in counting(first, first + share, CACHE_LINE):
            prefetch(address)
