"""Fold long windows of adjacent elements, with lanes along the window itself."""

from functools import partial
from typing import Any

from .elements import size_of
from .jit import kernel_factory
from .records import Window, open_job, read_strip, read_window
from .reducer import Reducer, Total
from .taps import Axis, next_slice
from .target import CACHE_LINE
from .ties import ZeroWatch
from .vector import Lanes, Variables, counting, joined, traced, vector_of


def _interleaved(r: Reducer, totals: list[Total]) -> Total:
    """Fold the lanes of each total into one, and return those in one vector."""

    def paired(total: Total) -> Total:
        evens, odds = (tuple(m.take(range(i, m.count, 2)) for m in total) for i in (0, 1))
        return r.combine(evens, odds)

    count = len(totals)
    while len(totals) > 1:
        pairs = zip(totals[::2], totals[1::2], strict=True)
        totals = [paired(tuple(map(joined, left, right))) for left, right in pairs]
    total = totals[0]
    while total[0].count > count:
        total = paired(total)
    return total


@kernel_factory
def sweep(r: Reducer, together: int) -> Any:
    """If each row has one window, `together` rows share the loop and the final shuffles."""
    lanes = r.lanes

    def fold_rows(job: Any, origin: Lanes, window: Window, rows: int) -> Total:
        starts = [origin + job.plane_stride * row for row in range(rows)]
        rest = (window.stop - window.first) & (lanes - 1)
        tail = window.stop - rest

        def read(row: int, at: Lanes) -> Total:
            # Together the rows are one stream, and each takes its turn at running ahead of it.
            if row * lanes * size_of(r.source) % CACHE_LINE == 0:
                r.read_ahead(job, origin + at * rows + row * lanes)
            return r.read(job._replace(src_end=None), starts[row] + at)

        if rows == 1:
            bodies = [r.fold(window.first, tail, lanes, partial(read, 0))]
        else:
            running = [Variables(r.identity()) for _ in starts]
            for at in counting(window.first, tail, lanes):
                for row, total in enumerate(running):
                    total.set(r.combine(total.get(), read(row, at)))
            bodies = [total.get() for total in running]
        keep = vector_of(range(lanes), f"i{size_of(r.brief or r.accumulator)}") < rest
        totals = [
            r.combine(body, r.only(keep, r.read(job, start + tail)))
            for start, body in zip(starts, bodies, strict=True)
        ]
        zeros = ZeroWatch(r)  # merging lanes loses their order
        zeros.add(*totals)
        zeros.report(job)
        return _interleaved(r, totals)

    @traced
    def sweep_together(job: Any, origin: Lanes, row: Lanes, window: Window, divisor: Lanes) -> None:
        r.write(
            job,
            row,
            row * 0,
            fold_rows(job._replace(src_end=None), origin, window, together),
            divisor,
        )

    @traced
    def sweep_one(
        job: Any, origin: Lanes, row: Lanes, at: Lanes, window: Window, divisor: Lanes
    ) -> None:
        r.write(job, row, at, fold_rows(job, origin, window, 1), divisor)

    advance = traced(partial(next_slice, Axis()))

    def sweep(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        origin, phase, row, left = job.src_at, job.phase, job.dst_at, job.slices
        if together > 1:
            window = read_window(strip.table, 0)
            divisor = read_window(job.a_table, 0).divisor * window.divisor
            while left >= together and origin + together * job.plane_stride + lanes <= job.src_end:
                sweep_together(job, origin, row, window, divisor)
                origin += together * job.plane_stride
                row += together
                left -= together
        for _ in range(left):
            divisor = read_window(job.a_table, phase).divisor
            for index in range(strip.entries):
                window = read_window(strip.table, index)
                sweep_one(job, origin, row, index, window, divisor * window.divisor)
            row += job.dst_pitch
            origin, phase = advance(job, origin, phase, 1)

    return sweep
