"""The two loop nests that the direct kernels share.

Each gives short windows to unrolled code, with their offsets in registers and
no checks on their loads, and whole runs of alike windows at a time. Looping
code takes the rest: long windows, and those whose last vector would run past
the end of an array.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from .elements import size_of, stored
from .records import Strip, Window, open_job, read_strip, read_window, window_at
from .reducer import Reducer, ZeroWatch
from .taps import Axis, next_slice
from .target import CACHE_LINE, PREFETCH_BYTES
from .vector import (
    Lanes,
    Variable,
    as_long_as,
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


class Line(NamedTuple):
    """An A tap of the window at hand."""

    source: Any  # the job, moved to the line of the run's first window
    number: Lanes  # the line's index along A
    is_fresh: bool


def _lines(r: Reducer, axis: Axis, job: Any, plane: Lanes, a: Window, count: int) -> list[Line]:
    numbers = [axis.line(job, a.first + job.a_step * tap) for tap in range(count)]
    return [
        Line(r.moved(job, plane + number * job.a_stride), number, tap >= count - axis.fresh)
        for tap, number in enumerate(numbers)
    ]


def _most_that_fit(count: Lanes, fits: Callable[[Lanes], Lanes]) -> Lanes:
    most = Variable(count)
    with as_long_as(lambda: (most.get() > 0) & ~fits(most.get() - 1)):
        most.set(most.get() - 1)
    return most.get()


class Run(NamedTuple):
    """A window whose taps are contiguous runs of `job.length` elements."""

    lines: list[Line]
    columns: list[Lanes]  # its B taps
    fresh_columns: int
    row: Lanes  # where its results go
    divisor: Lanes
    zeros: ZeroWatch


def over_runs(
    r: Reducer,
    a_axis: Axis,
    b_axis: Axis,
    looping: Callable[[Any, Lanes, Lanes, Window, Window], None],
    unrolled: Callable[[Any, Run], None] | None = None,
) -> Any:
    """A kernel that visits every pair of an A window and a B window."""
    advance, take_one = traced(partial(next_slice, a_axis)), traced(looping)

    @traced
    def take_unrolled(job: Any, plane: Lanes, row: Lanes, a: Window, first: Lanes) -> Lanes:
        """Take B windows from `first` on, and return the first that needs the loops."""
        if not unrolled:
            return first
        index, going, zeros = Variable(first), Variable(constant(True, bool)), ZeroWatch(r)
        reach = (job.length + (r.lanes - 1)) & -r.lanes
        src_room = job.src_end - plane - a_axis.last_line(job, a) * job.a_stride - reach
        dst_room = job.dst_end - row - reach

        def fits(b: Window, later: Lanes) -> Lanes:
            reads = (b.stop - job.b_step + later * job.b_pace) * job.b_stride <= src_room
            writes = (index.get() + later) * job.dst_pitch <= dst_room
            return (reads | (not r.first)) & (writes | (not r.last))

        for height in a_axis.counts(a, job.a_step, going.get()):
            lines = _lines(r, a_axis, job, plane, a, height)
            with as_long_as(lambda: going.get() & (index.get() < job.b_count)):
                start, b = index.get(), window_at(job.b_table, index.get())
                count = fits(b, constant(0, "int64")).to("int64")
                if b_axis.paced:
                    count = _most_that_fit(minimum(b.alike, job.b_count - start), partial(fits, b))
                going.set(False)
                for width in b_axis.counts(b, job.b_step, count > 0):
                    for later in counting(0, count):
                        left = b.first + later * job.b_pace if b_axis.paced else b.first
                        columns = [left + job.b_step * tap for tap in range(width)]
                        to = row + (start + later) * job.dst_pitch
                        run = Run(lines, columns, b_axis.fresh, to, a.divisor * b.divisor, zeros)
                        unrolled(job._replace(dst_end=None), run)
                    index.set(start + count)
                    going.set(True)
        zeros.report(job)
        return index.get()

    def runs(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            index = 0
            while index < job.b_count:
                index = take_unrolled(job, plane, row, a, index)
                if index < job.b_count:
                    b = read_window(job.b_table, index)
                    take_one(job, plane, row + index * job.dst_pitch, a, b)
                    index += 1
            row += job.slice_pitch or job.b_count * job.dst_pitch
            plane, phase = advance(job, plane, phase, 1)

    return runs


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
        for line, source in zip(self.lines, row.sources, strict=True):
            if line.is_fresh:
                r.read_ahead(source, at + row.offset)

    def visit(self, places: Callable[[], Iterator[_Place]]) -> Iterator[tuple[Row, _Place]]:
        """Every place in every row. Down a stack, what a place needs stays in registers."""
        if self.stacked:
            return ((row, place) for place in places() for row in self.each())
        return ((row, place) for row in self.each() for place in places())


def over_rows(
    r: Reducer,
    a_axis: Axis,
    looping: Callable[[Any, Strip, Lanes, Lanes, Window], None],
    unrolled: Callable[[Any, Strip, Rows], None] | None = None,
    reach: Callable[[Any, Strip], Lanes] = lambda job, strip: strip.src_length,
    prepare: Callable[[Any, Strip], None] = lambda job, strip: None,
) -> Any:
    """A kernel that pools along each row. Unrolled code reads `reach` elements of a line."""
    advance, get_ready = traced(partial(next_slice, a_axis)), traced(prepare)
    repeats = a_axis.repeats
    needs_loops = r.first or not unrolled  # scratch has margins, and no A to fold

    def in_plane(job: Any, row: Lanes, phase: Lanes) -> Any:
        """In a stack, the next plane's first rows are done, and no vector may run into them."""
        return job._replace(dst_end=row + (job.a_period - phase) * job.dst_pitch)

    def each_row(
        job: Any, lines: list[Line], row: Lanes, phase: Lanes, count: Lanes, pace: Lanes
    ) -> Iterator[Row]:
        entry = Variable(phase)
        for later in counting(0, count):
            sources = [r.moved(line.source, later * pace) for line in lines]
            target = r.aimed(job, row + later * job.dst_pitch)
            divisor = window_at(job.a_table, entry.get()).divisor
            yield Row(sources, 0, later * job.a_pace, target, divisor)
            if not a_axis.pooled:  # then rows are alike in all but their divisors
                entry.set(select(entry.get() + 1 < job.a_period, entry.get() + 1, 0))

    def each_plane(
        job: Any, lines: list[Line], row: Lanes, phase: Lanes, count: Lanes, divisor: Lanes
    ) -> Iterator[Row]:
        first, to = r.aimed(in_plane(job, row, phase), row), Variable(constant(0, "int64"))
        for offset in counting(0, count * job.plane_stride, job.plane_stride):
            target = r.aimed(first._replace(dst_end=None), to.get())._replace(dst_end=first.dst_end)
            yield Row([line.source for line in lines], offset, 0, target, divisor)
            to.set(to.get() + job.a_period * job.dst_pitch)

    @traced
    def take_unrolled(
        job: Any, strip: Strip, plane: Lanes, row: Lanes, phase: Lanes, left: Lanes
    ) -> Lanes:
        """Take some of the rows that are `left`, and return how many."""
        taken, zeros = Variable(constant(0, "int64")), ZeroWatch(r)
        if not unrolled:
            return taken.get()
        a, count, pace = window_at(job.a_table, phase), left, job.plane_stride
        if a_axis.pooled and (repeats or not a_axis.paced) and not a_axis.stacked:
            count = constant(1, "int64")
        elif a_axis.pooled and not a_axis.stacked:
            count = select(job.a_period == 1, left, minimum(a.alike, left))
            pace = select(job.a_period == 1, pace, job.a_pace * job.a_stride)
        if r.first:
            room = job.src_end - plane - a_axis.last_line(job, a) * job.a_stride - reach(job, strip)
            count = _most_that_fit(count, lambda later: later * pace <= room)
            count = select(plane + a_axis.line(job, a.first) * job.a_stride >= strip.lead, count, 0)
        for height in a_axis.counts(a, job.a_step, count > 0):
            lines = _lines(r, a_axis, job, plane, a, height)
            each = partial(each_row, job, lines, row, phase, count, pace)
            if a_axis.stacked:
                each = partial(each_plane, job, lines, row, phase, count, a.divisor)
            unrolled(job, strip, Rows(lines, each, zeros, a_axis.stacked))
            taken.set(count)
        zeros.report(job)
        return taken.get()

    @traced
    def take_one(job: Any, strip: Strip, plane: Lanes, row: Lanes, phase: Lanes) -> None:
        job = in_plane(job, row, phase) if a_axis.stacked else job
        looping(job, strip, plane, row, window_at(job.a_table, phase))

    @traced
    def repeat(job: Any, strip: Strip, row: Lanes, phase: Lanes, left: Lanes) -> Lanes:
        """Copy a row to those after it that have the same window, and count them all."""
        count, dtype = minimum(window_at(job.a_table, phase).alike, left), stored(r.sink)
        lanes = CACHE_LINE // size_of(dtype)
        for to in counting(row + job.dst_pitch, row + count * job.dst_pitch, job.dst_pitch):
            for at in counting(0, strip.dst_length, lanes):
                prefetch(job.dst + (to + at) * size_of(dtype) + PREFETCH_BYTES)
                store(
                    job.dst,
                    to + at,
                    load(job.dst, row + at, dtype, lanes, job.dst_end),
                    job.dst_end,
                )
        return count

    def rows(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        get_ready(job, strip)
        plane, phase, row, left = job.src_at, job.phase, job.dst_at, job.slices
        while left:
            count = take_unrolled(job, strip, plane, row, phase, left)
            if needs_loops and not count:
                take_one(job, strip, plane, row, phase)
                count = 1
            if repeats:
                count = repeat(job, strip, row, phase, left)
            plane, phase = advance(job, plane, phase, count)
            row += count * job.dst_pitch
            left -= count

    @traced
    def fetch_next_tile(job: Any, planes: Lanes, phase: Lanes) -> None:
        """One window's share of it. The hardware cannot follow loads that hop between planes."""
        src_size, dst_size = planes * job.plane_stride, job.slices * job.dst_pitch
        for array, start, size, dtype in (
            (job.src, job.src_at, src_size, r.source),
            (job.dst, job.dst_at, dst_size, r.sink),
        ):
            share = size / job.a_period * size_of(dtype)
            first = array + (start + size) * size_of(dtype) + phase * share
            for address in counting(first, first + share, CACHE_LINE):
                prefetch(address)

    def stacked_rows(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip, planes = read_strip(job.strip), job.slices // job.a_period
        for phase in range(job.a_period):
            fetch_next_tile(job, planes, phase)
            row = job.dst_at + phase * job.dst_pitch
            for late in range(take_unrolled(job, strip, job.src_at, row, phase, planes), planes):
                to = row + late * job.a_period * job.dst_pitch
                take_one(job, strip, job.src_at + late * job.plane_stride, to, phase)

    return stacked_rows if a_axis.stacked else rows
