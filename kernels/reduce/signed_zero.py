"""Detect +0.0/-0.0 ties, the only equal values with different bits."""

import functools

import numpy as np

from ..target import VECTOR_BYTES
from ..vector import Lanes, Variable, constant, minimum, store, when, word
from .elements import size_of
from .operations import State
from .reducer import Reducer


class ZeroWatch:
    """Marks the tile as doubtful if a partial extreme is -0.0, and the reducer asks for that.

    Partial extremes that meet out of row-major order may pick the wrong one of
    +0.0 and -0.0. The sign bit alone is the lowest integer, so a minimum finds it.
    """

    def __init__(self, r: Reducer) -> None:
        size = size_of(r.accumulator)
        self._blank = constant(0, f"i{size}", VECTOR_BYTES // size)
        self._lowest = Variable(self._blank) if r.watches_zeros else None

    def add(self, *states: State) -> None:
        if self._lowest:
            lowest = functools.reduce(minimum, (s[0].view(self._blank.dtype) for s in states))
            self._lowest.set(minimum(self._lowest.get(), lowest.across(minimum, self._blank.count)))

    def report(self, doubt: Lanes) -> None:
        if self._lowest:
            with when((self._lowest.get() == np.iinfo(self._blank.dtype).min).any()):
                store(doubt, 0, word(1))
