"""Cut rows into strips, unless they are short enough to stay whole, and fill each one's tables."""

from typing import NamedTuple

from ..runtime.records import OWN_WORDS, Cover, Strip, Window
from ..target import VECTOR_BYTES
from ..vector import (
    Lanes,
    Variable,
    ceil_div,
    counting,
    maximum,
    minimum,
    round_up,
    select,
    when,
    word,
)
from ..vector.records import bytes_in, read, update, write
from .arena import take
from .records import Cut, Extent, Recipe
from .windows import REGULAR, Regular, covered, fill_factors, fill_windows, inputs_under, step_of

# The widest vector that can run past a row, in elements: `deinterleave`'s on bytes, at stride 8.
MARGIN = 16 * VECTOR_BYTES
# The windows in a strip, as far as their overlap allows. It bounds the tables of a long row.
MOST_WINDOWS = 1 << 13


class Strips(NamedTuple):
    cuts: Lanes
    cut_count: Lanes
    shapes: Lanes  # the first of a list
    src_length: Lanes  # the most of any strip
    dst_length: Lanes
    padding: Lanes


def _strip_length(recipe: Recipe, row: Extent, channels: Lanes, rows: Lanes) -> Lanes:
    """In windows, or in channels if there is no W."""
    tiling, w = recipe.tiling, read(Regular, row.windows)
    limit = maximum(tiling.strip, 1)
    wanted = ceil_div(maximum(row.inputs, row.outputs) * channels, limit)
    wanted = maximum(wanted, ceil_div(row.outputs, MOST_WINDOWS))
    windows = ceil_div(
        row.outputs, maximum(minimum(wanted, row.outputs // maximum(tiling.least_strip, 1)), 1)
    )
    # Transposed windows repeat after a stride, and strips that start in step share their tables.
    repeats = (row.backward != 0) & (w.axis.kind == REGULAR) & (w.stride <= windows)
    windows = round_up(windows, select(repeats, w.stride, 1))
    # With only one row of results, two threads still get a strip each.
    half = maximum(ceil_div(row.outputs, 2), tiling.least_strip)
    elements = round_up(select(rows == 1, minimum(half, limit), limit), recipe.lanes)
    return select(tiling.strip == 0, row.covered, select(recipe.has_w != 0, windows, elements))


def _is_inner(row: Extent, origin: Lanes, size: Lanes) -> Lanes:
    """Whether evenly spaced windows over these inputs are far from both ends of their axis."""
    w = read(Regular, row.windows)
    # Transposed, the weights are those of forward windows, which must not be clipped either.
    begin, last = origin * w.stride - w.before, (origin + size - 1) * w.stride - w.before
    unclipped = (begin >= 0) & (last + w.extent <= w.axis.size) & (size > 0)
    inside = (origin > 0) & (origin + size < row.inputs) & (w.axis.kind == REGULAR)
    return inside & (unclipped | (row.backward == 0))


def _most_extent(row: Extent, size: Lanes) -> Lanes:
    """How far beyond its first tap a kernel may read in a transposed window over `size` inputs."""
    w = read(Regular, row.windows)
    evenly_spaced = minimum(w.extent // maximum(w.stride, 1), size) + 8 * minimum(
        step_of(row), size
    )
    return select(w.axis.kind == REGULAR, evenly_spaced, size + 8)


def _fill_tables(
    arena: Lanes, recipe: Recipe, row_address: Lanes, is_uneven: Lanes, strip: Lanes,
    outputs: tuple[Lanes, Lanes], inputs: tuple[Lanes, Lanes], channels: Lanes,
) -> None:  # fmt: skip
    tables, row = recipe.tables, read(Extent, row_address)
    (first, count), (origin, size) = outputs, inputs
    with when((tables.lists_windows | tables.column_divisors) != 0):
        windows = take(arena, count * bytes_in(Window))
        fill_windows(windows, row_address, row.backward, first, count, origin, is_uneven)
        update(Strip, strip, windows=windows, window_count=count)
        with when(tables.column_divisors != 0):
            divisors = take(arena, (count * channels + MARGIN) * tables.column_divisors)
            fill_factors(divisors, tables.column_divisors, windows, count, channels, 0, MARGIN)
            update(Strip, strip, divisors=divisors)
        with when(tables.covers != 0):
            covers = take(arena, count * bytes_in(Cover))
            for index in counting(0, count):
                window = read(Window, windows, index)
                taps = window.first, window.first + 1, window.stop - 1
                parts = (covered(row, first + index, origin + tap) for tap in taps)
                write(covers, Cover(*parts), index)
            update(Strip, strip, weights=covers)
    itemsize = tables.pixel_weights | tables.column_weights
    with when(itemsize != 0):
        forward = take(arena, size * bytes_in(Window))
        fill_windows(forward, row_address, 0, origin, size, 0, 1)
        repeats = select(tables.column_weights != 0, channels, 1)
        # `permute` weighs all its taps before it masks them.
        spare = MARGIN + select(tables.column_weights != 0, _most_extent(row, size) * channels, 0)
        weights = take(arena, (size * repeats + spare) * itemsize)
        fill_factors(weights, itemsize, forward, size, repeats, 1, spare)
        update(Strip, strip, weights=weights)


def cut_strips(
    arena: Lanes, recipe: Recipe, row_address: Lanes, is_uneven: Lanes, channels: Lanes, rows: Lanes
) -> Strips:
    """`row_address` is the extent of W or, with `channels` given as 1, of the channels."""
    row, zero = read(Extent, row_address), word(0)
    w, length = read(Regular, row.windows), _strip_length(recipe, row, channels, rows)
    count = ceil_div(row.covered, length)
    cuts = take(arena, count * bytes_in(Cut))
    shapes, inner, most_src, most_dst, padding = (Variable(0) for _ in range(5))
    shares_tables = (row.backward == 0) | (length % maximum(w.stride, 1) == 0)
    for index in counting(0, count):
        first = row.first + index * length
        outputs = minimum(length, row.first + row.covered - first)
        origin, size = inputs_under(row_address, first, outputs)
        is_inner = _is_inner(row, origin, size) & (outputs == length) & shares_tables
        strip = Variable(select(is_inner, inner.get(), 0))
        with when(strip.get() == 0, likely=True):
            strip.set(take(arena, bytes_in(Strip) + 8 * OWN_WORDS))
            src_length, dst_length = size * channels, outputs * channels
            lead = (origin - w.begin(first, row.backward)) * channels
            end = w.begin(first + outputs - 1, row.backward) + w.extent
            trail = (end - origin - size) * channels
            reach = src_length + recipe.lanes
            lengths, place = (src_length, dst_length), (row_address, first, origin)
            shape = Strip(
                *lengths, zero, zero, lead, trail, reach, zero, zero, *place, shapes.get()
            )
            write(strip.get(), shape)
            ranges = (first, outputs), (origin, size)
            _fill_tables(arena, recipe, row_address, is_uneven, strip.get(), *ranges, channels)
            shapes.set(strip.get())
            inner.set(select(is_inner, strip.get(), inner.get()))
            most_src.set(maximum(most_src.get(), src_length))
            most_dst.set(maximum(most_dst.get(), dst_length))
            padding.set(maximum(padding.get(), maximum(lead, trail)))
        pixel = select(recipe.has_w != 0, origin, 0)
        write(cuts, Cut(origin * channels, first * channels, pixel, strip.get()), index)
    return Strips(
        cuts, count, shapes.get(), maximum(most_src.get(), 1), most_dst.get(), padding.get()
    )
