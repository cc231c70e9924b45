"""Cut a route's output into tiles that stay in the cache, and lay out their scratch."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ._precision import Arithmetic
from ._routes import STACKED_PLANES, Route, most_taps, overlap
from ._tables import shift_terms
from ._variants import SWEPT_TOGETHER, reach_of
from ._windows import Windows, ceil_div
from .kernels.elements import size_of
from .kernels.records import Strip
from .kernels.reducer import Reducer
from .kernels.slide import SUFFIXES
from .kernels.target import CACHE_LINE, VECTOR_BYTES

# Scratch rows per tile: with the input streaming past, they should stay in the first cache.
TILE_BYTES = 8 << 10
# Without scratch a tile is only a unit of work, large enough to repay the walk to it.
DIRECT_TILE_BYTES = 32 << 10
# `stencil` overlaps its passes in all but the first and last turn of a tile.
PLANES_TILE_BYTES = 64 << 10
STACK_BYTES = 16 << 10
# Rows longer than this many tiles are cut into strips.
STRIP_TILES = 2
# Neighbouring strips both read what their windows share: at most this part of a strip.
STRIP_SHARING = 1 / 4
# With this few tiles, equal ones matter more to the threads than whole blocks do to `slide`.
FEW_TILES = 12
# The part of each row that `slide` carries through all its windows at a time.
CHUNK_BYTES = 4 << 10
# The totals that `pile` visits again and again: a quarter of the first cache.
PILE_BYTES = 8 << 10
# With fewer suffixes than this to keep, chunks grow to match: longer streams prefetch better.
ROOMY_SLOTS = 8
# The widest vector that can run past a row, in elements: `shift`'s on bytes, at stride 8.
MARGIN = 16 * VECTOR_BYTES


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Tiling(NamedTuple):
    """Counts of rows, and offsets into a worker's scratch in elements, unless they say bytes."""

    slices_per_tile: int
    b_per_tile: int
    rows_per_batch: int = 1  # that the second stage takes at a time
    pitch: int = 0  # between scratch rows
    gap: int = 0  # before the first of them
    levels_at: int = 0
    level_size: int = 0
    plane_bytes: int = 0  # the rows and levels; counts of present elements get a second plane
    work_bytes: int = 0  # the slots of `slide` or `stencil`


def _tile_elements(route: Route, first: Reducer) -> int:
    if route.across and route.along:
        return TILE_BYTES // size_of(first.sink)
    return DIRECT_TILE_BYTES // size_of(first.source)


def cut_rows(route: Route, first: Reducer) -> Iterator[tuple[int, int]]:
    """The ranges of W's windows, or of the channels if there is no W, that make up the strips."""
    w, limit = route.w, STRIP_TILES * _tile_elements(route, first)
    count = w.outputs if w else route.channels
    if route.across == "slide" or route.stacked:  # a tile needs many rows, and they must be whole
        length = count
    elif w is None:
        length = round_up(limit, first.lanes)
    else:
        wanted = ceil_div(max(w.size, w.outputs) * route.channels, limit)
        most = count * STRIP_SHARING / max(overlap(w) * w.step - 1, STRIP_SHARING)
        length = ceil_div(count, max(1, min(wanted, int(most))))
    return ((lo, min(lo + length, count)) for lo in range(0, count, length))


def _straddling(windows: Windows) -> int:
    """The most windows that start before the first of them stops."""
    if windows.regular:
        return min(ceil_div(windows.regular.taps, windows.regular.stride), windows.outputs)
    start, count = windows.spans()
    return max(1, int((start.searchsorted(start + count) - np.arange(start.size)).max()))


