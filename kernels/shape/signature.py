"""Sort folded calls into classes, so finely that the planner treats all of one alike.

A signature has a word for each folded axis, and `GENERAL_WORDS` more. It follows `outline_of` and
`access_to`, whose limits it is given. What it does not tell apart, they must not either.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..target import PAGE_BYTES
from ..vector import (
    Lanes,
    Variable,
    Variables,
    as_long_as,
    ceil_div,
    clip,
    counting,
    counting_down,
    leave,
    load,
    maximum,
    minimum,
    routine,
    select,
    store,
    variables,
    when,
    word,
)
from ..vector.records import Address, read
from .windows import ADAPTIVE, AXIS_BYTES, CELLS, REGULAR, Adaptive, Axis, Cells, Regular

GENERAL_WORDS = 4


class Limits(NamedTuple):
    """Those of the planner, in its own words."""

    most_elements: Lanes
    most_lines: Lanes  # with more in a plane, a call may go in blocks or pieces
    listed_windows: Lanes
    small_elements: Lanes
    small_taps: Lanes
    many_planes: Lanes
    small_plane: Lanes
    exact_row: Lanes
    thin_row: Lanes
    tall_rows: Lanes
    lengths: Address
    short: Lanes
    long: Lanes
    gathered_parts: Lanes  # a tile is gathered if it is at most one in so many of its array,
    least_gathered: Lanes  # within these bytes
    most_gathered: Lanes


class Folded(NamedTuple):
    records: Address  # of each axis's windows
    outer: Lanes
    axes: Lanes
    sizes: Address  # of the source
    strides: Address
    signature: Address

    def record(self, slot: Lanes) -> Lanes:
        return self.records + slot * AXIS_BYTES

    def pooled(self) -> Iterator[Lanes]:
        return counting(self.outer, self.axes - 1)


def require(condition: Lanes) -> None:
    with when(~condition):
        leave()


def _digits(*digits: Lanes) -> Lanes:
    """One word for numbers that, but for the first, are below 64."""
    number = word(0)
    for digit in digits:
        number = (number << 6) + word(digit)
    return number


@routine
def _class(lengths: Lanes, length: Lanes) -> Lanes:
    index = Variable(0)
    with as_long_as(lambda: load(lengths, index.get()) < length):
        index.add(1)
    return index.get()


def _doublings(count: Lanes) -> Lanes:
    return word(64) - (count - 1).leading_zeros()


def _lengths(record: Lanes) -> tuple[Lanes, ...]:
    """The shortest window, their spacing, the longest, and the most that hold one input."""
    w, (_, size, outputs, *_) = read(Regular, record), read(Adaptive, record)
    lengths = Variables((w.taps, w.taps, w.taps, word(1)))
    with when(w.axis.kind == ADAPTIVE):
        shortest = ceil_div(size, outputs)
        lengths.set(
            (shortest, shortest, shortest + (size % outputs > 1), ceil_div(outputs, size) + 1)
        )
    with when(w.axis.kind == CELLS):
        _, overlapping, _, least, most = read(Cells, record)
        spacing = maximum(most, least + 1)
        lengths.set((least, spacing, spacing + overlapping, word(2)))
    return lengths.get()


def _sign_view(folded: Folded, limits: Limits, size: Lanes, lines: Lanes) -> Lanes:
    """Return the view's block. A tile has at most so many `lines`."""
    run, span, dense, block, is_reversed, joins, following = variables(size, size, 0, 0, 0, 0, size)
    for slot in counting_down(folded.axes):
        count, stride = load(folded.sizes, slot), load(folded.strides, slot)
        require((stride & (size - 1)) == 0)
        dense.set(maximum(dense.get(), select((count > 1) & (stride != run.get()), slot + 1, 0)))
        is_apart = (count > 1) & (abs(stride) - span.get() >= PAGE_BYTES)
        block.set(maximum(block.get(), select(is_apart, slot + 1, 0)))
        is_reversed.set(is_reversed.get() | (stride < 0))
        joins.set(2 * joins.get() + (stride == following.get()))
        following.set(stride * count)
        run.set(run.get() * count)
        span.add(abs(stride) * (count - 1))
    pixels, channels = (load(folded.sizes, folded.axes - back) for back in (2, 1))
    room = clip(run.get() // limits.gathered_parts, limits.least_gathered, limits.most_gathered)
    require((dense.get() == 0) | (lines * pixels * channels * size <= room))
    words = [_digits(joins.get(), dense.get(), block.get() != 0, is_reversed.get())]
    words += (load(folded.strides, folded.axes - back) for back in (2, 1))
    for at, value in enumerate(words, 1):
        store(folded.signature, folded.axes + at, select(dense.get() != 0, value, 0))
    return block.get()


def sign(folded: Folded, limits: Limits, element_bytes: Lanes) -> Lanes:
    """Complete the signature, or leave if the call needs more than its choice. Return its block."""
    planes, inputs, outputs, lines = variables(1, 1, 1, 1)
    for slot in counting(0, folded.outer):
        planes.set(planes.get() * load(folded.sizes, slot))
    for slot in folded.pooled():
        _, size, count = read(Axis, folded.record(slot))
        inputs.set(inputs.get() * size)
        outputs.set(outputs.get() * count)
    front, last = (
        read(Regular, folded.record(folded.outer)),
        read(Axis, folded.record(folded.axes - 2)),
    )
    channels, has_rows = load(folded.sizes, folded.axes - 1), folded.axes - folded.outer > 2
    pixels = planes.get() * channels
    elements = pixels * maximum(inputs.get(), outputs.get())
    is_small = elements <= limits.small_elements
    is_oblong = (last.kind == ADAPTIVE) & (
        last.size != read(Axis, folded.record(folded.axes - 3)).size
    )
    is_image = (pixels < limits.many_planes) & has_rows & ~is_small & (last.kind != CELLS)

    taps, rough_taps, longest_of_all = variables(1, 1, 0)
    for slot in folded.pooled():
        w, (shortest, spacing, longest, depth) = (
            read(Regular, folded.record(slot)),
            _lengths(folded.record(slot)),
        )
        classes = [_class(limits.lengths, length) for length in (depth, spacing, longest)]
        divides = (w.axis.kind == ADAPTIVE) & (
            read(Adaptive, folded.record(slot)).whole_outputs == 1
        )
        exact = _digits(minimum(shortest, 8), *classes[1:])
        sized = (select(is_image, 0, exact) << 20) + _digits(w.axis.kind, divides, classes[0])
        is_even = (w.axis.kind == REGULAR) & (w.axis.outputs > 1)
        even = -((w.taps << 20) + load(folded.signature, slot))
        store(folded.signature, slot, select(is_even, even, sized))
        taps.set(taps.get() * select(is_even, longest, load(limits.lengths, classes[2])))
        rough_taps.set(rough_taps.get() * longest)
        longest_of_all.set(maximum(longest_of_all.get(), longest))
        reach = minimum((maximum(longest, depth) + 1) * 2, load(folded.sizes, slot))
        lines.set(lines.get() * select(slot < folded.axes - 2, reach, 1))

    plane, row = (inputs.get() + outputs.get()) * channels, last.outputs * channels
    are_small = (planes.get() >= limits.many_planes) & (plane <= limits.small_plane)
    tiles = (front.before == 0) & (front.taps <= front.stride)
    tiles &= (front.axis.kind == REGULAR) & (front.axis.size == front.axis.outputs * front.stride)
    require(~(are_small & has_rows & tiles) & (last.outputs <= limits.listed_windows))
    require(inputs.get() <= limits.most_lines * last.size)
    require(outputs.get() <= limits.most_lines * last.outputs)
    require(~is_image | (rough_taps.get() <= limits.long))
    width = maximum(last.size, last.outputs) * channels
    is_thin = (width <= limits.thin_row) & (elements >= limits.tall_rows * width)
    row_class = select(row <= limits.exact_row, row, limits.exact_row + _doublings(row + 1))
    general = _digits(
        is_small & (pixels * outputs.get() * taps.get() <= limits.small_taps),
        select(is_image, word(1) + (longest_of_all.get() <= limits.short), 0),
        is_oblong & has_rows & ~is_small,
        select(is_thin, _doublings(width) + 1, 0),
        select(are_small, _doublings(plane), 0),
        select(are_small, row_class, 0),
    )
    store(folded.signature, folded.axes - 1, channels)
    store(folded.signature, folded.axes, general)
    return _sign_view(folded, limits, element_bytes, lines.get())
