"""The loop nest of the kernels whose lanes run along what lies under one tap.

Short windows go to unrolled code, with their offsets in registers and no checks
on their loads, whole runs of alike windows at a time. Looping code takes the
rest: long windows, and those whose last vector would run past an array's end.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ..reduce.elements import size_of
from ..reduce.reducer import Reducer
from ..reduce.signed_zero import ZeroWatch
from ..runtime.records import Window
from ..target import CACHE_LINE
from ..vector import (
    Lanes,
    Variable,
    as_long_as,
    constant,
    counting,
    minimum,
    opaque,
    select,
    when,
    word,
)
from .job import Job
from .taps import Line, Slices, TapLoop, lines_of, most_that_fit

# Many pixels that lie a multiple of this apart evict each other from the first cache.
ALIASING_BYTES = 2048


class Run(NamedTuple):
    """A window whose taps are contiguous runs of `job.tile.length` elements."""

    lines: list[Line]
    columns: list[Lanes]  # its B taps
    fresh_columns: int
    row: Lanes  # where its results go
    divisor: Lanes
    zeros: ZeroWatch
    width: Lanes | None = None  # if the last columns may only repeat the one before
    windows: int = 1  # or more, each a column on

    def places(self, job: Job, at: Lanes) -> list[Lanes]:
        """Where a vector of each tap lies in its line."""
        # Opaque, or LLVM steps a pointer for each load and prefetch, and runs out of registers.
        return [opaque(column * job.b.stride + at) for column in self.columns]


def over_runs(
    r: Reducer,
    a_axis: TapLoop,
    b_axis: TapLoop,
    job: Job,
    looping: Callable[[Lanes, Lanes, Window, Window], None],
    unrolled: Callable[[Run], None] | None = None,
) -> None:
    """Visit every pair of an A window and a B window. `looping` gets (plane, row, a, b)."""
    tile, pitch, index = job.tile, job.stage.dst_pitch, Variable(0)

    def take_unrolled(visit: Callable[[Run], None], plane: Lanes, row: Lanes, a: Window) -> None:
        """Advance `index` to the first B window that needs the loops."""
        going, zeros = Variable(constant(True, bool)), ZeroWatch(r)
        reach = (tile.length + (r.lanes - 1)) & -r.lanes
        src_room = tile.src_end - plane - a_axis.last_offset(job, a) - reach
        dst_room = tile.dst_end - row - reach

        def fits(b: Window, later: Lanes) -> Lanes:
            reads = (
                b.stop - job.b.step + later * job.b.pace * b_axis.paced
            ) * job.b.stride <= src_room
            writes = (index.get() + later) * pitch <= dst_room
            return (reads | (not r.first)) & (writes | (not r.last))

        def take_uneven(lines: list[Line]) -> None:
            (most,), to = b_axis.unrolled, Variable(row + index.get() * pitch)

            def has_enough() -> Lanes:
                """Each is checked, as an empty window may lie before those that it follows."""
                remains = index.get() < job.b.entries
                b = job.b.window(select(remains, index.get(), 0))
                return remains & (b.stop - b.first >= b_axis.fewest) & fits(b, word(0))

            with as_long_as(has_enough):
                b = job.b.window(index.get())
                columns = [b.first + tap for tap in range(b_axis.fewest)]
                columns += [minimum(b.first + tap, b.stop - 1) for tap in range(len(columns), most)]
                width, divisor = b.stop - b.first, a.divisor * b.divisor
                visit(Run(lines, columns, b_axis.fresh, to.get(), divisor, zeros, width))
                index.add(1)
                to.add(pitch)

        def take_abreast(lines: list[Line], b: Window, count: Lanes) -> tuple[Lanes, Lanes]:
            """Return how many were taken, and 1 if the first is not whole.

            Alike windows at stride 1 are one flat stencil, which may start at any element. So it
            starts where loads do not straddle cache lines.
            """
            together, size = b_axis.abreast, size_of(r.source)
            count = select(job.b.stride * size & ALIASING_BYTES - 1 == 0, 0, count)
            is_flat = (job.b.stride == tile.length) & (pitch == tile.length) & (count > together)
            is_flat &= (tile.length * size & CACHE_LINE - 1 == 0) & (not (r.weighted or r.fetches))
            skew = select(is_flat, (-lines[0].source.arrays[0] & CACHE_LINE - 1) // size, 0)
            lines = [line._replace(source=r.moved(line.source, skew)) for line in lines]
            done = (count - (skew != 0)) & -together
            for later in counting(0, done, together):
                taps = range(b_axis.unrolled[-1] + together - 1)
                to, columns = (
                    row + (index.get() + later) * pitch + skew,
                    [b.first + later + n for n in taps],
                )
                visit(Run(lines, columns, 0, to, a.divisor * b.divisor, zeros, None, together))
            return done, word(skew != 0)

        for height in a_axis.counts(a, job.a.step, going.get()):
            lines = lines_of(r, a_axis, job, plane, a, height)
            if b_axis.fewest:
                take_uneven(lines)
                continue
            with as_long_as(lambda: going.get() & (index.get() < job.b.entries)):
                start, b = index.get(), job.b.window(index.get())
                count = word(fits(b, word(0)))
                if b_axis.paced:
                    count = most_that_fit(minimum(b.alike, job.b.entries - start), partial(fits, b))
                going.set(False)
                for width in b_axis.counts(b, job.b.step, count > 0):
                    done, again = word(0), word(0)
                    if b_axis.abreast > 1 and width == b_axis.unrolled[-1]:
                        done, again = take_abreast(lines, b, count)
                    for turn in counting(done - again, count):
                        later = select(turn < done, 0, turn)
                        left = b.first + later * job.b.pace if b_axis.paced else b.first
                        columns = [left + job.b.step * tap for tap in range(width)]
                        to = row + (start + later) * pitch
                        visit(Run(lines, columns, b_axis.fresh, to, a.divisor * b.divisor, zeros))
                    index.set(start + count)
                    going.set(True)
        zeros.report(tile.zero_flags)

    for plane, a, row in Slices(a_axis, job, job.b.entries):
        index.set(0)
        with as_long_as(lambda: index.get() < job.b.entries):
            if unrolled:
                take_unrolled(unrolled, plane, row, a)
            with when(index.get() < job.b.entries, likely=None):
                looping(plane, row + index.get() * pitch, a, job.b.window(index.get()))
                index.add(1)
