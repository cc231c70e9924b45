"""Pool small planes at stride 1 into planes of the same size, each as one flat run.

Rows of a few vectors would waste lanes and loop turns. Here a first pass folds
along the rows, and blanks the taps that fall in a neighbouring row. The second
folds down the columns, in scratch where identities lie around the plane. It runs
one plane behind, in the same loop, so that reading overlaps writing.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .elements import size_of, stored
from .jit import kernel_factory
from .records import Strip, open_job, read_strip, window_at
from .reducer import Reducer, Total
from .vector import Lanes, Variable, counting, load, opaque, store, traced, when

Pass = Callable[[Lanes], None]


class Reach(NamedTuple):
    """The taps of a window on each side of its own place."""

    before: int
    after: int

    def offsets(self, spacing: Any) -> list[Any]:
        return [spacing * tap for tap in range(-self.before, self.after + 1)]


@kernel_factory
def stencil(r: Reducer, down: Reach, along: Reach, channels: int) -> Any:
    """The work area is a gap, a slot, a gap, a slot, a gap, and room to copy a plane.

    `job.chunk` is the distance between the slots. A plane must fill a vector.
    """
    scratch = r._replace(first=False, source=r.accumulator)
    column_dtype, raw = f"i{size_of(r.accumulator)}", stored(r.source)
    lead, trail = along.before * channels, along.after * channels + r.lanes

    @traced
    def lay_gaps(job: Any) -> None:
        for start in counting(0, job.chunk * 3, job.chunk):
            for at in counting(start, start + job.gap, r.lanes):
                store(job.work, opaque(at), r.identity()[0])  # opaque, or LLVM calls memset

    @traced
    def readable(job: Any, origin: Lanes) -> Lanes:
        """The address of a plane or, near either end of the array, of a copy with margins."""
        address, size = Variable(job.src + origin * size_of(raw)), job.plane_stride
        with when((origin < lead) | (origin + size + trail > job.src_end)):
            copy = job.work + (job.chunk * 2 + job.gap) * size_of(r.accumulator)
            for at in counting(0, size + (lead + trail), r.lanes):
                store(copy, at, load(job.src, origin + at - lead, raw, r.lanes, job.src_end))
            address.set(copy + lead * size_of(raw))
        return address.get()

    def along_rows(job: Any, strip: Strip, plane: Lanes, slot: Lanes) -> Pass:
        source = job._replace(src=plane, src_end=None)
        target = opaque(job.work + slot * size_of(r.accumulator))

        def tap(at: Lanes, column: Lanes, shift: int) -> Total:
            total = r.read(source, at + shift)
            if shift:
                inside = column >= -shift if shift < 0 else column < job.length - shift
                total = r.only(inside, total)
            return r.weigh_columns(job, total, at + shift)

        def fold(at: Lanes) -> None:
            r.read_ahead(source, at)
            column = load(strip.table, at, column_dtype, r.lanes)
            store(target, at, r.merge(tap(at, column, s) for s in along.offsets(channels))[0])

        return fold

    def down_columns(job: Any, slot: Lanes, to: Lanes) -> Pass:
        slots, target = job._replace(src=job.work), r.aimed(job, to)
        rows = [scratch.moved(slots, slot + shift) for shift in down.offsets(job.length)]
        divisor = window_at(job.a_table, 0).divisor

        def fold(at: Lanes) -> None:
            r.write(target, 0, at, r.merge(scratch.read(row, at) for row in rows), divisor)

        return fold

    def run(job: Any, *passes: Pass) -> None:
        for at in counting(0, job.plane_stride, r.lanes):
            for fold in passes:
                fold(at)

    @traced
    def take_turn(
        job: Any, strip: Strip, plane: Lanes, head: Lanes, tail: Lanes, to: Lanes
    ) -> None:
        """Fold `plane` into the slot at `head`, and the slot at `tail` into the output."""
        reads, writes = plane != 0, to >= job.dst_at
        with when(reads & writes, likely=True):
            inner = job._replace(dst_end=None)  # a later plane lies beyond this one
            run(job, along_rows(job, strip, plane, head), down_columns(inner, tail, to))
        with when(reads & ~writes):
            run(job, along_rows(job, strip, plane, head))
        with when(~reads & writes):
            run(job, down_columns(job, tail, to))
        store(job.work, head + job.plane_stride, r.identity()[0])  # over the last vector's excess

    def stencil(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        lay_gaps(job)
        head, tail = job.gap, job.gap + job.chunk
        for turn in range(job.slices + 1):
            plane = readable(job, job.src_at + turn * job.plane_stride) if turn < job.slices else 0
            take_turn(job, strip, plane, head, tail, job.dst_at + (turn - 1) * job.plane_stride)
            head, tail = tail, head

    return stencil
