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
    counting,
    load,
    maximum,
    minimum,
    select,
    set_bits,
    store,
    variables,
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


def _mend(
    r: Reducer, a_axis: TapLoop, job: Job, origin: Lanes, row: _Row, taps: Lanes, step: Lanes,
    to: Lanes,
) -> None:  # fmt: skip
    """One vector of a pixel's results, whose `taps` along W lie `step` apart from `origin` on."""
    dst, src, (a, b, above, pitch) = job.dst.arrays[0], job.src.unchecked(), row

    def zeros_at(at: Lanes) -> tuple[Lanes, Lanes]:
        values = load(dst, at, stored(r.sink), r.lanes)
        is_zero = values.bits() << 1 == 0
        if r.missing.masked:
            is_zero &= load(job.dst.arrays[1], at, "uint8", r.lanes) == 0
        return values, is_zero

    def may_hold_zero(line: Lanes) -> Lanes:
        """Neighbouring taps' vectors overlap, so a few of them cover the line."""
        every = word(r.lanes) // maximum(step, 1)
        tap, is_found = variables(0, (every < 2) | (taps < r.lanes))
        with as_long_as(lambda: (tap.get() < taps - 1 + every) & ~is_found.get()):
            is_found.set((r.read(src, line + minimum(tap.get(), taps - 1) * step)[0] == 0).any())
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
                line = origin + a_axis.offset(job, a_tap.get()) + b_tap.get() * job.b.stride
                tap.set(select(may_hold_zero(line), 0, taps))
                with as_long_as(lambda: goes_on(tap, taps)):
                    values = r.read(src, line + tap.get() * step)[0]  # the identity, where missing
                    yield values, wanted.get() & (values == 0)
                    wanted.set(wanted.get() & (values != 0))
                    tap.add(1)
                b_tap.add(job.b.step)
            a_tap.add(job.a.step)

    results, pending = variables(*zeros_at(to))
    with when((above.first < b.first) & pending.get().any(), likely=None):
        # The window above has the same first zero, unless that lay in the lines between them.
        mended, is_zero = zeros_at(to - pitch)
        is_same = Variable(is_zero & pending.get())
        for _ in first_zeros(is_same, above.first, b.first):
            pass
        results.set(select(is_same.get(), mended, results.get()))
        pending.set(pending.get() & ~is_same.get())
    for values, is_first in first_zeros(pending, b.first, b.stop):
        results.set(select(is_first, encode(values, r.sink), results.get()))
    store(dst, to, results.get())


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
                _mend(reader, a_axis, job, plane + origin, windows, taps, step, row + at)

            def mend_pixel(reader: Reducer, pixel: Lanes, channel: Lanes) -> None:
                tap, taps = spans.taps(first + pixel)
                mend(reader, tap * channels - src_at + channel, taps, pixel * channels + channel)

            is_wide = channels >= lanes
            for pixel in counting(0, select(is_wide, length // channels, 0)):
                for channel in counting(0, channels, lanes):
                    mend_pixel(r, pixel, minimum(channel, channels - lanes))
            for at in counting(0, select(is_wide, 0, length), lanes):
                # At stride 1, the taps of a vector of results are vectors too.
                origin = at - job.strip.lead
                end = origin + (w.taps - 1) * step + lanes
                is_inner = (
                    is_dense & (origin >= 0) & (end <= job.tile.length) & (at + lanes <= length)
                )
                with when(is_inner, likely=None):
                    mend(r, origin, w.taps, at)
                results = load(job.dst.arrays[0] + row * size_of(raw), at, raw, lanes, length)
                wanted = (word(1) << select(is_inner, 0, minimum(length - at, lanes))) - 1
                for lane in set_bits((results.bits() << 1 == 0).packed() & wanted):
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
