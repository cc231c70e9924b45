"""Sort vectors lane by lane, without a branch. LLVM drops what no wanted rank depends on."""

from collections.abc import Iterator

from ...target import covering
from ...vector import Lanes, maximum, minimum


def _comparators(count: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge exchange, which suits any count."""
    top = covering(count) // 2
    for bit in (top >> shift for shift in range(top.bit_length())):
        reach, wanted, distance = top, 0, bit
        while distance:
            yield from ((i, i + distance) for i in range(count - distance) if i & bit == wanted)
            reach, wanted, distance = reach // 2, bit, reach - bit


def sort(values: list[Lanes]) -> list[Lanes]:
    ordered = list(values)
    for i, j in _comparators(len(ordered)):
        ordered[i], ordered[j] = minimum(ordered[i], ordered[j]), maximum(ordered[j], ordered[i])
    return ordered


def median_of_nine(values: list[Lanes]) -> Lanes:
    """A quarter shorter than what is left of `sort`, for the commonest filter of all."""
    lows, middles, highs = zip(*(sort(values[first::3]) for first in range(3)), strict=True)
    return sort([sort(list(lows))[2], sort(list(middles))[1], sort(list(highs))[0]])[1]
