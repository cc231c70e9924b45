"""The gradient of an extreme: `find` the winners, and `send` the gradient to them.

For the short windows of networks a winner is kept as a byte, its *place* in its window, and each
input gathers what it won. Otherwise it is an index, and the gradient is scattered.
"""

import functools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._check.values import REMEMBERED
from .._check.windows import check_gradient
from .._model.geometry import Geometry, Shape
from .._model.operations import Max, Reduction, Sum
from .._model.regions import split
from .._model.strides import (
    Strided,
    data_address,
    dense_strides,
    for_positions,
    keeping_together,
    memory_orders,
)
from .._model.windows import Cells, Regular, make
from .._run.launch import Launch, PlainLaunch
from .._run.program import Arrays, Buffer, InPython, Kernels, Program, Step
from ..kernels.cuts import cuts
from ..kernels.families.fold.downward import BAND_ROWS
from ..kernels.families.winners.places.cells import cell_gradient, list_cells
from ..kernels.families.winners.places.find import find_channels, find_rows
from ..kernels.families.winners.places.gather import MOST_PHASES, gather_channels, gather_rows
from ..kernels.families.winners.places.grid import CELL_MARGIN, Cell, Pace
from ..kernels.reduce.contest import Contest
from ..kernels.reduce.elements import is_float, lanes_of, size_of
from ..kernels.runtime.jit import Code
from ..kernels.runtime.launch import invoke
from ..kernels.schedule.outline import MANY_PLANES
from ..kernels.switches import switches
from ..kernels.target import CACHE_LINE, VECTOR_BYTES
from ..kernels.vector import ceil_div, round_up
from .direct import Layouts
from .scatter import Operand, Scattering, Sending, plan_sums, readable
from .schedule import Scheduled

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
# All the places are kept between the passes.
MOST_PLACES = 32 << 20
# Along each axis, of cells over narrow pixels.
CELL_TAPS, LONGEST_CELL_AXIS = 5, 1 << 24
# Up to this size, setting a plane up costs more than a scatter.
TINY_PLANE = 200

_LIST_CELLS, _BYTE = list_cells(), np.dtype(np.uint8)


class Passes(NamedTuple):
    find: Launch  # takes the input, its mask or any table of cells, the maxima and the winners
    send: Launch  # takes the maxima's gradient, the winners, the input's gradient and that table


def _can_place(taps: Sequence[int], strides: Sequence[int], width: int, channels: int) -> bool:
    """Whether the kernels take these undilated windows."""
    # Cells have a stride of 0, and an input lies in at most two.
    holders = [
        ceil_div(count, step) if step else 2 for count, step in zip(taps, strides, strict=True)
    ]
    most_taps = MOST_TAPS if strides[-1] and not 1 < channels < MANY_CHANNELS else FEW_TAPS
    if math.prod(taps) > most_taps or math.prod(holders) > MOST_HOLDERS:
        return False
    if channels == 1:
        return 0 < strides[-1] <= MOST_PHASES and width < LONGEST_ROW
    return channels >= LEAST_CHANNELS


def repays_placing(elements: int, width: int, channels: int) -> bool:
    """Whether an input is worth two kernels of its own."""
    row = width * channels
    is_large = elements > cuts.small_elements and not switches.family
    return is_large and row >= SHORTEST_ROW and elements >= FEWEST_ROWS * row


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


@functools.lru_cache(maxsize=REMEMBERED)
def _cell_code(element: str, windows: tuple[Any, ...]) -> Code:
    contest = Contest.for_maxima(element, "uint8")._replace(gives_values=False)
    return cell_gradient(contest, tuple(map(Pace._make, windows)))


def _overhang(w: Regular) -> int:
    return max(w.before, (w.outputs - 1) * w.stride + w.taps - w.before - w.size)


def _row(w: Regular, element: str, planes: int) -> _Row:
    # Only in a batch: the size of an image must not choose the variant.
    step = lanes_of(element) if planes >= MANY_PLANES else 0
    return make(_Row, (_overhang(w), w.before, w.outputs <= step, w.size <= step * w.stride))


def _list_cells(axes: Sequence[tuple[int, ...]], arrays: Arrays) -> None:
    """Fill what `GridAxis.cells` points into. An axis is an offset, and `list_cells`'s words."""
    start, call = data_address(id(arrays.table)), invoke()
    for edges, (offset, *words) in zip(arrays.cells, axes, strict=True):
        call(_LIST_CELLS.address, -(start + offset), id(edges), *words)


