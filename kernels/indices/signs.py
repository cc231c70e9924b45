"""Give each zero among a tile's extremes the sign of the first zero in its window.

This mends a tile whose kernels met taps out of row-major order and saw a -0.0.
"""

from ..loops.job import Job, open_job
from ..loops.taps import Axis, Slices
from ..reduce.elements import encode, size_of, stored
from ..reduce.reducer import Reducer
from ..runtime.jit import kernel
from ..runtime.records import Window
from ..shape.records import Cut, Extent, Recipe, Schedule
from ..shape.windows import Spans, step_of
from ..target import VECTOR_BYTES
from ..vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    constant,
    counting,
    load,
    minimum,
    select,
    store,
    vector_of,
    when,
    word,
)
from ..vector.records import read


def _mend(
    r: Reducer, a_axis: Axis, job: Job, origin: Lanes, a: Window, b: Window, taps: Lanes,
    step: Lanes, to: Lanes,
) -> None:  # fmt: skip
    """One vector of a pixel's results, whose `taps` along W lie `step` apart from `origin` on."""
    dst, src = job.dst.arrays[0], job.src.unchecked()
    results = Variable(load(dst, to, stored(r.sink), r.lanes))
    pending = Variable(results.get().bits() << 1 == 0)
    if r.missing.masked:
        pending.set(pending.get() & (load(job.dst.arrays[1], to, "uint8", r.lanes) == 0))

    def while_pending(index: Variable, stop: Lanes) -> Lanes:
        return (index.get() < stop) & pending.get().any()

    a_tap, b_tap, tap = Variable(a.first), Variable(0), Variable(0)
    with as_long_as(lambda: while_pending(a_tap, a.stop)):
        b_tap.set(b.first)
        with as_long_as(lambda: while_pending(b_tap, b.stop)):
            line = origin + a_axis.offset(job, a_tap.get()) + b_tap.get() * job.b.stride
            tap.set(0)
            with as_long_as(lambda: while_pending(tap, taps)):
                values = r.read(src, line + tap.get() * step)[0]  # the identity, where missing
                is_first = pending.get() & (values == 0)
                results.set(select(is_first, encode(values, r.sink), results.get()))
                pending.set(pending.get() & ~is_first)
                tap.add(1)
            b_tap.add(job.b.step)
        a_tap.add(job.a.step)
    store(dst, to, results.get())


def _holds_positive_zero(
    r: Reducer, a_axis: Axis, job: Job, plane: Lanes, a: Window, b: Window
) -> Lanes:
    """Whether the lines under a row do. If not, every zero in them is -0.0, and none can tie."""
    found = Variable(constant(False, bool, r.lanes))
    for a_tap in a_axis.taps(job, a):
        for b_tap in counting(b.first, b.stop, job.b.step):
            line = plane + a_axis.offset(job, a_tap) + b_tap * job.b.stride
            for at in counting(0, job.tile.length, r.lanes):
                # The last vector overlaps the one before it.
                values = r.read(job.src.unchecked(), line + minimum(at, job.tile.length - r.lanes))
                found.set(found.get() | (values[0].bits() == 0))
    return found.get().any()


@kernel
def signs(r: Reducer, a_axis: Axis) -> Body:
    """`r` reads the caller's array and writes the result, a register at a time."""
    raw, register = stored(r.sink), VECTOR_BYTES // size_of(r.sink)

    def run(schedule: Lanes, tile: Lanes, cut: Lanes) -> None:
        plan = read(Schedule, schedule)
        recipe, job = read(Recipe, plan.recipe), open_job(r, plan.first, tile)
        job = job._replace(stage=job.stage._replace(dst_pitch=plan.dst_row))
        # One stage without a B has W's step in the place of B's.
        job = job._replace(b=job.b._replace(step=select(recipe.has_b != 0, job.b.step, 1)))
        extent, length = read(Extent, plan.extents, plan.row_axis), job.strip.dst_length
        # Without a W, each channel is a window of one tap.
        channels = select(recipe.has_w != 0, job.stage.channels, 1)
        src_at, dst_at = read(Cut, cut)[:2]
        spans, step, first = (
            Spans(extent, word(0), word(0)),
            step_of(extent) * channels,
            dst_at // channels,
        )

        def zeros_at(row: Lanes, at: Lanes) -> Lanes:
            results = load(job.dst.arrays[0] + row * size_of(raw), at, raw, register, length)
            is_result = vector_of(range(register), f"i{size_of(raw)}") < minimum(
                length - at, register
            )
            return (results.bits() << 1 == 0) & is_result

        def mend_row(plane: Lanes, a: Window, b: Window, row: Lanes) -> None:
            def mend(wide: Reducer, pixel: Lanes, channel: Lanes) -> None:
                tap, taps = spans.taps(first + pixel)
                origin = plane + tap * channels - src_at + channel
                _mend(wide, a_axis, job, origin, a, b, taps, step, row + pixel * channels + channel)

            is_wide = channels >= r.lanes
            with when(is_wide, likely=None):
                for pixel in counting(0, length // channels):
                    for channel in counting(0, channels, r.lanes):
                        mend(r, pixel, minimum(channel, channels - r.lanes))
            may_tie = Variable(~is_wide)
            with when(~is_wide & (job.tile.length >= r.lanes), likely=None):
                may_tie.set(_holds_positive_zero(r, a_axis, job, plane, a, b))
            for at in counting(0, select(may_tie.get(), length, 0), register):
                zeros = Variable(zeros_at(row, at).packed())
                with as_long_as(lambda zeros=zeros: zeros.get() != 0):  # type: ignore[misc]
                    result = at + zeros.get().trailing_zeros()
                    mend(r.with_lanes(1), result // channels, result % channels)
                    zeros.set(zeros.get() & (zeros.get() - 1))

        for plane, a, first_row in Slices(a_axis, job, job.b.entries):
            for index in counting(0, job.b.entries):
                row, found = (
                    first_row + index * plan.dst_row,
                    Variable(constant(False, bool, register)),
                )
                for at in counting(0, length, register):
                    found.set(found.get() | zeros_at(row, at))
                with when(found.get().any(), likely=None):
                    mend_row(plane, a, job.b.window(index), row)

    return run
