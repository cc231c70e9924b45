"""Fold each window directly, with lanes along the contiguous run under it.

The run is a pixel's channels, or a whole row when the last axis is left to the
next stage. Any window table will do.
"""

from functools import partial

from ..loops.job import Job, open_job
from ..loops.runs import Run, over_runs
from ..loops.taps import Axis, fold_a, read_b
from ..reduce.elements import size_of
from ..reduce.operations import State
from ..reduce.reducer import Reducer
from ..reduce.signed_zero import ZeroWatch
from ..runtime.jit import kernel
from ..runtime.records import Window
from ..target import CACHE_LINE
from ..vector import Body, Lanes, counting


def _unrolled(r: Reducer, a_axis: Axis, job: Job, run: Run) -> None:
    line_weights = [a_axis.weight(r, job, line.tap) for line in run.lines]
    weights = [r.weight(job.b.weights, column) for column in run.columns]
    streams = sum(line.is_fresh for line in run.lines)
    sharing = max(CACHE_LINE // (r.lanes * size_of(r.source)), 1)  # vectors to one prefetch
    for at in counting(0, job.tile.length, r.lanes):
        places = run.places(job, at)
        parts = []
        for line, line_weight in zip(run.lines, line_weights, strict=True):
            for place in places[::-1][: run.fresh_columns : sharing] if line.is_fresh else ():
                r.read_ahead(line.source, place, streams)
            taps = (r.read(line.source, place) for place in places)
            parts.append(r.weigh(r.merge(map(r.weigh, taps, weights)), line_weight))
        state = r.merge(parts)
        run.zeros.add(state)
        r.write(job.dst.unchecked(), run.row, at, state, run.divisor)


def _looping(
    r: Reducer, a_axis: Axis, job: Job, plane: Lanes, row: Lanes, a: Window, b: Window
) -> None:
    # A sum of line sums rounds less than one long chain would.
    def fold_line(start: Lanes, offset: Lanes) -> State:
        return r.fold(b.first, b.stop, job.b.step, partial(read_b, r, job, start + offset))

    zeros = ZeroWatch(r)
    for at in counting(0, job.tile.length, r.lanes):
        state = fold_a(r, a_axis, job, a, partial(fold_line, plane + at))
        zeros.add(state)
        r.write(job.dst, row, at, state, a.divisor * b.divisor)
    zeros.report(job.tile.doubt)


@kernel
def direct(r: Reducer, a_axis: Axis, b_axis: Axis) -> Body:
    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        looping, unrolled = (partial(way, r, a_axis, job) for way in (_looping, _unrolled))
        over_runs(r, a_axis, b_axis, job, looping, unrolled if b_axis.unrolled else None)

    return run
