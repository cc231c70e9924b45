"""Fold long windows of adjacent elements, with lanes along the window itself."""

from typing import Any

from .fold import next_slice
from .jit import kernel_factory
from .records import SAW_NEGATIVE_ZERO, open_job, read_strip, read_window
from .reducer import Reducer, Total
from .vector import Lanes, traced, vector_of


@kernel_factory
def sweep(r: Reducer) -> Any:
    identity, combine, lanes = traced(r.identity), traced(r.combine), r.lanes
    read, read_ahead = traced(r.read), traced(r.read_ahead)

    @traced
    def leading(total: Total, count: Lanes) -> Total:
        return r.only(vector_of(range(lanes), f"i{total[0].dtype.itemsize}") < count, total)

    @traced
    def write(job: Any, row: Lanes, at: Lanes, total: Total, divisor: Lanes) -> None:
        # Merging lanes loses their order, and with it which of two zeros came first.
        r._replace(alarms=r.alarms & SAW_NEGATIVE_ZERO).inspect(job, total)
        while total[0].count > 1:
            total = r.combine(*zip(*(member.halves() for member in total), strict=True))
        r._replace(alarms=r.alarms & ~SAW_NEGATIVE_ZERO).write(job, row, at, total, divisor)

    def sweep(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        origin, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            divisor = read_window(job.a_table, phase).divisor
            for index in range(strip.entries):
                window = read_window(strip.table, index)
                at, stop = origin + window.first, origin + window.stop
                total = identity()
                while at + lanes <= stop:
                    read_ahead(job, at)
                    total = combine(total, read(job, at))
                    at += lanes
                if at < stop:
                    total = combine(total, leading(read(job, at), stop - at))
                write(job, row, index, total, divisor * window.divisor)
            row += job.dst_pitch
            origin, phase = next_slice(job, origin, phase, False)

    return sweep
