"""The table of an axis's cells, and a maximum's gradient for cells over narrow pixels.

As in `downward`, a step along the row is taken down a band of rows, and so stays in registers.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ....loops.stream import Stream
from ....reduce.contest import Best, Contest
from ....reduce.elements import decode, decoded, encode, size_of, stored
from ....reduce.reducer import Source, bare_arrays
from ....runtime.jit import kernel
from ....runtime.objects import BYTES_HEADER, address_of, length_of
from ....runtime.records import Call, Header
from ....vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    as_long_as,
    ceil_div,
    clip,
    constant,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    select,
    store,
    variables,
    vector_of,
    when,
    word,
)
from ....vector.records import read
from .grid import CELL_MARGIN, NOWHERE, Cell, GridAxis, Pace, read_grid

# Here a place is the winner's line times this, plus the elements from its cell's first column.
LINE = 32


@kernel
def list_cells() -> Body:
    def fill(table: Lanes, packed: Lanes, size: Lanes, overlap: Lanes, channels: Lanes) -> None:
        """Write a `Cell` for each element of a row, at a handle. `packed` are the edges' bytes."""
        edges, cells, start = packed + BYTES_HEADER, length_of(packed) // 8 - 1, address_of(table)
        passed, pitch = Variable(0), size * channels + CELL_MARGIN

        def bounds(cell: Lanes) -> tuple[Lanes, Lanes]:
            return load(edges, cell), minimum(load(edges, cell + 1) + overlap, size)

        for pixel in counting(0, size + ceil_div(word(CELL_MARGIN), channels)):
            passed.add(
                (passed.get() <= cells) & (load(edges, minimum(passed.get(), cells)) <= pixel)
            )
            first, stop = bounds(minimum(pixel, cells - 1))
            first = select(pixel < cells, first, size)
            holders = [clip(passed.get() - back, 0, cells - 1) for back in (2, 1)]
            places = [
                select((cell == passed.get() - back) & (pixel < end), pixel - begin, NOWHERE)
                for cell, back, (begin, end) in zip(
                    holders, (2, 1), map(bounds, holders), strict=True
                )
            ]
            for channel in counting(0, minimum(channels, pitch - pixel * channels)):
                ends = (index * channels + channel for index in (first, stop - 1, *holders))
                for field, value in enumerate((*ends, *places)):
                    store(start, pitch * field + pixel * channels + channel, value.to("int32"))

    return fill


class _Band(NamedTuple):
    plane: Lanes
    first: Lanes
    stop: Lanes


