"""Fold long, evenly spaced windows along a row, at a cost per element that does not grow with them.

As in `prefix_suffix`, the windows that straddle a pivot are each a suffix of what lies before it
and a prefix of what follows. Here both are scans: within a register, and then from one to the next.

The windows that start in one block share a pivot. A huge window spans several blocks, so that the
suffixes stay in a cache, and takes those in its middle from their totals.
"""

import math
from typing import NamedTuple

from ...cuts import cuts
from ...loops.job import Job, give_stage, open_job, own_of_stage
from ...loops.taps import Slices, TapLoop
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer, taken
from ...reduce.slots import Slot, Slots
from ...runtime.jit import Code, kernel
from ...schedule.records import Extent, Site
from ...schedule.windows import Regular
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    ceil_div,
    clip,
    counting,
    counting_down,
    joined,
    maximum,
    minimum,
    select,
    stack_words,
    store,
    vector_of,
    when,
    word,
)
from ...vector.records import ordered, read, update
from ..family import Cutting, Family
from ..spec import Spec, StageSpec
from .shift import lay_gaps


class Spacing(NamedTuple):
    channels: int
    strided: bool
    padded: bool  # and not by gaps between scratch rows


class Settings(NamedTuple):
    taps: Lanes
    longest_block: Lanes  # in vectors


class Blocks(NamedTuple):
    """A window, less its last pixel, is a block, a remainder, and the blocks in its middle."""

    vectors: Lanes  # in a block
    remainder: Lanes  # in elements
    middle: Lanes


