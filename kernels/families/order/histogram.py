"""Slide a histogram of bytes along a row, and step from one window's rank to the next (Huang)."""

from ...loops.job import open_job
from ...loops.taps import TapLoop
from ...reduce.elements import size_of
from ...reduce.reducer import Reducer
from ...runtime.jit import Code, kernel
from ...vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    constant,
    load,
    stack_words,
    store,
    variables,
    when,
    word,
)
from ..family import Family
from ..spec import Spec, StageSpec
from ..variants import looping_a
from .costs import COUNT_COST, PASS_COST, bisection_cost
from .quantile import Quantile
from .window import LongWindow, long_windows

_BINS = 256


class _Histogram:
    def __init__(self, r: Reducer) -> None:
        self._r, self._bins = r, stack_words(_BINS)
        self._zero = _BINS // 2 if r.accumulator == "int8" else 0
        # `_below` taps lie in the bins before `_bin`.
        self.count, self._bin, self._below = variables(0, 0, 0)

    def clear(self) -> None:
        store(self._bins, 0, constant(0, "int64", _BINS))
        self.count.set(0)
        self._below.set(0)

    def add(self, window: LongWindow, start: Lanes, stop: Lanes, amount: int) -> None:
        for value, presence in window.columns(start, stop):
            index, change = word(value) + self._zero, word(presence) * amount
            store(self._bins, index, load(self._bins, index) + change)
            self.count.add(change)
            self._below.add(word(index < self._bin.get()) * change)

    def value_at(self, rank: Lanes) -> Lanes:
        at, below = self._bin, self._below
        with when(self.count.get() > 0, likely=True):
            with as_long_as(lambda: below.get() > rank):
                at.add(-1)
                below.add(-load(self._bins, at.get()))
            with as_long_as(lambda: below.get() + load(self._bins, at.get()) <= rank):
                below.add(load(self._bins, at.get()))
                at.add(1)
        return (at.get() - self._zero).to(self._r.accumulator)


@kernel
def histogram(r: Reducer, a_axis: TapLoop) -> Body:
    """`r` has one lane, and taps are adjacent pixels."""
    quantile, one = r.operation, r.with_lanes(0)
    assert isinstance(quantile, Quantile)

    def run(stage: Lanes, tile: Lanes) -> None:
        job, bins = open_job(r, stage, tile), _Histogram(r)
        for window in long_windows(r, a_axis, job):
            entering = Variable(window.last_stop)
            with when(~window.overlaps, likely=None):
                bins.clear()
                entering.set(window.start)
            with when(window.overlaps, likely=None):
                bins.add(window, window.last_start, window.start, -1)
            bins.add(window, entering.get(), window.stop, 1)
            count = bins.count.get()
            ranks = quantile.ranks(count, job.stage.operands)
            lower, upper = bins.value_at(ranks.lower), bins.value_at(ranks.upper)
            found = quantile.found(one, lower, upper, ranks, count, constant(False, bool))
            found.write(one, job.dst, window.to)

    return run


class Histogram(Family):
    name, kinds, lanes_along = "histogram", ("quantile",), "window"

    def can(self, spec: Spec) -> bool:
        return size_of(spec.source) == 1 and spec.last.dilation == 1

    def suits(self, spec: Spec) -> bool:
        changing = 2 * spec.taps / max(spec.last.overlap, 2)
        return changing * COUNT_COST + PASS_COST < spec.taps * bisection_cost(spec)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return 1

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return histogram(r, looping_a(stage))
