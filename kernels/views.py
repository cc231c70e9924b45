"""Copy between a view with any strides and contiguous memory. No byte of a gap is ever written."""

from typing import NamedTuple

from .runtime.records import View
from .target import PAGE_BYTES, PREFETCH_BYTES, VECTOR_BYTES
from .vector import (
    Lanes,
    Variable,
    as_long_as,
    call,
    constant,
    counting,
    counting_down,
    joined,
    load,
    maximum,
    minimum,
    opaque,
    prefetch,
    routine,
    select,
    stack_words,
    store,
    when,
    word,
)
from .vector.records import Address, address_in, bytes_in, on_stack, read, update

SHUFFLE_BYTES = 16
# The modes of `move_row`. The first two read the view.
SOME_CHANNELS, WHOLE_PIXELS, TO_VIEW = range(3)


class Fetch(NamedTuple):
    """What a kernel needs to read a view a vector at a time."""

    function: Address
    views: Address  # of the source, and then of its mask
    elements: Lanes
    src: Address
    mask: Address


def fetched(fetch_address: Lanes, array: int, at: Lanes, dtype: str, lanes: int) -> Lanes:
    """Elements of the source (0) or its mask (1), as if it were contiguous."""
    zeros = constant(0, dtype, lanes)
    buffer = stack_words(lanes * zeros.dtype.itemsize // 8 + SHUFFLE_BYTES // 8 + 1)
    store(buffer, 0, zeros)
    call(read(Fetch, fetch_address).function, fetch_address, array, at, lanes, buffer)
    return load(buffer, 0, dtype, lanes)


@routine
def _copy_bytes(target: Lanes, source: Lanes, size: Lanes, ahead: Lanes) -> None:
    """Each width copies its last piece overlapping the one before, so none runs past the end."""
    upper = None
    for width in (2 * VECTOR_BYTES, *(VECTOR_BYTES >> n for n in range(VECTOR_BYTES.bit_length()))):
        with when(size >= width if upper is None else (size >= width) & (size < upper)):
            for at in counting(0, size - width, width) if upper is None else [word(0)]:
                prefetch(source + at + ahead)
                store(target, opaque(at), load(source, at, "uint8", width))
            store(target, size - width, load(source, size - width, "uint8", width))
        upper = width


@routine
def _copy_elements(
    target: Lanes, target_step: Lanes, source: Lanes, source_step: Lanes, count: Lanes, size: Lanes
) -> None:
    for itemsize in (1, 2, 4, 8):
        with when(size == itemsize):
            for at in counting(0, count):
                store(
                    target + at * target_step, 0, load(source + at * source_step, 0, f"u{itemsize}")
                )


class Pixels(NamedTuple):
    """Part of a row, on one side of a copy. Strides are in bytes."""

    address: Lanes
    pixel_stride: Lanes
    channel_stride: Lanes


@routine
def _copy_pixels(sides: Lanes, pixels: Lanes, channels: Lanes, size: Lanes, ahead: Lanes) -> None:
    to, source = (read(Pixels, sides, side) for side in range(2))
    pixel = channels * size
    are_packed = (channels == 1) | ((to.channel_stride == size) & (source.channel_stride == size))
    is_run = are_packed & (to.pixel_stride == pixel) & (source.pixel_stride == pixel)
    by_pixels = ~is_run & ((pixel >= SHUFFLE_BYTES) & are_packed | (channels > pixels))
    with when(is_run):
        _copy_bytes(to.address, source.address, pixels * pixel, ahead)
    for index in counting(0, select(by_pixels, pixels, 0)):
        there, here = (side.address + index * side.pixel_stride for side in (to, source))
        with when(are_packed):
            _copy_bytes(there, here, pixel, ahead)
        with when(~are_packed):
            _copy_elements(there, to.channel_stride, here, source.channel_stride, channels, size)
    for index in counting(0, select(~is_run & ~by_pixels, channels, 0)):
        there, here = (side.address + index * side.channel_stride for side in (to, source))
        _copy_elements(there, to.pixel_stride, here, source.pixel_stride, pixels, size)


class _Sides(NamedTuple):
    to: Pixels
    source: Pixels


def copy_block(
    to: Pixels, to_line: Lanes, source: Pixels, line: Lanes, counts: tuple[Lanes, Lanes, Lanes],
    size: Lanes, ahead: Lanes,
) -> None:  # fmt: skip
    """Copy so many lines, pixels and channels. A tall and narrow block goes column by column."""
    lines, pixels, channels = counts
    is_tall = (lines > pixels) & (pixels * channels * size < SHUFFLE_BYTES * 4)
    steps = [(to, to_line), (source, line)]
    for index in counting(0, select(is_tall, pixels, lines)):
        sides = (
            Pixels(at + index * select(is_tall, pixel, step), select(is_tall, step, pixel), channel)
            for (at, pixel, channel), step in steps
        )
        _copy_pixels(
            on_stack(_Sides(*sides)), select(is_tall, lines, pixels), channels, size, ahead
        )


@routine
def plan_shuffle(view_address: Lanes) -> None:
    """Complete a `View`, if one shuffle gathers one or more of its pixels."""
    view = read(View, view_address)
    channels, size = load(view.sizes, view.axes - 1), view.element_bytes
    pixel_stride, channel_stride = (load(view.strides, view.axes - back) for back in (2, 1))
    reach, pixel = (channels - 1) * channel_stride, channels * size
    room = -abs(reach) + SHUFFLE_BYTES - size
    is_apart = (abs(pixel_stride) >= pixel) & (abs(pixel_stride) < PAGE_BYTES)
    with when((room >= 0) & (pixel > 0) & (pixel <= SHUFFLE_BYTES) & is_apart, likely=None):
        pixels = minimum(room // abs(pixel_stride) + 1, word(SHUFFLE_BYTES) // pixel)
        # The spare bytes of a load lie the way that the row runs.
        start = minimum(reach, 0) - select(pixel_stride > 0, 0, room)
        update(View, view_address, step_pixels=pixels, step_start=start)
        for at in counting(0, pixels * pixel):
            place = at // pixel * pixel_stride + at % pixel // size * channel_stride + at % size
            store(address_in(View, view_address, "shuffle_low"), at, (place - start).to("uint8"))


def _shuffle(view: View, target: Lanes, source: Pixels, pixels: Lanes, pixel: Lanes) -> Lanes:
    """Gather narrow pixels a shuffle at a time, and return how many.

    The last few are left, so that no load leaves the row and no store its copy.
    """
    halves = (half.splat(1).view("uint8") for half in (view.shuffle_low, view.shuffle_high))
    positions, step = joined(*halves), maximum(view.step_pixels, 1)
    spare = (pixel + (SHUFFLE_BYTES - 1)) // pixel + step
    steps = select(view.step_pixels > 0, maximum(pixels - spare, 0) // step, 0)
    here, there = Variable(source.address + view.step_start), Variable(target)
    forward = step * source.pixel_stride
    ahead = select(source.pixel_stride > 0, PREFETCH_BYTES, -PREFETCH_BYTES)
    for turns, unrolled in ((steps // 4, 4), (steps & 3, 1)):
        for _ in counting(0, turns):
            prefetch(here.get() + ahead)
            for _ in range(unrolled):
                store(
                    there.get(), 0, load(here.get(), 0, "uint8", SHUFFLE_BYTES).permute(positions)
                )
                here.add(forward)
                there.add(step * pixel)
    return steps * step


@routine
def move_row(
    view_address: Lanes, start: Lanes, buffer: Lanes, pixels: Lanes, channels: Lanes, mode: Lanes,
    ahead: Lanes,
) -> None:  # fmt: skip
    """Copy some channels of some pixels, from `start` on in a view, to or from a buffer.

    Runs of bytes prefetch so far `ahead`.
    """
    view = read(View, view_address)
    size, strides = view.element_bytes, (load(view.strides, view.axes - n) for n in (2, 1))
    strided, done = Pixels(start, *strides), Variable(0)
    with when((mode == WHOLE_PIXELS) & (pixels > view.step_pixels)):
        done.set(_shuffle(view, buffer, strided, pixels, channels * size))
    strided = strided._replace(address=start + done.get() * strided.pixel_stride)
    packed = Pixels(buffer + done.get() * channels * size, channels * size, size)
    to, source = (
        Pixels(*(select(mode == TO_VIEW, a, b) for a, b in zip(*sides, strict=True)))
        for sides in ((strided, packed), (packed, strided))
    )
    _copy_pixels(on_stack(_Sides(to, source)), pixels - done.get(), channels, size, ahead)


@routine
def move_range(
    view_address: Lanes, array: Lanes, start: Lanes, count: Lanes, buffer: Lanes, writes: Lanes
) -> None:
    """Copy the elements of a view that would lie in a range if it were contiguous."""
    view, done = read(View, view_address), Variable(0)
    axes, sizes = view.axes, view.sizes
    width, channels = load(sizes, axes - 2), load(sizes, axes - 1)
    with as_long_as(lambda: done.get() < count):
        at, left = start + done.get(), count - done.get()
        address, rest, channel, column = Variable(array), Variable(at), Variable(0), Variable(0)
        for axis in counting_down(axes):
            size, index = load(sizes, axis), Variable(rest.get())
            rest.set(select(size == 1, index.get(), 0))
            with when((size > 1) & (index.get() >= size)):
                rest.set(index.get() // size)
            index.add(-(rest.get() * size))
            address.add(index.get() * load(view.strides, axis))
            channel.set(select(axis == axes - 1, index.get(), channel.get()))
            column.set(select(axis == axes - 2, index.get(), column.get()))
        is_whole = (channel.get() == 0) & (left >= channels)
        pixels = select(is_whole, minimum(left // channels, width - column.get()), 1)
        taken = minimum(left, channels - channel.get())
        mode = select(writes != 0, word(TO_VIEW), is_whole)
        part = buffer + done.get() * view.element_bytes
        move_row(view_address, address.get(), part, pixels, taken, mode, PREFETCH_BYTES)
        done.add(pixels * taken)


def fetch(fetch_address: Lanes, array: Lanes, at: Lanes, count: Lanes, buffer: Lanes) -> None:
    """What `fetched` calls. Elements beyond either end of the array are left as they are."""
    _, views, elements, src, mask = read(Fetch, fetch_address)
    view, first = views + array * bytes_in(View), maximum(at, 0)
    part = buffer + (first - at) * read(View, view).element_bytes
    move_range(
        view, select(array != 0, mask, src), first, minimum(at + count, elements) - first, part, 0
    )
