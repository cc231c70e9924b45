"""Shape a call that differs from an earlier one only in its sizes, without Python's planning.

Evenly spaced windows repeat with the stride, so a table by ``size % stride`` tells the
windows of any size. Python fills it from its own rules, and nothing here knows those.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from ..runtime.launch import BYTES_HEADER
from ..vector import Lanes, Variable, counting_down, leave, load, maximum, select, store, when, word
from ..vector.records import Address, bytes_in, read, write
from .records import Problem
from .windows import AXIS_BYTES, REGULAR, Axis, Regular

_Number = TypeVar("_Number", int, Lanes)


class Template(NamedTuple):
    """A contiguous call whose pooled axes are adjacent in memory, and the sizes like its own."""

    recipe: Address
    rank: Lanes
    order: Address  # of the axes in memory
    first_pooled: Lanes  # in that order
    pooled: Lanes
    axes: Address  # a `Pooled` for each
    element_bytes: Lanes
    backward: Lanes
    channels: Lanes
    least_elements: Lanes  # of the larger of source and result
    most_elements: Lanes
    many_planes: Lanes  # from so many on, a plane and its output must exceed `small_plane`
    small_plane: Lanes


class Pooled(NamedTuple):
    windows: Regular  # its sizes, its `before` and its `counted_room` change
    least_size: Lanes
    most_outputs: Lanes
    remainders: Address


class Remainder(NamedTuple):
    is_alike: Lanes  # its windows have the template's bounds
    more_outputs: Lanes  # than size // stride
    before: Lanes
    more_room: Lanes  # than the size


def _unpooled(size: Lanes) -> Regular:
    zero, one = word(0), word(1)
    return Regular(Axis(word(REGULAR), size, size), one, one, one, zero, zero, zero, one, zero)


def resize(
    template_address: Lanes, packed: Lanes, start: Lanes, shape: Callable[[Lanes, Lanes], Lanes]
) -> Lanes:
    """Return ``shape(problem, where to put its schedule)``, or 0 if the call is not alike.

    `packed` is the `id` of the bytes of the source's shape, its strides, and the input's shape.
    From `start` on, this writes the result's shape, and then the same in the order of memory.
    """
    template = read(Template, template_address)
    rank, first, is_backward = template.rank, template.first_pooled, template.backward != 0
    sources = packed + BYTES_HEADER
    problem = start + 16 * rank
    records = problem + bytes_in(Problem)
    run, planes, channels = Variable(template.element_bytes), Variable(1), Variable(1)
    inputs, outputs = Variable(1), Variable(1)

    def require(condition: Lanes) -> None:
        with when(~condition):
            leave()

    for position in counting_down(rank):
        axis, index = load(template.order, position), position - first
        source, size = load(sources, axis), load(sources, 2 * rank + axis)
        require(
            (size > 0)
            & (size < 1 << 31)
            & ((load(sources, rank + axis) == run.get()) | (source == 1))
        )
        run.set(run.get() * source)
        count = Variable(size)
        planes.set(planes.get() * select(index < 0, size, 1))
        channels.set(channels.get() * select(index >= template.pooled, size, 1))
        with when((index >= 0) & (index < template.pooled), likely=True):
            w, least_size, most_outputs, remainders = read(Pooled, template.axes, index)
            remainder = read(Remainder, remainders, size % w.stride)
            count.set(size // w.stride + remainder.more_outputs)
            require(
                (remainder.is_alike != 0) & (size >= least_size) & (count.get() <= most_outputs)
            )
            w = w._replace(before=remainder.before, counted_room=size + remainder.more_room)
            write(records, w._replace(axis=Axis(w.axis.kind, size, count.get())), index + 1)
            inputs.set(inputs.get() * size)
            outputs.set(outputs.get() * count.get())
        # Checked as it grows, so that no product overflows.
        elements = planes.get() * channels.get() * maximum(inputs.get(), outputs.get())
        require(
            (elements <= template.most_elements)
            & (source == select(is_backward, count.get(), size))
        )
        for place in (axis, rank + position):
            store(start, place, select(is_backward, size, count.get()))

    plane = (inputs.get() + outputs.get()) * channels.get()
    elements = planes.get() * channels.get() * maximum(inputs.get(), outputs.get())
    require((channels.get() == template.channels) & (elements >= template.least_elements))
    require((planes.get() < template.many_planes) | (plane > template.small_plane))
    write(records, _unpooled(planes.get()))
    write(records, _unpooled(channels.get()), template.pooled + 1)
    write(problem, Problem(template.recipe, template.pooled + 2, word(0), word(0)))
    return shape(problem, start + schedule_offset(rank))


def schedule_offset(rank: _Number) -> _Number:
    return rank * (16 + AXIS_BYTES) + (bytes_in(Problem) + 2 * AXIS_BYTES)
