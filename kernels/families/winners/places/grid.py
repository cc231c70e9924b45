"""The contiguous arrays that places are kept for, and the walk over them."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ....runtime.records import Header
from ....vector import Lanes, ceil_div, counting, load, maximum, minimum, opaque, word
from ....vector.records import Address, bytes_in, read

# As the place along any axis, it puts that in the whole window beyond a byte.
NOWHERE = 1 << 8
# The elements after a row of a table, which a vector may reach.
CELL_MARGIN = 16


class Pace(NamedTuple):
    """What a kernel is compiled to expect of the windows along an axis."""

    taps: int
    stride: int  # or 0 for cells, which have at most so many taps
    overlapping: bool = False

    @property
    def fresh(self) -> int:
        """The last taps of a window that the one before it did not read."""
        return min(self.taps, self.stride or self.taps - self.overlapping)


class Cell(NamedTuple):
    """An entry of an axis's table. Along a row of narrow pixels, it counts elements."""

    first: Lanes  # of the taps of the output with this index, or the axis's end
    last: Lanes
    earlier: Lanes  # the outputs that may hold the input with this index
    later: Lanes
    in_earlier: Lanes  # its place in those, or `NOWHERE`
    in_later: Lanes

    def holders(self, pace: Pace) -> list[tuple[Lanes, Lanes]]:
        both = [(self.earlier, self.in_earlier), (self.later, self.in_later)]
        return both[not pace.overlapping :]


class GridAxis(NamedTuple):
    size: Lanes
    outputs: Lanes
    before: Lanes
    cells: Address  # an int32 array for each field of `Cell`

    def cell(self, index: Lanes, channels: Lanes | int = 1, lanes: int = 0) -> Cell:
        pitch = 4 * (self.size * channels + CELL_MARGIN)
        fields = (
            load(self.cells + pitch * n, index, "int32", lanes) for n in range(len(Cell._fields))
        )
        return Cell(*(fields if lanes else map(word, fields)))


class Grid(NamedTuple):
    """Call are (planes, *axes, channels), and a task is a row of the result.

    An `GridAxis` for each of the axes follows it.
    """

    header: Header
    planes: Lanes
    channels: Lanes


def read_grid(address: Lanes, rank: int, cells: Lanes) -> tuple[Grid, list[GridAxis]]:
    """The record holds only offsets from `cells`, so that it serves for new ones."""
    axes = (read(GridAxis, address + bytes_in(Grid), index) for index in range(rank))
    return read(Grid, address), [axis._replace(cells=cells + axis.cells) for axis in axes]


class Tap(NamedTuple):
    """Something that is read, as far as the axes up to some one tell."""

    number: Lanes  # row-major over the planes and those axes
    place: Lanes

    def within(self, size: Lanes, index: Lanes, taps: int, place: Lanes) -> "Tap":
        """Take one more axis in."""
        return Tap(self.number * size + index, self.place * taps + place)


# Takes one more axis in, given an index of the result along it.
Along = Callable[[list[Tap], GridAxis, Pace, Lanes], list[Tap]]


class Row(NamedTuple):
    number: Lanes
    plane: Lanes
    indices: list[Lanes]  # along the leading axes


def rows_of(sizes: Sequence[Lanes], lo: Lanes, hi: Lanes) -> Iterator[Row]:
    """Rows [lo, hi), given the sizes of the leading axes."""
    if not sizes:
        yield from (Row(number, number, []) for number in counting(lo, hi))
        return
    for outer in rows_of(sizes[:-1], lo // sizes[-1], ceil_div(hi, sizes[-1])):
        first = outer.number * sizes[-1]
        for index in counting(maximum(lo - first, 0), minimum(hi - first, sizes[-1])):
            yield Row(opaque(first + index), outer.plane, [*outer.indices, index])


def lines_of(row: Row, axes: list[GridAxis], paces: Sequence[Pace], along: Along) -> list[Tap]:
    """What a row reads, as far as the leading axes tell."""
    lines = [Tap(row.plane, word(0))]
    for axis, pace, index in zip(axes, paces, row.indices, strict=False):
        lines = along(lines, axis, pace, index)
    return lines


def steps_of(length: Lanes, step: int, is_single: bool) -> Iterator[Lanes]:
    """Where the steps along a row start. A loop would cost a short row more than its one step."""
    return iter([word(0)]) if is_single else map(opaque, counting(0, length, step))


def elements_in(grid: Grid, sizes: Sequence[Lanes]) -> Lanes:
    return math.prod(sizes, start=grid.planes)


def over_channels(grid: Grid, lanes: int) -> Iterator[Lanes]:
    """Where a pixel's vectors start. The last steps back, so that none leaves the pixel."""
    last = grid.channels - lanes
    return (minimum(opaque(at), last) for at in counting(0, grid.channels, lanes))
