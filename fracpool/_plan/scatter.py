"""The launch of `scatter`, and the program that sends values to the indices that a caller gives."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._check.masks import Array
from .._model.geometry import CellEdges, Shape
from .._model.operations import native
from .._model.strides import Strided, keeping_together, memory_orders
from .._run.launch import Launch
from .._run.program import CLEAR, Arrays, Buffer, InPython, Kernels, Program
from .._threads.launcher import Launcher, Tasks, launcher, threads_at_hand
from ..kernels.cuts import cuts
from ..kernels.families.winners.scatter import BATCH, GROUP, Forms, Scatter, scatter
from ..kernels.reduce.elements import size_of
from ..kernels.runtime.jit import Code
from ..kernels.runtime.launch import invoke
from ..kernels.runtime.records import SAW_BAD_INDEX, View
from ..kernels.switches import switches
from ..kernels.vector import ceil_div, round_up
from ..kernels.vector.records import bytes_in, words_in
from .direct import Layouts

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


def _rows_of(shape: Shape) -> int:
    """The size of the outermost axis that has more than one element."""
    return next((size for size in shape if size != 1), 1)


def _view(x: Strided, kept: list[Array]) -> int:
    """The address of its record, or 0 if it is contiguous."""
    if not x.contiguous_from():
        return 0
    if len(x.shape) == 1 or (x.shape[-1] > NARROW_CHANNELS and x.strides[-1] != x.itemsize):
        x = Strided([*x.shape, 1], [*x.strides, 0], x.itemsize)  # its last axis is one of pixels
    kept.append(record := np.array([0] * words_in(View) + [*x.shape, *x.strides], np.int64))
    address, axes = record.ctypes.data, len(x.shape)
    record[:4] = axes, address + bytes_in(View), address + bytes_in(View) + 8 * axes, x.itemsize
    return address


def sharing_threads() -> int:
    """The threads to plan for: unlike tiles, the bands of a plane depend on them."""
    return switches.threads or threads_at_hand()


class Scattering(Launch):
    """It takes the values, the indices and the result, which must be zero if it is a view.

    Positions count over `axes`. One that lies outside its plane is an `IndexError`.
    """

    start = None  # `run` must see the first alarm

    def __init__(self, job: Sending, arrays: Sequence[Strided], axes: range, threads: int) -> None:
        self._job, self._arrays, self._axes = job, arrays, axes
        self._start: Launcher | None = None
        source, target = tuple(arrays[0].shape), tuple(arrays[2].shape)
        first, stop, size = axes.start, axes.stop, size_of(job.dtype)
        planes, channels = math.prod(source[:first]), math.prod(source[stop:])
        sources, targets = math.prod(source[first:]), math.prod(target[first:])
        together = max(
            1, min(planes, GROUPED_SOURCES // max(sources, 1), GROUPED_BYTES // (targets * size))
        )
        groups = tasks = ceil_div(planes, together)
        rows = dst_rows = 1  # a task is one group, which counts as one row
        kept: list[Array] = []
        views = [_view(x, kept) for x in arrays]
        # Sharing may have to be undone, and the kernel cannot clear a view again.
        is_uneven = planes < FEW_PLANES * threads and planes % threads and not views[2]
        if is_uneven and sources > GROUPED_SOURCES:
            bands = min(threads, planes * _rows_of(source[first:stop]) // BAND_ROWS)
            if bands > 1:
                tasks = bands
                rows = _rows_of(source[first:stop])
                dst_rows = _rows_of(target[first:stop])

        offset = "uint32" if together * targets < cuts.narrow_offsets else "uint64"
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
        self._words, self._views = words, kept
        self._code = _code(dtype, job.index_dtype, offset, job.adds, forms)
        self.nbytes = _RECORD.size + (period + BATCH) * size_of(offset)

    def run(self, cells: CellEdges, src: int, src2: int, dst: int, dst2: int) -> None:
        if self._start is None:
            (walk, shape), memory = self._code.addresses, np.empty(self.nbytes, np.uint8)
            _RECORD.pack_into(memory.data, 0, walk, *self._words)
            address = invoke()(shape, id(memory), 0, 0, 0, 0)
            self._start = launcher(Tasks(address, *self.outlook(cells), memory))
        alarm = self._start(src, src2, dst, 0)
        if alarm & SAW_BAD_INDEX:
            raise IndexError("an index lies outside its plane")
        if alarm:  # they stray too far for threads to share a plane
            Scattering(self._job, self._arrays, self._axes, 1).run(cells, src, src2, dst, 0)

    @property
    def codes(self) -> Sequence[Code]:
        return [self._code]

    @property
    def copies(self) -> list[str]:
        is_strided = any(array.contiguous_from() for array in self._arrays[:2])
        return ["a view among the inputs is copied a batch at a time"] * is_strided

    def outlook(self, cells: CellEdges) -> tuple[int, int, int]:
        return self._words[0], self._words[1], 0


class Operand(NamedTuple):
    """An array, less its address."""

    shape: Shape
    strides: Shape
    dtype: np.dtype[Any]

    @property
    def strided(self) -> Strided:
        return Strided(self.shape, self.strides, self.dtype.itemsize)


def _convert(name: str, arrays: Arrays) -> None:
    with np.errstate(over="ignore", invalid="ignore"):
        getattr(arrays, f"{name}_copy")[...] = getattr(arrays, name)
    setattr(arrays, name, getattr(arrays, f"{name}_copy"))


def readable(program: Program, name: str, title: str, x: Operand, dtype: np.dtype[Any]) -> Operand:
    """One of the `Arrays`, in either byte order of `dtype`. Any copy is added to the program."""
    if native(x.dtype) == dtype:
        return x
    copy = Buffer.of(x.shape, program.result.order, dtype)
    note = f"{title} is copied whole, from {x.dtype} to {dtype}"
    program.steps = [*program.steps, InPython(functools.partial(_convert, name), note)]
    program.temporaries = [*program.temporaries, (f"{name}_copy", copy)]
    return Operand(x.shape, copy.strides, dtype)


def plan_sums(
    x: Strided, together: Shape, shape: Shape, dtype: np.dtype[Any], adds: bool, layouts: Layouts
) -> tuple[Program, Strided]:
    """A program whose result's axes follow those of `x`, and the array in which it is summed."""
    working = np.dtype("float32") if adds and dtype.itemsize == 2 else dtype
    order = layouts.order or keeping_together(memory_orders(x)[1], together)
    result = Buffer.of(shape, order, working)
    strides = layouts.out_strides(shape) if working == dtype else ()
    program = Program(shape, dtype, result if strides else result.checked(), (), bool(strides))
    sums = Strided(shape, strides or result.strides, working.itemsize)
    if sums.transposed(result.order).contiguous_from():  # the kernel clears only what is contiguous
        program.steps = [CLEAR]
    return program, sums


