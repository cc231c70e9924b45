"""Rows of running states in a worker's scratch."""

from typing import NamedTuple

from ..vector import Lanes, counting, load, opaque, store
from .elements import size_of
from .operations import State
from .reducer import Reducer


class Slots(NamedTuple):
    """The record of a family that keeps them."""

    length: Lanes  # the elements in each


class Slot:
    """The members of a vector of states lie side by side."""

    def __init__(self, r: Reducer, work: Lanes, slots: Slots, index: Lanes | int) -> None:
        self._r = r
        self._address = work + slots.length * index * (r.members * size_of(r.accumulator))

    def recall(self, at: Lanes) -> State:
        r = self._r
        places = (at * r.members + member * r.lanes for member in range(r.members))
        return tuple(load(self._address, place, r.accumulator, r.lanes) for place in places)

    def keep(self, at: Lanes, state: State) -> None:
        # Opaque, or LLVM makes a maximum's update a masked store, which can be three times as
        # slow, and makes `clear` a call to memset.
        address = opaque(self._address)
        for member, lanes in enumerate(state):
            store(address, at * self._r.members + member * self._r.lanes, lanes)

    def clear(self, length: Lanes) -> None:
        for at in counting(0, length, self._r.lanes):
            self.keep(at, self._r.identity())
