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
from typing import Any, NamedTuple

from .jit import inlined, kernel_factory
from .records import Window, Word, open_job, read_window
from .reducer import Reducer, Total
from .slots import Slot
from .taps import Axis, fold_a, next_slice, read_b
from .ties import ZeroWatch
from .vector import Lanes, counting, traced, when

# Rows folded in registers between visits to a slot; few enough for the prefetchers to follow.
ROWS_PER_VISIT = 8

# The slots before the suffixes. A running total is BASE + RECENT if the reducer has a brief
# dtype, and BASE is then a rounded copy of SETTLED, which takes the room of two slots.
SETTLED, BASE, EMPTY, RECENT, SUFFIXES = 0, 2, 3, 4, 5


class Rows(NamedTuple):
    """Rows [first, stop) of a chunk."""

    origin: Word
    length: Word
    a: Window
    first: Word
    stop: Word


@kernel_factory
def slide(full: Reducer, a_axis: Axis) -> Any:
    r, settles = full.briefly(), bool(full.brief)
    advance = traced(partial(next_slice, a_axis))

    def totals(job: Any, rows: Rows, zeros: ZeroWatch) -> Iterator[tuple[Lanes, Total]]:
        """The total of some rows at each vector of a chunk."""
        origin, length, a, first, stop = rows

        def one_row(at: Lanes, offset: Lanes) -> Total:
            return read_b(r, job._replace(src_end=None), at + offset, first)

        def any_rows(at: Lanes, offset: Lanes) -> Total:
            return r.fold(first, stop, 1, partial(read_b, r, job, at + offset, ahead=False))

        reach = origin + a_axis.last_line(job, a) * job.a_stride + first * job.b_stride + length
        is_simple = (stop - first == 1) & ((reach + r.lanes <= job.src_end) | (not r.first))
        for applies, part in ((is_simple, one_row), (~is_simple, any_rows)):
            with when(applies, likely=part is one_row):
                for at in counting(0, length, r.lanes):
                    total = fold_a(r, a_axis, job, a, partial(part, origin + at))
                    if a_axis.pooled:  # then the pieces of a window do not meet in row-major order
                        zeros.add(total)
                    yield at, total

    def with_base(job: Any, at: Lanes, recent: Total) -> Total:
        return r.combine(Slot(r, job, BASE).recall(at), recent) if settles else recent

    @traced
    def clear(job: Any) -> None:
        Slot(r, job, EMPTY).clear(job.chunk)

    @traced
    def restart(job: Any, length: Lanes) -> None:
        if settles:
            Slot(full, job, SETTLED).clear(length)
            Slot(r, job, BASE).clear(length)

    @traced
    def settle(job: Any, length: Lanes) -> None:
        settled = Slot(full, job, SETTLED)
        for at in counting(0, length, r.lanes) if settles else ():
            total = full.combine(settled.recall(at), Slot(r, job, RECENT).recall(at))
            settled.keep(at, total)
            Slot(r, job, BASE).keep(at, tuple(member.to(r.accumulator) for member in total))

    @traced
    def prepend(job: Any, rows: Rows, later: Lanes, slot: Lanes) -> None:
        zeros = ZeroWatch(r._replace(watches_zeros=r.watches_zeros and a_axis.pooled))
        for at, total in totals(job, rows, zeros):
            recent = r.combine(total, Slot(r, job, later).recall(at))
            if settles:
                Slot(r, job, RECENT).keep(at, recent)
            Slot(r, job, slot).keep(at, with_base(job, at, recent))
        zeros.report(job)

    @traced
    def append(
        job: Any, rows: Rows, earlier: Lanes, slot: Lanes, to: Lanes, chunk: Lanes, divisor: Lanes
    ) -> None:
        zeros = ZeroWatch(r)
        for at, total in totals(job, rows, zeros):
            recent = r.combine(Slot(r, job, earlier).recall(at), total)
            Slot(r, job, RECENT).keep(at, recent)
            whole = r.combine(Slot(r, job, slot).recall(at), with_base(job, at, recent))
            zeros.add(whole)
            r.write(job, to, chunk + at, whole, divisor)
        zeros.report(job)

    @inlined
    def fold_chunk(job: Any, plane: int, row: int, a: Window, chunk: int) -> None:
        origin, length, first = plane + chunk, min(job.chunk, job.length - chunk), 0
        while first < job.b_count:
            pivot, stop = read_window(job.b_table, first).stop, first + 1
            while stop < job.b_count and read_window(job.b_table, stop).first < pivot:
                stop += 1

            # Suffixes, last window first. Rows [edge, pivot) are folded, in slot `later`; if the
            # totals settle, those from `settled_at` on are in BASE instead.
            restart(job, length)
            edge = settled_at = pivot
            later, done = EMPTY, stop
            while done > first:
                start, slot = read_window(job.b_table, done - 1).first, SUFFIXES + done - 1 - first
                reach = max(start, edge - ROWS_PER_VISIT)
                prepend(job, Rows(origin, length, a, reach, edge), later, slot)
                edge, later = reach, RECENT if settles else slot
                done -= edge <= start
                if settles and settled_at - edge >= ROWS_PER_VISIT:
                    settle(job, length)
                    settled_at, later = edge, EMPTY

            # Prefixes, likewise: rows [pivot, edge) are in slot `earlier`, or in BASE.
            restart(job, length)
            edge = settled_at = pivot
            earlier = EMPTY
            for index in range(first, stop):
                b, to = read_window(job.b_table, index), row + index * job.dst_pitch
                rows, slot = Rows(origin, length, a, edge, b.stop), SUFFIXES + index - first
                append(job, rows, earlier, slot, to, chunk, a.divisor * b.divisor)
                edge, earlier = b.stop, RECENT
                if settles and edge - settled_at >= ROWS_PER_VISIT:
                    settle(job, length)
                    settled_at, earlier = edge, EMPTY
            first = stop

    def slide(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        clear(job)
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            # Last chunk first: it alone runs past its row, into the next row's first chunk.
            chunk = (job.length - 1) // job.chunk * job.chunk
            while chunk >= 0:
                fold_chunk(job, plane, row, read_window(job.a_table, phase), chunk)
                chunk -= job.chunk
            row += job.b_count * job.dst_pitch
            plane, phase = advance(job, plane, phase, 1)

    return slide
