"""Fold any short windows along a row, for pixels too narrow to fill the lanes.

A table cuts the row's results into steps. The windows of a step start within
one vector of each other, so each tap is one load and one permute.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numba
from numpy.typing import NDArray

from .jit import entry, kernel_factory
from .records import Strip, Window
from .reducer import Reducer, Total
from .rows import RowKernel, Rows
from .taps import Axis, fold_a
from .ties import ZeroWatch
from .vector import Lanes, Variables, counting, load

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

    def places(self, job: Any, step: Step) -> list[Lanes]:
        spacing = 1 if self.adjacent else job.w_step
        return [step.src_at + spacing * tap for tap in range(self.longest)]

    def reach(self, r: Reducer, job: Any, strip: Strip) -> Lanes:
        """Unrolled code reads every tap before it masks any."""
        return strip.src_length + job.w_step * self.longest + r.lanes


def steps(r: Reducer, strip: Strip) -> Iterator[Step]:
    size = 8 * step_words(r.lanes)
    # Read a step early, so that no later load waits to learn where this step's store goes.
    places = Variables(tuple(load(strip.table, i, "int64") for i in range(2)))
    for address in counting(strip.table, strip.table + strip.entries * size, size):
        header = (*places.get(), load(address, 2, "int64"))
        places.set(tuple(load(address + size, i, "int64") for i in range(2)))
        body = address + 8 * HEADER_WORDS
        yield Step(*header, *(load(body, i * r.lanes, "int32", r.lanes) for i in range(3)))


def picked(total: Total, step: Step) -> Total:
    return tuple(member.permute(step.positions) for member in total)


@kernel_factory
def pick(r: Reducer, a_axis: Axis, counts: Counts) -> Any:
    def unrolled(job: Any, strip: Strip, rows: Rows) -> None:
        for row, step in rows.visit(partial(steps, r, strip)):
            weights = [a_axis.weight(r, job, line.number + row.line_offset) for line in rows.lines]
            rows.read_ahead(r, row, step.src_at)
            taps = []
            for tap, at in enumerate(counts.places(job, step)):
                lines = (r.read(source, at + row.offset) for source in row.sources)
                column = r.merge(map(r.weigh, lines, weights))
                if len(rows.lines) > 1:
                    rows.zeros.add(column)
                column = picked(r.weigh_columns(job, column, at), step)
                taps.append(column if tap < counts.shortest else r.only(step.counts > tap, column))
            r.write(row.target, 0, step.dst_at, r.merge(taps), row.divisor)

    def looping(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        def column(step: Step, tap: Lanes) -> Total:
            at = step.src_at + tap * job.w_step
            total = fold_a(r, a_axis, job, a, lambda line: r.read(job, plane + at + line))
            zeros.add(total)
            return r.only(step.counts > tap, picked(r.weigh_columns(job, total, at), step))

        zeros = ZeroWatch(r)
        for step in steps(r, strip):
            r.write(
                job, row, step.dst_at, r.fold(0, step.taps, 1, partial(column, step)), a.divisor
            )
        zeros.report(job)

    return RowKernel(
        r, a_axis, looping, unrolled if counts.longest else None, partial(counts.reach, r)
    ).build()