class _Row:
    """Places count elements from the first tap of the strip's first window."""

    def __init__(
        self, r: Reducer, spacing: Spacing, job: Job, origin: Lanes, row: Lanes, divisor: Lanes
    ) -> None:
        self.r, self.spacing, self.job, self.row, self.divisor = r, spacing, job, row, divisor
        self.src = r.moved(job.src, origin)._replace(end=job.strip.src_length)
        self.w = read(Regular, read(Extent, job.strip.extent).windows)
        self.pixels = r.lanes // spacing.channels
        self.step = self.pixels * spacing.channels  # the lanes in use
        self.pixel = vector_of((lane // spacing.channels for lane in range(r.lanes)), "int32")
        self.distances = [spacing.channels << n for n in range((self.pixels - 1).bit_length())]
        self.written = Variable(0)  # in windows

    def _below(self, end: Lanes) -> Lanes:
        lanes = vector_of(range(self.r.lanes), f"i{size_of(self.r.accumulator)}")
        return lanes < clip(end, 0, self.step)

    def _divisors(self, window: Lanes) -> Lanes:
        """Those of the forward windows from this one on. A table would be as long as the row."""
        w, is_counted = self.w, self.w.counted_taps > 0
        begins = (self.pixel.to("float64") + window) * w.stride
        ends = begins + select(is_counted, w.counted_taps, w.taps)
        lo = select(is_counted, 0, w.before)
        hi = select(is_counted, w.counted_room, w.before + w.axis.size)
        return maximum(minimum(ends, hi) - maximum(begins, lo), 1)

    def read(self, place: Lanes) -> State:
        r, strip, at = self.r, self.job.strip, place - self.job.strip.lead
        state = r.read(self.src, at)
        if r.weighs_columns:
            state = (state[0] / self._divisors(strip.origin + at // self.spacing.channels),)
        if self.spacing.padded:
            return r.only(self._below(strip.src_length - at) & ~self._below(-at), state)
        return r.only(self._below(word(self.step)), state)

    def write(self, place: Lanes, state: State) -> None:
        """The windows that start in a vector."""
        r, dst, channels, window = self.r, self.job.dst, self.spacing.channels, self.written.get()
        if r.lanewise:
            dst = dst._replace(divisors=(table := stack_words(r.lanes)))
            divisors = self._divisors(self.job.strip.first + window)
            store(table, 0, divisors.to(r.operation.quotient))
        if not self.spacing.strided:
            self.written.add(self.pixels)
            return r.write(dst, self.row + place, word(0), state, self.divisor)
        skipped = window * self.w.stride - place // channels
        with when(skipped < self.pixels, likely=None):
            stride = minimum(self.w.stride, self.pixels)
            lanes = vector_of(range(r.lanes), "int32")
            sources = (lanes + (self.pixel * (stride - 1) + skipped) * channels) & (r.lanes - 1)
            kept = tuple(member.permute(sources) for member in state)
            r.write(dst, self.row + window * channels, word(0), kept, self.divisor)
            self.written.add(ceil_div(word(self.pixels) - skipped, stride))

    def spread(self, state: State, pixel: int) -> State:
        channels = self.spacing.channels
        return taken(state, (pixel * channels + n % channels for n in range(self.r.lanes)), 0)

    def prefixes(self, state: State) -> State:
        r = self.r
        for distance in self.distances:
            padded = tuple(map(joined, r.identity(), state))
            earlier = taken(padded, range(r.lanes - distance, 2 * r.lanes - distance), 0)
            state = r.combine(earlier, state)
        return state

    def suffixes(self, state: State) -> State:
        r = self.r
        for distance in self.distances:
            padded = tuple(map(joined, state, r.identity()))
            state = r.combine(state, taken(padded, range(distance, r.lanes + distance), 0))
        return state

    def total(self, start: Lanes, length: Lanes) -> State:
        total = Variables(self.r.identity())
        for at in counting(0, length, self.step):
            state = self.suffixes(self.r.only(self._below(length - at), self.read(start + at)))
            total.set(self.r.combine(total.get(), self.spread(state, 0)))
        return total.get()

    def fold(self, blocks: Blocks) -> None:
        r = self.r
        job = self.job
        channels = self.spacing.channels
        block = blocks.vectors * self.step
        slots = Slots(blocks.vectors * r.lanes)
        suffixes, totals = (Slot(r, job.tile.work, slots, index) for index in range(2))
        last_tap = (blocks.middle + 1) * block + blocks.remainder
        stop = (job.strip.dst_length - channels) * self.w.stride + channels
        for index in counting(1, blocks.middle + 1):
            totals.keep(index * r.lanes, self.total(index * block + blocks.remainder, block))
        for first in counting(0, stop, block):
            later = Variables(self.total(first + block, blocks.remainder))
            for at in counting(0, blocks.middle * r.lanes, r.lanes):
                totals.keep(at, totals.recall(at + r.lanes))
                later.set(r.combine(later.get(), totals.recall(at)))
            for vector in counting_down(blocks.vectors):
                state = r.combine(self.suffixes(self.read(first + vector * self.step)), later.get())
                suffixes.keep(vector * r.lanes, state)
                later.set(self.spread(state, 0))
            earlier = Variables(r.identity())
            for vector in counting(0, ceil_div(minimum(block, stop - first), self.step)):
                place = first + vector * self.step
                r.read_ahead(self.src, place + last_tap - job.strip.lead)
                state = r.combine(earlier.get(), self.prefixes(self.read(place + last_tap)))
                earlier.set(self.spread(state, self.pixels - 1))
                self.write(place, r.combine(suffixes.recall(vector * r.lanes), state))
            totals.keep(blocks.middle * r.lanes, earlier.get())


@kernel
def scan(r: Reducer, spacing: Spacing) -> tuple[Body, Body]:
    """A window has more taps than there are lanes."""

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        if not r.first:
            lay_gaps(r, job)
        for origin, a, row in Slices(TapLoop(), job):
            _Row(r, spacing, job, origin, row, a.divisor).fold(own_of_stage(Blocks, stage))

    def shape(site_address: Lanes) -> None:
        site, pixels = read(Site, site_address), r.lanes // spacing.channels
        taps, longest = read(Settings, site.settings)
        whole = (taps - 1) // pixels
        count = ceil_div(whole, longest)
        vectors = whole // count
        remainder = (taps - 1 - count * vectors * pixels) * spacing.channels
        give_stage(site.stage, Blocks(vectors, remainder, count - 1))
        size = (vectors + count) * (r.lanes * r.members * size_of(r.accumulator))
        update(Site, site_address, work_bytes=maximum(site.work_bytes, size))

    return run, shape


# From these lengths on, `shift` moves more through its levels than a scan costs.
LONG_TAPS, LONG_TAPS_OF_LARGE_STATES = 256, 16
# It folds a window at every pixel, which at a stride pays only if they overlap this much.
LEAST_OVERLAP = 128
# It keeps no rows in scratch if it works alone, so short strips may be this many times as long.
STRIP_GROWTH = 4


def _is_huge(spec: Spec) -> bool:
    return spec.last.longest >= cuts.huge_taps


class Scan(Family):
    name, lanes_along = "scan", "row"
    lists_windows, lists_divisors = False, False
    pads_rows, shares_taps, permutes = True, True, True

    def can(self, spec: Spec) -> bool:
        w = spec.last
        return spec.is_narrow and w.stride > 0 and w.dilation == 1 and w.longest > VECTOR_BYTES // 4

    def suits(self, spec: Spec) -> bool:
        if spec.channels * spec.last.stride > 1:
            return _is_huge(spec) and spec.last.overlap >= LEAST_OVERLAP
        return spec.last.longest >= (
            LONG_TAPS_OF_LARGE_STATES if spec.has_large_states else LONG_TAPS
        )

    def works_alone(self, spec: Spec) -> bool:
        """Padding is quicker to find in scratch, while that stays in a cache."""
        return not spec.leading and (not spec.last.padded or _is_huge(spec))

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        w = stage.own
        return scan(r, Spacing(stage.run, w.stride > 1, w.padded and stage.first))

    def depth(self, stage: StageSpec) -> int:
        pixels = self.lanes(stage, "float32") // stage.run
        return stage.own.longest // pixels + pixels.bit_length() + 1

    def settings(self, stage: StageSpec, r: Reducer) -> list[int]:
        taps = stage.own.longest
        vectors = max(cuts.block_vectors, math.isqrt(taps // r.lanes))
        return ordered(Settings, taps=taps, longest_block=vectors)

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        if _is_huge(stage.spec):  # what strips share is only totalled, which costs little
            return usual._replace(least_strip=min(usual.least_strip, stage.own.depth))
        return usual._replace(least_strip=STRIP_GROWTH * usual.least_strip)
