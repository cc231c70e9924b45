"""Fold long windows along B at a cost per element that does not grow with them.

The windows that straddle a pivot are each a suffix of what lies before it and a
prefix of what follows (van Herk; Gil and Werman). Both are running totals, and
nothing is ever subtracted, so a NaN or a huge value stays in its own windows.
Starts and stops must not fall from one window to the next, and taps are adjacent.

Totals live in slots of scratch and advance a few rows at a time. Keeping them
in registers would mean walking down columns, which thrashes the cache when the
row length is a power of two.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from .jit import kernel_factory
from .records import open_job, read_window
from .reducer import Reducer, Total, ZeroWatch
from .slots import Slot
from .taps import Axis, fold_a, next_slice, read_b
from .vector import Lanes, counting, traced, when

# Rows folded in registers between visits to a slot; few enough for the prefetchers to follow.
ROWS_PER_VISIT = 8

# The slots before the suffixes.
EMPTY, PREFIX, SUFFIXES = 0, 1, 2


@kernel_factory
def slide(r: Reducer, a_axis: Axis) -> Any:
    advance, lanes = traced(partial(next_slice, a_axis)), r.lanes

    def totals(job: Any, rows: Any, zeros: ZeroWatch) -> Iterator[tuple[Lanes, Total]]:
        """The total of some rows at each vector of a chunk."""
        origin, a, first, stop, length = rows

        def one_row(at: Lanes, offset: Lanes) -> Total:
            return read_b(r, job, at + offset, first)

        def any_rows(at: Lanes, offset: Lanes) -> Total:
            return r.fold(first, stop, 1, partial(read_b, r, job, at + offset, ahead=False))

        for applies, part in ((stop - first == 1, one_row), (stop - first != 1, any_rows)):
            with when(applies, likely=part is one_row):
                for at in counting(0, length, lanes):
                    total = fold_a(r, a_axis, job, a, partial(part, origin + at))
                    if a_axis.pooled:  # then the pieces of a window do not meet in row-major order
                        zeros.add(total)
                    yield at, total

    clear = traced(lambda job: Slot(r, job, EMPTY).clear(job.chunk))

    @traced
    def prepend(job: Any, rows: Any, later: Lanes, slot: Lanes) -> None:
        zeros = ZeroWatch(r._replace(watches_zeros=r.watches_zeros and a_axis.pooled))
        for at, total in totals(job, rows, zeros):
            Slot(r, job, slot).keep(at, r.combine(total, Slot(r, job, later).recall(at)))
        zeros.report(job)

    @traced
    def append(
        job: Any, rows: Any, earlier: Lanes, slot: Lanes, to: Lanes, chunk: Lanes, divisor: Lanes
    ) -> None:
        zeros = ZeroWatch(r)
        for at, total in totals(job, rows, zeros):
            prefix = r.combine(Slot(r, job, earlier).recall(at), total)
            Slot(r, job, PREFIX).keep(at, prefix)
            whole = r.combine(Slot(r, job, slot).recall(at), prefix)
            zeros.add(whole)
            r.write(job, to, chunk + at, whole, divisor)
        zeros.report(job)

    def slide(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        clear(job)
        plane, phase, row = job.src_at, job.phase, job.dst_at
        last_chunk = (job.length - 1) // job.chunk * job.chunk
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            # Last chunk first: it alone runs past its row, into the next row's first chunk.
            chunk = last_chunk
            while chunk >= 0:
                origin, length = plane + chunk, min(job.chunk, job.length - chunk)
                first = 0
                while first < job.b_count:
                    pivot = read_window(job.b_table, first).stop
                    stop = first + 1
                    while stop < job.b_count and read_window(job.b_table, stop).first < pivot:
                        stop += 1

                    edge, later = pivot, EMPTY
                    for index in range(stop - 1, first - 1, -1):
                        start, slot = (
                            read_window(job.b_table, index).first,
                            SUFFIXES + index - first,
                        )
                        while later != slot or edge > start:
                            reach = max(start, edge - ROWS_PER_VISIT)
                            prepend(job, (origin, a, reach, edge, length), later, slot)
                            edge, later = reach, slot

                    edge, earlier = pivot, EMPTY
                    for index in range(first, stop):
                        b = read_window(job.b_table, index)
                        to, slot = row + index * job.dst_pitch, SUFFIXES + index - first
                        rows = origin, a, edge, b.stop, length
                        append(job, rows, earlier, slot, to, chunk, a.divisor * b.divisor)
                        edge, earlier = b.stop, PREFIX
                    first = stop
                chunk -= job.chunk
            row += job.b_count * job.dst_pitch
            plane, phase = advance(job, plane, phase, 1)

    return slide
