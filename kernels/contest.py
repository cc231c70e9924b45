"""Who leads each lane, as taps come in row-major order.

The first of equal extremes wins, and so does the last NaN. A position is -1
where a window holds nothing.
"""

from typing import Any, NamedTuple

from .reducer import Reducer, Total
from .vector import Lanes, constant, select, store

Best = tuple[Lanes, ...]  # the leading values and their positions


class Contest(NamedTuple):
    r: Reducer
    position: str  # the dtype that positions are tracked in
    gives_values: bool = True
    gives_positions: bool = True

    def opening(self, first: Lanes) -> Best:
        # Without missing data the first tap leads from the start, even if it is -inf.
        position = constant(-1, "int64") if self.r.counts else first
        return self.r.identity()[0], position.to(self.position).splat(self.r.lanes)

    def enter(self, best: Best | None, taps: Total, position: Lanes, inside: Any = None) -> Best:
        """Let a vector of taps challenge the leaders, in the lanes `inside` their window."""
        r, position = self.r, position.to(self.position)
        if best is None and inside is None and not r.counts:
            return taps[0], position.splat(r.lanes)
        leaders, positions = best or self.opening(position)
        values = taps[0] if inside is None else select(inside, taps[0], r.identity()[0])
        wins = r.beats(values, leaders)
        if r.nan_wins:
            wins |= values.isnan()
        if r.counts:
            present = taps[1] != 0 if inside is None else inside & (taps[1] != 0)
            wins = (wins | (positions < 0)) & present
        return select(wins, values, leaders), select(wins, position, positions)

    def write(self, job: Any, to: Lanes, best: Best, shift: Any = 0, filled: Any = None) -> None:
        leaders, positions = best
        if self.r.counts:
            filled = positions >= 0
        positions += shift
        if filled is not None:
            positions = select(filled, positions, -1)
        if self.gives_positions:
            store(job.dst2, to, positions.to(self.r.companion), job.dst_end)
        if self.gives_values:
            self.r.deliver(job, to, leaders, (positions >= 0).to("uint8"))

    def winner(self, best: Best) -> Best:
        """Let the lanes compete. They are in no order, so positions break ties."""
        while best[0].count > 1:
            (old, new), (old_at, new_at) = best[0].halves(), best[1].halves()
            earlier = new_at.bits() < old_at.bits()  # as unsigned, so that -1 loses
            wins = self.r.beats(new, old) | ((new == old) & earlier)
            if self.r.nan_wins:
                wins |= new.isnan() & (~old.isnan() | (new_at > old_at))
            best = select(wins, new, old), select(wins, new_at, old_at)
        return best
