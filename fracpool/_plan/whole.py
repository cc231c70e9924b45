"""A few windows that span a large input would make too few tiles, so they are cut into slabs."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from .._model.geometry import Geometry, Shape
from .._model.operations import Count, Max, Mean, Reduction, Sum, Variance
from .._model.regions import Region
from .._model.windows import Regular, spans_axis
from .._run.launch import PlainLaunch
from .._run.program import Arrays, Buffer, ByRegions, InPython, Kernels, Program, Step
from ..kernels.cuts import cuts
from ..kernels.families.order.slabs import (
    MASK,
    MOST_CHANNELS,
    RESULTS,
    ROW_WORDS,
    Slabs,
    slab_fold,
    slab_search,
)
from ..kernels.reduce.elements import decoded, is_float, lanes_of, size_of
from ..kernels.runtime.jit import Code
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

_pool = partial(pool_part, plan_directly)


def _slab_axis(geometry: Geometry, r: Reduction, order: Shape) -> int | None:
    """The axis whose slabs the scheduled families can pool, as windows of their own."""
    adds = type(r.operation) is Sum or (type(r.operation) is Mean and is_float(r.sink))
    adds &= not any(r.missing)
    if r.cval or not (adds or isinstance(r.operation, Max)):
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
    x, later = arrays.masked_x, len(windows) - axis - 1
    if all(windows[axis:]) and x.flags.c_contiguous:  # then a slab can be one run
        x, windows[axis + 1 :] = x.reshape(*x.shape[:axis], -1, *[1] * later), [None] * later
    size = x.shape[axis]
    windows[axis] = Regular(size, ceil_div(size, size // SLABS), size // SLABS, size // SLABS)
    parts = Geometry.of(x.shape, windows)
    mask = np.empty(parts.out_shape, bool) if r.gives_mask else None
    slabs = _pool(x, parts, r, None, mask)
    if isinstance(operation, Max):
        rest = [Regular.whole(n) if a == axis else None for a, n in enumerate(slabs.shape)]
        slabs = slabs if mask is None else np.ma.MaskedArray(slabs, mask)
        _pool(slabs, Geometry.of(slabs.shape, rest), r, arrays.result, arrays.second)
        return
    with np.errstate(all="ignore"):
        totals = slabs.sum(axis, keepdims=True)
        if isinstance(operation, Mean):
            totals /= np.asarray(operation.divisors(geometry), np.float64)
        arrays.result[...] = totals


def _runs(geometry: Geometry, pitches: Shape) -> list[tuple[int, int]]:
    """A window as evenly spaced runs, from the innermost on: each one's pitch and length."""
    runs: list[tuple[int, int]] = []
    for pitch, size in sorted((abs(pitches[a]), geometry.shape[a]) for a in geometry.pooled_axes):
        joins = runs and pitch == runs[-1][0] * runs[-1][1]
        runs.append((runs[-1][0], runs.pop()[1] * size) if joins else (pitch, size))
    return runs


def _slab_code(r: Reduction, step: int) -> Code | None:
    operation = r.operation
    if operation.kind == "quantile" and not operation.layers:
        return slab_search(lone_reducer(r, decoded(r.source)), step == 1)
    adds = type(operation) in (Sum, Mean) and any(r.missing) and is_float(r.sink)
    adds &= not getattr(operation, "includes_padding", False)
    if not (adds or type(operation) in (Variance, Count)):
        return None
    stage = lone_reducer(r, "float64")
    return slab_fold(stage.with_lanes(2 * stage.lanes))


def _slab_steps(geometry: Geometry, r: Reduction, pitches: Shape) -> list[Step]:
    """If a kernel of slabs takes the windows. Axes that run backward are read forward."""
    (step, count), *outer = _runs(geometry, pitches)
    (line_pitch, sheet_lines), (sheet_pitch, sheets), *_ = *outer, (0, 1), (0, 1)
    # A search reads whole pixels for each channel, and the board holds only so many results.
    is_suited = len(outer) <= 2 and 0 < step <= MOST_CHANNELS and count >= 4 * lanes_of(r.source)
    if not (is_suited and (code := _slab_code(r, step))):
        return []
    # A fold takes the channels of a pixel together, and a search one at a time.
    together = [
        axis
        for axis, size in enumerate(geometry.out_shape)
        if r.operation.kind == "states" and abs(pitches[axis]) == 1 < size <= step
    ][:1]
    channels, lines = math.prod(geometry.shape[axis] for axis in together), sheets * sheet_lines
    group = ceil_div(lines, SLABS)
    piece = round_up(ceil_div(count, ceil_div(SLABS, lines)), lanes_of(r.source))
    tasks = ceil_div(lines, group) * ceil_div(count, piece)
    words = ordered(
        Slabs,
        header=(0, tasks, lines * count * step * size_of(r.source), 0),
        lines=lines,
        sheet_lines=sheet_lines,
        sheet_pitch=sheet_pitch,
        line_pitch=line_pitch,
        length=(count - 1) * step + channels,
        step=step,
        group=group,
        pieces=ceil_div(count, piece),
        piece_length=piece * step,
        operands=operand_words(r, 0),
    )
    launch, steps = PlainLaunch(code, words[1:]), list[Step]([InPython(_clear_board)])
    spanned = [*geometry.pooled_axes, *together]
    start = sum(min(pitches[axis], 0) * (geometry.shape[axis] - 1) for axis in spanned)
    for index in np.ndindex(*(1 if a in together else n for a, n in enumerate(geometry.out_shape))):
        at = start + sum(map(operator.mul, index, pitches))
        offsets = at * size_of(r.source), at * r.missing.masked
        place = [slice(None, None, pitches[a]) if a in together else i for a, i in enumerate(index)]
        steps.append(Kernels(launch, ("x", "mask", "table", "none"), offsets))
        steps.append(InPython(partial(_collect, (*place, None), channels)))
    return steps


def _clear_board(arrays: Arrays) -> None:
    arrays.table[:ROW_WORDS] = 0


def _collect(place: tuple[Any, ...], channels: int, arrays: Arrays) -> None:
    for target, word in (arrays.result, RESULTS), (arrays.second, MASK):
        if target is not None:
            target[place].flat = arrays.table[word:].view(target.dtype)[:channels]


def plan_whole_axes(
    geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts
) -> Program | None:
    """For a large input with an axis that one window spans, if one launch would be slow."""
    windows, size = geometry.windows, size_of(r.source)
    if r.keeps_order or r.by_area or r.footprint or r.backward or layouts.order:
        return None
    program = empty_program(geometry, r, strides, layouts)
    are_whole = all(w is None or spans_axis(w) for w in windows)
    is_few = are_whole and math.prod(geometry.out_shape) < ENOUGH_TILES and not switches.family
    pitches = tuple(stride // size for stride in strides)
    is_even = not any(stride % size for stride in strides) and layouts.mask in ((), pitches)
    is_huge = is_few and is_even and geometry.most_taps >= cuts.searched_elements
    if is_huge and (steps := _slab_steps(geometry, r, pitches)):
        # Rounding the pieces of each line up makes at most twice SLABS tasks.
        board = Buffer(((2 + 2 * SLABS * MOST_CHANNELS) * ROW_WORDS,), np.dtype(np.int64))
        program.steps, program.temporaries = steps, [*program.temporaries, ("table", board)]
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
    x = arrays.masked_x[region.inputs]
    pool_part(plan_launch, x, region.geometry, r, arrays.result, arrays.second)
