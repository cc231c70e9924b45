"""The modes of a vector of windows, by comparing every tap with those before it.

That gives a tap the count that its value has reached so far, which settles both kinds of tie.
"""

from dataclasses import dataclass

from ...reduce.elements import size_of
from ...reduce.reducer import Reducer
from ...runtime.records import Operands
from ...vector import Lanes, Variable, Variables, constant, counting, select, word
from .statistic import TAPS_PER_TURN, Found, Held, Statistic, any_nan

# Counts are kept in lanes as narrow as the values.
MOST_TAPS = 252

# A value, and its count.
Leader = tuple[Lanes, ...]


@dataclass(frozen=True)
class Mode(Statistic):
    prefers_first: bool  # of tied values, the first to reach their count; or else the smallest
    tap_order: tuple[int, ...] = ()  # which of the taps as they come is first, second, and so on

    def _ordered(self, taps: list[Lanes]) -> list[Lanes]:
        return [taps[tap] for tap in self.tap_order] or taps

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
        r = held.r
        for tap, state in enumerate([held[tap] for tap in self.tap_order]):
            held[word(tap)] = state
        zero = constant(0, f"u{size_of(r.accumulator)}", r.lanes)
        leader, present = Variables((r.identity()[0], zero)), Variable(zero)
        has_nan = Variable(constant(False, bool, r.lanes))

        def ballot(tap: Lanes) -> tuple[Lanes, Lanes]:
            values, presence = held[tap]
            return values, presence.bits()

        for first in counting(0, held.count.get(), TAPS_PER_TURN):
            values = [held[first + later][0] for later in range(TAPS_PER_TURN)]
            votes = [(held[first + later][1] != 0).to(zero.dtype) for later in range(len(values))]
            counts = Variables(tuple(votes))
            for earlier, vote in map(ballot, counting(0, first)):
                pairs = zip(values, counts.get(), strict=True)
                counts.set(tuple(select(earlier == value, n + vote, n) for value, n in pairs))
            for later, (value, count) in enumerate(zip(values, counts.get(), strict=True)):
                for earlier, vote in zip(values[:later], votes, strict=False):
                    count = select(earlier == value, count + vote, count)
                leader.set(self._challenged(leader.get(), value, count))
                held[first + later] = value, votes[later]
                present.add(votes[later])
            has_nan.set(has_nan.get() | any_nan(r, values))
        return Found(leader.get()[0], present.get(), has_nan.get())
