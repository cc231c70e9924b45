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
from .._model.windows import Cells, Ints, Regular, ceil_div, make
from .._plan.outline import MANY_PLANES, SMALL_ELEMENTS
from .._plan.plan import Plan
from .._plan.strides import address_of, packed
from ..kernels.places.find import find_channels, find_rows
from ..kernels.places.gather import MOST_PHASES, gather_channels, gather_rows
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
# Along a row, lanes count elements in 32 bits.
LONGEST_ROW = 1 << 30
# So many fill the widest vector.
LEAST_CHANNELS = 16
# Below these, a scatter is as quick: it does not go by rows.
SHORTEST_ROW, FEWEST_ROWS = 8, 4

_pack_header = struct.Struct("4q").pack


def can_place(taps: Sequence[int], strides: Sequence[int], width: int, channels: int) -> bool:
    """Whether the kernels take these undilated windows. `torch.compile` traces this."""
    # Cells have a stride of 0, and an input lies in at most two.
    holders = [
        ceil_div(count, step) if step else 2 for count, step in zip(taps, strides, strict=True)
    ]
    most_taps = MOST_TAPS if strides[-1] and not 1 < channels < MANY_CHANNELS else FEW_TAPS
    if math.prod(taps) > most_taps or math.prod(holders) > MOST_HOLDERS:
        return False
    if channels == 1:
        return strides[-1] <= MOST_PHASES and width < LONGEST_ROW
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


class _Row(NamedTuple):
    """What the kernels for one channel are compiled to expect of a row."""

    margin: int  # the taps at either end of a window that may lie outside it
    before: int
    has_few_outputs: bool  # so that it is one step
    has_few_inputs: bool


@functools.lru_cache(maxsize=REMEMBERED)
def _codes(
    element: str, gives_values: bool, windows: tuple[Any, ...], row: _Row | None
) -> tuple[Code, Code]:
    contest = Contest.for_maxima(element, "uint8")._replace(gives_values=gives_values)
    paces = tuple(map(Pace._make, windows))
    if row is None:
        return find_channels(contest, paces), gather_channels(element, paces)
    finder = find_rows(contest, paces, row.margin, row.has_few_outputs)
    return finder, gather_rows(element, paces, row.before, row.has_few_inputs)


def _overhang(w: Regular) -> int:
    return max(w.before, (w.outputs - 1) * w.stride + w.taps - w.before - w.size)


def _row(w: Regular, element: str, planes: int) -> _Row:
    # Only in a batch: the size of an image must not choose the variant.
    step = lanes_of(element) if planes >= MANY_PLANES else 0
    return make(_Row, (_overhang(w), w.before, w.outputs <= step, w.size <= step * w.stride))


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
        if type(w) is Regular and w.dilation == 1 and _overhang(w) < w.taps:
            paces.append((w.taps, w.stride, False))
            words += w.size, w.outputs, w.before, 0
        elif type(w) is Cells and channels > 1 and w.slot == len(paces):
            paces.append((w.spacing + w.overlapping, 0, w.overlapping))
            words += w.size, w.outputs, 0, table
            table += 8 * (w.outputs + 1 + w.size)
        else:
            return None
        inputs, outputs = inputs * w.size, outputs * w.outputs
    last, (taps, strides, _) = windows[pooled[-1]], zip(*paces, strict=True)
    if not (last and can_place(taps, strides, last.size, channels)):
        return None
    if must_repay and not repays_placing(inputs * channels, last.size, channels):
        return None
    row = _row(last, element, planes) if channels == 1 and type(last) is Regular else None
    finder, gatherer = _codes(element, gives_values, tuple(paces), row)
    work, grid = (inputs + 2 * outputs) * channels * size_of(element), packed(words)
    find, finding = _launch(finder, outputs // last.outputs, work, grid)
    gather, gathering = _launch(gatherer, inputs // last.size, work, grid)
    return Passes(find, gather, (finding, gathering))
