"""Cut the rows of the result into tiles. They depend on the sizes alone, never on the threads."""

from typing import NamedTuple

from ..target import VECTOR_BYTES
from ..vector import (
    Lanes,
    Variable,
    as_long_as,
    ceil_div,
    clip,
    counting,
    counting_down,
    maximum,
    minimum,
    round_up,
    select,
    word,
)
from ..vector.records import read, update
from .axes import Axes
from .records import Extent, Recipe
from .strips import Strips
from .windows import inputs_under

# A tile without scratch reads at most so many times its size, or too few are left for the threads.
MOST_READS = 4
# With this few tiles, equal ones matter more to the threads than whole multiples do to a kernel.
FEW_TILES = 12


class Tiles(NamedTuple):
    axis: Lanes  # the one that is cut into chunks
    tasks: Lanes
    rows: Lanes  # in each
    batch: Lanes  # the rows that a second stage takes at a time
    gap: Lanes  # before and between scratch rows
    pitch: Lanes


def _batch(recipe: Recipe, axes: Axes, strips: Strips, pitch: Lanes) -> Lanes:
    """How many rows make a tile's worth."""
    tiling, (inputs, outputs) = recipe.tiling, axes.sizes(axes.a, axes.row)
    reads = maximum(inputs // (outputs * MOST_READS), 1)
    direct = maximum(strips.src_length, strips.dst_length) * reads
    rows = maximum(tiling.tile // select(recipe.stages == 1, direct, pitch), 1)
    plane = inputs * strips.src_length + outputs * strips.dst_length
    planes = maximum(tiling.tile // plane, tiling.least_planes)
    return select(tiling.least_planes != 0, planes * outputs, rows)


def cut_tiles(recipe: Recipe, axes: Axes, strips: Strips) -> Tiles:
    register = word(VECTOR_BYTES) // recipe.carried_bytes
    gap = select(recipe.tables.pads_rows != 0, round_up(strips.padding, register), 0)
    length, multiple = strips.src_length, recipe.tiling.row_multiple
    pitch = maximum(round_up(length, register) + gap, round_up(length, recipe.lanes))

    # Padding that holds values may be laid in front of the first row too.
    lead = clip(axes.fill(axes.row).before * axes[axes.count - 1].inputs, 0, length)
    gap = maximum(gap, round_up(lead, register))

    # Results run past their rows, so what one stage writes at once must be contiguous.
    row = axes[axes.row]
    is_whole = (strips.cut_count == 1) & (row.covered == row.outputs)
    batch = select(is_whole, _batch(recipe, axes, strips, pitch), 1)
    may_grow = (recipe.stages == 2) & (recipe.copying.put == 0) | is_whole & (
        (batch > 1) | (recipe.has_b != 0)
    )
    multiple = select(may_grow | (recipe.tiling.keeps_to_strips != 0), multiple, 1)
    wanted = round_up(batch, multiple)

    position, inner = Variable(axes.row - 1), Variable(1)

    def takes_whole_axis() -> Lanes:
        extent = axes[position.get()]
        fits = (wanted >= inner.get() * extent.covered) & (extent.covered == extent.outputs)
        return fits & (position.get() > axes.plane)

    with as_long_as(takes_whole_axis):
        extent = axes[position.get()]
        update(Extent, axes.address(position.get()), chunk=extent.covered, tiles=1)
        inner.set(inner.get() * extent.covered)
        position.add(-1)

    others, count = Variable(strips.cut_count), axes[position.get()].covered
    for extent in axes.between(0, position.get()):
        others.set(others.get() * extent.covered)
    parts = ceil_div(count, maximum(wanted // inner.get(), 1))
    are_few = (multiple > 1) & (parts > 1) & (parts * others.get() <= FEW_TILES)
    even = ceil_div(count, select(are_few, round_up(parts, 2), parts))
    is_free = (are_few | (inner.get() > 1)) & (recipe.tiling.least_planes == 0)
    chunk = minimum(round_up(even, select(is_free, 1, multiple)), count)
    tiles = ceil_div(count, chunk)
    update(Extent, axes.address(position.get()), chunk=chunk, tiles=tiles)
    rows = chunk * inner.get()
    return Tiles(position.get(), others.get() * tiles, rows, minimum(batch, rows), gap, pitch)


def lay_out_gathered(axes: Axes, strips: Strips) -> Lanes:
    """Give each axis its stride in a copy of a tile's inputs, and return the size of that copy."""
    size, channels = Variable(strips.src_length), axes.address(axes.count - 1)
    update(Extent, axes.address(axes.row), gathered_stride=read(Extent, channels).inputs)
    for position in counting_down(axes.row):
        extent, most = axes[position], Variable(1)
        # All tiles of an axis that is not pooled are like the first.
        stop = extent.first + select(position < axes.a, word(1), extent.covered)
        for first in counting(extent.first, stop, extent.chunk):
            count = minimum(extent.chunk, extent.first + extent.covered - first)
            most.set(maximum(most.get(), inputs_under(axes.address(position), first, count)[1]))
        update(Extent, axes.address(position), gathered_stride=size.get())
        size.set(size.get() * most.get())
    return size.get()
