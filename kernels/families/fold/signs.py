"""Give each zero among a tile's extremes the sign of the first zero in its window.

This mends a tile whose kernels met taps out of row-major order and saw zeros of both signs.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...loops.job import Job, open_job
from ...loops.taps import Slices, TapLoop
from ...reduce.elements import encode, size_of, stored
from ...reduce.reducer import Reducer
from ...runtime.jit import kernel
from ...runtime.records import Window
from ...schedule.records import Cut, Extent, Recipe, Schedule
from ...schedule.windows import REGULAR, Regular, Spans, step_of
from ...vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    clip,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    select,
    set_bits,
    store,
    variables,
    vector_of,
    when,
    word,
)
from ...vector.records import read


class _Row(NamedTuple):
    """Of results, and the windows of its leading axes."""

    a: Window
    b: Window
    above: Window  # the B of the row before, or its own if that is of no use
    pitch: Lanes


class _Taps(NamedTuple):
    """Those along W of a vector of results, of which lanes up to `end` exist."""

    plane: Lanes
    first: Lanes  # in its line, from whose ends they may stick out
    taps: Lanes
    step: Lanes
    end: Lanes


def _read(r: Reducer, job: Job, line: Lanes, at: Lanes) -> Lanes:
    """No zero stands for what is missing, or lies outside the line."""
    source, length = r.moved(job.src, line), job.tile.length
    is_inside, values = (at >= 0) & (at + r.lanes <= length), Variable(r.identity()[0])
    with when(is_inside, likely=True):
        values.set(r.read(source, at)[0])
    with when(~is_inside):
        lanes = vector_of(range(r.lanes), "int32")
        lo, hi = (clip(end - opaque(at), 0, r.lanes) for end in (word(0), length))
        taps = r.read(source._replace(end=length), at)[0]
        values.set(select((lanes >= lo) & (lanes < hi), taps, 1))
    return values.get()


def _mend(r: Reducer, a_axis: TapLoop, job: Job, row: _Row, along: _Taps, to: Lanes) -> None:
    """One vector of results."""
    dst, (a, b, above, pitch), (plane, origin, taps, step, end) = job.dst.arrays[0], row, along

    def zeros_at(back: Lanes | int) -> tuple[Lanes, Lanes]:
        start = dst + (to - back) * size_of(r.sink)
        values = load(start, 0, stored(r.sink), r.lanes, end)
        is_zero = (values.bits() << 1 == 0) & (vector_of(range(r.lanes), "int32") < end)
        if r.missing.masked:
            is_zero &= load(job.dst.arrays[1] + (to - back), 0, "uint8", r.lanes, end) == 0
        return values, is_zero

    def may_hold_zero(line: Lanes) -> Lanes:
        """Neighbouring taps' vectors overlap, so a few of them cover the line."""
        every = word(r.lanes) // maximum(step, 1)
        tap, is_found = variables(0, (every < 2) | (taps < r.lanes))
        with as_long_as(lambda: (tap.get() < taps - 1 + every) & ~is_found.get()):
            at = origin + minimum(tap.get(), taps - 1) * step
            is_found.set((_read(r, job, line, at) == 0).any())
            tap.add(every)
        return is_found.get()

    def first_zeros(
        wanted: Variable, b_first: Lanes, b_stop: Lanes
    ) -> Iterator[tuple[Lanes, Lanes]]:
        """Taps in row-major order, each with the wanted lanes whose first zero it is."""

        def goes_on(index: Variable, stop: Lanes) -> Lanes:
            return (index.get() < stop) & wanted.get().any()

        a_tap, b_tap, tap = Variable(a.first), Variable(0), Variable(0)
        with as_long_as(lambda: goes_on(a_tap, a.stop)):
            b_tap.set(b_first)
            with as_long_as(lambda: goes_on(b_tap, b_stop)):
                line = plane + a_axis.offset(job, a_tap.get()) + b_tap.get() * job.b.stride
                tap.set(select(may_hold_zero(line), 0, taps))
                with as_long_as(lambda: goes_on(tap, taps)):
                    values = _read(r, job, line, origin + tap.get() * step)
                    yield values, wanted.get() & (values == 0)
                    wanted.set(wanted.get() & (values != 0))
                    tap.add(1)
                b_tap.add(job.b.step)
            a_tap.add(job.a.step)

    results, pending = variables(*zeros_at(0))
    with when((above.first < b.first) & pending.get().any(), likely=None):
        # The window above has the same first zero, unless that lay in the lines between them.
        mended, is_zero = zeros_at(pitch)
        is_same = Variable(is_zero & pending.get())
        for _ in first_zeros(is_same, above.first, b.first):
            pass
        results.set(select(is_same.get(), mended, results.get()))
        pending.set(pending.get() & ~is_same.get())
    for values, is_first in first_zeros(pending, b.first, b.stop):
        results.set(select(is_first, encode(values, r.sink), results.get()))
    store(dst, to, results.get(), to + end)


