"""Give each input the gradients of the windows that it won, and write it once.

Windows are added in row-major order, so the sums have the very bits that a scatter gives.
"""

from collections.abc import Iterable, Iterator
from functools import partial

from ....reduce.elements import decode, decoded, encode, lanes_of, size_of, stored
from ....runtime.jit import kernel
from ....runtime.records import Call
from ....target import NATIVE_BYTES, PREFETCH_BYTES, covering
from ....vector import (
    Body,
    Lanes,
    ceil_div,
    constant,
    counting,
    joined,
    load,
    opaque,
    prefetch,
    select,
    store,
    vector_of,
    when,
    word,
)
from ....vector.records import read
from .grid import (
    NOWHERE,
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

# The inputs of a stride are its phases, and each takes a register.
MOST_PHASES = 4


def _evenly_spaced(axis: GridAxis, pace: Pace, index: Lanes) -> Iterator[tuple[Lanes, Lanes]]:
    """The windows that may hold an input: each one's number, and its place or `NOWHERE`."""
    padded, (taps, stride, _) = index + axis.before, pace
    last = padded >> (stride.bit_length() - 1) if stride == covering(stride) else padded // stride
    for back in reversed(range(-(-taps // stride))):
        window, place = last - back, padded - (last - back) * stride
        exists = window.bits() < axis.outputs
        holds = exists & (place < taps) if (back + 1) * stride > taps else exists
        yield select(holds, window, 0), select(holds, place, NOWHERE)


def _windows(outer: list[Tap], axis: GridAxis, pace: Pace, index: Lanes) -> list[Tap]:
    found = [*_evenly_spaced(axis, pace, index)] if pace.stride else axis.cell(index).holders(pace)
    return [tap.within(axis.outputs, at, pace.taps, place) for tap in outer for at, place in found]


class Gradients:
    """The gradients and places of the windows, and the result."""

    def __init__(self, dtype: str, call: Call) -> None:
        self._dtype, self._lanes, self._call = dtype, lanes_of(dtype), call

    def moved(self, offset: Lanes) -> "Gradients":
        """With the windows from `offset` on."""
        call, size = self._call, size_of(self._dtype)
        moved = call._replace(src=opaque(call.src + offset * size), src2=opaque(call.src2 + offset))
        return Gradients(self._dtype, moved)

    def windows(self, at: Lanes, end: Lanes | None = None) -> tuple[Lanes, Lanes]:
        grad = load(self._call.src, at, stored(self._dtype), self._lanes, end)
        places = load(self._call.src2, at, "uint8", self._lanes, end)
        return decode(grad, self._dtype), places.to(f"i{size_of(decoded(self._dtype))}")

    def read_ahead(self, at: Lanes) -> None:
        prefetch(self._call.src + at * size_of(self._dtype) + PREFETCH_BYTES)
        prefetch(self._call.src2 + at + PREFETCH_BYTES // 4)

    def total(self, claims: Iterable[tuple[Lanes, Lanes]]) -> Lanes:
        """That of some gradients, each in the lanes of its mask."""
        sums = constant(0, decoded(self._dtype), self._lanes)
        for has_won, grad in claims:
            # Only AVX-512 can mask an addition for nothing.
            sums = (
                select(has_won, sums + grad, sums)
                if NATIVE_BYTES == 64
                else sums + select(has_won, grad, 0)
            )
        return sums

    def write(self, at: Lanes, sums: Lanes, end: Lanes | None = None) -> None:
        prefetch(self._call.dst + at * size_of(self._dtype) + PREFETCH_BYTES)
        store(self._call.dst, at, encode(sums, self._dtype), end)


@kernel
def gather_rows(dtype: str, paces: tuple[Pace, ...], before: int, is_short: bool) -> Body:
    """For one channel. Inputs a stride apart share a vector, and shuffles then interleave those."""
    (taps, stride, _), lanes = paces[-1], lanes_of(dtype)
    # For each of a stride's inputs: the later windows that hold it, and as which tap.
    holders = [
        [((at - tap) // stride, tap) for tap in reversed(range(at % stride, taps, stride))]
        for at in range(before, before + stride)
    ]
    shifts = sorted({shift for holder in holders for shift, _ in holder})

    def interleaved(phases: list[Lanes]) -> list[Lanes]:
        phases = phases + phases[-1:] * (covering(stride) - stride)
        while len(phases) > 1:
            phases = [*map(joined, phases[::2], phases[1::2])]
        order = [at % stride * lanes + at // stride for at in range(stride * lanes)]
        return [phases[0].take(order[at : at + lanes]) for at in range(0, len(order), lanes)]

    def walk(address: Lanes, call: Lanes, lo: Lanes, hi: Lanes, _worker: Lanes) -> None:
        grid, axes = read_grid(address, len(paces), read(Call, call).dst2)
        arrays = Gradients(dtype, read(Call, call))
        *leading, w = axes
        src_end = elements_in(grid, [axis.outputs for axis in axes])
        dst_end = hi * w.size
        for row in rows_of([axis.size for axis in leading], lo, hi):
            lines = lines_of(row, axes, paces, _windows)
            for window in steps_of(ceil_div(w.size, stride), lanes, is_short):
                numbers = vector_of(range(lanes), "int32") + window
                phases: list[list[tuple[Lanes, Lanes]]] = [[] for _ in holders]
                for line in lines:
                    at = opaque(line.number * w.outputs + window)
                    if line is lines[-1]:
                        arrays.read_ahead(at)
                    windows = {shift: arrays.windows(at + shift, src_end) for shift in shifts}
                    for claims, holder in zip(phases, holders, strict=True):
                        for shift, tap in holder:
                            grad, places = windows[shift]
                            exists = (numbers + shift).bits() < w.outputs
                            claims.append((exists & (places - line.place * taps == tap), grad))
                to = row.number * w.size + window * stride
                for part, sums in enumerate(interleaved([*map(arrays.total, phases)])):
                    arrays.write(to + part * lanes, sums, dst_end)

    return walk


@kernel
def gather_channels(dtype: str, paces: tuple[Pace, ...]) -> Body:
    """Lanes run along a pixel's channels, which fill them. A stride's pixels share their loads."""
    taps, stride, _ = paces[-1]
    together = stride if 0 < stride <= MOST_PHASES else 1

    def fill_row(arrays: Gradients, grid: Grid, w: GridAxis, row: Lanes, lines: list[Tap]) -> None:
        sources = [arrays.moved(line.number * w.outputs * grid.channels) for line in lines]
        for pixel in map(opaque, counting(-(w.before % together), w.size, together)):
            columns = _windows([Tap(word(0), word(0))], w, paces[-1], pixel)
            to = opaque((row * w.size + pixel) * grid.channels)
            for at in over_channels(grid, lanes_of(dtype)):
                offsets = [opaque(column.number * grid.channels + at) for column in columns]
                phases: list[list[tuple[Lanes, Lanes]]] = [[] for _ in range(together)]
                for line, source in zip(lines, sources, strict=True):
                    for index, (column, offset) in enumerate(zip(columns, offsets, strict=True)):
                        grad, places = source.windows(offset)
                        places -= line.place * taps + column.place
                        held = taps - (len(columns) - 1 - index) * stride
                        for phase, claims in enumerate(phases[:held]):
                            claims.append((places == phase, grad))
                sources[-1].read_ahead(offsets[-1])
                for phase, claims in enumerate(phases):
                    with when(((pixel + phase).bits() < w.size) | (together == 1), likely=True):
                        arrays.write(to + phase * grid.channels + at, arrays.total(claims))

    def walk(address: Lanes, call: Lanes, lo: Lanes, hi: Lanes, _worker: Lanes) -> None:
        grid, axes = read_grid(address, len(paces), read(Call, call).dst2)
        *leading, w = axes
        fill = partial(fill_row, Gradients(dtype, read(Call, call)), grid, w)
        for row in rows_of([axis.size for axis in leading], lo, hi):
            lines = lines_of(row, axes, paces, _windows)
            if len(lines) == 1:
                fill(row.number, lines)
                continue
            # The earliest window holds only some rows, and the others are spared its loads.
            is_held = lines[0].place < NOWHERE
            with when(is_held, likely=None):
                fill(row.number, lines)
            with when(~is_held, likely=None):
                fill(row.number, lines[1:])

    return walk