class _Grid(NamedTuple):
    words: list[int]  # of its record, after the header
    paces: tuple[tuple[int, int, bool], ...]
    tables: list[tuple[int, ...]]  # what `_list_cells` needs of each axis
    table_bytes: int
    work: int


def _grid(geometry: Geometry, element: str) -> _Grid | None:
    """For a contiguous array, if its windows all hold some element."""
    (shape, out_shape, windows), pooled = geometry, geometry.pooled_axes
    planes, channels = math.prod(shape[: pooled[0]]), math.prod(shape[pooled[-1] + 1 :])
    words, paces, tables, table = [planes, channels], [], list[tuple[int, ...]](), 0
    for axis in range(pooled[0], pooled[-1] + 1):
        if type(w := windows[axis]) is Regular and w.dilation == 1 and _overhang(w) < w.taps:
            paces.append((w.taps, w.stride, False))
            words += w.size, w.outputs, w.before, 0
        elif type(w) is Cells and w.slot == len(paces) and w.size < LONGEST_CELL_AXIS:
            paces.append((max(w.most_gap, w.least_gap + 1) + w.overlapping, 0, w.overlapping))
            words += w.size, w.outputs, 0, table
            elements = channels if axis == pooled[-1] and channels < LEAST_CHANNELS else 1
            tables.append((table, w.size, w.overlapping, elements))
            table += 4 * len(Cell._fields) * (w.size * elements + CELL_MARGIN)
        else:
            return None
    work = (math.prod(shape) + 2 * math.prod(out_shape)) * size_of(element)
    return _Grid(words, tuple(paces), tables, table, work)


def passes_by_places(geometry: Geometry, element: str, gives_values: bool) -> Passes | None:
    """For a contiguous array, if the kernels take its windows."""
    if not (grid := _grid(geometry, element)):
        return None
    (planes, channels, *_), axis = grid.words, geometry.pooled_axes[-1]
    last, (taps, strides, _) = geometry.windows[axis], zip(*grid.paces, strict=True)
    if not _can_place(taps, strides, geometry.shape[axis], channels):
        return None
    row = _row(last, element, planes) if channels == 1 and type(last) is Regular else None
    finder, gatherer = _codes(element, gives_values, grid.paces, row)
    return Passes(
        PlainLaunch(finder, [math.prod(geometry.out_shape[:axis]), grid.work, 0, *grid.words]),
        PlainLaunch(gatherer, [math.prod(geometry.shape[:axis]), grid.work, 0, *grid.words]),
    )


