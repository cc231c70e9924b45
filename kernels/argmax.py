"""Find the position of each window's winner, visiting its taps in row-major order.

The first of equal extremes wins, and so does the last NaN. Positions are flat
over the pooled axes, and -1 where a window holds nothing.
"""

from functools import partial
from typing import Any, NamedTuple

from .jit import kernel_factory
from .loops import Rows, Run, over_rows, over_runs
from .pick import Counts, picked, steps
from .records import Strip, Window, window_at
from .reducer import Reducer, Total
from .taps import Axis
from .vector import Lanes, Variables, constant, counting, select, store, vector_of

Best = tuple[Lanes, ...]  # the leading values and their positions


class Outputs(NamedTuple):
    position: str  # the dtype that positions are tracked in
    values: bool


class _Contest(NamedTuple):
    r: Reducer
    outputs: Outputs

    def opening(self, first: Lanes) -> Best:
        # Without missing data the first tap leads from the start, even if it is -inf.
        position = constant(-1, "int64") if self.r.counts else first
        return self.r.identity()[0], position.to(self.outputs.position).splat(self.r.lanes)

    def enter(self, best: Best | None, taps: Total, position: Lanes, inside: Any = None) -> Best:
        """Let a vector of taps challenge the leaders, in the lanes `inside` their window."""
        r, position = self.r, position.to(self.outputs.position)
        if best is None and inside is None and not r.counts:
            return taps[0], position.splat(r.lanes)
        leaders, positions = best or self.opening(position)
        values = taps[0] if inside is None else select(inside, taps[0], r.identity()[0])
        wins = r.beats(values, leaders)
        if r.nan_wins:
            wins |= values.isnan()
        if r.counts:
            present = taps[1] != 0 if inside is None else inside & (taps[1] != 0)
            wins = (wins | (positions < 0)) & present
        return select(wins, values, leaders), select(wins, position, positions)

    def write(self, job: Any, to: Lanes, best: Best, shift: Any = 0, filled: Any = None) -> None:
        leaders, positions = best
        if self.r.counts:
            filled = positions >= 0
        positions += shift
        if filled is not None:
            positions = select(filled, positions, -1)
        store(job.dst2, to, positions.to(self.r.companion), job.dst_end)
        if self.outputs.values:
            self.r.deliver(job, to, leaders, (positions >= 0).to("uint8"))


@kernel_factory
def argmax_runs(r: Reducer, a_axis: Axis, b_axis: Axis, outputs: Outputs) -> Any:
    """Lanes run along a pixel's channels, as in `fold`."""
    contest = _Contest(r, outputs)

    def unrolled(job: Any, run: Run) -> None:
        for at in counting(0, job.length, r.lanes):
            best: Any = None
            for line in run.lines:
                for tap, column in enumerate(run.columns):
                    place = column * job.b_stride + at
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
def argmax_steps(r: Reducer, a_axis: Axis, counts: Counts, outputs: Outputs) -> Any:
    """Lanes run along a row, in the steps of `pick`."""
    contest = _Contest(r, outputs)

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
            corner = step.pixels.to(outputs.position) + job.b_size * row.line_offset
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

    return over_rows(
        r, a_axis, looping, unrolled if counts.longest else None, partial(counts.reach, r)
    )


def _better_half(r: Reducer, best: Best) -> Best:
    """Let the two halves of the lanes compete. They are in no order, so positions break ties."""
    (old, new), (old_at, new_at) = best[0].halves(), best[1].halves()
    wins = r.beats(new, old) | ((new == old) & (new_at.bits() < old_at.bits()))  # -1 loses
    if r.nan_wins:
        wins |= new.isnan() & (~old.isnan() | (new_at > old_at))
    return select(wins, new, old), select(wins, new_at, old_at)


@kernel_factory
def argmax_sweep(r: Reducer, a_axis: Axis, outputs: Outputs) -> Any:
    """Lanes run along the window itself, as in `sweep`."""
    contest = _Contest(r, outputs)

    def looping(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        lane = vector_of(range(r.lanes), outputs.position)
        for index in counting(0, strip.entries):
            window = window_at(strip.table, index)
            first = a_axis.line(job, a.first) * job.b_size + window.first
            best = Variables(contest.opening(first))
            for line in a_axis.lines(job, a):
                for at in counting(window.first, window.stop, r.lanes):
                    taps = r.read(job, plane + line * job.a_stride + at)
                    where = lane + (line * job.b_size + at)
                    best.set(contest.enter(best.get(), taps, where, lane < window.stop - at))
            winner = best.get()
            while winner[0].count > 1:
                winner = _better_half(r, winner)
            filled = (a.first < a.stop) & (window.first < window.stop)
            contest.write(job, row + index, winner, strip.first_pixel, filled)

    return over_rows(r, a_axis, looping)
