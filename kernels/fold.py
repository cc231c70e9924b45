"""Fold each window directly, with lanes along the contiguous run under it.

The run is a pixel's channels, or a whole row when the last axis is left to the
next stage. Any window table will do.
"""

from functools import partial
from typing import Any

from .jit import kernel_factory
from .records import Window, open_job, read_window
from .reducer import Reducer
from .taps import (
    Axis,
    Tap,
    a_tap,
    b_tap,
    fold_a,
    fold_b,
    is_unrolled,
    last_a_offset,
    next_slice,
    read_tap,
    unchecked,
    unroll,
)
from .vector import Lanes, repeat, traced, when


@kernel_factory
def fold(r: Reducer, a_axis: Axis, b_axis: Axis) -> Any:
    advance, lanes = traced(partial(next_slice, a_axis)), r.lanes

    def run_unrolled(job: Any, plane: Lanes, row: Lanes, divisor: Lanes, rows: list[Tap], columns: list[Tap]) -> None:
        def fold_vector(at: Lanes) -> None:
            parts = []
            for line in rows:
                start = plane + line.offset + at
                for tap in columns:
                    if line.is_fresh and tap.is_fresh:
                        r.read_ahead(job, start + tap.offset)
                part = r.merge(read_tap(r, job, start, tap) for tap in columns)
                parts.append(r.weigh(part, line.weight))
            r.write(job, row, at, r.merge(parts), divisor)

        repeat(job.length, lanes, fold_vector)

    @traced
    def fold_unrolled(job: Any, plane: Lanes, row: Lanes, a: Window, b: Window) -> Lanes:
        """Fold a whole run if there is code for its window, and tell whether there was."""
        reach = (job.length + (lanes - 1)) & -lanes
        can = is_unrolled(a_axis, a, job.a_step) & is_unrolled(b_axis, b, job.b_step)
        if r.first:
            last_tap = last_a_offset(a_axis, job, a) + (b.stop - job.b_step) * job.b_stride
            can &= plane + last_tap + reach <= job.src_end
        if r.last:
            can &= row + reach <= job.dst_end
        run = partial(run_unrolled, unchecked(job)._replace(dst_end=None), plane, row, a.divisor * b.divisor)

        def with_rows(rows: list[Tap]) -> None:
            unroll(b_axis, b, job.b_step, partial(b_tap, r, job), partial(run, rows))

        with when(can, likely=True):
            unroll(a_axis, a, job.a_step, partial(a_tap, r, job), with_rows)
        return can

    @traced
    def fold_looping(job: Any, plane: Lanes, row: Lanes, at: Lanes, a: Window, b: Window) -> None:
        # A sum of row sums rounds less than one long chain would.
        def fold_row(offset: Lanes) -> Any:
            return fold_b(r, job, plane + offset + at, b.first, b.stop, r.identity())

        r.write(job, row, at, fold_a(r, a_axis, job, a, fold_row), a.divisor * b.divisor)

    def fold(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            for index in range(job.b_count):
                b = read_window(job.b_table, index)
                if not fold_unrolled(job, plane, row, a, b):
                    for at in range(0, job.length, lanes):
                        fold_looping(job, plane, row, at, a, b)
                row += job.dst_pitch
            plane, phase = advance(job, plane, phase)

    return fold