def slide_chunk(stage: Reducer, run: int, windows: Windows) -> int:
    size = CHUNK_BYTES * max(1, ROOMY_SLOTS // _straddling(windows))
    return round_up(min(size // size_of(stage.source), max(run, 1)), stage.lanes)


def pile_chunk(stage: Reducer, run: int) -> int:
    return round_up(
        min(PILE_BYTES // size_of(stage.briefly().accumulator), max(run, 1)), stage.lanes
    )


def _slots_bytes(stage: Reducer, run: int, windows: Windows, per_tile: int) -> int:
    slots = SUFFIXES + min(_straddling(windows), per_tile)
    return (
        slots
        * slide_chunk(stage, run, windows)
        * (1 + stage.counts)
        * size_of(stage.briefly().accumulator)
    )


def _tile_planes(route: Route, stage: Reducer, row: int) -> Tiling:
    """For `stencil`, whose work area is two slots between gaps, and room to copy a plane."""
    size, plane = size_of(stage.accumulator), route.b.size * row
    # A gap starts where the plane before it ends, which is up to a vector early.
    gap = round_up(max(reach_of(route.b)) * row, stage.lanes) + stage.lanes
    pitch = plane // stage.lanes * stage.lanes + gap
    elements = 2 * pitch + gap + plane + 2 * (row + stage.lanes)
    work_bytes = round_up(elements * max(size, size_of(stage.source)), CACHE_LINE)
    planes = min(ceil_div(PLANES_TILE_BYTES, plane * size_of(stage.source)), route.planes)
    return Tiling(planes, route.b.outputs, pitch=pitch, gap=gap, work_bytes=work_bytes)


def tile(route: Route, arithmetic: Arithmetic, strips: list[Strip]) -> Tiling:
    first, last, w = arithmetic.stages[0], arithmetic.stages[-1], route.w
    if route.along == "stencil":
        return _tile_planes(route, first, strips[0].src_length)
    has_scratch = first is not last
    register = VECTOR_BYTES // size_of(first.sink)
    length = max(max(strip.src_length for strip in strips), 1)
    gap = round_up(max(max(strip.lead, strip.trail, 0) for strip in strips), register)
    pitch = max(round_up(length, register) + gap, round_up(length, first.lanes))

    width = pitch if has_scratch else max(length, strips[0].dst_length)
    if route.across == "pile" and not has_scratch:  # every result stands for a great many taps
        width *= most_taps(route.axes)
    # Results run past their rows, so a tile must be contiguous: one row, if rows are cut.
    batch = 1 if len(strips) > 1 else max(1, _tile_elements(route, first) // width)
    if route.stacked:
        period = math.prod(windows.outputs for windows in route.a)
        plane = (
            math.prod(windows.size for windows in route.a) * length + period * strips[0].dst_length
        )
        batch = period * max(STACKED_PLANES, STACK_BYTES // (plane * size_of(first.source)))
    if route.along == "sweep" and batch > 1:
        batch = round_up(batch, SWEPT_TOGETHER)
    rows = round_up(batch, _straddling(route.b)) if route.across == "slide" else batch
    slices = route.planes * math.prod(windows.outputs for windows in route.a)
    b_per_tile, bands = min(rows, route.b.outputs), ceil_div(route.b.outputs, rows)
    if route.across == "slide" and bands > 1 and bands * slices <= FEW_TILES:
        b_per_tile = ceil_div(route.b.outputs, round_up(bands, 2))
    slices_per_tile = min(max(1, rows // route.b.outputs), slices)
    rows = b_per_tile * slices_per_tile

    levels_at, level_size, levels = (
        rows * pitch + MARGIN,
        min(batch, rows) * pitch + gap + MARGIN,
        0,
    )
    if w and route.along == "pick":  # it reads all its unrolled taps before it masks them
        levels_at += max(w.longest - 1, 0) * w.step * route.channels
    if w and w.regular and route.along == "shift":
        levels = shift_terms(w.regular, may_overlap=False)[0].level
    plane_bytes = (gap + levels_at + levels * level_size) * size_of(first.sink) * has_scratch

    work_bytes = _slots_bytes(first, length, route.b, b_per_tile) if route.across == "slide" else 0
    if route.across == "pile":
        work_bytes = 2 * pile_chunk(first, length) * (1 + first.counts) * size_of(first.accumulator)
    if w and route.along == "slide":
        work_bytes = max(work_bytes, _slots_bytes(last, route.channels, w, w.outputs))
    sizes = round_up(plane_bytes, CACHE_LINE), round_up(work_bytes, CACHE_LINE)
    return Tiling(slices_per_tile, b_per_tile, batch, pitch, gap, levels_at, level_size, *sizes)
