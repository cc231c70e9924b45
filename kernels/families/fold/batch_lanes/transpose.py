"""Transpose vectors, with no shuffle that crosses the 16-byte parts of a register."""

from ....vector import Lanes, joined

PART_BYTES = 16


def _whole(parts: list[Lanes]) -> Lanes:
    half = len(parts) // 2
    return joined(_whole(parts[:half]), _whole(parts[half:])) if half else parts[0]


def _interleaved(a: Lanes, b: Lanes, side: int, start: int) -> Lanes:
    """In each part, the lanes of `a` and `b` by turns from `start` on."""
    places = (divmod(lane, side) for lane in range(a.count))
    return joined(a, b).take(part * side + start + n // 2 + n % 2 * a.count for part, n in places)


def transposed(rows: list[Lanes]) -> list[Lanes]:
    """Each row fills one part of a register, and each column a whole one."""
    side = rows[0].count
    vectors = [_whole(rows[first::side]) for first in range(side)]  # their loads join them
    for _ in range(side.bit_length() - 1):
        pairs = zip(vectors, vectors[side // 2 :], strict=False)
        vectors = [_interleaved(a, b, side, start) for a, b in pairs for start in (0, side // 2)]
    return vectors
