"""Take a statistic of a vector of windows at once, with one window in each lane.

The kernels differ in how the taps reach their lanes. Short windows that lie whole inside the array
are read straight into registers. The others are first held in scratch, with absent taps marked.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...loops.job import Job, give_stage, open_job, own_of_stage
from ...loops.taps import Slices, TapLoop
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Source, taken
from ...runtime.jit import Code, kernel
from ...runtime.records import Stage, Strip, Window
from ...schedule.arena import listed_strips
from ...schedule.fold import WIDE_REGISTERS
from ...schedule.records import Site
from ...target import covering
from ...vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    clip,
    counting,
    maximum,
    minimum,
    opaque,
    round_up,
    select,
    store,
    vector_of,
    when,
    word,
)
from ...vector.records import ordered, read, update
from ..family import Cutting, Family
from ..spec import Spec, StageSpec, most_taps
from ..variants import LONGEST_STRIDE, looping_a
from . import mode
from .costs import value_lanes
from .sizes import longest_window, most_lines, most_row_taps
from .statistic import TAPS_PER_TURN, Held, Statistic


class Few(NamedTuple):
    """The most lines in a window, and taps in each, if they fit in registers. Otherwise zeros."""

    lines: int = 0
    taps: int = 0


class Spacing(NamedTuple):
    stride: int = 1
    channels: int = 1  # given as 1 if the stride is 1, where they make no difference
    padded: bool = False


class Own(NamedTuple):
    taps: Lanes


class _Run(NamedTuple):
    """Evenly spaced windows along a row, or the channels of one window."""

    plane: Lanes
    a: Window
    origin: Lanes  # of the first window's first tap, in its line
    taps: Window  # in each line
    step: Lanes  # from one of those to the next
    pitch: Lanes  # the elements for each 1 that they count
    row: Lanes
    length: Lanes  # of the results


def _write_held(held: Held, few: Few, job: Job, to: Lanes) -> None:
    r, taps = held.r, few.lines * few.taps
    assert isinstance(r.operation, Statistic)
    held.pad(word(taps) if taps else round_up(held.count.get(), TAPS_PER_TURN))
    if taps:
        values, presences = zip(*(held[tap] for tap in range(taps)), strict=True)
        found = r.operation.of_few(r, list(values), [p != 0 for p in presences], job.stage.operands)
    else:
        found = r.operation.of_many(held, job.stage.operands)
    found.write(r, job.dst, to)
    held.count.set(0)


class _Strided:
    """Reads a tap of a vector of evenly spaced windows: a dense load, and a constant shuffle."""

    def __init__(self, r: Reducer, a_axis: TapLoop, few: Few, spacing: Spacing) -> None:
        self.r, self.a_axis, self.few, self.spacing = r, a_axis, few, spacing
        stride, channels, _ = spacing
        self.results = r.lanes // channels * channels
        self.kept = [i // channels * stride * channels + i % channels for i in range(self.results)]
        self.dense = r.with_lanes(max(covering(self.kept[-1] + 1), r.lanes))

    def read(self, src: Source, at: Lanes) -> State:
        return taken(self.dense.read(src, at), self.kept, self.r.lanes)

    def _is_real(self, job: Job, at: Lanes) -> Lanes:
        """Which lanes of a read from `at` in the strip are not padding."""
        places = self.kept + self.kept[-1:] * (self.r.lanes - self.results)
        lanes = vector_of(places, f"i{max(size_of(self.r.accumulator), 2)}")
        lo, hi = (clip(end - at, 0, self.dense.lanes) for end in (word(0), job.strip.src_length))
        return (lanes >= lo) & (lanes < hi)

    def _last_start(self, job: Job, run: _Run) -> Lanes:
        """The last place in a line from which a vector of taps needs no check."""
        last = job.tile.src_end - run.plane - self.a_axis.last_offset(job, run.a) - self.dense.lanes
        if not self.spacing.padded:
            return last
        in_row = minimum(last, job.strip.src_length - self.kept[-1] - 1)
        return select(job.strip.trail > 0, in_row, last)

    def _take_held(self, job: Job, run: _Run, at: Lanes) -> None:
        held, start = Held(self.r, job.tile.work), run.origin + at * self.spacing.stride
        last_tap = start + (run.taps.stop - run.step) * run.pitch
        is_inner = (start >= 0) & (last_tap <= self._last_start(job, run))
        for a_tap in self.a_axis.taps(job, run.a):
            line = run.plane + self.a_axis.offset(job, a_tap) + start
            self.dense.read_ahead(job.src, line + run.taps.first * run.pitch, streams=4)
            with when(is_inner, likely=True):
                for tap in counting(run.taps.first, run.taps.stop, run.step):
                    held.append(self.read(job.src.unchecked(), line + tap * run.pitch))
            with when(~is_inner):
                for tap in counting(run.taps.first, run.taps.stop, run.step):
                    state = self.read(job.src, line + tap * run.pitch)
                    if self.spacing.padded:
                        state = self.r.only(self._is_real(job, start + tap * run.pitch), state)
                    held.append(state)
        _write_held(held, self.few, job, run.row + at)

    def _whole_windows(self, job: Job, run: _Run) -> Callable[[Variable], None]:
        """A function that advances a place in the run for as long as no tap needs a check."""
        r, axis, (lines, taps), a = self.r, self.a_axis, self.few, run.a
        statistic, stride = r.operation, self.spacing.stride
        assert isinstance(statistic, Statistic)
        places = [(run.taps.first + run.step * tap) * run.pitch for tap in range(taps)]
        a_taps = [minimum(a.first + job.a.step * line, a.stop) for line in range(lines)]
        sources = [r.moved(job.src, run.plane + axis.offset(job, tap)) for tap in a_taps]
        last = self._last_start(job, run)
        is_whole = run.taps.stop - run.taps.first == run.step * taps
        is_whole &= (a.stop - a.first == job.a.step * lines) | (not axis.pooled)
        stop = minimum((last - places[-1] - run.origin + stride) // stride, run.length)

        def advance(at: Variable) -> None:
            may_start = is_whole & (run.origin + at.get() * stride >= 0)
            end = select(may_start, stop, 0)
            with as_long_as(lambda: at.get() < end):
                starts = [opaque(run.origin + at.get() * stride + place) for place in places]
                for source in sources:
                    self.dense.read_ahead(source, starts[-1], lines)
                values = [self.read(source, start)[0] for source in sources for start in starts]
                found = statistic.of_few(r, values, None, job.stage.operands)
                found.write(r, job.dst, run.row + at.get())
                at.add(self.results)

        return advance

    def take(self, job: Job, run: _Run) -> None:
        is_direct = self.few.taps and not self.r.missing.has_gaps
        at, advance = Variable(0), self._whole_windows(job, run) if is_direct else None
        with as_long_as(lambda: at.get() < run.length):
            if advance:
                advance(at)
            with when(at.get() < run.length, likely=None):
                self._take_held(job, run, at.get())
                at.add(self.results)


def _reserve(r: Reducer, few: Few, site_address: Lanes, taps_per_line: Lanes) -> Lanes:
    """Make room to hold the longest window, and return its taps."""
    site = read(Site, site_address)
    taps = most_lines(read(Stage, site.stage)) * taps_per_line
    slots = maximum(taps + TAPS_PER_TURN, few.lines * few.taps)
    size = slots * (r.members * r.lanes * size_of(r.accumulator))
    update(Site, site_address, work_bytes=maximum(site.work_bytes, size))
    return taps


@kernel
def order_row(r: Reducer, a_axis: TapLoop, few: Few, spacing: Spacing) -> tuple[Body, Body]:
    """Evenly spaced windows of narrow pixels."""
    reader = _Strided(r, a_axis, few, spacing)

    def run(stage: Lanes, tile: Lanes) -> None:
        job, count = open_job(r, stage, tile), own_of_stage(Own, stage).taps
        taps, strip = Window(word(0), count, word(1), word(1)), job.strip
        for plane, a, row in Slices(a_axis, job):
            along = _Run(
                plane, a, -strip.lead, taps, word(1), job.stage.w_step, row, strip.dst_length
            )
            reader.take(job, along)

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        taps, results = read(Own, site.settings).taps, reader.results
        give_stage(site.stage, Own(taps))
        _reserve(r, few, site_address, taps)
        last_tap = (taps - 1) * read(Stage, site.stage).w_step
        for address, strip in listed_strips(site.strips):
            last_step = (strip.dst_length - 1) // results * (results * spacing.stride) - strip.lead
            update(Strip, address, reach=last_step + last_tap + reader.dense.lanes)

    return run, shape


@kernel
def order_channels(r: Reducer, a_axis: TapLoop, few: Few) -> tuple[Body, Body]:
    """Any windows of wide pixels."""
    reader = _Strided(r, a_axis, few, Spacing())

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for plane, a, row in Slices(a_axis, job, job.b.entries):
            for index in counting(0, job.b.entries):
                b, to = job.b.window(index), row + index * job.stage.dst_pitch
                pixel = _Run(plane, a, word(0), b, job.b.step, job.b.stride, to, job.tile.length)
                reader.take(job, pixel)

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        step = read(Stage, site.stage).b_step
        _reserve(r, few, site_address, longest_window(site.b_table, site.b_count, step))

    return run, shape


def _hold_window(
    held: Held, a_axis: TapLoop, job: Job, a: Window, window: Window, origin: Lanes, lane: Lanes
) -> None:
    """Copy one window to its lane, and fill that up with absent taps."""
    r, stage, slot = held.r, job.stage, Variable(lane)
    one = r.with_lanes(1)

    def keep(state: State) -> None:
        for member, value in enumerate(state):
            store(held.work, slot.get() + member * r.lanes, value)
        slot.add(r.members * r.lanes)

    ends = window.first * stage.channels, window.stop * stage.channels
    for a_tap in a_axis.taps(job, a):
        source = r.moved(job.src, origin + a_axis.offset(job, a_tap))
        for state in map(partial(one.read, source), counting(*ends, stage.w_step)):
            keep(state)
    with as_long_as(lambda: slot.get() < held.count.get() * (r.members * r.lanes)):
        keep(one.identity())


@kernel
def order_transposed(r: Reducer, a_axis: TapLoop, few: Few) -> tuple[Body, Body]:
    """Any windows, an element at a time. A vector takes results from as many rows as it needs."""

    def run(stage: Lanes, tile: Lanes) -> None:
        job, taps = open_job(r, stage, tile), own_of_stage(Own, stage).taps
        held, lane, to = Held(r, job.tile.work), Variable(0), Variable(job.tile.dst_at)
        for plane, a, _ in Slices(a_axis, job):
            for index in counting(0, job.strip.window_count):
                window = read(Window, job.strip.windows, index)
                for channel in counting(0, job.stage.channels):
                    held.count.set(taps)
                    _hold_window(held, a_axis, job, a, window, plane + channel, lane.get())
                    lane.add(1)
                    with when((lane.get() == r.lanes) | (to.get() + lane.get() == job.dst.end)):
                        _write_held(held, few, job, to.get())
                        to.add(lane.get())
                        lane.set(0)

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        give_stage(site.stage, Own(_reserve(r, few, site_address, most_row_taps(site))))

    return run, shape


# The most taps that get unrolled code, which grows faster than they do.
SORTED_TAPS = 63
# Longer windows are held in scratch only if their pixels are so many vectors wide.
HELD_TAPS, HELD_VECTORS = 1 << 14, 64


def _few(stage: StageSpec) -> Few:
    spec, few = stage.spec, Few(most_taps(stage.a), stage.own.longest)
    most = mode.COMPARED_TAPS if spec.kind == "mode" else SORTED_TAPS
    return few if 0 < few.lines * few.taps <= most and not spec.general else Few()


class _Across(Family):
    def can(self, spec: Spec) -> bool:
        if spec.kind == "mode":
            return spec.taps <= mode.MOST_TAPS
        return spec.taps <= HELD_TAPS or spec.channels >= HELD_VECTORS * value_lanes(spec)


class OrderRow(_Across):
    name, lanes_along, lists_windows, reads_padding = "order_row", "row", False, True

    def can(self, spec: Spec) -> bool:
        stride = spec.last.stride
        is_strided = 1 < stride <= LONGEST_STRIDE and spec.channels <= value_lanes(spec)
        return (stride == 1 or is_strided) and spec.taps <= HELD_TAPS and super().can(spec)

    def suits(self, spec: Spec) -> bool:
        widest = value_lanes(spec) * (WIDE_REGISTERS if spec.last.stride == 1 else 0.5)
        return spec.channels <= widest and 8 * spec.row > value_lanes(spec)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return min(super().lanes(stage, dtype), covering(max(stage.spec.row, stage.run)))

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        w = stage.own
        spacing = Spacing(w.stride, stage.run if w.stride > 1 else 1, w.padded)
        return order_row(r, looping_a(stage), _few(stage), spacing)

    def settings(self, stage: StageSpec, r: Reducer) -> list[int]:
        return ordered(Own, taps=stage.own.longest)


class OrderChannels(_Across):
    name, lanes_along = "order_channels", "channels"

    def suits(self, spec: Spec) -> bool:
        return 4 * spec.channels > value_lanes(spec) and spec.channels > 2

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return min(super().lanes(stage, dtype), covering(stage.run))

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return order_channels(r, looping_a(stage), _few(stage))

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(least_strip=r.lanes)


class OrderTransposed(_Across):
    name, lanes_along, has_general_form = "order_transposed", "row", True

    def suits(self, spec: Spec) -> bool:
        return True

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return order_transposed(r, looping_a(stage), _few(stage))
