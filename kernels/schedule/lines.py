"""The tables of the axes in front of the row: A, which may be several, and B."""

from typing import NamedTuple

from ..runtime.records import Tap, Window
from ..vector import (
    Lanes,
    Variable,
    ceil_div,
    constant,
    counting,
    load,
    routine,
    select,
    when,
    word,
)
from ..vector.records import bytes_in, each, read, update, write
from .arena import leave_if_full, take
from .axes import Axes
from .records import Extent, Recipe
from .windows import covered, fill_factors, fill_windows, inputs_under, step_of

_WINDOW, _TAP = bytes_in(Window), bytes_in(Tap)


class Lines(NamedTuple):
    """The windows of A or B."""

    table: Lanes
    entries: Lanes
    weights: Lanes  # by input
    taps: Lanes  # a list, if windows point into one


def is_uneven(recipe: Recipe, axes: Axes, position: Lanes) -> Lanes:
    return (recipe.uneven >> (position - axes.a)) & 1


def _unit_table(arena: Lanes, divisor: Lanes) -> Lanes:
    table = take(arena, _WINDOW)
    write(table, Window(word(0), word(1), divisor, word(1)))
    return table


@routine
def _window_table(arena: Lanes, extent_address: Lanes, has_divisors: Lanes) -> Lanes:
    extent = read(Extent, extent_address)
    table = take(arena, extent.covered * _WINDOW)
    fill_windows(
        table, extent_address, extent.backward, extent.first, extent.covered, 0, has_divisors
    )
    return table


@routine
def _weight_table(arena: Lanes, extent_address: Lanes, itemsize: Lanes) -> Lanes:
    """The share of its gradient that each forward window gives a tap, by the window's number."""
    extent = read(Extent, extent_address)
    origin, size = inputs_under(extent_address, extent.first, extent.covered)
    forward, weights = take(arena, size * _WINDOW), take(arena, size * itemsize)
    fill_windows(forward, extent_address, 0, origin, size, 0, 1)
    fill_factors(weights, itemsize, forward, size, 1, 1, 0)
    return weights - origin * itemsize


def single_axis(
    arena: Lanes, recipe: Recipe, axes: Axes, position: Lanes, exists: Lanes, itemsize: Lanes
) -> Lines:
    """One axis, or one window of one tap in the place of an axis that does not exist."""
    table = Variable(_unit_table(arena, constant(1, "float64")))
    count, weights, extent = Variable(1), Variable(0), axes.address(position)
    with when(~exists & (itemsize != 0)):
        weights.set(take(arena, 8))
        fill_factors(weights.get(), itemsize, table.get(), 1, 1, 0, 0)
    with when(exists, likely=True):
        table.set(_window_table(arena, extent, is_uneven(recipe, axes, position)))
        leave_if_full(arena)
        count.set(axes[position].covered)
        with when(itemsize != 0):
            weights.set(_weight_table(arena, extent, itemsize))
            leave_if_full(arena)
    return Lines(table.get(), count.get(), weights.get(), word(0))


def _joined(arena: Lanes, recipe: Recipe, outer: Lines, inner: Lines, extent: Extent) -> Lines:
    """Every pair of a window of listed axes and one of the next axis, with their taps listed."""
    step, inner_taps = step_of(extent), Variable(0)
    for window in each(Window, inner.table, inner.entries):
        inner_taps.add(ceil_div(window.stop - window.first, step))
    outer_taps = read(Window, outer.table, outer.entries - 1).stop
    table = take(arena, outer.entries * inner.entries * _WINDOW)
    taps = take(arena, (outer_taps * inner_taps.get() + 1) * _TAP)
    entry, listed, one = Variable(0), Variable(0), constant(1, "float64")
    for left in each(Window, outer.table, outer.entries):
        for index in counting(0, inner.entries):
            right, first = read(Window, inner.table, index), listed.get()
            for tap in each(Tap, outer.taps + left.first * _TAP, left.stop - left.first):
                for line in counting(right.first, right.stop, step):
                    weight = Variable(tap.weight)
                    with when(inner.weights != 0):
                        weight.set(tap.weight * load(inner.weights, line, "float64"))
                    with when(recipe.tables.covers != 0):
                        weight.set(tap.weight * covered(extent, extent.first + index, line))
                    offset = tap.offset + line * extent.stride
                    gathered = tap.gathered_offset + line * extent.gathered_stride
                    number = tap.number * extent.inputs + line
                    write(taps, Tap(offset, gathered, number, weight.get()), listed.get())
                    listed.add(1)
            window = Window(first, listed.get(), left.divisor * right.divisor, word(1))
            write(table, window, entry.get())
            entry.add(1)
    # An empty window at the end points here.
    write(taps, Tap(word(0), word(0), word(0), one), listed.get())
    return Lines(table, entry.get(), word(0), taps)


def listed_axes(arena: Lanes, recipe: Recipe, axes: Axes) -> Lines:
    """All the A axes as one."""
    one, taps = constant(1, "float64"), Variable(take(arena, _TAP))
    write(taps.get(), Tap(word(0), word(0), word(0), one))
    table, count = Variable(_unit_table(arena, one)), Variable(1)
    itemsize = select(recipe.tables.line_weights != 0, word(8), 0)
    for position in counting(axes.a, axes.b):
        inner = single_axis(arena, recipe, axes, position, constant(True, bool), itemsize)
        outer = Lines(table.get(), count.get(), word(0), taps.get())
        both = _joined(arena, recipe, outer, inner, axes[position])
        table.set(both.table)
        count.set(both.entries)
        taps.set(both.taps)
    return Lines(table.get(), count.get(), word(0), taps.get())


def scale_divisors(lines: Lines, factor: Lanes) -> None:
    for entry in counting(lines.table, lines.table + lines.entries * _WINDOW, _WINDOW):
        update(Window, entry, divisor=read(Window, entry).divisor * factor)


def row_divisors(arena: Lanes, recipe: Recipe, a: Lines, b: Lines) -> Lines:
    """For a second stage: the divisor of each row of a plane, or one for all if they are equal."""
    varies = (recipe.uneven & ((word(1) << (recipe.a_axes + recipe.has_b)) - 1)) != 0
    a_count, b_count = select(varies, a.entries, 1), select(varies, b.entries, 1)
    table, entry = take(arena, a_count * b_count * _WINDOW), Variable(0)
    for left in each(Window, a.table, a_count):
        for right in each(Window, b.table, b_count):
            write(
                table, Window(word(0), word(1), left.divisor * right.divisor, word(1)), entry.get()
            )
            entry.add(1)
    return Lines(table, entry.get(), word(0), word(0))
