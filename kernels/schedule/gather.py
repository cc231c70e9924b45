"""Give a kernel its tile: where it lies if that is safe, and otherwise as a copy.

That serves views, and padding that holds values: the copy has those in place.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..runtime.jit import kernel
from ..runtime.records import Strip, Tile, View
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
    store,
    when,
    word,
)
from ..vector.records import address_in, bytes_in, read, update, words_in, write
from ..views import WHOLE_PIXELS, Pixels, copy_block, fetch, move_range, move_row
from .axes import Axes
from .padding import Segment, is_closed, is_constant, overhang, segment_at, segments
from .records import Cut, Part, Problem, Recipe, Schedule
from .windows import Fill, inputs_under

MOST_AXES = 68  # NumPy's, and those of size 1 that folding adds
# In place, a kernel is told that its source starts this many elements earlier and is twice as
# long, so that none of its own checks holds it back.
_FAR = 1 << 44


class Range(NamedTuple):
    """The inputs of a tile along one axis, from the first real one. They may reach into padding."""

    first: Lanes
    size: Lanes
    visited: Lanes


class _Box:
    """The inputs of a tile."""

    def __init__(self, axes: Axes, cut: Cut, first_row: Lanes, rows: Lanes) -> None:
        self.axes, self._ranges = axes, stack_words(MOST_AXES * words_in(Range))
        self.is_empty, self.is_padded = (Variable(constant(False, bool)) for _ in range(2))
        rest = Variable(first_row)
        for position in counting(0, axes.row):
            extent, fill = axes[position], axes.fill(position)
            first = rest.get() // extent.rows
            rest.add(-(first * extent.rows))
            count = minimum(maximum(rows // extent.rows, 1), extent.outputs)
            origin, size = inputs_under(axes.address(position), first, count)
            self[position] = origin - fill.before, size
            self.is_empty.set(self.is_empty.get() | (size == 0))
            lead, trail = overhang(fill, origin - fill.before, size)
            self.is_padded.set(self.is_padded.get() | ((fill.mode != 0) & (lead + trail > 0)))
        self[axes.count - 1] = word(0), axes[axes.count - 1].inputs
        self[axes.row] = _columns(axes, cut)
        self.is_empty.set(self.is_empty.get() | (self[axes.row].size == 0))

    def __getitem__(self, position: Lanes) -> Range:
        return read(Range, self._ranges, position)

    def __setitem__(self, position: Lanes, inputs: tuple[Lanes, Lanes]) -> None:
        write(self._ranges, Range(*inputs, word(0)), position)

    def corners(self, view: View, stop: Lanes) -> Iterator[tuple[Lanes, Lanes, Lanes]]:
        """For every index on the axes before `stop`: its offset in the view and in a copy, and
        whether it lies in constant padding.
        """
        going = Variable(~self.is_empty.get())
        with as_long_as(going.get):
            there, here, carries = Variable(0), Variable(0), Variable(constant(True, bool))
            is_outside = Variable(constant(False, bool))
            for position in counting_down(stop):
                (first, count, index), fill = self[position], self.fill(view, position)
                segment = segment_at(fill, first + index)
                is_outside.set(is_outside.get() | is_constant(fill, segment))
                there.add(segment.first * load(view.strides, position))
                here.add(index * self.axes[position].gathered_stride)
                wraps = carries.get() & (index + 1 == count)
                following = Range(first, count, select(wraps, word(0), index + carries.get()))
                write(self._ranges, following, position)
                carries.set(wraps)
            going.set(~carries.get())
            yield there.get(), here.get(), is_outside.get()

    def fill(self, view: View, position: Lanes) -> Fill:
        """With the size of the source, which for a gradient is not that of the input."""
        return self.axes.fill(position)._replace(size=load(view.sizes, position))


def _columns(axes: Axes, cut: Cut) -> tuple[Lanes, Lanes]:
    """The first input of a strip, and their count."""
    pixel = select(axes.row == axes.count - 1, word(1), axes[axes.count - 1].inputs)
    length = read(Strip, cut.strip).src_length
    return cut.src_at // pixel - axes.fill(axes.row).before, length // pixel


def _is_safe(box: _Box, problem: Problem, src: Lanes, strip: Strip, lead: Lanes) -> Lanes:
    """Whether all that the kernel may read past the tile's rows lies in pages of the view."""
    view, size, zero = problem.src, problem.src.element_bytes, word(0)
    # Within a block: the lowest and highest element of the tile, and of the block itself.
    low, high, floor, ceiling = (Variable(0) for _ in range(4))
    for position in counting(problem.block, box.axes.count):
        (first, count, _), stride = box[position], load(view.strides, position)
        ends = first * stride, (first + count - 1) * stride
        whole = (load(view.sizes, position) - 1) * stride
        low.add(minimum(*ends))
        high.add(maximum(*ends))
        floor.add(minimum(whole, zero))
        ceiling.add(maximum(whole, zero))
    lowest = low.get() - lead * size
    highest = high.get() + (maximum(strip.reach - strip.src_length, 0) + 1) * size - 1
    is_safe = Variable(constant(True, bool))
    with when((lowest < floor.get()) | (highest >= ceiling.get() + size)):
        for offset, *_ in box.corners(view, problem.block):
            first_page = (src + offset + floor.get()) & -PAGE_BYTES
            last_page = (src + offset + ceiling.get() + size - 1) & -PAGE_BYTES
            fits = (src + offset + lowest >= first_page) & (
                src + offset + highest < last_page + PAGE_BYTES
            )
            is_safe.set(is_safe.get() & fits)
    return is_safe.get()


