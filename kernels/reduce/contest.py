"""Who leads each lane, as taps come in row-major order.

The first of equal extremes wins, and so does the last NaN. A position is -1
where a window holds nothing.
"""

import math
from typing import NamedTuple

from ..vector import Lanes, select, store, word
from .elements import decoded, lanes_of
from .operations import Extreme, State
from .reducer import Reducer, Target

Best = tuple[Lanes, ...]  # the leading values and their positions, or nothing yet


class Contest(NamedTuple):
    r: Reducer
    position: str  # the dtype that positions are tracked in
    gives_values: bool = True
    gives_positions: bool = True

    @classmethod
    def for_maxima(cls, element: str, companion: str, position: str = "int32") -> "Contest":
        """Among floats that are all present, a register at a time."""
        maximum, lanes = Extreme(True, -math.inf, keeps_nan=True), lanes_of(element)
        r = Reducer(maximum, element, decoded(element), element, lanes, companion=companion)
        return cls(r, position)

    @property
    def _extreme(self) -> Extreme:
        assert isinstance(self.r.operation, Extreme)
        return self.r.operation

    def opening(self, first: Lanes) -> Best:
        # Without missing data the first tap leads from the start, even if it is -inf.
        position = word(-1) if self.r.counts else first
        return self.r.identity()[0], position.to(self.position).splat(self.r.lanes)

    def enter(self, best: Best, taps: State, position: Lanes, inside: Lanes | None = None) -> Best:
        """Let a vector of taps challenge the leaders, in the lanes `inside` their window."""
        r, position = self.r, position.to(self.position)
        if not best and inside is None and not r.counts:
            return taps[0], position.splat(r.lanes)
        leaders, positions = best or self.opening(position)
        values = taps[0] if inside is None else select(inside, taps[0], r.identity()[0])
        wins = self._extreme.beats(values, leaders)
        if self._extreme.keeps_nan:
            wins |= values.isnan()
        if r.counts:
            present = taps[1] != 0 if inside is None else inside & (taps[1] != 0)
            wins = (wins | (positions < 0)) & present
        return select(wins, values, leaders), select(wins, position, positions)

    def write(
        self,
        dst: Target,
        to: Lanes,
        best: Best,
        shift: Lanes | int = 0,
        filled: Lanes | None = None,
    ) -> None:
        leaders, positions = best
        if self.r.counts:
            filled = positions >= 0
        positions += shift
        if filled is not None:
            positions = select(filled, positions, -1)
        if self.gives_positions:
            store(dst.arrays[1], to, positions.to(self.r.companion), dst.end)
        if self.gives_values:
            self.r.write_ahead(dst, to, leaders.count)
            self.r.deliver(dst, to, leaders, positions >= 0)

    def winner(self, best: Best) -> Best:
        """Let the lanes compete. They are in no order, so positions break ties."""
        while best[0].count > 1:
            (old, new), (old_at, new_at) = best[0].halves(), best[1].halves()
            earlier = new_at.bits() < old_at.bits()  # as unsigned, so that -1 loses
            wins = self._extreme.beats(new, old) | ((new == old) & earlier)
            if self._extreme.keeps_nan:
                wins |= new.isnan() & (~old.isnan() | (new_at > old_at))
            best = select(wins, new, old), select(wins, new_at, old_at)
        return best
