"""Fold long windows that hardly overlap, a few taps at a time, onto a row of totals.

`fold` would keep a vector of totals in registers and read one vector of every
tap, which is more streams than the prefetchers follow.
"""

from functools import partial
from typing import Any, Literal

from .jit import kernel_factory
from .records import Window
from .reducer import Reducer, Total
from .runs import over_runs
from .slots import Slot
from .taps import Axis, read_b
from .ties import ZeroWatch
from .vector import Lanes, Variables, constant, counting, maximum, minimum, opaque

TAPS_PER_VISIT = 4

# What lies under a tap: one vector, a pixel small enough that a visit's are one stream, or more.
Under = Literal["vector", "pixel", "row"]


def brief_visits(is_only_stage: bool) -> int:
    """The visits before brief totals are settled. A second stage needs half of the rounding."""
    return 26 if is_only_stage else 12


@kernel_factory
def pile(r: Reducer, a_axis: Axis, under: Under) -> Any:
    """The work area is a slot for the running totals, and one for the settled."""
    brief, taps_per_round = r.briefly(), TAPS_PER_VISIT * brief_visits(r.last)

    def visit(
        job: Any, origin: Lanes, first: Lanes, stop: Lanes, length: Lanes, line: Lanes
    ) -> None:
        """Add the taps from `first` to `stop` of one line to the running totals."""
        running, weight = Slot(brief, job, 0), a_axis.weight(r, job, line)
        span = job.b_step * TAPS_PER_VISIT

        def add(at: Lanes, total: Total) -> None:
            running.keep(at, brief.combine(running.recall(at), r.weigh(total, weight)))

        # Whole visits go unchecked, as far as their last vectors stay inside the array.
        inside = (job.src_end - origin - length - r.lanes) / job.b_stride
        rest = first + (maximum(minimum(stop, inside), first) - first) / span * span
        steps = [job.b_step * tap for tap in range(TAPS_PER_VISIT)]
        sources = [r.moved(job, origin + step * job.b_stride) for step in steps]

        def read(column: Lanes, at: Lanes) -> Total:
            place = opaque(column * job.b_stride + at)  # as in `Run.places`
            for source in sources if under != "row" else ():
                r.read_ahead(source, place)
            weights = [r.weight(job.b_weights, column + step) for step in steps]
            return brief.merge(map(r.weigh, (brief.read(s, place) for s in sources), weights))

        if under == "vector":  # then the totals can stay in registers
            total, start = Variables(brief.identity()), constant(0, "int64")
            for column in counting(first, rest, span):
                total.set(brief.combine(total.get(), read(column, start)))
            add(start, total.get())
        else:
            for column in counting(first, rest, span):
                for at in counting(0, length, r.lanes):
                    add(at, read(column, at))
        for column in counting(rest, stop, span):
            for at in counting(0, length, r.lanes):
                checked = partial(read_b, r, job, origin + at, ahead=False)
                add(at, brief.fold(column, minimum(column + span, stop), job.b_step, checked))

    def pile_window(job: Any, plane: Lanes, row: Lanes, a: Window, b: Window) -> None:
        running, settled, zeros = Slot(brief, job, 0), Slot(r, job, 1), ZeroWatch(r)
        totals, span = settled if r.brief else running, job.b_step * taps_per_round
        for chunk in counting(0, job.length, job.chunk):
            length = minimum(job.length - chunk, job.chunk)
            totals.clear(length)
            for line in a_axis.lines(job, a):
                origin = plane + line * job.a_stride + chunk
                for first in counting(b.first, b.stop, span):
                    if r.brief:
                        running.clear(length)
                    visit(job, origin, first, minimum(first + span, b.stop), length, line)
                    for at in counting(0, length, r.lanes) if r.brief else ():
                        settled.keep(at, r.combine(settled.recall(at), running.recall(at)))
            for at in counting(0, length, r.lanes):
                total = totals.recall(at)
                zeros.add(total)
                r.write(job, row, chunk + at, total, a.divisor * b.divisor)
        zeros.report(job)

    return over_runs(r, a_axis, Axis(True, ()), pile_window)
