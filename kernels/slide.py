"""Fold long windows along B at a cost per element that does not grow with them.

The windows that straddle a pivot are each a suffix of what lies before it and a
prefix of what follows (van Herk; Gil and Werman). Both are running totals, and
nothing is ever subtracted, so a NaN or a huge value stays in its own windows.
Starts and stops must not fall from one window to the next, and taps are adjacent.

Totals live in slots of scratch and advance a few rows at a time. Keeping them
in registers would mean walking down columns, which thrashes the cache when the
row length is a power of two.
"""

from typing import Any

from .fold import next_slice, window_folder
from .jit import kernel_factory
from .records import SAW_NEGATIVE_ZERO, open_job, read_window
from .reducer import Reducer, Total
from .vector import Lanes, load, store, traced

# Rows folded in registers between visits to a slot; few enough for the prefetchers to follow.
ROWS_PER_VISIT = 8

# The slots before the suffixes.
EMPTY, PREFIX, SUFFIXES = 0, 1, 2


@kernel_factory
def slide(r: Reducer, pools_a: bool) -> Any:
    identity, combine, write = traced(r.identity), traced(r.combine), traced(r.write)
    fold_window, lanes, members = window_folder(r, pools_a), r.lanes, 1 + r.counts
    # With A taps the pieces of a window do not meet in row-major order.
    inspect = traced(r._replace(alarms=r.alarms & SAW_NEGATIVE_ZERO).inspect)

    @traced
    def recall(job: Any, slot: Lanes, at: Lanes) -> Total:
        start = (slot * job.chunk + at) * members
        return tuple(load(job.work, start + i * lanes, r.accumulator, lanes) for i in range(members))

    @traced
    def keep(job: Any, slot: Lanes, at: Lanes, total: Total) -> None:
        for i, member in enumerate(total):
            store(job.work, (slot * job.chunk + at) * members + i * lanes, member)

    def slide(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        for at in range(0, job.chunk, lanes):
            keep(job, EMPTY, at, identity())
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            # Last chunk first: it alone runs past its row, into the next row's first chunk.
            for chunk in range((job.length - 1) // job.chunk * job.chunk, -1, -job.chunk):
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
                            at = 0
                            while at < length:
                                rows = fold_window(job, origin + at, a, reach, edge)
                                if pools_a:
                                    inspect(job, rows)
                                keep(job, slot, at, combine(rows, recall(job, later, at)))
                                at += lanes
                            edge, later = reach, slot

                    edge, earlier = pivot, EMPTY
                    for index in range(first, stop):
                        b = read_window(job.b_table, index)
                        to, slot = row + index * job.dst_pitch, SUFFIXES + index - first
                        at = 0
                        while at < length:
                            rows = fold_window(job, origin + at, a, edge, b.stop)
                            if pools_a:
                                inspect(job, rows)
                            prefix = combine(recall(job, earlier, at), rows)
                            keep(job, PREFIX, at, prefix)
                            total = combine(recall(job, slot, at), prefix)
                            write(job, to, chunk + at, total, a.divisor * b.divisor)
                            at += lanes
                        edge, earlier = b.stop, PREFIX
                    first = stop
            row += job.b_count * job.dst_pitch
            plane, phase = next_slice(job, plane, phase, pools_a)

    return slide
