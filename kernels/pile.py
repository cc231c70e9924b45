"""Fold long windows that hardly overlap, a few taps at a time, onto a row of totals.

`fold` would keep a vector of totals in registers and read one vector of every
tap, which is more streams than the prefetchers follow.
"""

from functools import partial
from typing import Any

from .jit import kernel_factory
from .records import Window
from .reducer import Reducer, Total
from .runs import over_runs
from .slots import Slot
from .taps import Axis, read_b
from .ties import ZeroWatch
from .vector import Lanes, counting, maximum, minimum

TAPS_PER_VISIT = 4
# Totals in a brief dtype are settled into the full one after this many visits.
BRIEF_VISITS = 12


@kernel_factory
def pile(r: Reducer, a_axis: Axis, fetches_ahead: bool) -> Any:
    """The work area is a slot for the running totals, and one for the settled."""
    brief = r.briefly()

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
        for column in counting(first, rest, span):
            weights = [r.weight(job.b_weights, column + step) for step in steps]
            for at in counting(0, length, r.lanes):
                place = column * job.b_stride + at
                for source in sources if fetches_ahead else ():
                    r.read_ahead(source, place)
                add(at, brief.merge(map(r.weigh, (brief.read(s, place) for s in sources), weights)))
        for column in counting(rest, stop, span):
            for at in counting(0, length, r.lanes):
                read = partial(read_b, r, job, origin + at, ahead=False)
                add(at, brief.fold(column, minimum(column + span, stop), job.b_step, read))

    def pile_window(job: Any, plane: Lanes, row: Lanes, a: Window, b: Window) -> None:
        running, settled, zeros = Slot(brief, job, 0), Slot(r, job, 1), ZeroWatch(r)
        totals, span = settled if r.brief else running, job.b_step * (TAPS_PER_VISIT * BRIEF_VISITS)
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
