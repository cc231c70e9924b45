"""Rows of running totals in a worker's scratch."""

from typing import Any

from .elements import size_of
from .reducer import Reducer, Total
from .vector import Lanes, counting, load, opaque, store


class Slot:
    """The totals of `job.chunk` elements. Any counts lie beside their vectors."""

    def __init__(self, r: Reducer, job: Any, index: Lanes | int) -> None:
        self._r, self._members = r, 1 + r.counts
        self._address = job.work + job.chunk * index * (self._members * size_of(r.accumulator))

    def recall(self, at: Lanes) -> Total:
        r, start = self._r, at * self._members
        places = (start + member * r.lanes for member in range(self._members))
        return tuple(load(self._address, place, r.accumulator, r.lanes) for place in places)

    def keep(self, at: Lanes, total: Total) -> None:
        # Opaque, or LLVM makes a maximum's update a masked store, which can be three times as
        # slow, and makes `clear` a call to memset.
        address = opaque(self._address)
        for member, lanes in enumerate(total):
            store(address, at * self._members + member * self._r.lanes, lanes)

    def clear(self, length: Lanes) -> None:
        for at in counting(0, length, self._r.lanes):
            self.keep(at, self._r.identity())
