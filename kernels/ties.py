"""Notice the one tie whose winner can be told: +0.0 against -0.0."""

import functools
from typing import Any

import numpy as np

from .elements import size_of
from .records import SAW_NEGATIVE_ZERO
from .reducer import Reducer, Total
from .target import VECTOR_BYTES
from .vector import (
    Lanes,
    Variable,
    constant,
    counting,
    load,
    minimum,
    set_shared_bits,
    store,
    traced,
    when,
)


class ZeroWatch:
    """Marks the tile as doubtful if a partial extreme is -0.0, and the reducer asks for that.

    Partial extremes that meet out of row-major order may pick the wrong one of
    +0.0 and -0.0. The sign bit alone is the lowest integer, so a minimum finds it.
    """

    def __init__(self, r: Reducer) -> None:
        size = size_of(r.accumulator)
        self._blank = constant(0, f"i{size}", VECTOR_BYTES // size)
        self._lowest = Variable(self._blank) if r.watches_zeros else None

    def add(self, *totals: Total) -> None:
        if self._lowest:
            lowest = functools.reduce(minimum, (t[0].view(self._blank.dtype) for t in totals))
            self._lowest.set(minimum(self._lowest.get(), lowest.across(minimum, self._blank.count)))

    def report(self, job: Any) -> None:
        if self._lowest:
            with when((self._lowest.get() == np.iinfo(self._blank.dtype).min).any()):
                store(job.doubt, 0, constant(1, "int64"))


@traced
def settle_doubt(doubt: Lanes, results: Lanes, count: Lanes, size: Lanes, alarm: Lanes) -> None:
    """Raise the alarm if a doubtful tile has a zero among its results, of `size` bytes each."""
    with when(load(doubt, 0, "int64") != 0):
        store(doubt, 0, constant(0, "int64"))
        for dtype in ("uint16", "uint32", "uint64"):
            found = Variable(constant(False, bool))
            for at in counting(0, count * (size == size_of(dtype))):
                found.set(found.get() | (load(results, at, dtype) << 1 == 0))
            with when(found.get()):
                set_shared_bits(alarm, SAW_NEGATIVE_ZERO)
