"""Give a kernel its tile of a view: where it lies if that is safe, and otherwise as a copy."""

from collections.abc import Iterator
from typing import NamedTuple

from ..runtime.jit import kernel
from ..runtime.records import Strip, Tile
from ..shape.axes import Axes
from ..shape.records import Cut, Recipe, Schedule, View, Views
from ..shape.windows import inputs_under
from ..target import PAGE_BYTES, PREFETCH_BYTES
from ..vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    constant,
    counting,
    counting_down,
    leave,
    load,
    maximum,
    minimum,
    select,
    stack_words,
    when,
    word,
)
from ..vector.records import address_in, read, update, words_in, write
from .copy import SOME_CHANNELS, WHOLE_PIXELS, fetch, move_row, put

MOST_AXES = 68  # NumPy's, and those of size 1 that folding adds
# In place, a kernel is told that its source starts this many elements earlier and is twice as
# long, so that none of its own checks holds it back.
_FAR = 1 << 44


class Range(NamedTuple):
    """The inputs of a tile along one axis."""

    first: Lanes
    size: Lanes
    visited: Lanes


class _Box:
    """The inputs of a tile."""

    def __init__(self, axes: Axes, cut: Cut, first_row: Lanes, rows: Lanes) -> None:
        self.axes, self._ranges = axes, stack_words(MOST_AXES * words_in(Range))
        self.is_empty, zero = Variable(constant(False, bool)), word(0)
        rest = Variable(first_row)
        for position in counting(0, axes.row):
            extent = axes[position]
            first = rest.get() // extent.rows
            rest.add(-(first * extent.rows))
            count = minimum(maximum(rows // extent.rows, 1), extent.outputs)
            origin, size = inputs_under(axes.address(position), first, count)
            write(self._ranges, Range(origin, size, zero), position)
            self.is_empty.set(self.is_empty.get() | (size == 0))
        channels, length = axes[axes.count - 1].inputs, read(Strip, cut.strip).src_length
        write(self._ranges, Range(zero, channels, zero), axes.count - 1)
        pixel = select(axes.row == axes.count - 1, word(1), channels)
        write(self._ranges, Range(cut.src_at // pixel, length // pixel, zero), axes.row)
        self.is_empty.set(self.is_empty.get() | (length == 0))

    def __getitem__(self, position: Lanes) -> Range:
        return read(Range, self._ranges, position)

    def corners(self, view: View, stop: Lanes) -> Iterator[tuple[Lanes, Lanes]]:
        """For every index on the axes before `stop`: its offset in the view, and in a copy."""
        going = Variable(~self.is_empty.get())
        with as_long_as(going.get):
            there, here, carries = Variable(0), Variable(0), Variable(constant(True, bool))
            for position in counting_down(stop):
                first, count, index = self[position]
                there.add((first + index) * load(view.strides, position))
                here.add(index * self.axes[position].gathered_stride)
                wraps = carries.get() & (index + 1 == count)
                following = Range(first, count, select(wraps, word(0), index + carries.get()))
                write(self._ranges, following, position)
                carries.set(wraps)
            going.set(~carries.get())
            yield there.get(), here.get()


def _is_safe(box: _Box, views: Views, src: Lanes, strip: Strip, lead: Lanes) -> Lanes:
    """Whether all that the kernel may read past the tile's rows lies in pages of the view."""
    size, zero = views.src.element_bytes, word(0)
    # Within a block: the lowest and highest element of the tile, and of the block itself.
    low, high, floor, ceiling = (Variable(0) for _ in range(4))
    for position in counting(views.block, box.axes.count):
        (first, count, _), stride = box[position], load(views.src.strides, position)
        ends = first * stride, (first + count - 1) * stride
        whole = (box.axes[position].inputs - 1) * stride
        low.add(minimum(*ends))
        high.add(maximum(*ends))
        floor.add(minimum(whole, zero))
        ceiling.add(maximum(whole, zero))
    lowest = low.get() - lead * size
    highest = high.get() + (maximum(strip.reach - strip.src_length, 0) + 1) * size - 1
    is_safe = Variable(constant(True, bool))
    with when((lowest < floor.get()) | (highest >= ceiling.get() + size)):
        for offset, _ in box.corners(views.src, views.block):
            first_page = (src + offset + floor.get()) & -PAGE_BYTES
            last_page = (src + offset + ceiling.get() + size - 1) & -PAGE_BYTES
            fits = (src + offset + lowest >= first_page) & (
                src + offset + highest < last_page + PAGE_BYTES
            )
            is_safe.set(is_safe.get() & fits)
    return is_safe.get()


def _copy(box: _Box, view_address: Lanes, array: Lanes, buffer: Lanes, ahead: Lanes) -> None:
    view, last = read(View, view_address), box.axes.count - 1
    pixels, channels = box[last - 1], box[last]
    start = (
        array
        + pixels.first * load(view.strides, last - 1)
        + channels.first * load(view.strides, last)
    )
    is_whole = channels.size == box.axes[last].inputs
    mode = select(is_whole, word(WHOLE_PIXELS), SOME_CHANNELS)
    # Strips of the channels may be shorter than the pitch of their copies, so go pixel by pixel.
    pitch = select(is_whole, word(0), box.axes[last - 1].gathered_stride)
    for there, here in box.corners(view, last - 1):
        for pixel in counting(0, select(is_whole, word(1), pixels.size)):
            source = start + there + pixel * load(view.strides, last - 1)
            target = buffer + (here + pixel * pitch) * view.element_bytes
            count = select(is_whole, pixels.size, 1)
            move_row(view_address, source, target, count, channels.size, mode, ahead)


def gather(
    schedule: Lanes, tile_address: Lanes, cut: Lanes, first_row: Lanes, rows: Lanes, scratch: Lanes
) -> None:
    """Point a tile at its source."""
    plan, tile = read(Schedule, schedule), read(Tile, tile_address)
    recipe, views = read(Recipe, plan.recipe), read(Views, plan.views)
    axes, strip = Axes(plan.extents, plan.axes, recipe), read(Strip, tile.strip)
    box, size = _Box(axes, read(Cut, cut), first_row, rows), recipe.source_bytes
    with when(views.in_place != 0):
        lead = select(recipe.reads_padding != 0, maximum(strip.lead, 0), 0)
        with when(_is_safe(box, views, tile.src, strip, lead) & ~box.is_empty.get(), likely=True):
            far, at = tile.src - size * _FAR, tile.src_at + _FAR
            update(Tile, tile_address, src=far, src_at=at, src_end=2 * _FAR)
            leave()

    values, mask = scratch + plan.scratch.gathered, scratch + plan.scratch.gathered_mask
    ahead = select(plan.strides.ahead != 0, plan.strides.ahead, PREFETCH_BYTES)
    for array in counting(0, 1 + (views.mask.axes != 0).to("int64")):
        is_mask = array != 0
        view = select(is_mask, *(address_in(Views, plan.views, name) for name in ("mask", "src")))
        buffer = select(is_mask, mask + plan.gathered_at, values + plan.gathered_at * size)
        _copy(box, view, select(is_mask, tile.src2, tile.src), buffer, ahead)
    # The tables count taps from the start of each pooled axis.
    src_at = Variable(plan.gathered_at)
    for position in counting(axes.a, axes.row):
        src_at.add(-(box[position].first * axes[position].gathered_stride))
    update(
        Tile,
        tile_address,
        src=values,
        src2=mask,
        src_at=src_at.get(),
        src_end=plan.gathered_size,
        strides=plan.gathered_strides,
    )


@kernel
def views() -> tuple[Body, ...]:
    return gather, fetch, put
