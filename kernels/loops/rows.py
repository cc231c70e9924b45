"""The loop nests of the kernels that pool along a row.

As in `runs`, unrolled code takes the rows that it safely can, and looping code
the rest. Rows come one after the other, or, if the planes are small, the same row
of a whole stack of planes at a time.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple, TypeVar

from ..reduce.elements import size_of, stored
from ..reduce.reducer import Reducer, Source, Target
from ..reduce.signed_zero import ZeroWatch
from ..runtime.records import Window
from ..target import CACHE_LINE, PREFETCH_BYTES
from ..vector import (
    Lanes,
    Variable,
    as_long_as,
    clip,
    counting,
    load,
    minimum,
    prefetch,
    select,
    store,
    when,
    word,
)
from .job import Job
from .taps import Line, Slices, TapLoop, lines_of, most_that_fit

_Place = TypeVar("_Place")

# The most elements, inputs and outputs together, in a plane of a stack.
STACKED_PLANE = 1 << 11


class Row(NamedTuple):
    """One of a run of rows, each pooled along W from the same number of lines."""

    sources: list[Source]  # moved to each line
    offset: Lanes | int  # and the elements from there to this row
    later_taps: Lanes | int  # from the A taps of the run's first row to this row's
    target: Target  # aimed at this row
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
    """A job, and a family's two ways to pool its rows."""

    r: Reducer
    a_axis: TapLoop
    job: Job
    looping: Callable[[Target, Lanes, Lanes, Window], None]  # of (target, plane, row, A window)
    unrolled: Callable[[Rows], None] | None = None

    def run(self) -> None:
        if self.a_axis.stacked:
            self._over_stacks()
        else:
            self._over_rows()

    def _take_unrolled(
        self, plane: Lanes, a: Window, count: Lanes, pace: Lanes,
        each: Callable[[list[Line], Lanes], Iterator[Row]],
    ) -> Lanes:  # fmt: skip
        """Take up to `count` rows whose lines lie `pace` apart, and return how many."""
        r, axis, job, taken = self.r, self.a_axis, self.job, Variable(0)
        if not self.unrolled:
            return taken.get()
        if r.first:
            starts_inside = plane + axis.offset(job, a.first) >= job.strip.lead
            room = job.tile.src_end - plane - axis.last_offset(job, a) - job.strip.reach
            count = select(starts_inside, most_that_fit(count, lambda n: n * pace <= room), 0)
        zeros = ZeroWatch(r)
        for height in axis.counts(a, job.a.step, count > 0):
            lines = lines_of(r, axis, job, plane, a, height)
            self.unrolled(Rows(lines, partial(each, lines, count), zeros, axis.stacked))
            taken.set(count)
        zeros.report(job.tile.zero_flags)
        return taken.get()

    def _take_run(self, plane: Lanes, phase: Lanes, row: Lanes, left: Lanes) -> Lanes:
        r, axis, job = self.r, self.a_axis, self.job
        a, count, pace = job.a.window(phase), left, job.tile.strides.plane
        if axis.pooled and axis.paced and not axis.repeats:
            count = select(job.a.entries == 1, left, minimum(a.alike, left))
            pace = select(job.a.entries == 1, pace, job.a.pace * job.a.stride)
        elif axis.pooled:
            count = word(1)

        def each(lines: list[Line], count: Lanes) -> Iterator[Row]:
            entry = Variable(phase)
            for later in counting(0, count):
                sources = [r.moved(line.source, later * pace) for line in lines]
                target = r.aimed(job.dst, row + later * job.stage.dst_pitch)
                yield Row(sources, 0, later * job.a.pace, target, job.a.window(entry.get()).divisor)
                if not axis.pooled:  # then rows are alike in all but their divisors
                    entry.set(select(entry.get() + 1 < job.a.entries, entry.get() + 1, 0))

        return self._take_unrolled(plane, a, count, pace, each)

    def _over_rows(self) -> None:
        job, slices = self.job, Slices(self.a_axis, self.job)
        with as_long_as(slices.remain):
            plane, phase, row, left = slices.current()
            count = Variable(self._take_run(plane, phase, row, left))
            if self.r.first or not self.unrolled:  # scratch has margins, and no A to fold
                with when(count.get() == 0, likely=None):
                    self.looping(job.dst, plane, row, job.a.window(phase))
                    count.set(1)
            if self.a_axis.repeats:
                count.set(minimum(job.a.window(phase).alike, left))
                self._repeat(row, count.get())
            slices.advance(count.get())

    def _repeat(self, row: Lanes, count: Lanes) -> None:
        """Copy a row to those after it that have the same window."""
        dtype, pitch = stored(self.r.sink), self.job.stage.dst_pitch
        lanes, dst, end = CACHE_LINE // size_of(dtype), self.job.dst.arrays[0], self.job.dst.end
        for to in counting(row + pitch, row + count * pitch, pitch):
            for at in counting(0, self.job.strip.dst_length, lanes):
                prefetch(dst + (to + at) * size_of(dtype) + PREFETCH_BYTES)
                store(dst, to + at, load(dst, row + at, dtype, lanes, end), end)

    def _over_stacks(self) -> None:
        r, job, tile = self.r, self.job, self.job.tile
        planes, pitch = tile.slices // job.a.entries, job.stage.dst_pitch
        dst_plane = job.a.entries * pitch

        def each(phase: Lanes, lines: list[Line], count: Lanes) -> Iterator[Row]:
            # The next plane's first rows are done, so no vector may run into them.
            in_plane = job.dst._replace(end=tile.dst_at + dst_plane)
            first = r.aimed(in_plane, tile.dst_at + phase * pitch)
            divisor = job.a.window(phase).divisor
            offset, to = Variable(0), Variable(0)
            with as_long_as(lambda: to.get() < count * dst_plane):
                target = r.aimed(first.unchecked(), to.get())._replace(end=first.end)
                yield Row([line.source for line in lines], offset.get(), 0, target, divisor)
                offset.add(tile.strides.plane)
                to.add(dst_plane)

        for phase in counting(0, job.a.entries):
            self._fetch_next_stack(planes, phase)
            a, rows = job.a.window(phase), partial(each, phase)
            taken = self._take_unrolled(tile.src_at, a, planes, tile.strides.plane, rows)
            for late in counting(taken, planes):
                start = tile.dst_at + late * dst_plane
                plane = tile.src_at + late * tile.strides.plane
                self.looping(
                    job.dst._replace(end=start + dst_plane), plane, start + phase * pitch, a
                )

    def _fetch_next_stack(self, planes: Lanes, phase: Lanes) -> None:
        """One window's share of it. The hardware cannot follow loads that hop between planes."""
        r, job, tile = self.r, self.job, self.job.tile
        inputs = planes * clip(tile.strides.plane, 0, STACKED_PLANE)
        source = tile.src, tile.src_at, inputs, size_of(r.source)
        target = tile.dst, tile.dst_at, tile.slices * job.stage.dst_pitch, size_of(r.sink)
        for array, start, elements, size in (source, target):
            share = elements // job.a.entries * size
            first = array + (start + elements) * size + phase * share
            for address in counting(first, first + share, CACHE_LINE):
                prefetch(address)
