"""Merge an array's axes into those that kernels see: (outer..., pooled..., channels).

There is at least one outer axis, whose last counts planes, and at least one pooled one.
"""

from typing import NamedTuple

from ..runtime.objects import integer, length_of, member, type_of
from ..target import VECTOR_BYTES
from ..vector import (
    Lanes,
    Variable,
    as_long_as,
    ceil_div,
    clip,
    constant,
    counting,
    counting_down,
    maximum,
    routine,
    select,
    stack_words,
    store,
    variables,
    when,
    word,
)
from ..vector.records import Address, bytes_in, read, update, words_in, write
from .windows import CELLS, REGULAR, Axis, Fill, Folded, PerArray, Regular

# A pixel of this many registers repays a loop turn that it gets to itself.
WIDE_REGISTERS = 4
FOLDED_BYTES = bytes_in(Folded)
# The integers that Python's windows start with: `Regular` ones, and the others.
_REGULAR_FIELDS, _OTHER_FIELDS = 8, 6


class Request(NamedTuple):
    """The tuples that Python passes. Strides are in bytes, and empty for a contiguous array."""

    traits: Address  # the integers of `Traits`
    kinds: Address  # the classes of the three kinds of windows
    shape: Address  # of the forward pass's input
    windows: Address
    order: Address  # of the axes, from the outermost on
    src: Address
    mask: Address
    dst: Address


class Traits(NamedTuple):
    """What classifying needs to know of the operation."""

    source_bytes: Lanes
    lane_bytes: Lanes  # of a source's element, once it is decoded
    result_bytes: Lanes
    masked: Lanes
    backward: Lanes
    indices: Lanes
    small_elements: Lanes  # and the next two: see `Cuts`
    listed_windows: Lanes
    gathered_bytes: Lanes


def is_whole(w: Regular) -> Lanes:
    """Whether there is one window, over the whole axis."""
    covers = (w.axis.outputs == 1) & (w.taps == w.axis.size) & (w.dilation == 1) & (w.before == 0)
    return (w.axis.kind == REGULAR) & covers & ((w.counted_taps == 0) | (w.counted_taps == w.taps))


def evenly_spaced(size: Lanes, outputs: Lanes, taps: Lanes) -> Regular:
    """Windows that tile their axis."""
    zero, one = word(0), word(1)
    return Regular(Axis(word(REGULAR), size, outputs), taps, taps, one, zero, zero, zero, one, zero)


@routine
def _leave_alone(address: Lanes, size: Lanes) -> None:
    windows, zero = evenly_spaced(size, size, word(1)), word(0)
    write(address, Folded(windows, Fill(zero, zero, size), PerArray(zero, zero, zero)))


def _trimmed(w: Regular) -> Regular:
    """The same windows, without the outer taps that lie in the padding for all of them."""
    size, last = w.axis.size, (w.axis.outputs - 1) * w.stride
    skipped = clip(ceil_div(maximum(w.before - last, 0), w.dilation), 0, w.taps - 1)
    taps = clip(ceil_div(maximum(size + w.before, 0), w.dilation), skipped + 1, w.taps) - skipped
    before = w.before - skipped * w.dilation
    # If even the tap that is left lies in the padding, it may as well lie next to the data.
    return w._replace(taps=taps, before=select(taps == 1, clip(before, -size, last + 1), before))


def _with_transposed_step(w: Regular) -> Regular:
    """By Euclid's extended algorithm."""
    larger, smaller, factor, next_factor = variables(w.stride, w.dilation, 1, 0)
    with as_long_as(lambda: smaller.get() != 0):
        times = larger.get() // smaller.get()
        for old, new in ((larger, smaller), (factor, next_factor)):
            rest = old.get() - times * new.get()
            old.set(new.get())
            new.set(rest)
    step = w.dilation // larger.get()
    return w._replace(transposed_step=step, inverse=(factor.get() % step + step) % step)


def _settle(address: Lanes, pad_mode: Lanes, indices: Lanes) -> Lanes:
    """Put evenly spaced windows in their plainest form, and tell whether they do anything."""
    w = read(Regular, address)
    size, length = w.axis.size, (w.axis.outputs - 1) * w.stride + w.extent
    is_filled = (pad_mode != 0) & ((w.before != 0) | (length > size))
    with when(is_filled):  # kernels see a longer axis, and no padding
        update(Folded, address, fill=Fill(pad_mode, w.before, size))
        write(address, w._replace(axis=w.axis._replace(size=length), before=word(0)))
    with when(~is_filled & (w.taps > 1) & (w.taps * w.dilation > size)):
        write(address, _trimmed(w))
    w = read(Regular, address)
    with when(w.dilation > 1):
        write(address, _with_transposed_step(w))
    is_idle = (w.taps == 1) & (w.axis.outputs == size) & (w.before == 0) & (w.counted_taps < 2)
    # An axis that is dropped no longer counts in the winners' positions.
    return is_filled | ~(is_idle & ((size == 1) | ((w.stride == 1) & (indices == 0))))


