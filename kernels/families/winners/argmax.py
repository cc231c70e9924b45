"""Find the winner of each window, and its position, which is flat over the pooled axes."""

from functools import partial

from ...loops.job import Job, open_job, own_of_strip
from ...loops.rows import RowKernel, Rows
from ...loops.runs import Run, over_runs
from ...loops.taps import Slices, TapLoop
from ...reduce.contest import Best, Contest
from ...reduce.elements import widened_size_of
from ...reduce.reducer import Reducer, Target
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...target import VECTOR_BYTES
from ...vector import Body, Lanes, Variables, counting, vector_of
from ...vector.records import read
from ..family import Cutting, Family
from ..fold.permute import Counts, Steps, shape_steps, steps_axes
from ..spec import Spec, StageSpec
from ..variants import FUSED_TAPS, WIDTHS, looping_a, registers_for, runs_axes, stack_cutting


@kernel
def argmax_direct(contest: Contest, a_axis: TapLoop, b_axis: TapLoop) -> Body:
    """Lanes run along a pixel's channels, as in `direct`."""
    r = contest.r

    def unrolled(job: Job, run: Run) -> None:
        for at in counting(0, job.tile.length, r.lanes):
            places = run.places(job, at)
            best: Best = ()
            for line in run.lines:
                for tap, place in enumerate(places):
                    if line.is_fresh and tap >= len(run.columns) - run.fresh_columns:
                        r.read_ahead(line.source, place)
                    # Relative to the first column, positions are the same for a whole slice.
                    column = (
                        job.b.step * tap if run.width is None else run.columns[tap] - run.columns[0]
                    )
                    position = a_axis.position(job, line.tap) + column
                    best = contest.enter(best, r.read(line.source, place), position)
            contest.write(job.dst.unchecked(), run.row + at, best, run.columns[0])

    def looping(job: Job, plane: Lanes, row: Lanes, a: Window, b: Window) -> None:
        for at in counting(0, job.tile.length, r.lanes):
            best = Variables(contest.opening(a_axis.position(job, a.first) + b.first))
            for tap in a_axis.taps(job, a):
                line, position = plane + a_axis.offset(job, tap), a_axis.position(job, tap)
                for column in counting(b.first, b.stop, job.b.step):
                    taps = r.read(job.src, line + column * job.b.stride + at)
                    best.set(contest.enter(best.get(), taps, position + column))
            contest.write(job.dst, row + at, best.get(), 0, (a.first < a.stop) & (b.first < b.stop))

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        quick = partial(unrolled, job) if b_axis.unrolled else None
        over_runs(r, a_axis, b_axis, job, partial(looping, job), quick)

    return run


@kernel
def argmax_permute(contest: Contest, a_axis: TapLoop, counts: Counts) -> tuple[Body, Body]:
    """Lanes run along a row, in the steps of `permute`."""
    r = contest.r

    def position(job: Job, a_tap: Lanes, tap: Lanes | int) -> Lanes:
        return a_axis.position(job, a_tap) + job.tile.first_pixel + job.b.step * tap

    def unrolled(job: Job, steps: Steps, rows: Rows) -> None:
        for row, step in rows.visit(partial(steps.each, r.lanes)):
            rows.read_ahead(r, row, step.src_at)
            best: Best = ()
            for line, source in zip(rows.lines, row.sources, strict=True):
                for tap, at in enumerate(counts.places(job, step)):
                    taps = step.picked(r.read(source, at + row.offset))
                    inside = step.counts > tap if tap >= counts.shortest else None
                    best = contest.enter(best, taps, position(job, line.tap, tap), inside)
            corner = step.pixels.to(contest.position) + job.stage.b_size * row.later_taps
            filled = None if counts.shortest else step.counts > 0
            contest.write(row.target, step.dst_at, best, corner, filled)

    def looping(job: Job, steps: Steps, dst: Target, plane: Lanes, row: Lanes, a: Window) -> None:
        for step in steps.each(r.lanes):
            best = Variables(contest.opening(position(job, a.first, 0)))
            for a_tap in a_axis.taps(job, a):
                line = plane + a_axis.offset(job, a_tap) + step.src_at
                for tap in counting(0, step.taps):
                    taps = step.picked(r.read(job.src, line + tap * job.stage.w_step))
                    where, inside = position(job, a_tap, tap), step.counts > tap
                    best.set(contest.enter(best.get(), taps, where, inside))
            filled = (step.counts > 0) & (a.first < a.stop)
            contest.write(dst, row + step.dst_at, best.get(), step.pixels, filled)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        steps = own_of_strip(Steps, job.tile.strip)
        quick = partial(unrolled, job, steps) if counts.longest else None
        RowKernel(r, a_axis, job, partial(looping, job, steps), quick).run()

    def shape(site: Lanes) -> None:
        shape_steps(r, counts, site)

    return run, shape


@kernel
def argmax_horizontal(contest: Contest, a_axis: TapLoop) -> Body:
    """Lanes run along the window itself, as in `horizontal`."""
    r = contest.r

    def find(job: Job, plane: Lanes, a: Window, window: Window) -> Best:
        lane = vector_of(range(r.lanes), contest.position)
        best = Variables(contest.opening(a_axis.position(job, a.first) + window.first))
        for tap in a_axis.taps(job, a):
            line, position = plane + a_axis.offset(job, tap), a_axis.position(job, tap)
            for at in counting(window.first, window.stop, r.lanes):
                taps, inside = r.read(job.src, line + at), lane < window.stop - at
                best.set(contest.enter(best.get(), taps, lane + (position + at), inside))
        return contest.winner(best.get())

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for plane, a, row in Slices(a_axis, job):
            for index in counting(0, job.strip.window_count):
                window = read(Window, job.strip.windows, index)
                best = find(job, plane, a, window)
                filled = (a.first < a.stop) & (window.first < window.stop)
                contest.write(job.dst, row + index, best, job.tile.first_pixel, filled)

    return run


def _contest(stage: StageSpec, r: Reducer) -> Contest:
    return Contest(r, "int64" if stage.spec.outline.wide_positions else "int32", stage.spec.values)


class _Argmax(Family):
    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)

    def reorders(self, stage: StageSpec) -> bool:
        return False


class ArgmaxHorizontal(_Argmax):
    name, lanes_along = "argmax_horizontal", "window"

    def can(self, spec: Spec) -> bool:
        return spec.channels == spec.last.dilation == 1

    def suits(self, spec: Spec) -> bool:
        """Where few windows share a vector of positions, and none can be unrolled."""
        return 8 * spec.last.spacing >= VECTOR_BYTES and spec.taps > FUSED_TAPS

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return argmax_horizontal(_contest(stage, r), looping_a(stage))


class ArgmaxPermute(_Argmax):
    name, lanes_along, has_general_form, permutes = "argmax_permute", "row", True, True

    def suits(self, spec: Spec) -> bool:
        return spec.is_narrow

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return argmax_permute(_contest(stage, r), *steps_axes(stage, 2))

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return stack_cutting(stage, r, usual)


class ArgmaxDirect(_Argmax):
    name, lanes_along, has_general_form = "argmax_direct", "channels", True

    def suits(self, spec: Spec) -> bool:
        return True

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return argmax_direct(_contest(stage, r), *runs_axes(stage))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        # Unrolled code needs the registers for its positions.
        widest = 1 if stage.spec.general else WIDTHS[stage.spec.taps <= FUSED_TAPS]
        wanted = registers_for(stage, stage.run, f"i{widened_size_of(dtype)}")
        return super().lanes(stage, dtype) * min(wanted, widest)
