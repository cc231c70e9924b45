"""Shape a call that differs from earlier ones only in its sizes, without Python's planning.

`measure` folds the call as a template says, and gives its signature. Python remembers which kernels
it chose for a signature, and `measured_problem` hands those to the shaper.

Evenly spaced windows repeat with the stride, so a table by ``size % stride`` tells the windows
of any size. Python fills it from its own rules, and nothing here knows those.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ..runtime.launch import BYTES_HEADER, address_of
from ..vector import (
    Lanes,
    Variable,
    as_long_as,
    ceil_div,
    counting,
    counting_down,
    load,
    maximum,
    opaque,
    select,
    store,
    variables,
    when,
    word,
)
from ..vector.records import Address, address_in, bytes_in, read, update, write
from .records import Problem, View, Views
from .signature import GENERAL_WORDS, Folded, Limits, require, sign
from .windows import ADAPTIVE, AXIS_BYTES, CELLS, REGULAR, Adaptive, Axis, Cells, Regular

# Of an array, and of its folded form.
MOST_AXES = 8
# Where things lie in a call's memory. It starts with the result's shape, and that in the order of
# memory. The folded source's sizes are followed by its strides.
_SIGNATURE = 16 * MOST_AXES
_SOURCE = _SIGNATURE + 8 * (MOST_AXES + GENERAL_WORDS)
_VIEWS = _SOURCE + 16 * MOST_AXES
_PROBLEM = _VIEWS + bytes_in(Views)
SCHEDULE = _PROBLEM + bytes_in(Problem) + MOST_AXES * AXIS_BYTES


class Template(NamedTuple):
    """How calls fold whose pooled axes are adjacent in memory, and whose result is contiguous."""

    rank: Lanes
    order: Address  # of the axes in memory
    is_plain: Lanes  # they are in the order of their numbers
    slots: Address  # the folded axis that each of those goes into
    outer: Lanes  # of the folded axes
    folded: Lanes
    kind: Lanes  # of the windows that the options ask for
    first_pooled: Lanes  # in the order of memory
    pooled: Lanes
    axes: Address  # a `Pooled` for each
    element_bytes: Lanes
    backward: Lanes
    even_taps: Lanes  # adaptive windows up to so long count as evenly spaced, if all axes divide
    limits: Limits


class Pooled(NamedTuple):
    windows: Regular  # or `Cells`, of the call that the template was made from
    least_size: Lanes
    remainders: Address  # if the windows are evenly spaced
    stated: Lanes  # if not, the word that counts them. The least and most gap of cells follow it.


class Remainder(NamedTuple):
    bounds: Lanes  # a number for those of its windows, or 0 if the size is refused
    more_outputs: Lanes  # than size // stride
    before: Lanes
    more_room: Lanes  # than the size


def _even(size: Lanes, outputs: Lanes, taps: Lanes) -> Regular:
    zero, one = word(0), word(1)
    return Regular(Axis(word(REGULAR), size, outputs), taps, taps, one, zero, zero, zero, one, zero)


def _common_divisor(a: Lanes, b: Lanes) -> Lanes:
    larger, smaller = variables(a.to("int32"), b.to("int32"))
    with as_long_as(lambda: smaller.get() != 0):
        rest = larger.get() % smaller.get()
        larger.set(smaller.get())
        smaller.set(rest)
    return word(larger.get())


class _Call:
    """Its words are the source's shape, its strides, the input's shape, and what else it states."""

    def __init__(self, template: Template, words: Lanes, folded: Folded) -> None:
        self._template, self._words, self._folded = template, words, folded
        self._remainders, self._most_count = Variable(0), Variable(0)
        with when(template.kind == ADAPTIVE):
            for size, count in self._stated():
                self._remainders.add(size % count)
                self._most_count.set(maximum(self._most_count.get(), count))

    def _stated(self) -> Iterator[tuple[Lanes, Lanes]]:
        template = self._template
        for index in counting(0, template.pooled):
            count = load(self._words, read(Pooled, template.axes, index).stated)
            require(count > 0)
            yield self.axis(load(template.order, template.first_pooled + index))[2], count

    def axis(self, number: Lanes) -> list[Lanes]:
        return [load(self._words, self._template.rank * row + number) for row in range(3)]

    def pool(self, index: Lanes, size: Lanes, slot: Lanes) -> Lanes:
        """Write the windows of an axis, and count them."""
        address = self._template.axes + index * bytes_in(Pooled)
        pooled = read(Pooled, address)
        record, count = self._folded.record(slot), Variable(load(self._words, pooled.stated))
        require(size >= pooled.least_size)
        with when(self._template.kind == REGULAR, likely=True):
            w = pooled.windows
            remainder = read(Remainder, pooled.remainders, size % w.stride)
            require(remainder.bounds != 0)
            count.set(size // w.stride + remainder.more_outputs)
            w = w._replace(before=remainder.before, counted_room=size + remainder.more_room)
            write(record, w._replace(axis=Axis(w.axis.kind, size, count.get())))
            store(self._folded.signature, slot, remainder.bounds)
        with when(self._template.kind == CELLS):
            cells = read(Cells, address)._replace(axis=Axis(word(CELLS), size, count.get()))
            least, most = (load(self._words, pooled.stated + n) for n in (1, 2))
            write(record, cells._replace(least_gap=least, most_gap=most))
        with when(self._template.kind == ADAPTIVE):
            self._adapt(record, size, count.get())
        return count.get()

    def _adapt(self, record: Lanes, size: Lanes, count: Lanes) -> None:
        # Windows that are one input each are folded away, and whole axes merge.
        is_global = self._most_count.get() == 1
        may_merge = is_global | (
            self._template.pooled == self._folded.axes - self._folded.outer - 1
        )
        require((count != size) & ((count > 1) | is_global) & may_merge)
        shared, zero = _common_divisor(size, count), word(0)
        axis = Axis(word(ADAPTIVE), size, count)
        whole = size * read(Axis, record).size
        write(record, Adaptive(axis, size // shared, count // shared, zero, zero))
        taps = ceil_div(size, count)
        with when(is_global | ((self._remainders.get() == 0) & (taps <= self._template.even_taps))):
            write(record, _even(whole, count, select(is_global, whole, taps)))


def measure(template_address: Lanes, packed: Lanes, memory: Lanes) -> Lanes:
    """1, or 0 if the template does not serve the call whose words have the `id` `packed`."""
    template, start = read(Template, template_address), address_of(memory)
    problem = start + _PROBLEM
    sizes, strides, is_backward = (
        start + _SOURCE,
        start + (_SOURCE + 8 * MOST_AXES),
        template.backward != 0,
    )
    folded = Folded(
        problem + bytes_in(Problem),
        template.outer,
        template.folded,
        sizes,
        strides,
        start + _SIGNATURE,
    )
    for slot in counting(0, template.folded):
        write(folded.record(slot), _even(word(1), word(1), word(1)))
        for table, value in ((sizes, 1), (strides, 0), (folded.signature, 0)):
            store(table, opaque(slot), word(value))
    call = _Call(template, packed + BYTES_HEADER, folded)
    inputs, outputs, reach = variables(1, 1, 0)
    for position in counting_down(template.rank):
        axis, slot = load(template.order, position), load(template.slots, position)
        (source, stride, size), index = call.axis(axis), position - template.first_pooled
        require((size > 0) & (size < 1 << 31))
        count, is_pooled = Variable(size), index.bits() < template.pooled
        with when(is_pooled, likely=True):
            count.set(call.pool(index, size, slot))
        with when(~is_pooled, likely=True):
            merged = read(Axis, folded.record(slot)).size * size
            write(folded.record(slot), Axis(word(REGULAR), merged, merged))
        # Checked as they grow, so that no product overflows.
        inputs.set(inputs.get() * size)
        outputs.set(outputs.get() * count.get())
        fits = maximum(inputs.get(), outputs.get()) <= template.limits.most_elements
        require(fits & (source == select(is_backward, count.get(), size)))
        require(
            (source > 1) | (size == 1) | (template.is_plain != 0)
        )  # or no stride tells its place
        with when(source > 1, likely=True):
            run, step = load(sizes, slot), load(strides, slot)
            require((abs(stride) > reach.get()) & ((run == 1) | (stride == step * run)))
            reach.set(abs(stride))
            store(strides, slot, select(run == 1, stride, step))
            store(sizes, slot, run * source)
        for place in (axis, position + MOST_AXES):
            store(start, place, select(is_backward, size, count.get()))
    block = sign(folded, template.limits, template.element_bytes)
    update(Views, start + _VIEWS, block=block)
    write(problem, Problem(word(0), template.folded, word(0), word(0)))
    return word(1)


def measured_problem(start: Lanes, recipe: Lanes, like: Lanes) -> Lanes:
    """Complete it with the recipe, and any `Views`, of a call that had the same signature."""
    problem, views = start + _PROBLEM, start + _VIEWS
    update(Problem, problem, recipe=recipe, views=select(like != 0, views, 0))
    with when(like != 0):
        block = read(Views, views).block
        for at in counting(0, word(bytes_in(Views) // 8)):
            store(views, opaque(at), load(like, at))
        update(Views, views, block=block)
        tables = start + _SOURCE
        update(View, address_in(Views, views, "src"), sizes=tables, strides=tables + 8 * MOST_AXES)
    return problem
