"""Sort the elements of a block. An *item* is 32 bits of an element's key, and then its offset."""

from typing import NamedTuple

from ...reduce.elements import limits, size_of
from ...reduce.reducer import Reducer
from ...vector import (
    Lanes,
    Variable,
    ceil_div,
    clip,
    constant,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    routine,
    select,
    stack_words,
    store,
    vector_of,
    when,
    word,
)
from ..order.keys import key_of
from ..order.statistic import any_nan
from .block import Block

# The bits that a pass of the sort takes. More would not stay in the first cache.
LEAST_DIGIT, MOST_DIGIT = 8, 12
_OFFSET = 0xFFFF_FFFF


class Sliding(NamedTuple):
    """How windows slide down the outermost pooled axis. Tables are so many bytes from its start."""

    taps: Lanes
    rows: Lanes  # of results
    stride: Lanes  # the slides from one to the next
    pitch: Lanes  # of a slide
    width: Lanes  # the offsets that the columns of results span
    halvings: Lanes  # of the bins, to find the first row's pivots
    column_count: Lanes
    columns: Lanes  # each one's offset, and for a quantile its coordinates on the later axes
    run_count: Lanes
    runs: Lanes
    abreast: Lanes  # in groups of so many, they lie side by side
    box_count: Lanes
    # They cover the window: a first tap and a length for each axis. Or else its bands, or its taps.
    boxes: Lanes
    pitches: Lanes  # of the axes
    shares: Lanes  # each layer's quantile


class Run(NamedTuple):
    """Taps one below the other, by the offsets of the first and of the one after the last."""

    top: Lanes
    bottom: Lanes


def _bit_length(number: Lanes) -> Lanes:
    return word(64) - word(number).leading_zeros()


@routine
def _radix_sort(items: Lanes, spare: Lanes, count: Lanes, bits: Lanes) -> Lanes:
    """By the lowest `bits` of the keys. Return which of the two arrays they end up in."""
    passes = ceil_div(bits, clip(_bit_length(count) - 2, LEAST_DIGIT, MOST_DIGIT))
    width, starts = ceil_div(bits, maximum(passes, 1)), stack_words(1 << MOST_DIGIT - 1)
    source, digits = Variable(items), word(1) << width
    for shift in counting(32, bits + 32, width):
        here, there, total = source.get(), items + spare - source.get(), Variable(constant(0, "u4"))
        for digit in counting(0, digits, 16):
            store(starts, opaque(digit), constant(0, "u4", 16))
        for index in counting(0, count):
            digit = (load(here, index) >> shift) & (digits - 1)
            store(starts, digit, load(starts, digit, "u4") + 1)
        for digit in counting(0, digits):
            total.add(held := load(starts, digit, "u4"))
            store(starts, digit, total.get() - held)
        for index in counting(0, count):
            digit = ((item := load(here, index)) >> shift) & (digits - 1)
            store(there, word(start := load(starts, digit, "u4")), item)
            store(starts, digit, start + 1)
        source.set(there)
    return source.get()


class Ranking(NamedTuple):
    """The elements that are present and not NaN, in rising order."""

    items: Lanes
    length: Lanes
    spare: Lanes  # as large as the items, and free
    has_gaps: Lanes
    has_nan: Lanes

    def offset(self, rank: Lanes) -> Lanes:
        return word(load(self.items, 2 * rank, "uint32"))


def rank_block(r: Reducer, block: Block, marks: str) -> Ranking:
    """The block has planes of values and of their presence, and then room for two arrays of items.

    After those comes a plane of `marks`, which is left with their highest number for an absent
    element, one less for a NaN, and 0 for the others.
    """
    dtype, room, size, lanes = r.accumulator, block.layout.room, block.layout.size, 16
    values, presences = block.planes, block.planes + room * size_of(dtype)
    items = presences + room * size_of(dtype)
    spare, marked, top = items + 8 * room, items + 16 * room, limits(marks)[1]
    keys = f"int{8 * size_of(dtype)}"
    hi, lo = (Variable(constant(end, keys, lanes)) for end in limits(keys))
    gaps, nans = (Variable(constant(False, bool, lanes)) for _ in range(2))
    lane = vector_of(range(lanes), "int32")
    for at in counting(0, size, lanes):
        taps, is_inside = load(values, at, dtype, lanes), lane < size - at
        is_absent = (load(presences, at, dtype, lanes) == 0) & is_inside
        is_nan = any_nan(r, [taps]) & is_inside
        is_ranked = is_inside & ~(is_absent | is_nan)
        lo.set(select(is_ranked, minimum(key_of(taps), lo.get()), lo.get()))
        hi.set(select(is_ranked, maximum(key_of(taps), hi.get()), hi.get()))
        gaps.set(gaps.get() | is_absent)
        nans.set(nans.get() | is_nan)
        store(marked, at, select(is_ranked, constant(0, marks), constant(top, marks) - is_nan))
    least, most = lo.get().across(minimum).first(), hi.get().across(maximum).first()
    bits, count = _bit_length((most - least).bits()), Variable(size)

    def keyed(taps: Lanes, shift: int) -> Lanes:
        return (key_of(taps) - least).bits().to("int64") >> shift << 32

    for at in counting(0, size, lanes):
        store(items, at, keyed(load(values, at, dtype, lanes), 0) | (lane + at))
    with when((gaps.get() | nans.get()).any(), likely=None):
        count.set(0)
        for at in counting(0, size):
            store(items, count.get(), load(items, at))
            count.add(load(marked, at, marks) == 0)
    ordered = _radix_sort(items, spare, count.get(), minimum(bits, 32))
    if size_of(dtype) == 8:
        for index in counting(0, select(bits > 32, count.get(), 0)):
            at = load(ordered, index) & _OFFSET
            store(ordered, index, keyed(load(values, at, dtype), 32) | at)
        ordered = _radix_sort(ordered, items + spare - ordered, count.get(), maximum(bits - 32, 0))
    return Ranking(
        ordered, count.get(), items + spare - ordered, gaps.get().any(), nans.get().any()
    )
