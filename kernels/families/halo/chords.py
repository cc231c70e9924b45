"""Fold any footprint as a list of runs, at a cost that follows their number (Urbach, Wilkinson).

A *table* holds the state of a run of one length from every offset on. The first is the block, and
each other joins two earlier ones. A window merges one or a few entries for each of its runs.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...reduce.elements import is_float, size_of
from ...reduce.operations import Count
from ...reduce.reducer import Reducer, Source
from ...runtime.jit import kernel
from ...vector import (
    Body,
    Lanes,
    Variable,
    constant,
    counting,
    load,
    maximum,
    select,
    store,
    when,
    word,
)
from ...vector.records import bytes_in, each, read
from .block import Block, walking

# A table costs about as much as so many terms.
TABLE_TERMS = 3
# Those beside the powers of two, which must leave room in a cache.
MOST_EXTRA_TABLES = 6
# A tap in the padding counts as so many, if the divisor is to tell those from the real ones.
PADDING_COUNT = 2.0**26


class Chords(NamedTuple):
    """A `Join` for each table but the first follows it, and then the offset of each term."""

    joins: Lanes
    terms: Lanes
    results: Lanes


class Join(NamedTuple):
    to: Lanes
    earlier: Lanes
    later: Lanes
    length: Lanes


def _cover(length: int, tables: Sequence[int], may_overlap: bool) -> list[tuple[int, int]]:
    """A run as entries of tables, each its length and where it starts."""
    pieces, done = [], 0
    while done < length:
        piece = max(n for n in tables if n <= (length if may_overlap else length - done))
        pieces.append((piece, min(done, length - piece)))
        done += piece
    return pieces


def table_lengths(runs: Sequence[int], may_overlap: bool) -> list[int]:
    """The powers of two below the longest run, and the lengths that repay a table of their own."""
    tables = [1 << n for n in range(max((max(runs) - 1).bit_length(), 1))]
    uses = Counter(runs)
    for _ in range(MOST_EXTRA_TABLES):

        def terms(lengths: list[int]) -> int:
            return sum(count * len(_cover(n, lengths, may_overlap)) for n, count in uses.items())

        joinable = [n for n, _ in uses.most_common(32) if len(_cover(n, tables, may_overlap)) == 2]
        best = min(joinable, key=lambda n: terms([*tables, n]), default=0)
        if not best or terms(tables) - terms([*tables, best]) <= TABLE_TERMS:
            break
        tables.append(best)
    return tables


def chord_words(
    runs: Sequence[tuple[int, int]], step: int, tables: list[int], may_overlap: bool, size: int,
    pitch: int,
) -> list[int]:  # fmt: skip
    """The record. A run is an offset and a length, and tables lie `pitch` elements apart."""

    def offsets(length: int, known: list[int]) -> list[int]:
        return [known.index(n) * pitch + at * step for n, at in _cover(length, known, may_overlap)]

    joins: list[int] = []
    for index, length in enumerate(tables[1:], 1):
        joins += index * pitch, *offsets(length, tables[:index]), size - (length - 1) * step
    terms = [start + at for start, length in runs for at in offsets(length, tables)]
    reach = max(start + (length - 1) * step for start, length in runs)
    return [len(tables) - 1, len(terms), size - reach, *joins, *terms]


class Arithmetic(NamedTuple):
    """The reducers that fill the first table, and that fold the terms."""

    first: Reducer
    last: Reducer


def _gather(block: Block, first: Reducer, counts_padding: bool) -> None:
    absent = first.with_lanes(1).identity()
    if counts_padding:
        absent = (*absent[:-1], absent[-1] + PADDING_COUNT)
    block.gather(first, first.members, absent)


def _may_overflow(block: Block, first: Reducer) -> Lanes:
    """Whether the gathered block holds a finite value whose sums might not be."""
    size, largest = block.layout.size, Variable(constant(0, first.accumulator, first.lanes))
    for at in counting(0, size, first.lanes):
        values = abs(load(block.planes, at, first.accumulator, first.lanes, size))
        largest.set(select(values < math.inf, maximum(largest.get(), values), largest.get()))
    return (largest.get() * (2 * size) == math.inf).any()


def _has_negative_zero(block: Block, first: Reducer) -> Lanes:
    size, found = block.layout.size, Variable(constant(False, bool, first.lanes))
    for at in counting(0, size, first.lanes):
        values = load(block.planes, at, first.accumulator, first.lanes, size)
        found.set(found.get() | ((values == 0) & (values.bits() != 0)))
    return found.get().any()


def _fold(block: Block, first: Reducer, last: Reducer, counts_padding: bool) -> None:
    """The block's own words are where its row-major `Chords` start, and then the quickest."""
    address, size = block.own + 8, size_of(last.source)
    if first.operation.selects and is_float(first.accumulator):
        address += select(_has_negative_zero(block, first), load(block.own, 0), 0)
    own, joins = read(Chords, address), address + bytes_in(Chords)
    planes = tuple(block.planes + block.layout.room * (n * size) for n in range(first.members))
    src, terms = Source(planes, None, block.layout.operands), joins + own.joins * bytes_in(Join)
    for join in each(Join, joins, own.joins):
        for at in counting(0, join.length, last.lanes):
            state = last.partial().merge(last.read(src, at + start) for start in join[1:3])
            for plane, member in zip(planes, state, strict=True):
                store(plane, join.to + at, member)
    for at in counting(0, own.results, last.lanes):
        here, target = last.moved(src, at), block.target(last)
        state = last.fold(0, own.terms, 1, lambda n: last.read(here, load(terms, n)))  # noqa: B023
        divisor = target.operands.per_window
        if counts_padding:  # from which `Reducer` wants the real taps
            padding = (state[-1] * (1 / PADDING_COUNT)).floor()
            state, divisor = (*state[:-1], state[-1] - padding * PADDING_COUNT), divisor - padding
        last.write(target, 0, at, state, divisor)


@kernel
def chords(careful: Arithmetic, quick: Arithmetic | None, counts_padding: bool) -> Body:
    """`quick` has float32 tables, and takes each block that cannot overflow them.

    With `counts_padding`, a mean also divides by the padding, which is not present.
    """

    def run(block: Block) -> None:
        needs_care = word(1) != 0
        if quick:
            _gather(block, quick.first, False)
            needs_care = _may_overflow(block, quick.first)
            with when(~needs_care, likely=True):
                _fold(block, *quick, False)
        with when(needs_care, likely=None):
            _gather(block, careful.first, counts_padding)
            _fold(block, *careful, counts_padding)
        last = careful.last
        block.deliver(last, last.missing.masked and not isinstance(last.operation, Count))

    return walking(run)
