"""Plan and run `kernels.scatter`."""

import math
from typing import Any

import numpy as np

from ._arrays import Array
from ._geometry import Shape
from ._plan import Plan, address_of
from ._threads import NOTHING, execute, threads_at_hand
from ._windows import ceil_div
from .kernels.records import SAW_BAD_INDEX
from .kernels.scatter import BATCH, GROUP, Scatter, scatter

# Sending one element takes about as long as moving this many bytes.
SCATTER_COST = 32
# Planes are taken together up to this many sources, whose bases must stay in the first cache.
GROUPED_SOURCES = 1024
# With fewer planes than this per thread, whole ones would be dealt too unevenly.
FEW_PLANES = 4
# Neighbouring bands both read these rows, and this part of their own.
MARGIN_ROWS, MARGIN_SHARE = 2, 1 / 32
# In a band of fewer rows, the margins cost more than its thread gains.
BAND_ROWS = 8
# Offsets within a larger plane take 64 bits.
NARROW_OFFSETS = 2**31


def summable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which gradients of `dtype` are added."""
    return np.dtype("float32") if dtype.itemsize == 2 else dtype


def _fold(shape: Shape, axes: range) -> Shape:
    """(planes, rows, positions in a row, channels), where `axes` hold the positions."""
    first = next((axis for axis in axes if shape[axis] != 1), axes.start)
    parts = (
        shape[:first],
        shape[first : first + 1],
        shape[first + 1 : axes.stop],
        shape[axes.stop :],
    )
    return tuple(map(math.prod, parts))


class Sender:
    """Adds or assigns plain values of one shape at their indices, in zeros of another."""

    def __init__(
        self,
        source: Shape,
        target: Shape,
        axes: range,
        dtype: np.dtype[Any],
        index: str,
        adds: bool,
    ) -> None:
        self._planes, self._rows, self._columns, self._channels = _fold(source, axes)
        self._target = _fold(target, axes)[1:3]
        self._dtype, self._index, self._adds = dtype, index, adds
        self._plans: dict[int, Plan] = {}  # by the number of threads
        self._shares_planes = True

    def send(self, values: Array, indices: Array, result: Array) -> bool:
        """Fill `result`, unless an index lies outside its plane: then return False."""
        threads = threads_at_hand() if self._shares_planes else 1
        if threads not in self._plans:
            self._plans[threads] = self._plan(threads)
        alarm = execute(self._plans[threads], values, indices, result, NOTHING)
        if alarm and not alarm & SAW_BAD_INDEX:  # these indices stray too far from their rows
            self._shares_planes = False
            alarm = execute(self._plan(1), values, indices, result, NOTHING)
        return not alarm

    def _plan(self, threads: int) -> Plan:
        planes, rows, channels, (dst_rows, dst_columns) = (
            self._planes,
            self._rows,
            self._channels,
            self._target,
        )
        row, positions = self._columns * channels, dst_rows * dst_columns
        sources, targets = rows * row, positions * channels
        together = max(1, min(planes, GROUPED_SOURCES // max(sources, 1)))
        tasks = groups = ceil_div(planes, together)
        bands = min(threads, planes * rows // BAND_ROWS)
        if together == 1 and planes < FEW_PLANES * threads and planes % threads and bands > 1:
            tasks, dst_row = bands, dst_columns * channels
        else:
            rows, row, dst_rows, dst_row = 1, together * sources, 1, together * targets

        offset = "uint32" if together * targets < NARROW_OFFSETS else "uint64"
        cycle = max(together * sources, 1) if together > 1 else channels
        period = ceil_div(BATCH, cycle) * cycle
        source = np.arange(period + BATCH)
        bases = (source // max(sources, 1) % together * targets + source % channels).astype(offset)

        size = self._dtype.itemsize
        element = self._dtype.name if self._adds else f"uint{8 * size}"
        record = Scatter(
            scatter(element, self._index, offset, self._adds),
            tasks=tasks,
            all_rows=groups * rows,
            rows=rows,
            row=row,
            src_size=planes * sources,
            dst_rows=dst_rows,
            dst_row=dst_row,
            dst_size=planes * targets,
            margin=MARGIN_ROWS + int(groups * rows / tasks * MARGIN_SHARE),
            pace=GROUP * targets // max(sources, 1),
            positions=positions,
            channels=channels,
            bases=address_of(bases),
            period=period,
        )
        words = np.array(record, np.int64)
        work = planes * (sources * SCATTER_COST + targets * size)
        return Plan(address_of(words), tasks, work, 0, [words, bases])
