"""Fold any short windows along a row, for pixels too narrow to fill the lanes.

A table cuts the row's results into steps. The windows of a step start within
one vector of each other, so each tap is one load and one permute.
"""

from functools import partial
from typing import Any, NamedTuple

import numba
from numpy.typing import NDArray

from .jit import entry, kernel_factory
from .records import Strip, Window, open_job, read_strip, read_window
from .reducer import Reducer, Total
from .taps import Axis, Tap, a_tap, fold_a, is_unrolled, last_a_offset, next_slice, unroll
from .vector import Lanes, accumulate, constant, load, repeat, traced, when

HEADER_WORDS = 4  # one is spare, to keep the vectors aligned


class Step(NamedTuple):
    src_at: Lanes
    dst_at: Lanes
    taps: Lanes
    positions: Lanes  # of each lane's first tap, from src_at
    counts: Lanes
    pixels: Lanes  # the same positions in pixels, from the start of the strip


def step_words(lanes: int) -> int:
    """The 64-bit words in a step: a header, then three vectors of int32."""
    return HEADER_WORDS + 3 * lanes // 2


def step_at(lanes: int, address: Lanes) -> Step:
    header = (load(address, i, "int64") for i in range(3))
    rows = (load(address + 8 * HEADER_WORDS, i * lanes, "int32", lanes) for i in range(3))
    return Step(*header, *rows)


_words, _halves = numba.int64[:, ::1], numba.int32[:, ::1]


@entry((numba.int64[::1], numba.int64[::1], numba.int64, numba.int64, _words, _halves))
def fill_steps(
    starts: NDArray[Any],
    counts: NDArray[Any],
    channels: int,
    lanes: int,
    header: NDArray[Any],
    body: NDArray[Any],
) -> int:
    """Fill a zeroed table, seen as int64 and as int32, and return the number of steps."""
    step, used, base = -1, lanes, 0
    for window in range(starts.size):
        for channel in range(channels):
            at, count = starts[window] * channels + channel, counts[window]
            if used == lanes or not base <= at < base + lanes:
                step, used, base = step + 1, 0, at
                header[step, 0] = base
                header[step, 1] = window * channels + channel
            if count > header[step, 2]:
                header[step, 2] = count
            column = 2 * HEADER_WORDS + used
            body[step, column] = at - base
            body[step, column + lanes] = count
            body[step, column + 2 * lanes] = starts[window]
            used += 1
    return step + 1


class Counts(NamedTuple):
    """What `pick` is compiled to expect of the windows along a row."""

    shortest: int  # taps below this need no mask
    longest: int  # or 0 to loop over them
    adjacent: bool  # taps are one element apart


def unrolls_steps(r: Reducer, axis: Axis, counts: Counts, job: Any, strip: Strip, origin: Lanes, a: Window) -> Lanes:
    """Whether unrolled code can take a row. It reads every tap before it masks any."""
    can = is_unrolled(axis, a, job.a_step) & bool(counts.longest)
    if r.first:
        reach = strip.src_length + job.w_step * counts.longest + r.lanes
        can &= origin + last_a_offset(axis, job, a) + reach <= job.src_end
    return can


@kernel_factory
def pick(r: Reducer, a_axis: Axis, counts: Counts) -> Any:
    advance, size = traced(partial(next_slice, a_axis)), 8 * step_words(r.lanes)

    def picked(job: Any, step: Step, column: Total, at: Lanes) -> Total:
        return tuple(member.permute(step.positions) for member in r.weigh_columns(job, column, at))

    def run_unrolled(job: Any, strip: Strip, origin: Lanes, row: Lanes, a: Window, lines: list[Tap]) -> None:
        sources = [(r.moved(job, origin + line.offset), line) for line in lines]
        target = r.aimed(job, row)

        def pick_step(offset: Lanes, seen: Any) -> Any:
            step = step_at(r.lanes, strip.table + offset)
            for source, line in sources:
                if line.is_fresh:
                    r.read_ahead(source, step.src_at)
            places = [step.src_at + spacing * tap for tap in range(counts.longest)]
            columns = [r.merge(r.weigh(r.read(source, at), line.weight) for source, line in sources) for at in places]
            taps = [picked(job, step, *pair) for pair in zip(columns, places, strict=True)]
            for tap in range(counts.shortest, counts.longest):
                taps[tap] = r.only(step.counts > tap, taps[tap])
            r.write(target, 0, step.dst_at, r.merge(taps), a.divisor)
            return r.watch(seen, *columns) if len(lines) > 1 else seen

        spacing = constant(1, "int64") if counts.adjacent else job.w_step
        r.report(job, accumulate(0, strip.entries * size, size, r.no_zeros(), pick_step))

    def run_looping(job: Any, strip: Strip, origin: Lanes, row: Lanes, a: Window) -> None:
        def pick_step(index: Lanes) -> None:
            step = step_at(r.lanes, strip.table + index * size)

            def add(tap: Lanes, total: Total) -> Total:
                at = step.src_at + tap * job.w_step
                column = fold_a(r, a_axis, job, a, lambda line: r.read(job, origin + at + line))
                r.inspect(job, column)
                return r.combine(total, r.only(step.counts > tap, picked(job, step, column, at)))

            r.write(job, row, step.dst_at, accumulate(0, step.taps, 1, r.identity(), add), a.divisor)

        repeat(strip.entries, 1, pick_step)

    @traced
    def pick_row(job: Any, strip: Strip, origin: Lanes, row: Lanes, a: Window) -> None:
        can = unrolls_steps(r, a_axis, counts, job, strip, origin, a)
        if counts.longest:
            run = partial(run_unrolled, job, strip, origin, row, a)
            with when(can, likely=True):
                unroll(a_axis, a, job.a_step, partial(a_tap, r, job), run)
        if r.first or not counts.longest:
            with when(~can):
                run_looping(job, strip, origin, row, a)

    def pick(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        origin, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            pick_row(job, strip, origin, row, read_window(job.a_table, phase))
            row += job.dst_pitch
            origin, phase = advance(job, origin, phase)

    return pick
