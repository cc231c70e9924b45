"""Fold each window directly, with lanes along the contiguous run under it.

The run is a pixel's channels, or a whole row when the last axis is left to the
next stage. Any window table will do.
"""

from functools import partial
from typing import Any

from .jit import kernel_factory
from .records import Window, open_job, read_window
from .reducer import Reducer
from .taps import Axis, Tap, a_tap, b_tap, fold_a, fold_b, next_slice, unroll, unrolled_windows
from .vector import Lanes, accumulate, traced


@kernel_factory
def fold(r: Reducer, a_axis: Axis, b_axis: Axis) -> Any:
    advance, lanes = traced(partial(next_slice, a_axis)), r.lanes
    count_unrolled = traced(partial(unrolled_windows, r, a_axis, b_axis))

    @traced
    def fold_unrolled(job: Any, plane: Lanes, row: Lanes, a: Window, b: Window, count: Lanes) -> None:
        def with_taps(lines: list[Tap], columns: list[Tap]) -> None:
            grid = [[r.moved(job, plane + line.offset + tap.offset) for tap in columns] for line in lines]
            target = r.aimed(job._replace(dst_end=None), row)

            def fold_window(window: Lanes, seen: Any) -> Any:
                first = b.first + window * job.b_pace
                weights = [r.weight(job.b_weights, first + job.b_step * i) for i in range(len(columns))]
                start, to = window * job.b_pace * job.b_stride, window * job.dst_pitch

                def fold_vector(at: Lanes, seen: Any) -> Any:
                    parts = []
                    for line, sources in zip(lines, grid, strict=True):
                        for tap, source in zip(columns, sources, strict=True):
                            if line.is_fresh and tap.is_fresh:
                                r.read_ahead(source, start + at)
                        taps = (r.read(source, start + at) for source in sources)
                        parts.append(r.weigh(r.merge(map(r.weigh, taps, weights)), line.weight))
                    total = r.merge(parts)
                    r.write(target, to, at, total, a.divisor * b.divisor)
                    return r.watch(seen, total)

                return accumulate(0, job.length, lanes, seen, fold_vector)

            r.report(job, accumulate(0, count, 1, r.no_zeros(), fold_window))

        def with_lines(lines: list[Tap]) -> None:
            unroll(b_axis, b, job.b_step, partial(b_tap, r, job), partial(with_taps, lines))

        unroll(a_axis, a, job.a_step, partial(a_tap, r, job), with_lines)

    @traced
    def fold_looping(job: Any, plane: Lanes, row: Lanes, at: Lanes, a: Window, b: Window) -> None:
        # A sum of row sums rounds less than one long chain would.
        def fold_line(offset: Lanes) -> Any:
            return fold_b(r, job, plane + offset + at, b.first, b.stop, r.identity())

        total = fold_a(r, a_axis, job, a, fold_line)
        r.inspect(job, total)
        r.write(job, row, at, total, a.divisor * b.divisor)

    def fold(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            index = 0
            while index < job.b_count:
                b = read_window(job.b_table, index)
                count = count_unrolled(job, plane, row, a, b, job.b_count - index)
                if count:
                    fold_unrolled(job, plane, row, a, b, count)
                else:
                    count, at = 1, 0
                    while at < job.length:
                        fold_looping(job, plane, row, at, a, b)
                        at += lanes
                index += count
                row += count * job.dst_pitch
            plane, phase = advance(job, plane, phase)

    return fold
