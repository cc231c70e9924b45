"""Fold rows so short that one vector holds several, with a permute per tap."""

from typing import NamedTuple

from ...loops.job import Job, open_job
from ...loops.taps import Slices, TapLoop, fold_a
from ...reduce.elements import size_of, widened_size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...reduce.signed_zero import ZeroWatch
from ...runtime.jit import Code, kernel
from ...runtime.records import Window
from ...target import VECTOR_BYTES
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
    select,
    stack_words,
    store,
)
from ...vector.records import each
from ..family import Cutting, Family
from ..spec import Spec, StageSpec, most_taps
from ..variants import looping_a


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
def thin(r: Reducer, a_axis: TapLoop, unrolled: int) -> Body:
    """`unrolled` is the most taps along a row, or 0 to loop over them."""

    def along(job: Job, bundle: _Bundle, taps: State) -> State:
        def tap(step: Lanes) -> State:
            positions = bundle.positions + step
            moved = (member.permute(positions & (r.lanes - 1)) for member in taps)
            return r.only(positions < bundle.stops, tuple(moved))

        if unrolled:
            return r.merge(tap(job.stage.w_step * index) for index in range(unrolled))
        return r.fold(0, bundle.longest, job.stage.w_step, tap)

    def fold(job: Job, bundle: _Bundle, origin: Lanes, a: Window, zeros: ZeroWatch) -> State:
        def line(offset: Lanes) -> State:
            return r.read(job.src, origin + offset)

        r.read_ahead(job.src, origin + a_axis.last_offset(job, a))
        if r.ordered:
            return fold_a(r, a_axis, job, a, lambda offset: along(job, bundle, line(offset)))
        columns = fold_a(r, a_axis, job, a, line)
        zeros.add(columns)
        return along(job, bundle, columns)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        is_one_row = job.a.entries == 1  # in each plane, so that all rows are alike
        pitch = select(is_one_row, job.tile.strides.plane, job.a.pace * job.a.stride)
        bundle, slices = _bundle(r, job, pitch), Slices(a_axis, job)
        dst, zeros = job.dst._replace(divisors=bundle.divisors), ZeroWatch(r)
        with as_long_as(slices.remain):
            plane, phase, row, left = slices.current()
            a = job.a.window(phase)
            count = select(is_one_row, left, minimum(a.alike, left))
            for done in counting(0, count, bundle.rows):
                state = fold(job, bundle, plane + done * pitch, a, zeros)
                r.write(
                    dst, row + done * job.stage.dst_pitch, constant(0, "int64"), state, a.divisor
                )
            slices.advance(count)
        zeros.report(job.tile.zero_flags)

    return run


# It shares no work among the windows of A.
MOST_LINES = 12
# Up to so many taps along a row, their permutes and masks stay in registers.
RESIDENT_TAPS = 3


class Thin(Family):
    name, lanes_along, permutes, has_ordered_form = "thin", "row", True, True

    def can(self, spec: Spec) -> bool:
        is_double = size_of(spec.source) == 8 or spec.in_doubles
        fits = 0 < spec.outline.thin_row <= VECTOR_BYTES // (8 if is_double else 4)
        return fits and most_taps(spec.leading) <= MOST_LINES and not spec.backward

    def suits(self, spec: Spec) -> bool:
        if spec.last.whole and spec.channels == 1 and not spec.leading:  # one result to a row
            return False
        return len(spec.leading) <= 1 and not (spec.has_tiny_planes and spec.leading)

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return thin(r, looping_a(stage), RESIDENT_TAPS * (stage.own.longest <= RESIDENT_TAPS))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return max(VECTOR_BYTES // widened_size_of(dtype), stage.spec.outline.thin_row)

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(strip=0)
