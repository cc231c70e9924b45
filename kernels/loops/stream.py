"""Prefetching for kernels that walk down columns, which the hardware cannot follow."""

from ..target import CACHE_LINE
from ..vector import Lanes, Variable, ceil_div, clip, prefetch


class Stream:
    """While a loop takes elements [first, stop) in so many turns, it fetches as many beyond."""

    def __init__(
        self, array: Lanes, first: Lanes, stop: Lanes, size: int, turns: Lanes, most: int
    ) -> None:
        """An element has `size` bytes, and a turn fetches at `most` so many."""
        self._lines, self._next = ceil_div(most * size, CACHE_LINE), Variable(array + stop * size)
        self._pace = clip((stop - first) * size // turns + 1, 0, self._lines * CACHE_LINE)

    def fetch(self, turns: int = 1) -> None:
        for line in range(self._lines * turns):
            prefetch(self._next.get() + line * CACHE_LINE)
        self._next.add(self._pace * turns)
