"""A few windows that span a large input would make too few tiles, so they are cut into slabs."""

import itertools
import math
from functools import partial

import numpy as np

from .._model.geometry import Geometry, Shape
from .._model.operations import Count, Max, Mean, Reduction, Sum, Variance
from .._model.regions import Region
from .._model.windows import Regular, spans_axis
from .._run.launch import PlainLaunch
from .._run.program import Arrays, Buffer, ByRegions, InPython, Kernels, Program, Step
from ..kernels.cuts import cuts
from ..kernels.families.order.slabs import ROW_WORDS, Slabs, slab_fold, slab_search
from ..kernels.reduce.elements import decoded, is_float, lanes_of, size_of
from ..kernels.switches import switches
from ..kernels.vector import ceil_div, round_up
from ..kernels.vector.records import ordered
from .blocks import ENOUGH_TILES
from .choice import operand_words
from .direct import Layouts, empty_program, plan_directly, pool_part
from .halo import lone_reducer, plan_launch

SLABS = 2 * ENOUGH_TILES
# More results than this make enough tiles, without slabs.
SLAB_RESULTS = 1 << 10
# A search reads whole pixels for each channel, so it takes only those with so few.
MOST_CHANNELS = 4

_pool = partial(pool_part, plan_directly)


def _slab_axis(geometry: Geometry, r: Reduction, order: Shape) -> int | None:
    """The axis whose slabs the scheduled families can pool, as windows of their own."""
    adds = type(r.operation) is Sum or (type(r.operation) is Mean and is_float(r.sink))
    adds &= not any(r.missing)
    if r.backward or r.cval or not (adds or isinstance(r.operation, Max)):
        return None
    axis = next((a for a in order if geometry.windows[a]), order[0])
    outer = math.prod(geometry.shape[a] for a in order[: order.index(axis)])
    is_few = outer < ENOUGH_TILES and math.prod(geometry.out_shape) <= SLAB_RESULTS
    is_large = math.prod(geometry.shape) >= cuts.slab_elements
    return axis if is_few and is_large and geometry.shape[axis] >= SLABS else None


