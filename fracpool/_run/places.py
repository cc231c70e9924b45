"""Run `kernels.places`: the quick way to a maximum's gradient, for the windows of networks."""

import functools
import math
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._check.values import REMEMBERED
from .._model.geometry import Boundaries, Geometry
from .._model.windows import Cells, Ints, Regular
from .._plan.outline import MANY_PLANES, SMALL_ELEMENTS
from .._plan.plan import Plan
from .._plan.strides import address_of, packed
from ..kernels.places.find import find_channels, find_rows
from ..kernels.places.gather import gather_channels, gather_rows
from ..kernels.places.grid import Pace
from ..kernels.reduce.contest import Contest
from ..kernels.reduce.elements import lanes_of, size_of
from ..kernels.runtime.jit import Code
from ..kernels.switches import switches
from .prepared import Launch, Report, explaining, report
from .threads import launcher, workers_for

# Unrolled code meets each tap, and a gather meets an input once for each window that may hold it.
MOST_TAPS, MOST_HOLDERS = 32, 9
# Every cell costs as much as the largest, and few channels do not repay a pixel's setting up.
FEW_TAPS, MANY_CHANNELS = 9, 64
# Along a row each of a stride's inputs takes a register, and lanes count elements in 32 bits.
LONGEST_STRIDE, LONGEST_ROW = 4, 1 << 30
# So many fill the widest vector.
LEAST_CHANNELS = 16
# Below these, a scatter is as quick: it does not go by rows.
SHORTEST_ROW, FEWEST_ROWS = 8, 4

_pack_header = struct.Struct("4q").pack


def can_place(taps: Sequence[int], strides: Sequence[int], width: int, channels: int) -> bool:
    """Whether the kernels take these undilated windows. `torch.compile` traces this."""
    # Cells have a stride of 0, and an input lies in at most two.
    holders = [
        (count - 1) // step + 1 if step else 2 for count, step in zip(taps, strides, strict=True)
    ]
    most_taps = MOST_TAPS if strides[-1] and not 1 < channels < MANY_CHANNELS else FEW_TAPS
    if math.prod(taps) > most_taps or math.prod(holders) > MOST_HOLDERS:
        return False
    if channels == 1:
        return strides[-1] <= LONGEST_STRIDE and width < LONGEST_ROW
    return channels >= LEAST_CHANNELS


def repays_placing(elements: int, width: int, channels: int) -> bool:
    """Whether an input is worth two kernels of its own."""
    row = width * channels
    is_large = elements * switches.shrink > SMALL_ELEMENTS and not switches.family
    return is_large and row >= SHORTEST_ROW and elements >= FEWEST_ROWS * row


class Passes(NamedTuple):
    find: Launch  # takes the input, any `cell_table`, the maxima and the places
    gather: Launch  # takes the maxima's gradient, the places, the input's gradient, that table
    records: tuple[bytes, ...]  # kept alive for those


@functools.lru_cache(maxsize=REMEMBERED)
def _codes(
    element: str, gives_values: bool, windows: tuple[Any, ...], row: tuple[Any, ...]
) -> tuple[Code, Code]:
    """`row` is empty for several channels."""
    contest = Contest.for_maxima(element, "uint8")._replace(gives_values=gives_values)
    paces = tuple(map(Pace._make, windows))
    if row:
        return find_rows(contest, paces, *row[:2]), gather_rows(element, paces, *row[2:])
    return find_channels(contest, paces), gather_channels(element, paces)


def cell_table(boundaries: Boundaries, sizes: Sequence[int]) -> Ints:
    """What `kernels.places.grid.Axis.cells` points into."""
    parts: list[Ints] = []
    for given, size in zip(boundaries, sizes, strict=True):
        cells = np.frombuffer(given, np.int64)
        parts += cells, cells.searchsorted(np.arange(size), "right")
    return np.concatenate(parts, dtype=np.int64)


def _report(code: Code, tasks: int, work: int, *_: int) -> int:
    report(Report([code], tasks, workers_for(tasks, work), 0, []))
    return 0


def _launch(code: Code, rows: int, work: int, grid: bytes) -> tuple[Launch, bytes]:
    if not rows:
        return lambda *_: 0, grid
    if explaining():
        return partial(_report, code, rows, work), grid
    record = _pack_header(code.address, rows, work, 0) + grid
    return launcher(Plan(address_of(record), rows, work, 0, record)), record


def passes_for(
    geometry: Geometry, element: str, gives_values: bool, must_repay: bool = False
) -> Passes | None:
    """For a contiguous array, if its windows all hold some element and the kernels take them."""
    (shape, _, windows), pooled = geometry, geometry.pooled_axes
    planes, channels = math.prod(shape[: pooled[0]]), math.prod(shape[pooled[-1] + 1 :])
    inputs, outputs, words, paces, table = planes, planes, [planes, channels], [], 0
    for w in windows[pooled[0] : pooled[-1] + 1]:
        if type(w) is Regular:
            size, count, extent, stride, dilation, before, _, _ = w
            after = (count - 1) * stride + extent - before - size
            if dilation > 1 or before >= extent or after >= extent:
                return None
            paces.append((extent, stride, False))
        elif type(w) is Cells and channels > 1 and w.slot == len(paces):
            size, count, before = w.size, w.outputs, 0
            paces.append((max(w.most_gap, w.least_gap + 1) + w.overlapping, 0, w.overlapping))
        else:
            return None
        rows, inputs, outputs = (outputs, inputs), inputs * size, outputs * count
        words += size, count, before, table
        table += 8 * (count + 1 + size)
    taps, strides, _ = zip(*paces, strict=True)
    if not can_place(taps, strides, size, channels):
        return None
    if must_repay and not repays_placing(inputs * channels, size, channels):
        return None
    # A row may be one step only in a batch: the size of an image must not choose the variant.
    step = lanes_of(element) if planes >= MANY_PLANES else 0
    row: tuple[Any, ...] = ()
    if channels == 1:
        row = max(before, after), count <= step, before, size <= step * stride
    codes = _codes(element, gives_values, tuple(paces), row)
    work, grid = (inputs + 2 * outputs) * channels * size_of(element), packed(words)
    (find, finding), (gather, gathering) = (
        _launch(codes[0], rows[0], work, grid),
        _launch(codes[1], rows[1], work, grid),
    )
    return Passes(find, gather, (finding, gathering))
