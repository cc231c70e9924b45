"""Fold long windows of adjacent elements, with lanes along the window itself."""

from functools import partial

from ...loops.job import Job, open_job
from ...loops.taps import Slices, TapLoop
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import PARTIAL_TAPS, Reducer
from ...reduce.signed_zero import ZeroWatch
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...target import CACHE_LINE, VECTOR_BYTES
from ...vector import Body, Lanes, Variables, as_long_as, counting, joined, vector_of, word
from ...vector.records import read
from ..family import Cutting, Family
from ..spec import Spec, StageSpec
from ..variants import WIDTHS


def _interleaved(r: Reducer, states: list[State]) -> State:
    """Fold the lanes of each state into one, and return those in one vector."""

    def paired(state: State) -> State:
        evens, odds = (tuple(m.take(range(i, m.count, 2)) for m in state) for i in (0, 1))
        return r.combine(evens, odds)

    count = len(states)
    while len(states) > 1:
        pairs = zip(states[::2], states[1::2], strict=True)
        states = [paired(tuple(map(joined, left, right))) for left, right in pairs]
    state = states[0]
    while state[0].count > count:
        state = paired(state)
    return state


def _fold_rows(r: Reducer, job: Job, origin: Lanes, window: Window, rows: int) -> State:
    """One window of each of some rows. Only a single row may lie near the array's end."""
    starts, lanes = [origin + job.tile.strides.plane * row for row in range(rows)], r.lanes
    rest = (window.stop - window.first) & (lanes - 1)
    tail = window.stop - rest

    def read_row(row: int, at: Lanes) -> State:
        # Together the rows are one stream, and each takes its turn at running ahead of it.
        if row * lanes * size_of(r.source) % CACHE_LINE == 0:
            r.read_ahead(job.src, origin + at * rows + row * lanes)
        return r.read(job.src.unchecked(), starts[row] + at)

    if rows == 1:
        bodies = [r.fold(window.first, tail, lanes, partial(read_row, 0))]
    else:
        running = [Variables(r.identity()) for _ in starts]
        for at in counting(window.first, tail, lanes):
            for row, state in enumerate(running):
                state.set(r.combine(state.get(), read_row(row, at)))
        bodies = [state.get() for state in running]
    keep = vector_of(range(lanes), f"u{size_of(r.partial_sum_dtype or r.accumulator)}") < rest
    src = job.src if rows == 1 else job.src.unchecked()
    states = [
        r.combine(body, r.only(keep, r.read(src, start + tail)))
        for start, body in zip(starts, bodies, strict=True)
    ]
    zeros = ZeroWatch(r)  # merging lanes loses their order
    zeros.add(*states)
    zeros.report(job.tile.zero_flags)
    return _interleaved(r, states)


@kernel
def horizontal(r: Reducer, together: int) -> Body:
    """If each row has one window, `together` rows share the loop and the final shuffles."""

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        slices, windows = Slices(TapLoop(), job), job.strip.windows

        def are_enough() -> Lanes:
            origin, _, _, left = slices.current()
            end = origin + (together - 1) * job.tile.strides.plane + job.strip.reach
            return (left >= together) & (end <= job.tile.src_end)

        if together > 1:
            window = read(Window, windows)
            divisor = job.a.window(0).divisor * window.divisor
            with as_long_as(are_enough):
                origin, _, row, _ = slices.current()
                r.write(
                    job.dst, row, word(0), _fold_rows(r, job, origin, window, together), divisor
                )
                slices.advance(word(together), in_phase=True)
        for origin, a, row in slices:
            for index in counting(0, job.strip.window_count):
                window = read(Window, windows, index)
                state = _fold_rows(r, job, origin, window, 1)
                r.write(job.dst, row, index, state, a.divisor * window.divisor)

    return run


# Up to this many taps, `permute` is quicker.
PERMUTED_TAPS = 8
# It reads an element once per window, but fills its lanes where `prefix_suffix` would use one.
MOST_OVERLAP = 7
# From this length on, it takes one window at a time in its widest vector.
LONG_REGISTERS = 26
# The rows taken at once: enough to share the final shuffles, few enough for the registers.
TOGETHER = 4


def _together(stage: StageSpec, r: Reducer) -> int:
    return max(r.lanes if stage.own.longest <= r.lanes and r.members == 1 else 0, TOGETHER)


class Horizontal(Family):
    name, lanes_along = "horizontal", "window"

    def can(self, spec: Spec) -> bool:
        return spec.channels == spec.last.dilation == 1 and not spec.backward

    def suits(self, spec: Spec) -> bool:
        w = spec.last
        # Rows with one window each share its shuffles, but only if they need no scratch.
        is_long = w.longest > PERMUTED_TAPS or (w.whole and not spec.leading)
        return is_long and not w.rough and w.overlap <= MOST_OVERLAP * spec.lanes

    def works_alone(self, spec: Spec) -> bool:
        return not spec.leading

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        one_register = r.lanes * size_of(r.accumulator) == VECTOR_BYTES
        shares = stage.first and stage.own.whole and one_register
        return horizontal(r, min(_together(stage, r), r.lanes) if shares else 1)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        lanes = super().lanes(stage, dtype)
        is_long = stage.own.longest >= LONG_REGISTERS * lanes and not stage.spec.carries_offsets
        return lanes * WIDTHS[0] if is_long else lanes

    def depth(self, stage: StageSpec) -> int:
        lanes = self.lanes(stage, "float32")
        return stage.own.longest // lanes + lanes.bit_length()

    def partial_depth(self, stage: StageSpec) -> int:
        return PARTIAL_TAPS - 1

    def reorders(self, stage: StageSpec) -> bool:
        return True

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(row_multiple=_together(stage, r))
