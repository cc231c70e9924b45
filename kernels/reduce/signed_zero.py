"""Detect +0.0/-0.0 ties, the only equal values with different bits."""

import functools

import numpy as np

from ..runtime.records import SAW_NEGATIVE_ZERO, SAW_POSITIVE_ZERO
from ..target import VECTOR_BYTES
from ..vector import Lanes, Variable, constant, load, minimum, store, when
from .elements import size_of
from .operations import State
from .reducer import Reducer


class ZeroWatch:
    """Tells the walker of zeros among the partial extremes, if the reducer asks for that.

    Partial extremes that meet out of row-major order may pick the wrong one of +0.0 and -0.0.
    Their bits are the lowest unsigned and the lowest signed integer, so a minimum finds each.
    """

    def __init__(self, r: Reducer) -> None:
        size = size_of(r.accumulator)
        self._lowest = {
            bit: Variable(constant(1, f"{kind}{size}", VECTOR_BYTES // size))
            for bit, kind in ((SAW_NEGATIVE_ZERO, "i"), (SAW_POSITIVE_ZERO, "u"))
            if r.watched_zeros & bit
        }

    def add(self, *states: State) -> None:
        for lowest in self._lowest.values():
            before = lowest.get()
            least = functools.reduce(minimum, (state[0].view(before.dtype) for state in states))
            lowest.set(minimum(before, least.across(minimum, before.count)))

    def report(self, zero_flags: Lanes) -> None:
        for bit, lowest in self._lowest.items():
            with when((lowest.get() == np.iinfo(lowest.get().dtype).min).any()):
                store(zero_flags, 0, load(zero_flags) | bit)
