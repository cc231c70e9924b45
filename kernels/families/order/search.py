"""Find a rank in a long window by counting how many of its taps lie below one pivot after another.

A pass also finds the taps on either side of its pivot, so the range that holds the rank ends on
taps. The first pivot is the last window's result.
"""

import operator
from collections.abc import Iterator

from ...loops.job import open_job
from ...loops.taps import TapLoop
from ...reduce.elements import encode, limits, size_of
from ...reduce.reducer import Reducer, Source
from ...runtime.jit import Code, kernel
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    as_long_as,
    ceil_div,
    constant,
    counting,
    maximum,
    minimum,
    select,
    variables,
    vector_of,
    word,
)
from ..family import Family
from ..spec import Spec, StageSpec, most_taps
from ..variants import looping_a
from .across import (
    SORTED_TAPS,
    OrderRow,
    OrderTransposed,
)
from .costs import COPY_COST, PASS_COST, VECTOR_COST, bisection_cost, value_lanes
from .keys import key_of, midway, value_of
from .quantile import Quantile, Ranks
from .statistic import any_nan
from .window import LongWindow, long_windows

Loads = Iterator[tuple[Source, Lanes, Lanes]]


class Comb:
    """Which lanes of a load are taps, if these lie `step` apart."""

    def __init__(self, r: Reducer, step: Lanes, is_adjacent: bool) -> None:
        self._r, self.lane = r, vector_of(range(r.lanes), f"i{max(size_of(r.accumulator), 2)}")
        step = word(1) if is_adjacent else step
        self.teeth = self.lane % minimum(step, r.lanes) == 0
        self.advance, self.step = ceil_div(word(r.lanes), step) * step, step

    def loads(self, inner: Source, checked: Source, line: Lanes, start: Lanes, end: Lanes) -> Loads:
        """Where to read a line's taps, and which lanes they are. `inner` starts at the line."""
        at = Variable(start)
        with as_long_as(lambda: at.get() + self._r.lanes <= end):
            yield inner, at.get(), self.teeth
            at.add(self.advance)
        for rest in counting(at.get(), end, self.advance):
            yield checked, line + rest, self.teeth & (self.lane < end - rest)

    def values(self, loads: Loads) -> Iterator[tuple[Lanes, Lanes]]:
        """Each with a mask of those that are present."""
        for source, at, is_tap in loads:
            values, presence = self._r.read(source, at)
            yield values, (presence != 0) & is_tap

    def vectors(self, window: LongWindow) -> Iterator[tuple[Lanes, Lanes]]:
        src, ends = window.job.src, (window.start, window.stop - self.step + 1)
        for line in window.lines():
            yield from self.values(self.loads(self._r.moved(src, line), src, line, *ends))


class Split:
    """The taps on either side of a pivot."""

    def __init__(self, r: Reducer, pivot: Lanes) -> None:
        ends = [constant(end, r.accumulator, r.lanes) for end in limits(r.accumulator)]
        self._pivot, (self._under, self._over, self.count) = pivot, variables(*ends, 0)

    def add(self, values: Lanes, is_present: Lanes) -> None:
        is_over, under, over = values > self._pivot, self._under.get(), self._over.get()
        self._under.set(select(is_present & ~is_over, maximum(under, values), under))
        self._over.set(select(is_present & is_over, minimum(over, values), over))
        self.count.add((is_present & ~is_over).population())

    def outcome(self) -> tuple[Lanes, Lanes, Lanes]:
        """The nearest tap on each side, and how many lie on the lower one."""
        under, over = self._under.get().across(maximum), self._over.get().across(minimum)
        return under.first(), over.first(), self.count.get()


class Range:
    """The values from `lo` to `hi`, which have the ranks from `first` to before `stop`."""

    def __init__(self, lo: Lanes, hi: Lanes, count: Lanes, rank: Lanes) -> None:
        highest = constant(limits(lo.dtype.name)[1], lo.dtype)
        self.all, self._rank = Variables((lo, hi, highest, 0, count, 0)), rank
        self.lo, self.hi, self.following, self.first, self.stop, self._setbacks = self.all.members

    def is_open(self) -> Lanes:
        return (self.stop.get() > self._rank + 1) & (self.lo.get() < self.hi.get())

    def narrow(self, under: Lanes, over: Lanes, count: Lanes) -> None:
        is_high, before = count > self._rank, self.stop.get() - self.first.get()
        for end, value in ((self.hi, under), (self.following, over), (self.stop, count)):
            end.set(select(is_high, value, end.get()))
        for end, value in ((self.lo, over), (self.first, count)):
            end.set(select(is_high, end.get(), value))
        is_setback = 2 * (self.stop.get() - self.first.get()) > before
        self._setbacks.set(select(is_setback, self._setbacks.get() + 1, 0))

    def pivot(self) -> Lanes:
        """At least `lo`, and below `hi`: where the rank would lie among evenly spread values."""
        lo, hi, dtype = self.lo.get(), self.hi.get(), self.lo.get().dtype.name
        ahead, size = self._rank + 1 - self.first.get(), self.stop.get() - self.first.get()
        share = (ahead.to("float64") - 0.5) / (size - 1)
        if lo.dtype.kind == "f":
            guess, hi = lo + (hi - lo) * share, select(hi != 0, hi, -0.0)
        else:
            guess = lo + encode(minimum(share * (hi - lo).bits(), 2.0**50), "int64")
        # Halving the keys now and then bounds the passes, however the values are spread.
        halfway = value_of(midway(key_of(lo), key_of(hi)), dtype)
        guess, last = select(self._setbacks.get() >= 2, halfway, guess), key_of(hi) - 1
        guess = select(ahead == 1, lo, select(ahead == size - 1, hi, guess))
        return maximum(minimum(guess, value_of(last, dtype)), lo)

    def ends(self, ranks: Ranks) -> tuple[Lanes, Lanes]:
        """The values at these ranks, once it is closed."""
        lower = self.hi.get()
        return lower, select(ranks.upper < self.stop.get(), lower, self.following.get())


