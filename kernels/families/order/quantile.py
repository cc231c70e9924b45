"""The quantiles of a vector of windows: by a sorting network, or by bisection of their values."""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ...reduce.elements import encode, is_float, limits, size_of
from ...reduce.reducer import Reducer
from ...runtime.records import Operands
from ...vector import (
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
    word,
)
from .keys import key_of, midway, value_of
from .network import median_of_nine, sort
from .statistic import TAPS_PER_TURN, Found, Held, Statistic, any_nan

Method = Literal["median", "linear", "midpoint", "lower", "higher", "nearest"]
AVERAGING = ("median", "linear", "midpoint")  # the others pick an element

# The taps that are counted in lanes as narrow as a byte, before the count is widened.
_BRIEF_COUNT = 31 * TAPS_PER_TURN


class Ranks(NamedTuple):
    """Where a quantile lies among sorted values: between two that are the same or adjacent."""

    lower: Lanes
    upper: Lanes
    fraction: Lanes | None = None


@dataclass(frozen=True)
class Quantile(Statistic):
    method: Method

    def ranks(self, count: Lanes, operands: Operands) -> Ranks:
        last = maximum(count, 1) - 1
        if self.method == "median":
            return Ranks(last >> 1, count >> 1)
        place = last.to("float64") * operands.quantile
        rounded = {"lower": place.floor, "higher": place.ceil, "nearest": place.rint}
        lower, upper = (rounded.get(self.method, end)() for end in (place.floor, place.ceil))
        return Ranks(
            encode(lower, count.dtype.name), encode(upper, count.dtype.name), place - lower
        )

    def found(
        self, r: Reducer, lower: Lanes, upper: Lanes, ranks: Ranks, count: Lanes, has_nan: Lanes
    ) -> Found:
        """From the values at the two ranks."""
        if self.method not in AVERAGING or lower is upper:
            return Found(lower, count, has_nan)
        is_linear, is_long = self.method == "linear", r.source.endswith("int64")
        is_single = size_of(r.sink) <= 4 and (size_of(r.source) <= 2 or r.source == "float32")
        a, b = (end.to("float32" if is_single > is_linear else "float64") for end in (lower, upper))
        if is_linear:
            assert ranks.fraction is not None
            real = _interpolated(a, b, ranks.fraction)
        else:
            real = select(a == b, a, a * 0.5 + b * 0.5)
        if not is_long and (is_linear or is_float(r.sink)):
            return Found(real, count, has_nan)

        # In integers: the floor, and what is left over, in units of one over their range.
        half = 1 << (8 * lower.dtype.itemsize - 1)
        floor, rest = midway(lower, upper), (lower ^ upper).bits() * half
        if is_linear:
            assert ranks.fraction is not None
            whole, rest = _product((upper - lower).bits(), ranks.fraction)
            floor = lower + whole
        is_small = maximum(abs(a), abs(b)) < 2.0**51  # so that floats do, and give NumPy's bits
        if is_float(r.sink):
            exact = floor.to("float64") + rest.to("float64") * 2.0**-64
            return Found(select(is_small, real, exact), count, has_nan)
        went_up = rest > -(floor.bits() & 1) + half  # half to even
        if not is_linear:
            return Found(floor + went_up, count, has_nan, went_up)
        rounded = select(is_small, encode(real, r.source), floor + went_up)
        return Found(rounded, count, has_nan, select(is_small, real.rint() > real, went_up))

    def of_few(
        self, r: Reducer, values: list[Lanes], present: list[Lanes] | None, operands: Operands
    ) -> Found:
        counter, has_nan = f"i{values[0].dtype.itemsize}", any_nan(r, values)
        ordered, middle = sort(values), len(values) // 2
        if present is None:
            ranks = self.ranks(count := constant(len(values), counter), operands)
            if self.method == "median":
                ordered[middle] = median_of_nine(values) if len(values) == 9 else ordered[middle]
                return self.found(r, ordered[-middle - 1], ordered[middle], ranks, count, has_nan)
            held, dtype = stack_words(len(values) * r.lanes), values[0].dtype
            for rank, vector in enumerate(ordered):
                store(held, rank * r.lanes, vector)
            lower, upper = (load(held, word(rank) * r.lanes, dtype, r.lanes) for rank in ranks[:2])
            return self.found(r, lower, upper, ranks, count, has_nan)
        count = functools.reduce(operator.add, (mask.to(counter) for mask in present))
        # With fewer elements a median's rank can only fall.
        ranks = self.ranks(count, operands)
        ordered = ordered[: middle + 1] if self.method == "median" else ordered

        def at(rank: Lanes) -> Lanes:
            chosen = ordered[0]
            for index, vector in enumerate(ordered[1:], 1):
                chosen = select(rank >= index, vector, chosen)
            return chosen

        return self.found(r, at(ranks.lower), at(ranks.upper), ranks, count, has_nan)

    def of_many(self, held: Held, operands: Operands) -> Found:
        search = _Bisection(held)
        count = search.within.get()
        ranks = self.ranks(count, operands)
        search.close_in_on(ranks.lower)
        lower, following = search.around_top()
        upper = select(ranks.upper < search.within.get(), lower, following)
        ends = (value_of(key, held.r.accumulator) for key in (lower, upper))
        return self.found(held.r, next(ends), next(ends), ranks, count, search.has_nan.get())


