"""Quantiles of boxes of bytes, from a histogram for each column (Perreault and Hébert).

A histogram has a *coarse* vector for the upper four bits, and a *fine* one for each value of those.
Each holds running totals, so one comparison with a rank finds its bin. A window sums its columns'
vectors, but brings a fine one up to date only when a rank falls there.
"""

from typing import NamedTuple

from ...reduce.elements import size_of
from ...reduce.reducer import Reducer
from ...runtime.jit import kernel
from ...vector import (
    Body,
    Lanes,
    Variable,
    constant,
    counting,
    load,
    maximum,
    opaque,
    select,
    stack_words,
    store,
    variables,
    vector_of,
    when,
    word,
)
from ...vector.records import bytes_in, read
from ..order.keys import key_of, value_of
from ..order.quantile import AVERAGING, Quantile
from .block import Block, walking

BINS = 16
# The vectors of a histogram: the fine ones, one that takes absent taps, and the coarse one.
ABSENT, COARSE, VECTORS = range(BINS, BINS + 3)


class Reach(NamedTuple):
    """The windows along an axis of a block."""

    windows: Lanes
    stride: Lanes
    taps: Lanes


class Columns(NamedTuple):
    """Each layer's quantile follows it."""

    down: Reach
    across: Reach
    width: Lanes


class _Histograms:
    def __init__(self, r: Reducer, block: Block, counter: str) -> None:
        self.r, self.block, self.own, self.counter = r, block, read(Columns, block.own), counter
        self._tables, self._size = block.planes + 2 * block.layout.room, BINS * size_of(counter)
        self._zero, self._steps = constant(0, counter, BINS), stack_words((BINS + 1) * BINS)
        for bin in counting(0, word(BINS + 1)):
            store(self._steps, bin * BINS, (vector_of(range(BINS), counter) >= bin).to(counter))
        for at in counting(0, self.own.width * (VECTORS * BINS), BINS):
            store(self._tables, opaque(at), self._zero)
        # The window's own vectors, each after zeros, and the column at which each was last right.
        self._sums, self._origins = stack_words(VECTORS * BINS), stack_words(VECTORS)
        # The fine one that was last needed stays in registers.
        self._bin, self._fine, self._origin = variables(ABSENT, self._zero, 0)
        for vector in counting(0, word(VECTORS)):
            store(self._sum(vector), -BINS, self._zero)

    def _sum(self, vector: Lanes | int) -> Lanes:
        return self._sums + (2 * vector + 1) * self._size

    def _table(self, vector: Lanes | int) -> Lanes:
        return self._tables + self.own.width * vector * self._size

    def _at(self, table: Lanes, index: Lanes | int) -> Lanes:
        return load(table, index * BINS, self.counter, BINS)

    def count(self, row: Lanes, sign: int) -> None:
        """Add a row of the block to the columns, or take it away."""
        values = self.block.planes + row * self.own.width
        for column in counting(0, self.own.width):
            key = word(key_of(load(values, column, self.r.accumulator))) + 128
            is_present = load(values + self.block.layout.room, column, "uint8") != 0
            coarse = select(is_present, key >> 4, ABSENT)
            for vector, bin in ((COARSE, coarse), (coarse, key & 15)):
                table, step = self._table(vector), self._at(self._steps, bin)
                store(table, column * BINS, self._at(table, column) + step * sign)

    def start_row(self) -> None:
        store(self._origins, 0, (-self.own.across.taps).splat(BINS))
        self._bin.set(ABSENT)

    def summed(self, vector: Lanes | int, first: Lanes, sums: Variable, origin: Lanes) -> None:
        """Move the sums of the window that starts at `origin` to the one that starts at `first`."""
        table, taps = self._table(vector), self.own.across.taps
        is_near = 2 * (first - origin) <= taps
        with when(~is_near):
            sums.set(self._zero)
            for column in counting(first, first + taps):
                sums.add(self._at(table, column))
        for column in counting(select(is_near, origin, first), first):
            sums.add(self._at(table, column + taps) - self._at(table, column))

    def keep_coarse(self, sums: Lanes) -> Lanes:
        """Return the taps that are present."""
        store(self._sum(COARSE), 0, sums)
        return word(load(self._sum(COARSE), BINS - 1, self.counter))

    def value(self, first: Lanes, coarse: Lanes, rank: Lanes) -> Lanes:
        bin = (coarse <= rank).population() & 15  # an empty window has no bin
        with when(bin != self._bin.get()):
            store(self._sum(self._bin.get()), 0, self._fine.get())
            store(self._origins, self._bin.get(), self._origin.get())
            self._bin.set(opaque(bin))
            self._fine.set(self._at(self._sum(bin), 0))
            self._origin.set(load(self._origins, bin))
        bin = self._bin.get()  # which the rest need not wait for
        self.summed(bin, first, self._fine, self._origin.get())
        self._origin.set(first)
        below = load(self._sum(COARSE), bin - 1, self.counter)
        key = bin * BINS + (self._fine.get() <= rank - below).population() - 128
        return value_of(key.to("int8"), self.r.accumulator)


@kernel
def column_counts(r: Reducer, counter: str) -> Body:
    """`counter` is the unsigned dtype that holds the taps of a window."""
    quantile, one = r.operation, r.with_lanes(0)
    assert isinstance(quantile, Quantile)

    def answer(block: Block, histograms: _Histograms, row: Lanes) -> None:
        (_, (count, stride, taps), width), layout = histograms.own, block.layout
        coarse, shares = Variable(constant(0, counter, BINS)), block.own + bytes_in(Columns)
        histograms.start_row()
        for first in counting(0, count * stride, stride):
            histograms.summed(COARSE, first, coarse, first - select(first > 0, stride, taps))
            present = histograms.keep_coarse(coarse.get())
            for layer in [0] if quantile.method == "median" else counting(0, layout.layers):
                operands = layout.operands._replace(quantile=load(shares, layer, "float64"))
                ranks = quantile.ranks(present, operands)
                upper = Variable(lower := histograms.value(first, coarse.get(), ranks.lower))
                if quantile.method in AVERAGING:
                    with when(ranks.upper > ranks.lower, likely=None):
                        upper.set(histograms.value(first, coarse.get(), ranks.upper))
                found = quantile.found(one, lower, upper.get(), ranks, present, word(0) != 0)
                found.write(one, block.target(one, layer), row * width + first)

    def run(block: Block) -> None:
        block.gather(r, 2)
        histograms = _Histograms(r, block, counter)
        count, stride, taps = histograms.own.down
        for row in counting(0, count * stride, stride):
            last = row - select(row > 0, stride, taps)
            for leaving in counting(maximum(last, 0), select(stride < taps, row, last + taps)):
                histograms.count(leaving, -1)
            for entering in counting(maximum(last + taps, row), row + taps):
                histograms.count(entering, 1)
            answer(block, histograms, row)
        block.deliver(r, r.missing.masked)

    return walking(run)
