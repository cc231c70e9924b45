"""Find the winner of each window, and its position, which is flat over the pooled axes."""

from functools import partial
from typing import Any

from .contest import Contest
from .jit import kernel_factory
from .pick import Counts, picked, steps
from .records import Strip, Window, window_at
from .rows import RowKernel, Rows
from .runs import Run, over_runs
from .taps import Axis
from .vector import Lanes, Variables, counting, vector_of


@kernel_factory
def argmax_runs(contest: Contest, a_axis: Axis, b_axis: Axis) -> Any:
    """Lanes run along a pixel's channels, as in `fold`."""
    r = contest.r

    def unrolled(job: Any, run: Run) -> None:
        for at in counting(0, job.length, r.lanes):
            places = run.places(job, at)
            best: Any = None
            for line in run.lines:
                for tap, place in enumerate(places):
                    if line.is_fresh and tap >= len(run.columns) - run.fresh_columns:
                        r.read_ahead(line.source, place)
                    # Relative to the first column, positions are the same for a whole slice.
                    position = line.number * job.b_size + job.b_step * tap
                    best = contest.enter(best, r.read(line.source, place), position)
            contest.write(job, run.row + at, best, run.columns[0])

    def looping(job: Any, plane: Lanes, row: Lanes, a: Window, b: Window) -> None:
        for at in counting(0, job.length, r.lanes):
            best = Variables(contest.opening(a_axis.line(job, a.first) * job.b_size + b.first))
            for line in a_axis.lines(job, a):
                for column in counting(b.first, b.stop, job.b_step):
                    taps = r.read(job, plane + line * job.a_stride + column * job.b_stride + at)
                    best.set(contest.enter(best.get(), taps, line * job.b_size + column))
            contest.write(job, row + at, best.get(), 0, (a.first < a.stop) & (b.first < b.stop))

    return over_runs(r, a_axis, b_axis, looping, unrolled)


@kernel_factory
def argmax_steps(contest: Contest, a_axis: Axis, counts: Counts) -> Any:
    """Lanes run along a row, in the steps of `pick`."""
    r = contest.r

    def position(job: Any, strip: Strip, line: Lanes, tap: Lanes | int) -> Lanes:
        return line * job.b_size + strip.first_pixel + job.b_step * tap

    def unrolled(job: Any, strip: Strip, rows: Rows) -> None:
        for row, step in rows.visit(partial(steps, r, strip)):
            rows.read_ahead(r, row, step.src_at)
            best: Any = None
            for line, source in zip(rows.lines, row.sources, strict=True):
                for tap, at in enumerate(counts.places(job, step)):
                    taps = picked(r.read(source, at + row.offset), step)
                    inside = step.counts > tap if tap >= counts.shortest else None
                    best = contest.enter(best, taps, position(job, strip, line.number, tap), inside)
            corner = step.pixels.to(contest.position) + job.b_size * row.line_offset
            filled = None if counts.shortest else step.counts > 0
            contest.write(row.target, step.dst_at, best, corner, filled)

    def looping(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        for step in steps(r, strip):
            best = Variables(contest.opening(position(job, strip, a_axis.line(job, a.first), 0)))
            for line in a_axis.lines(job, a):
                for tap in counting(0, step.taps):
                    at = plane + line * job.a_stride + step.src_at + tap * job.w_step
                    taps, where = picked(r.read(job, at), step), position(job, strip, line, tap)
                    best.set(contest.enter(best.get(), taps, where, step.counts > tap))
            filled = (step.counts > 0) & (a.first < a.stop)
            contest.write(job, row + step.dst_at, best.get(), step.pixels, filled)

    return RowKernel(
        r, a_axis, looping, unrolled if counts.longest else None, partial(counts.reach, r)
    ).build()


@kernel_factory
def argmax_sweep(contest: Contest, a_axis: Axis) -> Any:
    """Lanes run along the window itself, as in `sweep`."""
    r = contest.r

    def looping(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        lane = vector_of(range(r.lanes), contest.position)
        for index in counting(0, strip.entries):
            window = window_at(strip.table, index)
            first = a_axis.line(job, a.first) * job.b_size + window.first
            best = Variables(contest.opening(first))
            for line in a_axis.lines(job, a):
                for at in counting(window.first, window.stop, r.lanes):
                    taps = r.read(job, plane + line * job.a_stride + at)
                    where = lane + (line * job.b_size + at)
                    best.set(contest.enter(best.get(), taps, where, lane < window.stop - at))
            filled = (a.first < a.stop) & (window.first < window.stop)
            contest.write(job, row + index, contest.winner(best.get()), strip.first_pixel, filled)

    return RowKernel(r, a_axis, looping).build()