def _copy(
    box: _Box, view_address: Lanes, array: Lanes, buffer: Lanes, ahead: Lanes, cval: Lanes
) -> None:
    """The last three axes go in blocks, which padding parts. `cval` is an address."""
    view, last = read(View, view_address), box.axes.count - 1
    channels, size = box[last], view.element_bytes
    line, pixel, channel = (load(view.strides, last - back) for back in (2, 1, 0))
    to_line, to_pixel = (box.axes[last - back].gathered_stride * size for back in (2, 1))
    is_shuffled = (view.step_pixels > 0) & (to_pixel == load(view.sizes, last) * size)

    def parts(position: Lanes) -> Iterator[tuple[Lanes, Segment]]:
        return segments(box.fill(view, position), *box[position][:2])

    for there, here, is_outside in box.corners(view, last - 2):
        for top, lines in parts(last - 2):
            for left, pixels in parts(last - 1):
                start = lines.first * line + pixels.first * pixel + channels.first * channel
                is_real = ~is_outside & ~is_constant(box.axes.fill(last - 2), lines)
                is_real &= ~is_constant(box.axes.fill(last - 1), pixels)
                steps = (
                    select(is_real, s, 0) for s in (pixels.step * pixel, channel, lines.step * line)
                )
                source = Pixels(
                    select(is_real, array + there + start, cval), next(steps), next(steps)
                )
                step = next(steps)
                to = Pixels(buffer + here * size + top * to_line + left * to_pixel, to_pixel, size)
                shuffles = (
                    is_shuffled & (pixels.step > 0) & (channels.size * size == to_pixel) & is_real
                )
                for n in counting(0, select(shuffles, lines.length, 0)):
                    row = source.address + n * step, to.address + n * to_line
                    move_row(view_address, *row, pixels.length, channels.size, WHOLE_PIXELS, ahead)
                counts = select(shuffles, 0, lines.length), pixels.length, channels.size
                copy_block(to, to_line, source, step, counts, size, ahead)


def _point_in_place(
    schedule: Schedule, box: _Box, tile_address: Lanes, may_pad_rows: Lanes
) -> None:
    """If the tile can be read in place, point at it and return whether its rows lack padding."""
    axes, tile, recipe = box.axes, read(Tile, tile_address), read(Recipe, schedule.recipe)
    fill, (start, count, _), strip = axes.fill(axes.row), box[axes.row], read(Strip, tile.strip)
    lead, trail = (select(fill.mode != 0, n, 0) for n in overhang(fill, start, count))
    pads_rows = lead + trail > 0
    is_ready = ~pads_rows | (may_pad_rows & is_closed(fill, start, count))
    with when(is_ready & ~box.is_padded.get() & ~box.is_empty.get(), likely=True):
        box[axes.row] = start + lead, count - lead - trail
        margin = select(recipe.reads_padding != 0, maximum(strip.lead, 0), 0)
        with when(
            _is_safe(box, read(Problem, schedule.problem), tile.src, strip, margin), likely=True
        ):
            channels = axes[axes.count - 1].inputs
            at = Variable(tile.src_at + _FAR + lead * channels)
            for position in counting(axes.a, axes.row):
                at.add(-(axes.fill(position).before * axes[position].stride))
            update(
                Tile,
                tile_address,
                src=tile.src - recipe.source_bytes * _FAR,
                src_at=at.get() - fill.before * channels,
                src_end=2 * _FAR,
                length=tile.length - (lead + trail) * channels,
            )
            leave(pads_rows)
        box[axes.row] = start, count


