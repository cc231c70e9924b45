"""Fold each window directly, with lanes along the contiguous run under it.

The run is a pixel's channels, or a whole row when the last axis is left to the
next stage. Any window table will do.
"""

import math
from functools import partial

from ...loops.job import Job, open_job
from ...loops.runs import ALIASING_BYTES, Run, over_runs
from ...loops.taps import TapLoop, fold_a, read_b
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...reduce.signed_zero import ZeroWatch
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...target import CACHE_LINE, VECTOR_BYTES
from ...vector import Body, Lanes, counting, select
from ..family import Cutting
from ..spec import Spec, StageSpec, most_taps
from ..variants import FUSED_TAPS, runs_axes
from .along_channels import AlongChannels


def _unrolled(r: Reducer, a_axis: TapLoop, b_axis: TapLoop, job: Job, run: Run) -> None:
    def along(taps: list[State]) -> State:
        """An extreme may meet a tap twice, but nothing else may."""
        if run.width is None or r.operation.selects:
            return r.merge(taps)
        state = r.merge(taps[: b_axis.fewest])
        for index, tap in list(enumerate(taps))[b_axis.fewest :]:
            is_there = run.width.to("int32").splat(r.lanes) > index
            pairs = zip(r.combine(state, tap), state, strict=True)
            state = tuple(select(is_there, *pair) for pair in pairs)
        return state

    line_weights = [a_axis.weight(r, job, line.tap) for line in run.lines]
    weights = [r.weight(job.b.weights, column) for column in run.columns]
    streams = sum(line.is_fresh for line in run.lines)
    sharing = max(CACHE_LINE // (r.lanes * size_of(r.source)), 1)  # vectors to one prefetch
    width, pitch = len(run.columns) - run.windows + 1, job.stage.dst_pitch
    for turn in counting(0, job.tile.length, r.lanes):
        at, parts = turn, []
        if run.windows > 1:  # the last vector may run into the next window's, and so goes first
            at = select(turn == 0, (job.tile.length - 1) & -r.lanes, turn - r.lanes)
            # The next windows' own pixels are one stream, in the source and in the result.
            wide, done = r.with_lanes(r.lanes * run.windows), turn * run.windows
            wide.read_ahead(run.lines[-1].source, run.columns[-1] * job.b.stride + done)
            wide.write_ahead(job.dst, run.row + pitch * run.windows + done, wide.lanes)
        places = run.places(job, at)
        for line, line_weight in zip(run.lines, line_weights, strict=True):
            for place in places[::-1][: run.fresh_columns : sharing] if line.is_fresh else ():
                r.read_ahead(line.source, place, streams)
            taps = [*map(r.weigh, (r.read(line.source, place) for place in places), weights)]
            windows = (along(taps[first : first + width]) for first in range(run.windows))
            parts.append([r.weigh(state, line_weight) for state in windows])
        for later, state in enumerate(map(r.merge, zip(*parts, strict=True))):
            run.zeros.add(state)
            r.write(job.dst.unchecked(), run.row + pitch * later, at, state, run.divisor)


def _looping(
    r: Reducer, a_axis: TapLoop, job: Job, plane: Lanes, row: Lanes, a: Window, b: Window
) -> None:
    # A sum of line sums rounds less than one long chain would.
    def fold_line(start: Lanes, offset: Lanes) -> State:
        return r.fold(b.first, b.stop, job.b.step, partial(read_b, r, job, start + offset))

    zeros = ZeroWatch(r)
    for at in counting(0, job.tile.length, r.lanes):
        state = fold_a(r, a_axis, job, a, partial(fold_line, plane + at))
        zeros.add(state)
        r.write(job.dst, row, at, state, a.divisor * b.divisor)
    zeros.report(job.tile.zero_flags)


@kernel
def direct(r: Reducer, a_axis: TapLoop, b_axis: TapLoop) -> Body:
    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        looping, unrolled = (
            partial(_looping, r, a_axis, job),
            partial(_unrolled, r, a_axis, b_axis, job),
        )
        over_runs(r, a_axis, b_axis, job, looping, unrolled if b_axis.unrolled else None)

    return run


# One fused stage skips the scratch rows, but reads an element once per window that holds it.
FUSED_OVERLAP = 9
# So many windows at stride 1 share their loads, with so much of each state in registers. An input
# that is not aligned to the cache's lines splits every load, so that their number is the limit.
ABREAST, ABREAST_BYTES = 2 if VECTOR_BYTES == 64 else 4, 2 * VECTOR_BYTES
# They need whole rows in a tile.
ABREAST_TILE_GROWTH = 4


def _abreast(stage: StageSpec) -> int:
    w, is_fused = stage.own, stage.first and stage.last and bool(stage.a)
    shares = w.stride == w.dilation == 1 < w.longest and not stage.spec.has_large_states
    shares &= stage.run * size_of(stage.spec.source) <= ALIASING_BYTES  # `run` is rounded up
    return ABREAST if is_fused and shares and runs_axes(stage)[1].unrolled else 1


class Direct(AlongChannels):
    name, has_general_form = "direct", True

    def suits(self, spec: Spec) -> bool:
        return True

    def works_alone(self, spec: Spec) -> bool:
        if spec.general or super().works_alone(spec):
            return True
        if spec.is_narrow or spec.outline.long_axis or most_taps(spec.axes) > FUSED_TAPS:
            return False
        return math.prod(bounds.overlap for bounds in spec.axes) <= FUSED_OVERLAP or spec.taps == 1

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        a_axis, b_axis = runs_axes(stage)
        return direct(r, a_axis, b_axis._replace(abreast=_abreast(stage)))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        lanes, most = super().lanes(stage, dtype), ABREAST_BYTES // size_of(dtype)
        return min(lanes, most) if _abreast(stage) > 1 else lanes

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        growth = ABREAST_TILE_GROWTH if _abreast(stage) > 1 else 1
        return usual._replace(tile=usual.tile * growth)
