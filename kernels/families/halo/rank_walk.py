"""Quantiles of long windows that overlap, from the ranks of a block's elements (after Weiss).

Ranks come in *bins* of 64. Each column of windows keeps a pivot bin and the count of its taps below
that, which vectors update across the columns as taps enter and leave. A probe tests a whole bin's
coordinates for lying in the window, and so moves the pivot until its bin holds the wanted rank.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...reduce.elements import encode, limits, size_of
from ...reduce.reducer import Reducer
from ...runtime.jit import kernel
from ...target import LOOKUP_BYTES, VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    as_long_as,
    ceil_div,
    constant,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    select,
    set_bits,
    stack_words,
    store,
    variables,
    when,
    word,
)
from ...vector.records import each, read
from ..order.quantile import AVERAGING, Quantile, Ranks
from .block import Block, walking
from .ranking import Run, Sliding, rank_block

BIN = 64
# The rows of a footprint that one byte shuffle tells apart.
BAND_ROWS = LOOKUP_BYTES
# The runs of a window that tell roughly where its quantile lies.
SAMPLED_RUNS = 6


class _Counter(NamedTuple):
    """For each column: a pivot, and how many taps of its window have a lower mark."""

    pivots: Lanes
    counts: Lanes


def _in_band(indices: list[Lanes], band: Lanes) -> Lanes:
    """Look up the run of each element's row. `_model.footprint.bands_of` tells what a band is."""
    *outer, rows = (index - load(band, axis, "uint8") for axis, index in enumerate(indices[:-1]))
    starts, lengths = (load(band, n * BAND_ROWS, "uint8", BAND_ROWS).lookup(rows) for n in (1, 2))
    fits = indices[-1] - starts < lengths
    for index in outer:
        fits &= index == 0
    return fits