def _launch_over_cells(grid: _Grid, element: str) -> Launch | None:
    """Both passes at once, if the pixels are narrow. It takes AVX-512's permutes to gain."""
    if (
        VECTOR_BYTES < 64
        or len(grid.tables) != 2
        or max(pace[0] for pace in grid.paces) > CELL_TAPS
    ):
        return None
    planes, channels, height, rows, _, _, width, columns, _, _ = grid.words
    if (
        max(grid.paces[1][0] - 1, 2) * channels > lanes_of(element)
        or height * width * channels <= TINY_PLANE
    ):
        return None
    band = max(cuts.band_bytes * rows // (height * width * channels * size_of(element)), BAND_ROWS)
    scratch = round_up((band + 1) * (columns * channels + CELL_MARGIN), CACHE_LINE)
    words = [planes * rows, 2 * grid.work, scratch, *grid.words]
    return PlainLaunch(_cell_code(element, grid.paces), words)


def _plan_by_places(
    geometry: Geometry, r: Reduction, arrays: list[Strided], layouts: Layouts
) -> Program | None:
    """If the places suit. The arrays are the input and the gradient."""
    if not (type(r.operation) is Max and is_float(r.source)) or any(r.missing) or r.swapped:
        return None
    x, pooled, out_strides = arrays[0], geometry.pooled_axes, layouts.out_strides(geometry.shape)
    order = layouts.order or keeping_together(memory_orders(x)[1], pooled)
    result = Buffer.of(geometry.shape, order, r.dtype)
    program = Program(
        geometry.shape, r.dtype, result if out_strides else result.checked(), (), True
    )
    arrays = [*arrays, x._replace(strides=out_strides)] if out_strides else arrays
    if result.undo:
        geometry, arrays = geometry.transposed(order), [a.transposed(order) for a in arrays]
    last, outputs = geometry.pooled_axes[-1], math.prod(geometry.out_shape)
    row = geometry.shape[last], math.prod(geometry.shape[last + 1 :])
    if any(map(Strided.contiguous_from, arrays)) or not repays_placing(math.prod(x.shape), *row):
        return None
    grid = _grid(geometry, r.source) if Cells in map(type, geometry.windows) else None
    sizes, steps = dict[str, int](), list[Step]()
    if grid:
        sizes["table"], steps = grid.table_bytes, [InPython(partial(_list_cells, grid.tables))]
    if launch := grid and _launch_over_cells(grid, r.source):
        steps.append(Kernels(launch, ("x", "grad", "result", "table")))
    elif passes := outputs <= MOST_PLACES and passes_by_places(geometry, r.source, False):
        sizes["winners"] = outputs
        steps.append(Kernels(passes.find, ("x", "table", "none", "winners")))
        steps.append(Kernels(passes.send, ("grad", "winners", "result", "table")))
    else:
        return None
    program.steps = steps
    program.temporaries = [(name, Buffer((size,), _BYTE)) for name, size in sizes.items()]
    return program


def _passes_by_indices(
    geometry: Geometry, r: Reduction, job: Sending, arrays: list[Strided], threads: int
) -> Passes:
    """The arrays are the result, the gradient, the input, and any mask."""
    shapes = geometry.shape, geometry.out_shape, geometry.shape, geometry.shape
    result, grad, *sources = (a._replace(shape=s) for a, s in zip(arrays, shapes, strict=False))
    pooled, size = geometry.pooled_axes, size_of(r.indices)
    order = for_positions(tuple(range(len(result.shape))), pooled[-1], sources)
    x, mask, *_ = *(tuple(source.strides) for source in sources), ()
    winners = Strided(grad.shape, dense_strides(grad.shape, order, size), size)
    send = Scattering(job, (grad, winners, result), range(pooled[0], pooled[-1] + 1), threads)
    return Passes(Scheduled(geometry, r, order, x, mask, ()), send)


def plan_winners(
    geometry: Geometry, r: Reduction, strides: Shape, grad: Operand, layouts: Layouts, threads: int
) -> Program:
    check_gradient(geometry, grad.shape)
    x = Strided(geometry.shape, strides, size_of(r.source))
    may_place = grad.dtype == r.dtype and grad.dtype.isnative and 0 not in geometry.shape
    if may_place and (placing := _plan_by_places(geometry, r, [x, grad.strided], layouts)):
        return placing
    dtype = Sum().result_dtype(grad.dtype)
    program, sums = plan_sums(x, geometry.pooled_axes, geometry.shape, dtype, True, layouts)
    if 0 in geometry.shape:
        return program
    order, others = program.result.order, [Strided(x.shape, layouts.mask, 1)] * bool(layouts.mask)
    moved = geometry.transposed(order)
    grad, pooled = readable(program, "grad", "grad", grad, program.result.dtype), moved.pooled_axes
    arrays = [array.transposed(order) for array in (sums, grad.strided, x, *others)]
    is_short = math.prod(moved.shape[pooled[0] : pooled[-1] + 1]) < 2**31
    r = r._replace(indices="int32" if is_short else "int64", values=False)
    job = Sending(program.result.dtype.name, r.indices, True, not grad.dtype.isnative)
    # A region has up to so many whole planes, which the threads can share equally.
    steps, alike = [*program.steps], dict[Any, Passes]()
    planes = threads * max(cuts.region_winners // math.prod(moved.out_shape[pooled[0] :]), 1)
    batch = Geometry.of(moved.shape[: pooled[0]], [None] * pooled[0])
    for region in split(batch, tuple(range(pooled[0])), planes):
        shape = region.geometry.shape + moved.shape[pooled[0] :]
        if shape not in alike:
            alike[shape] = _passes_by_indices(
                Geometry.of(shape, moved.windows), r, job, arrays, threads
            )
        result_at, grad_at, x_at, mask_at, *_ = (
            *(
                sum(
                    part.start * stride
                    for part, stride in zip(region.outputs, array.strides, strict=False)
                )
                for array in arrays
            ),
            0,
        )
        steps += [
            Kernels(alike[shape].find, ("x", "mask", "none", "winners"), (x_at, mask_at)),
            Kernels(
                alike[shape].send, ("grad", "winners", "result", "none"), (grad_at, 0, result_at)
            ),
        ]
    most = math.prod(Geometry.of(next(iter(alike)), moved.windows).out_shape)
    program.steps = steps
    program.temporaries = [*program.temporaries, ("winners", Buffer((most,), np.dtype(r.indices)))]
    program.nbytes = 256 * len(steps) + sum(p.find.nbytes + p.send.nbytes for p in alike.values())
    return program