@routine
def _read_axis(request_address: Lanes, indices: Lanes, axis: Lanes, address: Lanes) -> Lanes:
    """Write its record, and tell whether it is pooled."""
    request = read(Request, request_address)
    windows, size = member(request.windows, axis), integer(request.shape, axis)
    is_pooled = Variable(constant(False, bool))
    _leave_alone(address, size)
    for kind in counting(0, word(CELLS + 1)):
        with when(type_of(windows) == member(request.kinds, kind)):
            store(address, 0, kind)
            for field in counting(0, select(kind == REGULAR, _REGULAR_FIELDS, _OTHER_FIELDS)):
                store(address, field + 1, integer(windows, field))
            is_pooled.set(True)
            with when(kind == REGULAR, likely=True):
                is_pooled.set(_settle(address, integer(windows, _REGULAR_FIELDS), indices))
    with when(~is_pooled.get()):
        _leave_alone(address, size)
    return is_pooled.get()


def sizes_of(axis: Folded, backward: Lanes) -> PerArray:
    """Those of the caller's arrays."""
    inputs, outputs = axis.fill.size, axis.windows.axis.outputs
    source = select(backward != 0, outputs, inputs)
    return PerArray(source, source, select(backward != 0, inputs, outputs))


class _Folding:
    """A list that grows from the channels outward, to lower addresses."""

    def __init__(self, traits: Traits, end: Lanes) -> None:
        self._traits, self._channels = traits, end - FOLDED_BYTES
        self.front, self.outermost_pooled = Variable(self._channels), Variable(0)
        _leave_alone(self._channels, word(1))

    def _joins(self, axis: Folded) -> Lanes:
        """Whether it and the front are evenly spaced as one run, in every array."""
        front, joins = read(Folded, self.front.get()), constant(True, bool)
        sizes = (sizes_of(each, self._traits.backward) for each in (axis, front))
        for own, size, outer, inner in zip(*sizes, axis.strides, front.strides, strict=True):
            joins &= (own == 1) | (size == 1) | (outer == inner * size)
        return joins

    def _merges_whole_axes(self) -> Lanes:
        """To reduce narrow pixels of several channels, only a row at a time fills the lanes."""
        traits, channels = self._traits, read(Axis, self._channels).size
        is_wide = channels * traits.lane_bytes >= WIDE_REGISTERS * VECTOR_BYTES
        return (channels == 1) | (traits.backward != 0) | (is_wide & (traits.indices == 0))

    def add(self, address: Lanes, is_pooled: Lanes, needs_pooled: Lanes) -> None:
        axis, front = read(Folded, address), read(Folded, self.front.get())
        size = axis.fill.size * front.fill.size
        is_open = self.front.get() != self.outermost_pooled.get()
        are_whole = is_whole(axis.windows) & is_whole(front.windows) & self._merges_whole_axes()
        are_whole &= ((axis.fill.mode | front.fill.mode) == 0) & ~is_open
        are_whole &= self.front.get() == self._channels - FOLDED_BYTES
        merges = select(is_pooled, are_whole, is_open) & self._joins(axis)
        with when(merges, likely=None):
            windows = evenly_spaced(size, select(is_pooled, 1, size), select(is_pooled, size, 1))
            pairs = zip(
                sizes_of(front, self._traits.backward), front.strides, axis.strides, strict=True
            )
            steps = (select(count > 1, inner, outer) for count, inner, outer in pairs)
            write(
                self.front.get(), Folded(windows, front.fill._replace(size=size), PerArray(*steps))
            )
        with when(~merges & (is_pooled | (axis.fill.size != 1)), likely=None):
            self.ensure_pooled(needs_pooled)
            self.front.add(-FOLDED_BYTES)
            write(self.front.get(), axis)
            self.outermost_pooled.set(
                select(is_pooled, self.front.get(), self.outermost_pooled.get())
            )

    def add_unit(self) -> None:
        self.front.add(-FOLDED_BYTES)
        _leave_alone(self.front.get(), word(1))

    def ensure_pooled(self, is_needed: Lanes) -> None:
        with when(is_needed & (self.outermost_pooled.get() == 0)):
            self.add_unit()
            self.outermost_pooled.set(self.front.get())


class FoldedAxes(NamedTuple):
    first: Address
    rank: Lanes
    outer: Lanes

    def __call__(self, position: Lanes | int) -> Folded:
        return read(Folded, self.first, position)


def fold(request_address: Lanes, traits: Traits, end: Lanes) -> FoldedAxes:
    """Write the records so that they stop at `end`. They are at most three more than the axes."""
    request, address = read(Request, request_address), stack_words(words_in(Folded))
    rank, folding, pooled = length_of(request.shape), _Folding(traits, end), Variable(0)
    for axis in counting(0, rank):
        pooled.add(_read_axis(request_address, traits.indices, axis, address))
    dense = variables(traits.source_bytes, traits.masked, traits.result_bytes)
    for position in counting_down(rank):
        axis = integer(request.order, position)
        is_pooled = _read_axis(request_address, traits.indices, axis, address) != 0
        sizes, steps = sizes_of(read(Folded, address), traits.backward), []
        for strides, size, run in zip(request[-3:], sizes, dense, strict=True):
            step = Variable(run.get())
            with when(length_of(strides) != 0, likely=None):
                step.set(integer(strides, axis))
            steps.append(select(size > 1, step.get(), 0))
            run.set(run.get() * size)
        update(Folded, address, strides=PerArray(*steps))
        folding.add(address, is_pooled, pooled.get() == 0)
    folding.ensure_pooled(pooled.get() == 0)
    with when(folding.front.get() == folding.outermost_pooled.get(), likely=None):
        folding.add_unit()
    first = folding.front.get()
    count, outer = (
        (stop - first) // FOLDED_BYTES for stop in (end, folding.outermost_pooled.get())
    )
    return FoldedAxes(first, count, outer)
