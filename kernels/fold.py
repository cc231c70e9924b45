"""Fold each window directly, with lanes along the contiguous run under it.

The run is a pixel's channels, or a whole row when the last axis is left to the
next stage. Any window table will do.
"""

from functools import partial
from typing import Any

from .elements import size_of
from .jit import kernel_factory
from .records import Window
from .reducer import Reducer, Total
from .runs import Run, over_runs
from .taps import Axis, fold_a, read_b
from .target import CACHE_LINE
from .ties import ZeroWatch
from .vector import Lanes, counting


def _unrolled(r: Reducer, a_axis: Axis, job: Any, run: Run) -> None:
    line_weights = [a_axis.weight(r, job, line.number) for line in run.lines]
    weights = [r.weight(job.b_weights, column) for column in run.columns]
    streams = sum(line.is_fresh for line in run.lines)
    sharing = max(CACHE_LINE // (r.lanes * size_of(r.source)), 1)  # vectors to one prefetch
    for at in counting(0, job.length, r.lanes):
        places = run.places(job, at)
        parts = []
        for line, line_weight in zip(run.lines, line_weights, strict=True):
            for place in places[::-1][: run.fresh_columns : sharing] if line.is_fresh else ():
                r.read_ahead(line.source, place, streams)
            taps = (r.read(line.source, place) for place in places)
            parts.append(r.weigh(r.merge(map(r.weigh, taps, weights)), line_weight))
        total = r.merge(parts)
        run.zeros.add(total)
        r.write(job, run.row, at, total, run.divisor)


def _looping(
    r: Reducer, a_axis: Axis, job: Any, plane: Lanes, row: Lanes, a: Window, b: Window
) -> None:
    # A sum of line sums rounds less than one long chain would.
    def fold_line(start: Lanes, offset: Lanes) -> Total:
        return r.fold(b.first, b.stop, job.b_step, partial(read_b, r, job, start + offset))

    zeros = ZeroWatch(r)
    for at in counting(0, job.length, r.lanes):
        total = fold_a(r, a_axis, job, a, partial(fold_line, plane + at))
        zeros.add(total)
        r.write(job, row, at, total, a.divisor * b.divisor)
    zeros.report(job)


@kernel_factory
def fold(r: Reducer, a_axis: Axis, b_axis: Axis) -> Any:
    return over_runs(r, a_axis, b_axis, partial(_looping, r, a_axis), partial(_unrolled, r, a_axis))
