"""Find the maxima and their places.

A tap in the padding stands for the nearest real one of its window: to meet a tap twice changes
no contest. Only along one channel's row is the padding masked instead.
"""

import math
from functools import partial

from ....reduce.contest import Best, Contest
from ....reduce.reducer import bare_arrays
from ....runtime.jit import kernel
from ....runtime.records import Call
from ....target import covering
from ....vector import (
    Body,
    Lanes,
    clip,
    counting,
    maximum,
    minimum,
    opaque,
    select,
    vector_of,
    when,
    word,
)
from ....vector.records import read
from .grid import (
    Grid,
    GridAxis,
    Pace,
    Tap,
    elements_in,
    lines_of,
    over_channels,
    read_grid,
    rows_of,
    steps_of,
)


def _taps(outer: list[Tap], axis: GridAxis, pace: Pace, window: Lanes) -> list[Tap]:
    begin, stop = window * pace.stride - axis.before, axis.size
    indices = [clip(begin + tap, 0, stop - 1) for tap in range(pace.taps)]
    if not pace.stride:
        begin, last, *_ = axis.cell(window)
        indices = [begin, *(minimum(begin + tap, last) for tap in range(1, pace.taps))]
    return [tap.within(axis.size, at, pace.taps, at - begin) for tap in outer for at in indices]


def _fresh_lines(paces: tuple[Pace, ...]) -> int:
    """How many of a window's last lines the window above it did not read."""
    return math.prod(pace.fresh for pace in paces[:-1])


@kernel
def find_rows(c: Contest, paces: tuple[Pace, ...], margin: int, is_short: bool) -> Body:
    """For one channel: lanes run along a row, and constant shuffles part the taps.

    The taps within `margin` of a window's ends may lie outside the row. A short row is one step.
    """
    r, (taps, stride, _), fresh = c.r, paces[-1], _fresh_lines(paces)
    wide = r.with_lanes(covering(stride) * r.lanes)

    def along(loads: list[Lanes], begins: Lanes, width: Lanes) -> Best:
        """The contest within a line. `loads` lie a stride apart."""
        best: Best = ()
        for tap in range(taps):
            values = loads[tap // stride].take(range(tap % stride, r.lanes * stride, stride))
            if not margin <= tap < taps - margin:
                values = select((begins + tap).bits() < width, values, -math.inf)
            first = maximum(-begins, 0) if margin else word(0)
            best = c.enter(best, (values,), word(tap) if tap else first)
        return best

    def walk(address: Lanes, call: Lanes, lo: Lanes, hi: Lanes, _worker: Lanes) -> None:
        grid, axes = read_grid(address, len(paces), read(Call, call).src2)
        *leading, w = axes
        inputs = elements_in(grid, [axis.size for axis in axes])
        src, dst = bare_arrays(read(Call, call), inputs, hi * w.outputs)
        for row in rows_of([axis.outputs for axis in leading], lo, hi):
            lines = lines_of(row, axes, paces, _taps)
            for window in steps_of(w.outputs, r.lanes, is_short):
                start = window * stride - w.before
                begins = vector_of(range(0, r.lanes * stride, stride), "int32") + start
                best: Best = ()
                for number, line in enumerate(lines):
                    at = opaque(line.number * w.size + start)
                    if number >= len(lines) - fresh:
                        wide.read_ahead(src, at, fresh)
                    loads = [wide.read(src, at + tap)[0] for tap in range(0, taps, stride)]
                    values, columns = along(loads, begins, w.size)
                    best = c.enter(best, (values,), columns + line.place * taps)
                c.write(dst, row.number * w.outputs + window, best)

    return walk


@kernel
def find_channels(c: Contest, paces: tuple[Pace, ...]) -> Body:
    """Lanes run along a pixel's channels, which fill them."""
    r, fresh = c.r, _fresh_lines(paces)
    columns, fresh_columns = paces[-1].taps, paces[-1].fresh

    def find_row(call: Call, grid: Grid, w: GridAxis, row: Lanes, lines: list[Tap]) -> None:
        src, dst = bare_arrays(call)
        sources = [r.moved(src, line.number * w.size * grid.channels) for line in lines]
        first_fresh = math.prod(pace.taps for pace in paces[:-1]) - fresh
        for pixel in map(opaque, counting(0, w.outputs)):
            taps = _taps([Tap(word(0), word(0))], w, paces[-1], pixel)
            for at in over_channels(grid, r.lanes):
                offsets = [opaque(tap.number * grid.channels + at) for tap in taps]
                best: Best = ()
                for number, (line, source) in enumerate(zip(lines, sources, strict=True)):
                    of_line: Best = ()
                    for column, (tap, offset) in enumerate(zip(taps, offsets, strict=True)):
                        if number >= first_fresh and column >= columns - fresh_columns:
                            r.read_ahead(source, offset, fresh)
                        of_line = c.enter(of_line, r.read(source, offset), tap.place)
                    best = c.enter(best, of_line[:1], of_line[1] + line.place * columns)
                c.write(dst, (row * w.outputs + pixel) * grid.channels + at, best)

    def walk(address: Lanes, call: Lanes, lo: Lanes, hi: Lanes, _worker: Lanes) -> None:
        grid, axes = read_grid(address, len(paces), read(Call, call).src2)
        *leading, w = axes
        find = partial(find_row, read(Call, call), grid, w)
        for row in rows_of([axis.outputs for axis in leading], lo, hi):
            lines = lines_of(row, axes, paces, _taps)
            if len(paces) != 2 or paces[0].stride:
                find(row.number, lines)
                continue
            # Many cells lack the last line, and are spared its contest.
            is_whole = lines[-1].number != lines[-2].number
            with when(is_whole, likely=None):
                find(row.number, lines)
            with when(~is_whole, likely=None):
                find(row.number, lines[:-1])

    return walk