def gather(
    address: Lanes, tile_address: Lanes, part: Lanes, scratch: Lanes, is_fast: Lanes
) -> None:
    """Point a tile at its source. It returns 1 if the padding of its rows is left to `pad_rows`."""
    schedule, tile = read(Schedule, address), read(Tile, tile_address)
    recipe, (cut, _, first_row, rows, *_) = read(Recipe, schedule.recipe), read(Part, part)
    axes, size = Axes(schedule.extents, schedule.axes, recipe), recipe.source_bytes
    box = _Box(axes, cut, first_row, rows)
    with when(recipe.copying.in_place != 0):
        _point_in_place(schedule, box, tile_address, (schedule.second != 0) & (is_fast != 0))

    values, mask = scratch + schedule.scratch.gathered, scratch + schedule.scratch.gathered_mask
    ahead = select(schedule.strides.ahead != 0, schedule.strides.ahead, PREFETCH_BYTES)
    for array in counting(0, 1 + recipe.masked):
        view = address_in(Problem, schedule.problem, "src") + array * bytes_in(View)
        is_mask = array != 0
        buffer = select(is_mask, mask + schedule.gathered_at, values + schedule.gathered_at * size)
        store(cval := stack_words(1), 0, select(is_mask, 0, recipe.cval))
        _copy(box, view, select(is_mask, tile.src2, tile.src), buffer, ahead, cval)
    # The tables count taps from the start of each pooled axis.
    src_at = Variable(schedule.gathered_at)
    for position in counting(axes.a, axes.row):
        first = box[position].first + axes.fill(position).before
        src_at.add(-(first * axes[position].gathered_stride))
    update(
        Tile,
        tile_address,
        src=values,
        src2=mask,
        src_at=src_at.get(),
        src_end=schedule.gathered_size,
        strides=schedule.gathered_strides,
    )


def pad_rows(address: Lanes, part: Lanes, scratch: Lanes) -> Lanes:
    """Lay the padding round a first stage's rows of states, and count the elements in front.

    To repeat a column commutes with pooling down it, and the states are far fewer than the inputs.
    """
    schedule, (cut, _, _, rows, *_) = read(Schedule, address), read(Part, part)
    recipe = read(Recipe, schedule.recipe)
    axes, size = Axes(schedule.extents, schedule.axes, recipe), recipe.carried_bytes
    fill = axes.fill(axes.row)
    start, count = _columns(axes, cut)
    channels = axes[axes.count - 1].inputs
    pixel, pitch = channels * size, schedule.pitch * size
    for done, (first, step, length) in segments(fill, start, count):
        for member in counting(0, select((start + done).bits() < fill.size, 0, recipe.members)):
            origin = scratch + schedule.scratch.rows + member * schedule.scratch.member_pitch
            origin -= maximum(start, 0) * pixel
            to = Pixels(origin + (start + done) * pixel, pixel, size)
            source = Pixels(origin + first * pixel, step * pixel, size)
            copy_block(to, pitch, source, pitch, (rows, length, channels), size, word(0))
    return overhang(fill, start, count)[0] * channels


def put(address: Lanes, dst: Lanes, at: Lanes, count: Lanes, buffer: Lanes) -> None:
    """Copy a tile's results to a view."""
    move_range(
        address_in(Problem, read(Schedule, address).problem, "dst"), dst, at, count, buffer, 1
    )


@kernel
def views() -> tuple[Body, ...]:
    return gather, pad_rows, fetch, put
