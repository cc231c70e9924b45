"""The loop nest of the kernels whose lanes run along what lies under one tap.

Short windows go to unrolled code, with their offsets in registers and no checks
on their loads, whole runs of alike windows at a time. Looping code takes the
rest: long windows, and those whose last vector would run past an array's end.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .records import Window, open_job, read_window, window_at
from .reducer import Reducer
from .taps import Axis, Line, lines_of, most_that_fit, next_slice
from .ties import ZeroWatch
from .vector import (
    Lanes,
    Variable,
    as_long_as,
    constant,
    counting,
    minimum,
    opaque,
    traced,
)


class Run(NamedTuple):
    """A window whose taps are contiguous runs of `job.length` elements."""

    lines: list[Line]
    columns: list[Lanes]  # its B taps
    fresh_columns: int
    row: Lanes  # where its results go
    divisor: Lanes
    zeros: ZeroWatch

    def places(self, job: Any, at: Lanes) -> list[Lanes]:
        """Where a vector of each tap lies in its line."""
        # Opaque, or LLVM steps a pointer for each load and prefetch, and runs out of registers.
        return [opaque(column * job.b_stride + at) for column in self.columns]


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
            lines = lines_of(r, a_axis, job, plane, a, height)
            with as_long_as(lambda: going.get() & (index.get() < job.b_count)):
                start, b = index.get(), window_at(job.b_table, index.get())
                count = fits(b, constant(0, "int64")).to("int64")
                if b_axis.paced:
                    count = most_that_fit(minimum(b.alike, job.b_count - start), partial(fits, b))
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
            row += job.b_count * job.dst_pitch
            plane, phase = advance(job, plane, phase, 1)

    return runs