def plan_sending(
    name: str, spatial: Shape, dtype: np.dtype[Any], adds: bool, shape: Shape, values: Operand,
    indices: Operand, layouts: Layouts, threads: int,
) -> Program:  # fmt: skip
    """It takes the values as `x`, and the indices as `winners`."""
    program, sums = plan_sums(values.strided, spatial, shape, dtype, adds, layouts)
    if 0 in shape:
        return program
    working, order = program.result.dtype, program.result.order
    index = np.dtype(np.int32 if native(indices.dtype) == np.int32 else np.int64)
    values = readable(program, "x", name, values, working)
    indices = readable(program, "winners", "indices", indices, index)
    job = Sending(
        working.name, index.name, adds, not values.dtype.isnative, not indices.dtype.isnative
    )
    arrays = [array.transposed(order) for array in (values.strided, indices.strided, sums)]
    first = order.index(spatial[0])
    launch = Scattering(job, arrays, range(first, first + len(spatial)), threads)
    program.steps = [*program.steps, Kernels(launch, ("x", "winners", "result", "none"))]
    program.nbytes = launch.nbytes
    program.launch = launch if len(program.steps) == 1 and working == dtype else None
    return program


def check_no_wrap(grad: Array, send: Callable[[Array], Array]) -> None:
    """Refuse integers whose sums, as `send` makes them, would wrap round in 64 bits."""
    if grad.size << 8 * grad.itemsize < 2**63:
        return
    if max(-int(grad.min()), int(grad.max())) * grad.size < 2**63:
        return
    # The sums of the upper halves cannot wrap, and tell those of the whole within their count.
    wide = grad.astype(np.uint64 if grad.dtype.kind == "u" else np.int64)
    sums, upper = send(wide), send(wide >> 32)
    if (abs((sums >> 32).astype(np.int64) - upper.astype(np.int64)) >= 2**31).any():
        raise ValueError(
            f"grad adds up to more than {sums.dtype} can hold at one element; pass it as floats"
        )
