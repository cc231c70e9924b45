"""The modes of a vector of windows, by comparing every tap with those before it.

That gives a tap the count that its value has reached so far, which settles both kinds of tie.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ...reduce.elements import encode, size_of
from ...reduce.reducer import Reducer
from ...runtime.records import Operands
from ...vector import (
    Lanes,
    Variable,
    Variables,
    constant,
    counting,
    load,
    select,
    stack_words,
    store,
    word,
)
from .statistic import TAPS_PER_TURN, Found, Held, Statistic, any_nan

# Counts are kept in lanes as narrow as the values.
MOST_TAPS = 252
# The most taps that get unrolled code, which grows faster than they do.
COMPARED_TAPS = 16
# For each axis of a window whose taps do not come in row-major order: its taps, and how many come
# from one to the next. As an operand, each number is a byte.
TapSteps = tuple[tuple[int, int], ...]
TRANSPOSED_AXES = 3

# A value, and its count.
Leader = tuple[Lanes, ...]


def packed(steps: TapSteps) -> int:
    padded = [(1, 0)] * (TRANSPOSED_AXES - len(steps)) + list(steps)
    return int.from_bytes(bytes(itertools.chain(*padded)), "little")


def _listed(operands: Operands, count: Lanes) -> Lanes:
    """A table of where each tap is held."""
    table, listed = stack_words(MOST_TAPS), Variable(0)
    steps = encode(operands.tap_steps, "int64")

    def starts(axis: int) -> Iterator[Lanes]:
        taps, step = (steps >> 8 * (2 * axis + byte) & 255 for byte in range(2))
        for start in starts(axis - 1) if axis else [word(0)]:
            yield from (start + tap * step for tap in counting(0, taps))

    for start in starts(TRANSPOSED_AXES - 1):
        store(table, listed.get(), start)
        listed.add(1)
    for absent in counting(listed.get(), count):
        store(table, absent, absent)
    return table


@dataclass(frozen=True)
class Mode(Statistic):
    prefers_first: bool  # of tied values, the first to reach their count; or else the smallest
    tap_steps: TapSteps | None = ()  # empty if they come in order; None if only operands tell

    def _ordered(self, taps: list[Lanes]) -> list[Lanes]:
        axes = (range(0, count * step, step) for count, step in self.tap_steps or ())
        return [taps[sum(at)] for at in itertools.product(*axes)] if self.tap_steps else taps

    def _challenged(self, leader: Leader, value: Lanes, count: Lanes) -> Leader:
        best, most = leader
        wins = count > most
        if not self.prefers_first:
            wins |= (count == most) & (value < best)
        return select(wins, value, best), select(wins, count, most)

    def of_few(
        self, r: Reducer, values: list[Lanes], present: list[Lanes] | None, operands: Operands
    ) -> Found:
        zero = constant(0, f"i{size_of(r.accumulator)}", r.lanes)
        votes = [mask.to(zero.dtype) for mask in present] if present else [zero + 1] * len(values)
        values, votes = self._ordered(values), self._ordered(votes)
        leader: Leader = values[0], votes[0]
        for tap, value in enumerate(values[1:], 1):
            count = votes[tap]
            for earlier, vote in zip(values[:tap], votes, strict=False):
                count = select(earlier == value, count + vote, count)
            leader = self._challenged(leader, value, count)
        return Found(leader[0], sum(votes, zero), any_nan(r, values))

    def of_many(self, held: Held, operands: Operands) -> Found:
        r, table = held.r, None if self.tap_steps == () else _listed(operands, held.count.get())
        zero = constant(0, f"u{size_of(r.accumulator)}", r.lanes)
        leader, present = Variables((r.identity()[0], zero)), Variable(zero)
        has_nan = Variable(constant(False, bool, r.lanes))

        def slot(tap: Lanes) -> Lanes:
            return tap if table is None else load(table, tap)

        def ballot(tap: Lanes) -> tuple[Lanes, Lanes]:
            values, presence = held[slot(tap)]
            return values, presence.bits()

        for first in counting(0, held.count.get(), TAPS_PER_TURN):
            slots = [slot(first + later) for later in range(TAPS_PER_TURN)]
            values = [held[at][0] for at in slots]
            votes = [(held[at][1] != 0).to(zero.dtype) for at in slots]
            counts = Variables(tuple(votes))
            for earlier, vote in map(ballot, counting(0, first)):
                pairs = zip(values, counts.get(), strict=True)
                counts.set(tuple(select(earlier == value, n + vote, n) for value, n in pairs))
            for later, (value, count) in enumerate(zip(values, counts.get(), strict=True)):
                for earlier, vote in zip(values[:later], votes, strict=False):
                    count = select(earlier == value, count + vote, count)
                leader.set(self._challenged(leader.get(), value, count))
                held[slots[later]] = value, votes[later]
                present.add(votes[later])
            has_nan.set(has_nan.get() | any_nan(r, values))
        return Found(leader.get()[0], present.get(), has_nan.get())
