"""Fold any short windows along a row, for pixels too narrow to fill the lanes.

A table cuts the row's results into steps. The windows of a step start within
one vector of each other, so each tap is one load and one permute.
"""

from typing import Any, NamedTuple

import numba
from numpy.typing import NDArray

from .fold import next_slice
from .jit import entry, kernel_factory
from .records import open_job, read_strip, read_window
from .reducer import Reducer, Total
from .vector import Lanes, load, traced

HEADER_WORDS = 3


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


def step_reader(lanes: int) -> Any:
    def read_step(table: Lanes, index: Lanes) -> Step:
        address = table + index * (8 * step_words(lanes))
        header = (load(address, i, "int64") for i in range(HEADER_WORDS))
        rows = (load(address + 8 * HEADER_WORDS, i * lanes, "int32", lanes) for i in range(3))
        return Step(*header, *rows)

    return traced(read_step)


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


@kernel_factory
def pick(r: Reducer) -> Any:
    read_step, read_ahead = step_reader(r.lanes), traced(r.read_ahead)
    combine, write = traced(r.combine), traced(r.write)

    @traced
    def read_tap(job: Any, at: Lanes, step: Step, tap: Lanes) -> Total:
        moved = tuple(member.permute(step.positions) for member in r.read(job, at))
        return r.only(step.counts > tap, moved)

    def pick(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        origin, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            divisor = read_window(job.a_table, phase).divisor
            for index in range(strip.entries):
                step = read_step(strip.table, index)
                at = origin + step.src_at
                read_ahead(job, at)
                total = read_tap(job, at, step, 0)
                tap, stop = 1, at + step.taps * job.w_step
                at += job.w_step
                while at < stop:
                    total = combine(total, read_tap(job, at, step, tap))
                    at += job.w_step
                    tap += 1
                write(job, row, step.dst_at, total, divisor)
            row += job.dst_pitch
            origin, phase = next_slice(job, origin, phase, False)

    return pick
