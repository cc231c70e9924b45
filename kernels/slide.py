"""Fold long windows along B at a cost per element that does not grow with them.

The windows that straddle a pivot are each a suffix of what lies before it and a
prefix of what follows (van Herk; Gil and Werman). Both are running totals, and
nothing is ever subtracted, so a NaN or a huge value stays in its own windows.
Starts and stops must not fall from one window to the next, and taps are adjacent.

Totals live in slots of scratch and advance a few rows at a time. Keeping them
in registers would mean walking down columns, which thrashes the cache when the
row length is a power of two.
"""

from functools import partial
from typing import Any

from .jit import kernel_factory
from .records import Window, open_job, read_window
from .reducer import Reducer, Total
from .taps import Axis, fold_a, fold_b, next_slice
from .vector import Lanes, load, repeat, store, traced, when

# Rows folded in registers between visits to a slot; few enough for the prefetchers to follow.
ROWS_PER_VISIT = 8

# The slots before the suffixes.
EMPTY, PREFIX, SUFFIXES = 0, 1, 2


@kernel_factory
def slide(r: Reducer, a_axis: Axis) -> Any:
    advance, lanes, members = traced(partial(next_slice, a_axis)), r.lanes, 1 + r.counts

    def recall(job: Any, slot: Lanes, at: Lanes) -> Total:
        start = (job.chunk * slot + at) * members
        return tuple(load(job.work, start + i * lanes, r.accumulator, lanes) for i in range(members))

    def keep(job: Any, slot: Lanes | int, at: Lanes, total: Total) -> None:
        for i, member in enumerate(total):
            store(job.work, (job.chunk * slot + at) * members + i * lanes, member)

    def with_rows(job: Any, origin: Lanes, a: Window, first: Lanes, stop: Lanes, length: Lanes, use: Any) -> None:
        """Call ``use(at, total)`` with the total of some rows at each vector of a chunk."""

        def visit(part: Any, at: Lanes) -> None:
            total = fold_a(r, a_axis, job, a, lambda offset: part(origin + offset + at))
            if a_axis.pooled:  # then the pieces of a window do not meet in row-major order
                r.inspect(job, total)
            use(at, total)

        def one_row(start: Lanes) -> Total:
            r.read_ahead(job, start + first * job.b_stride)
            return r.weigh(r.read(job, start + first * job.b_stride), r.weight(job.b_weights, first))

        def any_rows(start: Lanes) -> Total:
            return fold_b(r, job, start, first, stop, r.identity())

        with when(stop - first == 1, likely=True):
            repeat(length, lanes, partial(visit, one_row))
        with when(stop - first != 1):
            repeat(length, lanes, partial(visit, any_rows))

    @traced
    def clear(job: Any) -> None:
        repeat(job.chunk, lanes, lambda at: keep(job, EMPTY, at, r.identity()))

    @traced
    def prepend(job: Any, rows: tuple[Any, ...], later: Lanes, slot: Lanes) -> None:
        with_rows(job, *rows, lambda at, total: keep(job, slot, at, r.combine(total, recall(job, later, at))))

    @traced
    def append(job: Any, rows: tuple[Any, ...], earlier: Lanes, slot: Lanes, to: Lanes, chunk: Lanes, divisor: Lanes) -> None:
        def finish(at: Lanes, total: Total) -> None:
            prefix = r.combine(recall(job, earlier, at), total)
            keep(job, PREFIX, at, prefix)
            whole = r.combine(recall(job, slot, at), prefix)
            r.inspect(job, whole)
            r.write(job, to, chunk + at, whole, divisor)

        with_rows(job, *rows, finish)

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
                        start, slot = read_window(job.b_table, index).first, SUFFIXES + index - first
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
            plane, phase = advance(job, plane, phase)

    return slide