class _Quantiles:
    def __init__(self, r: Reducer, block: Block, axes: int, is_wide: bool) -> None:
        self.r, self.block, self.axes, self.own = r, block, axes, read(Sliding, block.own)
        self.mark, self.coordinate = ("uint32", "uint32") if is_wide else ("uint16", "uint8")
        self.lanes = VECTOR_BYTES // size_of(self.mark) if axes > 1 else 0
        self.ranking, room = rank_block(r, block, self.mark), block.layout.room
        self.marks = block.planes + room * (2 * size_of(r.accumulator) + 16)
        self.coordinates = self.marks + room * size_of(self.mark)
        # Then come arrays as long as a row.
        self._line = (self.own.width + 2 * BIN & -BIN) * 8
        self._lines = self.coordinates + room * (axes * size_of(self.coordinate))
        self._first_counter = select(self.ranking.has_gaps | self.ranking.has_nan, 0, 2)

    def counter(self, number: Lanes | int) -> _Counter:
        """Those of the present taps, of the ranked ones, and then one for each layer."""
        start = self._lines + self._line * number
        return _Counter(start, start + self._line // 2)

    def locate_ranks(self) -> None:
        ranking, room, lanes = self.ranking, self.block.layout.room, 16
        for rank in counting(0, ranking.length):
            store(self.marks, ranking.offset(rank), (rank // BIN).to(self.mark))
        for rank in counting(0, ranking.length, lanes):
            rest = load(ranking.items, rank, "int64", lanes).to("int32")
            for axis in range(self.axes):
                index = rest
                if axis < self.axes - 1:
                    pitch = load(self.block.own + self.own.pitches, axis)
                    inverse = constant(1, "float64") / pitch
                    index = encode(((rest.to("float64") + 0.5) * inverse).floor(), "int32")
                    rest = rest - index * pitch
                store(self.coordinates, axis * room + rank, index.to(self.coordinate))

    def _runs(self) -> Iterator[Run]:
        return each(Run, self.block.own + self.own.runs, self.own.run_count)

    def _vectors(self) -> Iterator[Lanes]:
        return counting(0, self.own.width, self.lanes) if self.lanes else iter([word(0)])

    def _add_below(self, count: Variable, at: Lanes, pivots: Lanes, sign: int) -> None:
        is_below = load(self.marks, at, self.mark, self.lanes) < pivots
        count.set(select(is_below, count.get() + sign, count.get()))

    def _count(self, at: Lanes, pivots: Lanes, every: Lanes | int = 1) -> Lanes:
        """The taps below the pivots, in every so many runs."""
        count, runs = Variable(pivots * 0), self.block.own + self.own.runs
        for index in counting(0, self.own.run_count, every):
            for offset in counting(*read(Run, runs, index), self.own.pitch):
                self._add_below(count, at + offset, pivots, 1)
        return count.get()

    def _wanted(self, layer: Lanes, count: Lanes) -> tuple[Quantile, Ranks]:
        quantile, share = self.r.operation, load(self.block.own + self.own.shares, layer, "float64")
        assert isinstance(quantile, Quantile)
        return quantile, quantile.ranks(count, self.block.layout.operands._replace(quantile=share))

    def _guess(self, at: Lanes, layer: Lanes) -> Lanes:
        """Pivots for the first row, by bisection over a sample of each window."""
        every, zero = self.own.run_count // SAMPLED_RUNS + 1, constant(0, self.mark, self.lanes)
        lo, hi = variables(zero, zero + ceil_div(self.ranking.length, BIN))
        sampled = self._count(at, hi.get(), every).to("int32")
        rank = self._wanted(layer, sampled)[1].lower
        for _ in counting(0, self.own.halvings):
            middle = (lo.get() + hi.get()) >> 1
            is_low = self._count(at, middle, every).to("int32") <= rank
            lo.set(select(is_low, middle, lo.get()))
            hi.set(select(is_low, hi.get(), middle))
        return lo.get()

    def start(self) -> None:
        top, zero = limits(self.mark)[1], constant(0, self.mark, self.lanes)
        for at in self._vectors():
            for number in counting(0, self.block.layout.layers + 2):
                pivots, counts = variables(zero + top - number, zero + self.own.taps)
                with when(number >= 2, likely=None):
                    pivots.set(self._guess(at, number - 2))
                with when(number >= self._first_counter, likely=None):
                    counts.set(self._count(at, pivots.get()))
                for address, value in zip(self.counter(number), (pivots, counts), strict=True):
                    store(address, at, value.get())

    def slide(self, origin: Lanes) -> None:
        """From the row of windows at this offset to the next."""
        for counter in map(
            self.counter, counting(self._first_counter, self.block.layout.layers + 2)
        ):
            for at in self._vectors():
                pivots, counts = (load(line, at, self.mark, self.lanes) for line in counter)
                entered, left, here = Variable(counts), Variable(counts * 0), opaque(origin + at)
                for run in self._runs():
                    self._add_below(entered, here + run.bottom, pivots, 1)
                    self._add_below(left, here + run.top, pivots, 1)
                store(counter.counts, at, entered.get() - left.get())

    def _probe(self, bin: Lanes, corner: list[Lanes], is_box: bool) -> Lanes:
        """A bit for each of a bin's ranks that lies in the window."""
        room, boxes = self.block.layout.room, self.block.own + self.own.boxes
        within = [
            load(self.coordinates, axis * room + bin * BIN, self.coordinate, BIN) - start
            for axis, start in enumerate(corner)
        ]
        inside = Variable(constant(False, bool, BIN))
        if not is_box and self.coordinate == "uint8":
            for band in counting(0, self.own.box_count):
                inside.set(inside.get() | _in_band(within, boxes + band * (3 * BAND_ROWS)))
            return inside.get().packed()
        for box in [word(0)] if is_box else counting(0, self.own.box_count):
            fits = constant(True, bool, BIN)
            for axis, indices in enumerate(within):
                first, length = (
                    load(boxes + 8 * (2 * (box * self.axes + axis) + n), 0, self.coordinate)
                    for n in range(2)
                )
                fits &= (indices if is_box else indices - first) < length
            inside.set(inside.get() | fits)
        return inside.get().packed()

    def _column(self, row: Lanes, index: Lanes) -> tuple[Lanes, list[Lanes]]:
        """Its offset, and the corner of its window."""
        table = self.block.own + self.own.columns
        at, *later = (load(table, index * self.axes + axis) for axis in range(self.axes))
        return at, [row, *later]

    def _sizes(self, at: Lanes, is_clean: bool) -> tuple[Lanes, Lanes, Lanes]:
        """The present taps, whether any is NaN, and whether there is nothing to look for."""
        if is_clean:
            return self.own.taps, constant(False, bool), constant(False, bool)
        present, ranked = (word(load(self.counter(n).counts, at, self.mark)) for n in range(2))
        return present, ranked != present, (ranked != present) | (present == 0)

    def answer(self, row: Lanes, layer: Lanes, is_box: bool) -> None:
        for is_clean in (True, False):
            with when((self._first_counter != 0) == is_clean, likely=None):
                for first in counting(0, self.own.column_count, 64):
                    columns = first, minimum(self.own.column_count - first, 64)
                    self._answer(row, layer, *columns, is_box, is_clean)

    def _answer(
        self, row: Lanes, layer: Lanes, first: Lanes, count: Lanes, is_box: bool, is_clean: bool
    ) -> None:
        """The columns take turns at probing, so that no branch depends on where a rank lies."""
        (pivots, counts), one = self.counter(layer + 2), self.r.with_lanes(0)
        masks, needs, unsettled = stack_words(64), stack_words(64), Variable(0)

        def step(index: Lanes, need: Lanes, is_idle: Lanes) -> None:
            """`need` is the wanted rank, counted from the pivot."""
            at, corner = self._column(row, first + index)
            is_below = need.signed_shift(63)
            bin = word(load(pivots, at, self.mark)) + is_below
            held = (mask := self._probe(bin, corner, is_box)).ones()
            need += held & is_below
            is_above = (held - 1 - need).signed_shift(63) & (word(is_idle) - 1)
            store(pivots, at, (bin - is_above).to(self.mark))
            store(needs, index, need - (held & is_above))
            store(masks, index, mask)
            unsettled.set(unsettled.get() | ((is_above | need) >> 63) << index)

        for index in counting(0, count):
            present, _, is_idle = self._sizes(at := self._column(row, first + index)[0], is_clean)
            need = self._wanted(layer, present)[1].lower - load(counts, at, self.mark)
            step(index, select(is_idle, 0, need), is_idle)
        with as_long_as(lambda: unsettled.get() != 0):
            turn = unsettled.get()
            unsettled.set(0)
            for index in set_bits(turn):
                step(index, load(needs, index), constant(False, bool))

        for index in counting(0, count):
            (at, corner), need = self._column(row, first + index), load(needs, index)
            present, has_nan, is_idle = self._sizes(at, is_clean)
            quantile, ranks = self._wanted(layer, present)
            ends = Variables((constant(0, self.r.accumulator),) * 2)
            with when(~is_idle, likely=True):
                store(counts, at, (ranks.lower - need).to(self.mark))
                bin, mask = variables(word(load(pivots, at, self.mark)), load(masks, index))
                bit = mask.get().nth_one(need)
                ends.set((lower := self._value(bin.get(), bit), lower))
                if quantile.method in AVERAGING:
                    with when(ranks.upper > ranks.lower, likely=None):
                        mask.set(mask.get() & (word(-2) << bit))
                        with as_long_as(lambda: mask.get() == 0):  # noqa: B023
                            bin.add(1)
                            mask.set(self._probe(bin.get(), corner, is_box))
                        ends.set((lower, self._value(bin.get(), mask.get().trailing_zeros())))
            lower, upper = ends.get()
            found = quantile.found(one, lower, upper, ranks, present, has_nan)
            found.write(one, self.block.target(one, layer), row * self.own.pitch + at)

    def _value(self, bin: Lanes, bit: Lanes) -> Lanes:
        return load(self.block.planes, self.ranking.offset(bin * BIN + bit), self.r.accumulator)


@kernel
def rank_walk(r: Reducer, axes: int, is_wide: bool, is_box: bool) -> Body:
    """Unless it `is_wide`, no side of a block exceeds 256, and a window has under 2**16 taps."""

    def run(block: Block) -> None:
        block.gather(r, 2)
        windows = _Quantiles(r, block, axes, is_wide)
        own = windows.own
        windows.locate_ranks()
        windows.start()
        for row in counting(0, own.rows * own.stride, own.stride):
            for earlier in counting(maximum(row - own.stride, 0), row):
                windows.slide(earlier * own.pitch)
            for layer in counting(0, block.layout.layers):
                windows.answer(row, layer, is_box)
        block.deliver(r, r.missing.masked)

    return walking(run)
