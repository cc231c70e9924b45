"""Fold rows so short that one vector holds several, with a permute per tap."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from ...loops.job import Job, open_job
from ...loops.taps import Slices, TapLoop, fold_a, lines_of, most_that_fit
from ...reduce.elements import size_of, widened_size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...reduce.signed_zero import ZeroWatch
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...target import CACHE_LINE, VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    constant,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    select,
    stack_words,
    store,
    variables,
    word,
)
from ...vector.records import each
from ..family import Cutting, Family
from ..spec import Spec, StageSpec, most_taps
from ..variants import rows_a
from .deinterleave import OverLines


class _Bundle(NamedTuple):
    """The results of some rows, one in each lane."""

    rows: Lanes
    positions: Lanes  # of each one's first tap
    stops: Lanes
    longest: Lanes  # of those ranges
    divisors: Lanes  # an address


def _bundle(r: Reducer, job: Job, pitch: Lanes) -> _Bundle:
    strip, channels, quotient = job.strip, job.stage.channels, r.operation.quotient
    fitting = select(pitch > 0, (-strip.src_length + r.lanes) // maximum(pitch, 1) + 1, 1)
    rows = minimum(fitting, constant(r.lanes, "int64") // strip.dst_length)
    firsts, stops, divisors = (stack_words(r.lanes) for _ in range(3))
    for table, dtype in ((firsts, "int32"), (stops, "int32"), (divisors, quotient)):
        store(table, 0, constant(table is divisors, dtype, r.lanes))
    lane, longest = Variable(0), Variable(0)
    for row in counting(0, rows):
        for window in each(Window, strip.windows, strip.window_count):
            longest.set(maximum(longest.get(), (window.stop - window.first) * channels))
            for channel in counting(0, channels):
                for table, pixel in ((firsts, window.first), (stops, window.stop)):
                    store(table, lane.get(), (row * pitch + pixel * channels + channel).to("int32"))
                store(divisors, lane.get(), window.divisor.to(quotient))
                lane.add(1)
    ends = (load(table, 0, "int32", r.lanes) for table in (firsts, stops))
    return _Bundle(rows, next(ends), next(ends), longest.get(), divisors)


@kernel
def thin(r: Reducer, a_axis: TapLoop, unrolled: int, is_clipped: bool) -> Body:
    """`unrolled` is the most taps along a row, or 0 to loop over them. Some may be fewer."""

    def along(job: Job, bundle: _Bundle, taps: State) -> State:
        def tap(step: Lanes) -> State:
            positions = bundle.positions + step
            moved = tuple(member.permute(positions & (r.lanes - 1)) for member in taps)
            return r.only(positions < bundle.stops, moved) if is_clipped or not unrolled else moved

        if unrolled:
            return r.merge(tap(job.stage.w_step * index) for index in range(unrolled))
        return r.fold(0, bundle.longest, job.stage.w_step, tap)

    def fold(job: Job, bundle: _Bundle, over_lines: OverLines, zeros: ZeroWatch) -> State:
        if r.ordered:
            return over_lines(partial(along, job, bundle))
        columns = over_lines(lambda line: line)
        zeros.add(columns)
        return along(job, bundle, columns)

    def take_run(
        job: Job, bundle: _Bundle, plane: Lanes, pitch: Lanes, row: Lanes, a: Window, count: Lanes
    ) -> None:
        """So many rows that are alike, and lie `pitch` apart."""
        dst, zeros = job.dst._replace(divisors=bundle.divisors), ZeroWatch(r)
        done, at, to = variables(0, 0, row)

        def turns(stop: Lanes, bundles: int = 1) -> Iterator[None]:
            with as_long_as(lambda: done.get() + bundle.rows * (bundles - 1) < stop):
                r.read_ahead(job.src, plane + at.get() + a_axis.last_offset(job, a))
                for _ in range(bundles):
                    yield
                    at.set(opaque(at.get() + bundle.rows * pitch))
                    to.set(opaque(to.get() + bundle.rows * job.stage.dst_pitch))
                done.add(bundle.rows * bundles)

        def fits(later: Lanes) -> Lanes:
            reads = plane + later * pitch + a_axis.last_offset(job, a) + r.lanes <= job.tile.src_end
            return reads & (row + later * job.stage.dst_pitch + r.lanes <= job.tile.dst_end)

        def unchecked(each: Callable[[State], State]) -> State:
            return r.merge(each(r.read(line.source, at.get())) for line in lines)

        def checked(each: Callable[[State], State]) -> State:
            origin = plane + at.get()
            return fold_a(r, a_axis, job, a, lambda line: each(r.read(job.src, origin + line)))

        for height in a_axis.counts(a, job.a.step, count > bundle.rows):
            lines = lines_of(r, a_axis, job, plane, a, height)
            for _ in turns(
                most_that_fit(count, fits), max(CACHE_LINE // (r.lanes * size_of(r.source)), 1)
            ):
                state = fold(job, bundle, unchecked, zeros)
                r.write(dst.unchecked(), to.get(), word(0), state, a.divisor)
        for _ in turns(count):
            r.write(dst, to.get(), word(0), fold(job, bundle, checked, zeros), a.divisor)
        zeros.report(job.tile.zero_flags)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        is_one_row = job.a.entries == 1  # in each plane, so that all rows are alike
        pitch = select(is_one_row, job.tile.strides.plane, job.a.pace * job.a.stride)
        bundle, slices = _bundle(r, job, pitch), Slices(a_axis, job)
        with as_long_as(slices.remain):
            plane, phase, row, left = slices.current()
            a = job.a.window(phase)
            count = select(is_one_row, left, minimum(a.alike, left))
            take_run(job, bundle, plane, pitch, row, a, count)
            slices.advance(count)

    return run


# It shares no work among the windows of A.
MOST_LINES = 12
# Up to so many taps along a row, their permutes and masks stay in registers.
RESIDENT_TAPS = 3


class Thin(Family):
    name, lanes_along, permutes, has_ordered_form = "thin", "row", True, True

    def can(self, spec: Spec) -> bool:
        is_double = size_of(spec.source) == 8 or spec.in_doubles
        is_bytes = spec.selects and size_of(spec.source) == 1 and not spec.indices
        fits = (
            0
            < spec.outline.thin_row
            <= (16 if is_bytes else VECTOR_BYTES // (8 if is_double else 4))
        )
        return fits and most_taps(spec.leading) <= MOST_LINES and not spec.backward

    def suits(self, spec: Spec) -> bool:
        if spec.last.whole and spec.channels == 1 and not spec.leading:  # one result to a row
            return False
        return len(spec.leading) <= 1 and not (spec.has_tiny_planes and spec.leading)

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        w, unrolled = stage.own, stage.own.longest * (stage.own.longest <= RESIDENT_TAPS)
        return thin(r, rows_a(stage, 1), unrolled, w.shortest < w.longest or not w.stride)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        lanes = 16 if size_of(dtype) == 1 else VECTOR_BYTES // widened_size_of(dtype)
        return max(lanes, stage.spec.outline.thin_row)

    def accumulator(self, carried: str) -> str:
        return carried if size_of(carried) == 1 else super().accumulator(carried)

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(strip=0)