@kernel
def signs(r: Reducer, a_axis: TapLoop) -> Body:
    """`r` reads the caller's array and writes the result, a register at a time."""
    raw, lanes = stored(r.sink), r.lanes

    def run(address: Lanes, tile: Lanes, cut: Lanes) -> None:
        schedule = read(Schedule, address)
        recipe, job = read(Recipe, schedule.recipe), open_job(r, schedule.first, tile)
        # The stage may be the first of two, or have W's step in the place of a B that it lacks.
        b = job.b._replace(step=select(recipe.has_b != 0, job.b.step, 1))
        job = job._replace(b=b, stage=job.stage._replace(dst_pitch=schedule.dst_row))
        extent, length = read(Extent, schedule.extents, schedule.row_axis), job.strip.dst_length
        # Without a W, each channel is a window of one tap.
        channels = select(recipe.has_w != 0, job.stage.channels, 1)
        src_at, dst_at, _, _ = read(Cut, cut)
        spans, w = Spans(extent, word(0), word(0)), read(Regular, extent.windows)
        step, first = step_of(extent) * channels, dst_at // channels
        is_dense = (w.axis.kind == REGULAR) & (w.stride == 1)

        def mend_row(plane: Lanes, windows: _Row, row: Lanes) -> None:
            def mend(reader: Reducer, origin: Lanes, taps: Lanes, at: Lanes) -> None:
                along = _Taps(plane, origin, taps, step, minimum(length - at, reader.lanes))
                _mend(reader, a_axis, job, windows, along, row + at)

            def mend_pixel(reader: Reducer, pixel: Lanes, channel: Lanes) -> None:
                tap, taps = spans.taps(first + pixel)
                mend(reader, tap * channels - src_at + channel, taps, pixel * channels + channel)

            is_wide, results = channels >= lanes, job.dst.arrays[0] + row * size_of(raw)
            for pixel in counting(0, select(is_wide, length // channels, 0)):
                for channel in counting(0, channels, lanes):
                    mend_pixel(r, pixel, minimum(channel, channels - lanes))

            # At stride 1, the taps of a vector of results are vectors too. Among many zeros,
            # the first tap is nearly always one.
            a, b, *_ = windows
            top = plane + a_axis.offset(job, a.first) + b.first * job.b.stride
            has_taps = (a.first < a.stop) & (b.first < b.stop)
            for at in counting(0, select(~is_wide & is_dense & has_taps, length, 0), lanes):
                values, origin = load(results, at, raw, lanes, length), at - job.strip.lead
                is_zero, corners = values.bits() << 1 == 0, _read(r, job, top, origin)
                store(
                    results,
                    at,
                    select(is_zero & (corners == 0), encode(corners, r.sink), values),
                    length,
                )
                with when((is_zero & (corners != 0)).any()):
                    mend(r, origin, w.taps, at)

            for at in counting(0, select(is_wide | is_dense, 0, length), lanes):
                zeros = (load(results, at, raw, lanes, length).bits() << 1 == 0).packed()
                for lane in set_bits(zeros & (word(1) << minimum(length - at, lanes)) - 1):
                    mend_pixel(r.with_lanes(1), (at + lane) // channels, (at + lane) % channels)

        for plane, a, first_row in Slices(a_axis, job, job.b.entries):
            for index in counting(0, job.b.entries):
                own, above = job.b.window(index), job.b.window(maximum(index - 1, 0))
                slides = (a.stop - a.first <= job.a.step) & (b.step == 1)
                slides &= (own.first < above.stop) & (above.stop <= own.stop)
                above = above._replace(first=select(slides, above.first, own.first))
                windows = _Row(a, own, above, schedule.dst_row)
                mend_row(plane, windows, first_row + index * schedule.dst_row)

    return run
