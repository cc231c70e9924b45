"""Cut a route's output into tiles that stay in the cache, and lay out their scratch."""

from typing import NamedTuple

import numpy as np

from .._check.windows import Windows, ceil_div, round_up
from ..kernels.elements import size_of
from ..kernels.records import Strip
from ..kernels.reducer import Reducer
from ..kernels.slide import SUFFIXES
from ..kernels.target import CACHE_LINE, VECTOR_BYTES
from .choice import STACKED_PLANES, WIDE_REGISTERS
from .route import Leg, Route, inputs_of, outputs_of, overlap
from .tables import shift_terms
from .variants import SWEPT_TOGETHER, reach_of

# Scratch rows per tile: with the input streaming past, they should stay in the first cache.
TILE_BYTES = 8 << 10
# Without scratch a tile is only a unit of work, large enough to repay the walk to it.
DIRECT_TILE_BYTES = 32 << 10
# It reads at most so many times that, or there would be too few for the threads.
DIRECT_TILE_READS = 4
# A stack's input and output should stay in the first cache while the next one's arrive.
STACK_BYTES = 16 << 10
# `stencil` overlaps its passes in all but the first and last turn of a tile.
PLANES_TILE_BYTES = 64 << 10
# Rows longer than this many tiles are cut into strips.
STRIP_TILES = 2
# Neighbouring strips both read what their windows share: at most this part of a strip.
STRIP_SHARING = 1 / 4
# With this few tiles, equal ones matter more to the threads than whole blocks do to `slide`.
FEW_TILES = 12
# With fewer results than this to deal to the threads, `pile` cuts its pixels into strips.
FEW_RESULTS = 2
# The part of each row that `slide` carries through all its windows at a time.
SLIDE_BYTES = 4 << 10
# With fewer suffixes than this to keep, that part grows to match: longer streams prefetch better.
ROOMY_SLOTS = 8
# The totals that `pile` visits again and again: a quarter of the first cache.
PILE_BYTES = 8 << 10
# The widest vector that can run past a row, in elements: `unzip`'s on bytes, at stride 8.
MARGIN = 16 * VECTOR_BYTES


class Tiling(NamedTuple):
    """Counts of rows, and offsets into a worker's scratch in elements, unless they say bytes."""

    slices_per_tile: int
    b_per_tile: int
    chunks: list[int]  # for each stage, the size of its slots or levels
    work_bytes: int  # the slots
    gap: int  # before the first scratch row, or a slot of `stencil`
    rows_per_batch: int = 1  # that the second stage takes at a time
    pitch: int = 0  # between scratch rows
    levels_at: int = 0
    plane_bytes: int = 0  # the rows and levels; counts of present elements get a second plane


def _tile_elements(first: Reducer) -> int:
    if first.last:
        return DIRECT_TILE_BYTES // size_of(first.source)
    return TILE_BYTES // size_of(first.sink)


def cut_rows(route: Route, first: Reducer) -> list[tuple[int, int]]:
    """The ranges of W's windows, or of the channels if there is no W, that make up the strips."""
    w, limit = route.w, STRIP_TILES * _tile_elements(first)
    count = w.outputs if w else route.channels
    if route.across == "slide" or route.stacked:  # a tile needs many rows, and they must be whole
        length = count
    elif w:
        wanted = ceil_div(max(route.src_row, route.dst_row), limit)
        most = count * STRIP_SHARING / max(overlap(w) * w.step - 1, STRIP_SHARING)
        length = ceil_div(count, max(1, min(wanted, int(most))))
    else:
        if route.across == "pile":
            parts = ceil_div(FEW_RESULTS, route.slices * route.b.outputs)
            wide = WIDE_REGISTERS * VECTOR_BYTES // size_of(first.source)
            limit = min(limit, max(ceil_div(count, parts), wide))
        length = round_up(limit, first.lanes)
    return [(lo, min(lo + length, count)) for lo in range(0, count, length)]


def _straddling(windows: Windows) -> int:
    """The most windows that start before the first of them stops."""
    if windows.regular:
        return min(ceil_div(windows.regular.taps, windows.regular.stride), windows.outputs)
    start, count = windows.spans()
    return max(1, int((start.searchsorted(start + count) - np.arange(start.size)).max()))