class Survey:
    """What is known of a window: a split of it, its count, and bounds on its values."""

    def __init__(self, r: Reducer) -> None:
        self._r, zero = r, constant(0, r.accumulator)
        self.all = Variables((zero, zero, 0, 0, zero, zero, constant(False, bool)))
        self.under, self.over, self.up_to, self.count, *bounds, self.has_nan = self.all.members
        self.lo, self.hi = bounds

    def join(self, *other: Lanes) -> None:
        """Take in the survey of another part of the window, around the same pivot."""
        ways = maximum, minimum, operator.add, operator.add, minimum, maximum, operator.or_
        self.all.set(tuple(map(lambda way, a, b: way(a, b), ways, self.all.get(), other)))

    def take(self, vectors: Iterator[tuple[Lanes, Lanes]]) -> None:
        r, (lowest, highest) = self._r, limits(self._r.accumulator)
        split, nans = Split(r, self.under.get()), Variable(constant(False, bool, r.lanes))
        lo, hi = (Variable(constant(end, r.accumulator, r.lanes)) for end in (highest, lowest))
        self.count.set(0)
        for values, is_present in vectors:
            split.add(values, is_present)
            self.count.add(is_present.population())
            lo.set(select(is_present, minimum(values, lo.get()), lo.get()))
            hi.set(select(is_present, maximum(values, hi.get()), hi.get()))
            nans.set(nans.get() | (any_nan(r, [values]) & is_present))
        self.keep(*split.outcome())
        self.lo.set(lo.get().across(minimum).first())
        self.hi.set(hi.get().across(maximum).first())
        self.has_nan.set(nans.get().any())

    def keep(self, under: Lanes, over: Lanes, up_to: Lanes) -> None:
        for variable, value in ((self.under, under), (self.over, over), (self.up_to, up_to)):
            variable.set(value)


@kernel
def rank_search(r: Reducer, a_axis: TapLoop, is_adjacent: bool) -> Body:
    quantile, one = r.operation, r.with_lanes(0)
    assert isinstance(quantile, Quantile)

    def take(window: LongWindow, comb: Comb, survey: Survey) -> None:
        survey.take(comb.vectors(window))
        count, has_nan = survey.count.get(), survey.has_nan.get()
        ranks = quantile.ranks(count, window.job.stage.operands)
        bracket = Range(survey.lo.get(), survey.hi.get(), count, ranks.lower)
        bracket.narrow(survey.under.get(), survey.over.get(), survey.up_to.get())
        with as_long_as(lambda: bracket.is_open() & ~has_nan):
            split = Split(r, bracket.pivot())
            for values, is_present in comb.vectors(window):
                split.add(values, is_present)
            bracket.narrow(*split.outcome())
        survey.keep(bracket.hi.get(), bracket.following.get(), bracket.stop.get())
        found = quantile.found(one, *bracket.ends(ranks), ranks, count, has_nan)
        found.write(one, window.job.dst, window.to)

    def run(stage: Lanes, tile: Lanes) -> None:
        job, survey = open_job(r, stage, tile), Survey(r)
        comb = Comb(r, job.stage.w_step, is_adjacent)
        for window in long_windows(r, a_axis, job):
            take(window, comb, survey)

    return run


class RankSearch(Family):
    name, lanes_along, has_general_form = "rank_search", "window", True

    def suits(self, spec: Spec) -> bool:
        if not OrderTransposed().can(spec):
            return True
        w, lanes, lines = spec.last, value_lanes(spec), most_taps(spec.leading)
        if spec.general or spec.taps <= SORTED_TAPS or spec.channels * w.dilation >= lanes:
            return False
        passes = 7 if w.overlap < 8 else 4
        vectors = lines * ceil_div(w.longest, ceil_div(lanes, spec.channels * w.dilation))
        across = spec.taps * (bisection_cost(spec) + (0 if OrderRow().can(spec) else COPY_COST))
        return passes * (vectors * VECTOR_COST + PASS_COST) < across

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return rank_search(r, looping_a(stage), stage.run * stage.own.dilation == 1)
