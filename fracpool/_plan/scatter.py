"""Plan `kernels.indices.scatter`."""

import functools
import math
import struct
from typing import NamedTuple

import numpy as np

from .._model.geometry import Shape
from .._model.windows import ceil_div, round_up
from ..kernels.indices.scatter import BATCH, GROUP, Forms, Scatter, scatter
from ..kernels.reduce.elements import size_of
from ..kernels.runtime.jit import Code
from ..kernels.runtime.launch import invoke
from ..kernels.switches import switches
from ..kernels.vector.records import bytes_in
from .plan import Plan, plan_in
from .strides import Strided, address_of, packed, view_record

# Sending one element takes about as long as moving this many bytes.
SCATTER_COST = 32
# Planes are taken together up to this many sources, whose bases must stay in the first cache.
GROUPED_SOURCES = 1024
# And up to this much output, so that there are tasks enough for the threads.
GROUPED_BYTES = 64 << 10
# With fewer planes than this per thread, whole ones would be dealt too unevenly.
FEW_PLANES = 4
# Neighbouring bands both read these rows, and this part of their own.
MARGIN_ROWS, MARGIN_SHARE = 2, 1 / 32
# At stride 1 windows are longer, and a margin that is too small costs a second run on one thread.
UNSTRIDED_MARGIN_ROWS = 8
# In a band of fewer rows, the margins cost more than its thread gains.
BAND_ROWS = 8
# Offsets within a larger plane take 64 bits.
NARROW_OFFSETS = 2**31
NARROW_CHANNELS = 4


_RECORD = struct.Struct(f"{bytes_in(Scatter) // 8}q")
_code = functools.lru_cache(maxsize=256)(scatter)


class Sending(NamedTuple):
    """Values to be added, or assigned, at indices in an array of zeros."""

    dtype: str
    index_dtype: str
    adds: bool
    swapped_values: bool = False
    swapped_indices: bool = False


class Scattering(NamedTuple):
    code: Code
    words: list[int]  # a `Scatter`, less its walker
    views: list[bytes]  # what those point into
    bases_bytes: int

    def shaped(self) -> Plan:
        walk, shape = self.code.addresses
        memory = np.empty(_RECORD.size + self.bases_bytes, np.uint8)
        _RECORD.pack_into(memory.data, 0, walk, *self.words)
        return plan_in(memory, invoke()(shape, id(memory), 0, 0, 0, 0))


def _rows_of(shape: Shape) -> int:
    """The size of the outermost axis that has more than one element."""
    return next((size for size in shape if size != 1), 1)


def _view(x: Strided, kept: list[bytes]) -> int:
    """The address of its record, or 0 if it is contiguous."""
    if not x.contiguous_from():
        return 0
    if len(x.shape) == 1 or (x.shape[-1] > NARROW_CHANNELS and x.strides[-1] != x.itemsize):
        x = Strided([*x.shape, 1], [*x.strides, 0], x.itemsize)  # its last axis is one of pixels
    kept.append(record := packed(view_record(x, kept)))
    return address_of(record)


def plan_scatter(
    job: Sending, arrays: tuple[Strided, ...], axes: range, threads: int
) -> Scattering:
    """`arrays` are the values, the indices and the result. Positions count over `axes`."""
    source, target = tuple(arrays[0].shape), tuple(arrays[2].shape)
    first, stop, size = axes.start, axes.stop, size_of(job.dtype)
    planes, channels = math.prod(source[:first]), math.prod(source[stop:])
    sources, targets = math.prod(source[first:]), math.prod(target[first:])
    together = max(
        1, min(planes, GROUPED_SOURCES // max(sources, 1), GROUPED_BYTES // (targets * size))
    )
    groups = tasks = ceil_div(planes, together)
    rows = dst_rows = 1  # a task is one group, which counts as one row
    kept: list[bytes] = []
    views = [_view(x, kept) for x in arrays]
    # Sharing may have to be undone, and the kernel cannot clear a view again.
    is_uneven = planes < FEW_PLANES * threads and planes % threads and not views[2]
    if is_uneven and sources > GROUPED_SOURCES:
        bands = min(threads, planes * _rows_of(source[first:stop]) // BAND_ROWS)
        if bands > 1:
            tasks, rows, dst_rows = (
                bands,
                _rows_of(source[first:stop]),
                _rows_of(target[first:stop]),
            )

    offset = "uint32" if together * targets * switches.shrink**4 < NARROW_OFFSETS else "uint64"
    period = round_up(BATCH, max(together * sources, 1) if together > 1 else channels)
    forms = Forms(any(views[:2]), bool(views[2]), job.swapped_values, job.swapped_indices)
    dtype = job.dtype if job.adds else f"uint{8 * size}"
    margin = UNSTRIDED_MARGIN_ROWS if 2 * dst_rows < 3 * rows else MARGIN_ROWS
    words = [
        *(tasks, planes * (sources * SCATTER_COST + targets * size), 0),
        *(groups * rows, rows, together * sources // rows, planes * sources),
        *(dst_rows, together * targets // dst_rows, planes * targets),
        margin + int(groups * rows / tasks * MARGIN_SHARE),
        GROUP * targets // max(sources, 1),
        *(targets // channels, channels, period, together, *views),
    ]
    code = _code(dtype, job.index_dtype, offset, job.adds, forms)
    return Scattering(code, words, kept, (period + BATCH) * size_of(offset))