def _slots(leg: Leg, stage: Reducer, run: int, windows_per_tile: int) -> tuple[int, int]:
    """The elements in each slot of a stage, and the bytes of them all."""
    size = size_of(stage.briefly().accumulator)
    if leg.kernel == "slide":
        suffixes = _straddling(leg.windows)
        most = SLIDE_BYTES * max(1, ROOMY_SLOTS // suffixes) // size_of(stage.source)
        element_bytes = (SUFFIXES + min(suffixes, windows_per_tile)) * size
    elif leg.kernel == "pile":
        most, element_bytes = PILE_BYTES // size, 2 * size_of(stage.accumulator)
    else:
        return 0, 0
    chunk = round_up(min(most, run), stage.lanes)
    return chunk, round_up(chunk * element_bytes * (1 + stage.counts), CACHE_LINE)


def _tile_planes(route: Route, stage: Reducer) -> Tiling:
    """For `stencil`, whose work area is two slots between gaps, and room to copy a plane."""
    row, plane = route.src_row, route.b.size * route.src_row
    # A gap starts where the plane before it ends, which is up to a vector early.
    gap = round_up(max(reach_of(route.b)) * row, stage.lanes) + stage.lanes
    slot = plane // stage.lanes * stage.lanes + gap
    elements = 2 * slot + gap + plane + 2 * (row + stage.lanes)
    work_bytes = round_up(elements * size_of(stage.accumulator), CACHE_LINE)
    planes = min(ceil_div(PLANES_TILE_BYTES, plane * size_of(stage.source)), route.planes)
    return Tiling(planes, route.b.outputs, [slot], work_bytes, gap)


def _rows_per_batch(route: Route, first: Reducer, width: int) -> int:
    """How many rows of `width` elements make a tile's worth."""
    if route.stacked:
        rows = outputs_of(route.a)
        plane = inputs_of(route.a) * route.src_row + rows * route.dst_row
        return rows * max(STACKED_PLANES, STACK_BYTES // (plane * size_of(first.source)))
    if first.last:
        axes = *route.a, route.b
        width *= max(1, inputs_of(axes) // (outputs_of(axes) * DIRECT_TILE_READS))
    rows = max(1, _tile_elements(first) // width)
    return round_up(rows, SWEPT_TOGETHER) if route.along == "sweep" and rows > 1 else rows


def _tile_shape(route: Route, batch: int) -> tuple[int, int]:
    """The slices in a tile, and the B windows. `slide` needs whole blocks of the latter."""
    slides, outputs = route.across == "slide", route.b.outputs
    rows = round_up(batch, _straddling(route.b)) if slides else batch
    b_per_tile, bands = min(rows, outputs), ceil_div(outputs, rows)
    if slides and bands > 1 and bands * route.slices <= FEW_TILES:
        b_per_tile = ceil_div(outputs, round_up(bands, 2))
    return min(max(1, rows // outputs), route.slices), b_per_tile


def tile(route: Route, legs: list[Leg], stages: list[Reducer], strips: list[Strip]) -> Tiling:
    first = stages[0]
    if route.along == "stencil":
        return _tile_planes(route, first)
    register = VECTOR_BYTES // size_of(first.sink)
    length = max(max(strip.src_length for strip in strips), 1)
    gap = round_up(max(max(strip.lead, strip.trail, 0) for strip in strips), register)
    pitch = max(round_up(length, register) + gap, round_up(length, first.lanes))

    width = max(length, strips[0].dst_length) if first.last else pitch
    # Results run past their rows, so a tile must be contiguous: one row, if rows are cut.
    batch = 1 if len(strips) > 1 else _rows_per_batch(route, first, width)
    slices_per_tile, b_per_tile = _tile_shape(route, batch)
    chunk, work_bytes = _slots(legs[0], first, length, b_per_tile)
    if first.last:
        return Tiling(slices_per_tile, b_per_tile, [chunk], work_bytes, gap)

    leg, rows = legs[1], b_per_tile * slices_per_tile
    second_chunk, second_bytes = _slots(leg, stages[1], leg.run, leg.windows.outputs)
    end = levels_at = rows * pitch + MARGIN
    if leg.kernel == "pick":  # it reads all its unrolled taps before it masks them
        end += max(leg.windows.longest - 1, 0) * leg.windows.step * leg.run
    if leg.kernel == "shift" and leg.windows.regular:
        second_chunk = min(batch, rows) * pitch + gap + MARGIN
        end += shift_terms(leg.windows.regular, may_overlap=False)[0].level * second_chunk
    return Tiling(
        slices_per_tile,
        b_per_tile,
        [chunk, second_chunk],
        max(work_bytes, second_bytes),
        gap,
        batch,
        pitch,
        levels_at,
        round_up((gap + end) * size_of(first.sink), CACHE_LINE),
    )