def _pool_slabs(r: Reduction, axis: int, arrays: Arrays, region: Region) -> None:
    geometry, operation, windows = region.geometry, r.operation, list(region.geometry.windows)
    if not isinstance(operation, Max) and is_float(r.sink):
        r = r._replace(operation=Sum()).giving(np.dtype(np.float64))
    size = geometry.shape[axis]
    windows[axis] = Regular(size, ceil_div(size, size // SLABS), size // SLABS, size // SLABS)
    slabs = _pool(arrays.x, Geometry.of(geometry.shape, windows), r)
    if isinstance(operation, Max):
        rest = [Regular.whole(n) if a == axis else None for a, n in enumerate(slabs.shape)]
        _pool(slabs, Geometry.of(slabs.shape, rest), r, arrays.result)
        return
    with np.errstate(all="ignore"):
        totals = slabs.sum(axis, keepdims=True)
        if isinstance(operation, Mean):
            totals /= np.asarray(operation.divisors(geometry), np.float64)
        arrays.result[...] = totals


def _runs(geometry: Geometry, strides: Shape) -> list[tuple[int, int]]:
    """A window as evenly spaced runs, from the innermost on: each one's stride and length."""
    runs: list[tuple[int, int]] = []
    for stride, size in sorted((abs(strides[a]), geometry.shape[a]) for a in geometry.pooled_axes):
        joins = runs and stride == runs[-1][0] * runs[-1][1]
        runs.append((runs[-1][0], runs.pop()[1] * size) if joins else (stride, size))
    return runs


def _slab_launch(geometry: Geometry, r: Reduction, strides: Shape) -> PlainLaunch | None:
    """That of one window, if a kernel of slabs takes it."""
    operation, size, taps = r.operation, size_of(r.source), geometry.most_taps
    is_search, adds = operation.kind == "quantile", type(operation) in (Sum, Mean)
    adds &= any(r.missing) and is_float(r.sink) and not getattr(operation, "includes_padding", 0)
    is_taken = (is_search and not operation.layers) or adds or type(operation) in (Variance, Count)
    (stride, count), *outer = _runs(geometry, strides)
    step, (line_bytes, lines) = stride // size, (*outer, (0, 1))[0]
    is_suited = len(outer) < 2 and stride == step * size and count >= 4 * lanes_of(r.source)
    is_suited &= 0 < step <= (MOST_CHANNELS if is_search else 1) and not switches.family
    if r.backward or not (is_suited and is_taken and taps >= cuts.searched_elements):
        return None
    group = ceil_div(lines, SLABS)
    piece = round_up(ceil_div(count, ceil_div(SLABS, lines)), lanes_of(r.source))
    tasks = ceil_div(lines, group) * ceil_div(count, piece)
    words = ordered(
        Slabs,
        header=(0, tasks, taps * stride, 0),
        lines=lines,
        line_bytes=line_bytes,
        length=(count - 1) * step + 1,
        step=step,
        group=group,
        pieces=ceil_div(count, piece),
        piece_length=piece * step,
        operands=operand_words(r, 0),
    )
    if is_search:
        return PlainLaunch(slab_search(lone_reducer(r, decoded(r.source)), step == 1), words[1:])
    stage = lone_reducer(r, "float64")
    return PlainLaunch(slab_fold(stage.with_lanes(2 * stage.lanes)), words[1:])


def _clear_board(arrays: Arrays) -> None:
    arrays.table[:ROW_WORDS] = 0


def _each_window(launch: PlainLaunch, geometry: Geometry, src: Shape, dst: Shape) -> list[Step]:
    """Axes that run backward are read forward."""
    start = sum(min(src[axis], 0) * (geometry.shape[axis] - 1) for axis in geometry.pooled_axes)
    indices = np.array([*itertools.product(*map(range, geometry.out_shape))])
    offsets = zip((indices @ src + start).tolist(), (indices @ dst).tolist(), strict=True)
    names = "x", "none", "result", "table"
    return [InPython(_clear_board), *(Kernels(launch, names, (a, 0, b)) for a, b in offsets)]


def plan_whole_axes(
    geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts
) -> Program | None:
    """For a large input with an axis that one window spans, if one launch would be slow."""
    windows = geometry.windows
    if r.keeps_order or r.by_area or r.footprint or r.missing.masked or layouts.order:
        return None
    program = empty_program(geometry, r, strides, layouts)
    are_whole = all(w is None or spans_axis(w) for w in windows)
    is_few = are_whole and math.prod(geometry.out_shape) < ENOUGH_TILES
    if is_few and (launch := _slab_launch(geometry, r, strides)):
        dst = layouts.out_strides(program.shape) or program.result.strides
        program.steps = _each_window(launch, geometry, strides, dst)
        rows = 2 + launch.outlook(())[0]
        program.temporaries = [("table", Buffer((rows * ROW_WORDS,), np.dtype(np.int64)))]
        return program
    flips = [step < 0 and spans_axis(w) for step, w in zip(strides, windows, strict=True)]
    region = Region((), tuple(slice(None, None, -1 if flip else 1) for flip in flips), (), geometry)
    if r.operation.kind != "states" and any(flips):
        note, fill = "axes that run backward are read forward", partial(_pool_flipped, r)
    elif are_whole and (axis := _slab_axis(geometry, r, program.result.order)) is not None:
        note, fill = "slabs are pooled on all threads, and merged", partial(_pool_slabs, r, axis)
    else:
        return None
    program.steps = [ByRegions(lambda _: [region], fill, note)]
    return program


def _pool_flipped(r: Reduction, arrays: Arrays, region: Region) -> None:
    pool_part(plan_launch, arrays.x[region.inputs], region.geometry, r, arrays.result)