def _interpolated(a: Lanes, b: Lanes, fraction: Lanes) -> Lanes:
    """From the nearer end, as NumPy does. Ends that are too far apart to subtract are weighed."""
    gap, rest = b - a, -fraction + 1
    near = select(fraction < 0.5, a + gap * fraction, b - gap * rest)
    return select(a == b, a, select(gap < math.inf, near, a * rest + b * fraction))


def _product(gap: Lanes, fraction: Lanes) -> tuple[Lanes, Lanes]:
    """The upper and the lower 64 bits of ``gap * fraction * 2**64``, from their halves."""
    half, scaled = 0xFFFF_FFFF, fraction * 2.0**32
    high, low = (
        encode(part.floor(), "uint64") for part in (scaled, (scaled - scaled.floor()) * 2.0**32)
    )
    lowest = (gap & half) * low
    middle = (gap >> 32) * low + (lowest >> 32)
    across = (gap & half) * high + (middle & half)
    return (gap >> 32) * high + (middle >> 32) + (across >> 32), across << 32 | lowest & half


class _Bisection:
    """A range of keys for each lane. It turns the held values into keys."""

    def __init__(self, held: Held) -> None:
        r, self._held, self._key = held.r, held, f"int{8 * size_of(held.r.accumulator)}"
        self._least, self._most = (constant(end, self._key, r.lanes) for end in limits(self._key))
        self.lo, self.hi = Variable(self._most), Variable(self._least)
        # The taps that are at most `hi`.
        self.within = Variable(self._count(lambda tap: held[tap][1] != 0))
        self.has_nan = Variable(constant(False, bool, r.lanes))
        for tap in counting(0, held.count.get()):
            values, presence = held[tap]
            keys, is_present = select(presence != 0, key_of(values), self._most), presence != 0
            held[tap] = (keys,)
            self.lo.set(minimum(self.lo.get(), keys))
            self.hi.set(maximum(self.hi.get(), select(is_present, keys, self._least)))
            self.has_nan.set(self.has_nan.get() | any_nan(r, [values]))

    def _keys(self, tap: Lanes) -> Lanes:
        return self._held[tap][0].view(self._key)

    def _count(self, counts: Callable[[Lanes], Lanes]) -> Lanes:
        taps, lanes = self._held.count.get(), self._held.r.lanes
        total = Variable(constant(0, "int32", lanes))
        for first in counting(0, taps, _BRIEF_COUNT):
            partial = Variable(constant(0, self._key, lanes))
            for tap in counting(first, minimum(first + _BRIEF_COUNT, taps), TAPS_PER_TURN):
                for later in range(TAPS_PER_TURN):
                    partial.set(select(counts(tap + later), partial.get() + 1, partial.get()))
            total.add(partial.get())
        return total.get()

    def close_in_on(self, rank: Lanes) -> None:
        """Lower `hi` until the largest key that does not exceed it is the one of this rank."""
        lo, hi, within = self.lo, self.hi, self.within
        with as_long_as(lambda: ((lo.get() < hi.get()) & (within.get() > rank + 1)).any()):
            pivot, is_open = midway(lo.get(), hi.get()), lo.get() < hi.get()
            count = -self._count(lambda tap: self._keys(tap) > pivot) + self._held.count.get()
            is_high = is_open & (count > rank)
            hi.set(select(is_high, pivot, hi.get()))
            within.set(select(is_high, count, within.get()))
            lo.set(select(is_open & ~is_high, pivot + 1, lo.get()))

    def around_top(self) -> tuple[Lanes, Lanes]:
        """The largest key that does not exceed `hi`, and the least that does."""
        under, over = Variable(self._least), Variable(self._most)
        for tap in counting(0, self._held.count.get()):
            keys = self._keys(tap)
            is_over = keys > self.hi.get()
            under.set(select(is_over, under.get(), maximum(under.get(), keys)))
            over.set(select(is_over, minimum(over.get(), keys), over.get()))
        return under.get(), over.get()