def _bands(lo: Lanes, hi: Lanes, height: Lanes, most: Lanes) -> Iterator[_Band]:
    """Those of rows [lo, hi), of which a plane has `height`."""
    plane, first, left = variables(lo // height, lo % height, hi - lo)
    rows = ceil_div(height, ceil_div(height, most))
    with as_long_as(lambda: left.get() > 0):
        stop = minimum(first.get() + minimum(rows, left.get()), height)
        yield _Band(plane.get(), first.get(), stop)
        left.add(first.get() - stop)
        plane.add(stop == height)
        first.set(select(stop == height, 0, stop))


_Ends = tuple[Lanes, Lanes]


class _Step(NamedTuple):
    at: Lanes  # in its row
    origin: Lanes  # in the rows that it reads
    cells: Cell


def _taps(cells: Cell) -> _Ends:
    return cells.first, cells.last


def _holders(cells: Cell) -> _Ends:
    return cells.earlier, cells.later


def _steps(
    w: GridAxis,
    length: Lanes,
    channels: Lanes,
    lanes: int,
    ends: Callable[[Cell], _Ends],
    span: int,
) -> Iterator[_Step]:
    """Each has as many elements as keep the `ends` of their cells within `span`."""
    at = Variable(0)
    with as_long_as(lambda: at.get() < length):
        cells = w.cell(here := at.get(), channels, lanes)
        lowest, highest = ends(cells)
        origin = word(lowest.across(minimum).first())
        fits = highest - origin < span
        yield _Step(here, origin, cells)
        at.add((~fits.packed()).trailing_zeros())


def _find_step(
    c: Contest, paces: tuple[Pace, ...], src: Source, row: Lanes, channels: Lanes, step: _Step
) -> Callable[[Lanes, Cell], Lanes]:
    """A function of where a plane starts and of a row's cell, which gives the places.

    The columns compete first. Among equal winners of those, the least *rank* then wins.
    """
    (lines, taps), wide, cells = (p.taps for p in paces), c.r.with_lanes(2 * c.r.lanes), step.cells
    # A tap that a cell lacks repeats its last one.
    reaches = (minimum(cells.first + channels * tap, cells.last) for tap in range(taps))
    positions = [(at - step.origin) & (wide.lanes - 1) for at in reaches]
    columns = c._replace(r=wide, position=f"i{size_of(wide.accumulator)}")

    def enter(best: Best, start: Lanes, line: int) -> Best:
        ranks = vector_of(range(line * LINE, line * LINE + wide.lanes), columns.position)
        return columns.enter(best, wide.read(src, start + row * line), ranks)

    def find(plane: Lanes, cell: Cell) -> Lanes:
        best = Variables(enter((), start := opaque(plane + step.origin + cell.first * row), 0))
        with contextlib.ExitStack() as nested:
            for line in range(1, lines):
                nested.enter_context(when(cell.last - cell.first >= line, likely=None))
                best.set(enter(best.get(), start, line))
        # A NaN counts as an infinity whose rank is negative, and falls with its place.
        values, ranks = best.get()
        values, ranks = minimum(values, math.inf), select(values.isnan(), ~ranks, ranks)
        picked = [(values.permute(at), ranks.permute(at)) for at in positions]
        top = functools.reduce(maximum, (value for value, _ in picked))
        least = constant(NOWHERE, ranks.dtype, c.r.lanes)
        for value, rank in picked:
            least = select(value == top, minimum(rank, least), least)
        return (maximum(least, ~least) - positions[0]).to("uint8")

    return find


class _Plane:
    """A band's part of one. Its places lie in scratch, after those of the row above it."""

    def __init__(
        self, c: Contest, paces: tuple[Pace, ...], address: Lanes, call: Call, scratch: Lanes
    ) -> None:
        self.c, self.paces, self.call, self.places = c, paces, call, scratch
        (_, self.planes, self.channels), (self.h, self.w) = read_grid(address, 2, call.dst2)
        self.row, self.length = self.w.size * self.channels, self.w.outputs * self.channels
        self.pitch, self.size = self.length + CELL_MARGIN, size_of(c.r.source)

    def _above(self, band: _Band) -> Lanes:
        return maximum(band.first - self.paces[0].overlapping, 0)

    def find(self, band: _Band) -> None:
        (plane, _, stop), first, h, row, lanes = (
            band,
            self._above(band),
            self.h,
            self.row,
            self.c.r.lanes,
        )
        src, _ = bare_arrays(self.call, self.planes * h.size * row)
        start, turns = plane * h.size * row, (stop - first) * ceil_div(self.length, lanes)
        top, bottom = (start + h.cell(index).first * row for index in (first, stop))
        stream = Stream(self.call.src, top, bottom, self.size, turns, self.paces[0].taps * lanes)
        for step in _steps(self.w, self.length, self.channels, lanes, _taps, 2 * lanes):
            find, to = (
                _find_step(self.c, self.paces, src, row, self.channels, step),
                Variable(step.at),
            )
            for cell in map(h.cell, counting(first, stop)):
                store(self.places, to.get(), find(start, cell))
                to.add(self.pitch)
                stream.fetch()

    def _claims(self, band: _Band, step: _Step, index: Lanes) -> tuple[list[Lanes], Variables]:
        """For each cell of a row that may hold an input: its gradient, and the taps to its winner.

        Those count from the input below the cell's top, so it has won where they are 0.
        """
        dtype, lanes, grads, distances = self.c.r.source, self.c.r.lanes, [], []
        at, end = (
            (plane * self.h.outputs + row) * self.length
            for plane, row in ((band.plane, index), (self.planes, 0))
        )
        grad = decode(load(self.call.src2, at + step.origin, stored(dtype), lanes, end), dtype)
        places = load(
            self.places, (index - self._above(band)) * self.pitch + step.origin, "uint8", lanes
        )
        for holder, place in step.cells.holders(self.paces[1]):
            positions = (holder - step.origin) & (lanes - 1)
            winners = places.to(f"i{grad.dtype.itemsize}").permute(positions)
            grads.append(grad.permute(positions))
            distances.append(winners - select(place < NOWHERE, place * self.channels, 1 << 30))
        return grads, Variables(tuple(distances))

    def _descend(
        self, band: _Band, step: _Step, top: Lanes, end: Lanes, streams: list[Stream]
    ) -> None:
        """A row of cells writes the rows from its top to that of the next."""
        (plane, first, stop), h, row, down = band, self.h, self.row, self.paces[0]
        dtype, lanes = self.c.r.source, self.c.r.lanes
        zero = constant(0, decoded(dtype), lanes)
        line, sums, to = variables(top, zero, (plane * h.size + top) * row)

        def add(grads: list[Lanes], distances: Variables, taps: Lanes | int = 0) -> None:
            for grad, distance in zip(grads, distances.get(), strict=True):
                sums.set(select(distance == taps, sums.get() + grad, sums.get()))

        def rows_above(index: Lanes) -> Iterator[None]:
            """What runs past a step, the next one overwrites, or else the next row."""
            following = h.cell(index).first
            with as_long_as(lambda: line.get() < following):
                yield
                room = select(row <= lanes, end, to.get() + row)
                store(self.call.dst, to.get() + step.at, encode(sums.get(), dtype), room)
                sums.set(zero)
                to.add(row)
                line.add(1)

        list(rows_above(first))  # which no cell holds
        with when((first > 0) & down.overlapping, likely=None):
            add(*self._claims(band, step, first - 1), (top - h.cell(first - 1).first) * LINE)
        for index in counting(first, stop):
            grads, distances = self._claims(band, step, index)
            for _ in rows_above(index + 1):
                add(grads, distances)
                distances.set(tuple(distance - LINE for distance in distances.get()))
                for stream in streams:
                    stream.fetch()
            if down.overlapping:
                add(grads, distances)

    def gather(self, band: _Band) -> None:
        (plane, first, stop), h, lanes = band, self.h, self.c.r.lanes
        top, bottom = select(first > 0, h.cell(first).first, 0), h.cell(stop).first
        start, end = ((plane * h.size + line) * self.row for line in (top, bottom))
        grads = ((plane * h.outputs + index) * self.length for index in (first, stop))
        turns = (bottom - top) * ceil_div(self.row, lanes)
        streams = [
            Stream(self.call.src2, next(grads), next(grads), self.size, turns, lanes),
            Stream(self.call.dst, start, end, self.size, turns, lanes),
        ]
        for step in _steps(self.w, self.row, self.channels, lanes, _holders, lanes):
            self._descend(band, step, top, end, streams)


@kernel
def cell_gradient(c: Contest, paces: tuple[Pace, ...]) -> Body:
    """It takes the input, the gradient, the result and the tables. A task is a row of cells."""

    def walk(address: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        call, header = read(Call, call_address), read(Header, address)
        plane = _Plane(c, paces, address, call, call.scratch + worker * header.scratch_bytes)
        for band in _bands(lo, hi, plane.h.outputs, header.scratch_bytes // plane.pitch - 1):
            plane.find(band)
            plane.gather(band)

    return walk
