"""Find the position of each window's winner, visiting its taps in row-major order.

The first of equal extremes wins, and so does the last NaN. Positions are flat
over the pooled axes, and -1 where a window holds nothing.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .jit import kernel_factory
from .pick import Counts, Step, step_at, step_words, unrolls_steps
from .records import Strip, Window, open_job, read_strip, read_window
from .reducer import Reducer, Total
from .taps import Axis, Tap, a_tap, b_tap, is_unrolled, next_slice, unroll, unrolled_windows
from .vector import Lanes, accumulate, constant, repeat, select, store, traced, when

Best = tuple[Lanes, ...]  # the leading values and their positions


class Outputs(NamedTuple):
    position: str  # the dtype that positions are tracked in
    index: str  # and stored in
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
        store(job.dst2, to, positions.to(self.outputs.index), job.dst_end)
        if self.outputs.values:
            self.r.deliver(job, to, leaders, (positions >= 0).to("uint8"))

    def over_lines(self, axis: Axis, job: Any, a: Window, first: Lanes, visit: Callable[..., Best]) -> Best:
        """Loop ``best = visit(best, line)`` over an A window, whose lines start at `first`."""
        if not axis.pooled:
            return visit(self.opening(first), Tap.origin())
        best = self.opening(a_tap(self.r, job, a.first).index * job.b_size + first)
        return accumulate(a.first, a.stop, job.a_step, best, lambda i, best: visit(best, a_tap(self.r, job, i)))


def _has_taps(axis: Axis, a: Window) -> Lanes:
    return a.first < a.stop if axis.pooled else constant(True, bool)


@kernel_factory
def argmax_runs(r: Reducer, a_axis: Axis, b_axis: Axis, outputs: Outputs) -> Any:
    """Lanes run along a pixel's channels, as in `fold`."""
    contest, advance = _Contest(r, outputs), traced(partial(next_slice, a_axis))
    count_unrolled = traced(partial(unrolled_windows, r, a_axis, b_axis))

    @traced
    def find_unrolled(job: Any, plane: Lanes, row: Lanes, a: Window, b: Window, count: Lanes) -> None:
        def with_taps(lines: list[Tap], columns: list[Tap]) -> None:
            taps = [
                (
                    r.moved(job, plane + line.offset + tap.offset),
                    (line.index * job.b_size + tap.index).to(outputs.position).splat(r.lanes),
                    line.is_fresh and tap.is_fresh,
                )
                for line in lines
                for tap in columns
            ]

            def find_vector(window: Lanes, at: Lanes) -> None:
                best, moved = None, window * job.b_pace
                for source, position, is_fresh in taps:
                    if is_fresh:
                        r.read_ahead(source, moved * job.b_stride + at)
                    best = contest.enter(best, r.read(source, moved * job.b_stride + at), position)
                contest.write(job._replace(dst_end=None), row + window * job.dst_pitch + at, best, moved)

            repeat(count, 1, lambda window: repeat(job.length, r.lanes, partial(find_vector, window)))

        def with_lines(lines: list[Tap]) -> None:
            unroll(b_axis, b, job.b_step, partial(b_tap, r, job), partial(with_taps, lines))

        unroll(a_axis, a, job.a_step, partial(a_tap, r, job), with_lines)

    @traced
    def find_looping(job: Any, plane: Lanes, row: Lanes, a: Window, b: Window) -> None:
        def find_vector(at: Lanes) -> None:
            def visit(best: Best, line: Tap) -> Best:
                def enter(index: Lanes, best: Best) -> Best:
                    taps = r.read(job, plane + line.offset + index * job.b_stride + at)
                    return contest.enter(best, taps, line.index * job.b_size + index)

                return accumulate(b.first, b.stop, job.b_step, best, enter)

            best = contest.over_lines(a_axis, job, a, b.first, visit)
            contest.write(job, row + at, best, 0, _has_taps(a_axis, a) & (b.first < b.stop))

        repeat(job.length, r.lanes, find_vector)

    def argmax_runs(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            index = 0
            while index < job.b_count:
                b = read_window(job.b_table, index)
                count = count_unrolled(job, plane, row, a, b, job.b_count - index)
                if count:
                    find_unrolled(job, plane, row, a, b, count)
                else:
                    count = 1
                    find_looping(job, plane, row, a, b)
                index += count
                row += count * job.dst_pitch
            plane, phase = advance(job, plane, phase)

    return argmax_runs


@kernel_factory
def argmax_steps(r: Reducer, a_axis: Axis, counts: Counts, outputs: Outputs) -> Any:
    """Lanes run along a row, in the steps of `pick`."""
    contest, advance = _Contest(r, outputs), traced(partial(next_slice, a_axis))
    size = 8 * step_words(r.lanes)

    def read(source: Any, at: Lanes, step: Step) -> Total:
        return tuple(member.permute(step.positions) for member in r.read(source, at))

    @traced
    def find_row(job: Any, strip: Strip, origin: Lanes, row: Lanes, a: Window, first: Lanes, dilation: Lanes) -> None:
        def each_step(find: Callable[[Step], None]) -> None:
            repeat(strip.entries * size, size, lambda at: find(step_at(r.lanes, strip.table + at)))

        def unrolled(lines: list[Tap]) -> None:
            sources = [r.moved(job, origin + line.offset) for line in lines]
            spacing = constant(1, "int64") if counts.adjacent else job.w_step

            def find(step: Step) -> None:
                best = None
                for source, line in zip(sources, lines, strict=True):
                    if line.is_fresh:
                        r.read_ahead(source, step.src_at)
                    for tap in range(counts.longest):
                        inside = step.counts > tap if tap >= counts.shortest else None
                        position = line.index * job.b_size + first + dilation * tap
                        best = contest.enter(best, read(source, step.src_at + spacing * tap, step), position, inside)
                contest.write(job, row + step.dst_at, best, step.pixels, None if counts.shortest else step.counts > 0)

            each_step(find)

        def looping(step: Step) -> None:
            def visit(best: Best, line: Tap) -> Best:
                def enter(tap: Lanes, best: Best) -> Best:
                    taps = read(job, origin + line.offset + step.src_at + tap * job.w_step, step)
                    position = line.index * job.b_size + first + tap * dilation
                    return contest.enter(best, taps, position, step.counts > tap)

                return accumulate(0, step.taps, 1, best, enter)

            best = contest.over_lines(a_axis, job, a, first, visit)
            contest.write(job, row + step.dst_at, best, step.pixels, (step.counts > 0) & _has_taps(a_axis, a))

        can = unrolls_steps(r, a_axis, counts, job, strip, origin, a)
        if counts.longest:
            with when(can, likely=True):
                unroll(a_axis, a, job.a_step, partial(a_tap, r, job), unrolled)
        with when(~can):
            each_step(looping)

    def argmax_steps(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        first, dilation = strip.src_at // job.channels, job.w_step // job.channels
        origin, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            find_row(job, strip, origin, row, read_window(job.a_table, phase), first, dilation)
            row += job.dst_pitch
            origin, phase = advance(job, origin, phase)

    return argmax_steps
