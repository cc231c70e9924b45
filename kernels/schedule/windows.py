"""The taps of each kind of window, forward and transposed, and the tables made of them.

The gradient of a window sum is a window sum too: over the windows that hold each
input. So it runs on the forward kernels, and no two threads write to one place.
"""

from typing import NamedTuple

from ..reduce.elements import encode
from ..runtime.records import Window
from ..vector import (
    Lanes,
    Variable,
    Variables,
    as_long_as,
    ceil_div,
    clip,
    constant,
    counting,
    counting_down,
    load,
    maximum,
    minimum,
    routine,
    select,
    store,
    when,
    word,
)
from ..vector.records import bytes_in, each, read, update, write
from .records import Extent

REGULAR, ADAPTIVE, CELLS = range(3)


class Axis(NamedTuple):
    """How the record of every kind starts."""

    kind: Lanes
    size: Lanes
    outputs: Lanes


class Regular(NamedTuple):
    axis: Axis
    taps: Lanes
    stride: Lanes
    dilation: Lanes
    before: Lanes
    counted_taps: Lanes
    counted_room: Lanes
    transposed_step: Lanes  # between the windows that hold one input
    inverse: Lanes  # of the stride, modulo that step

    @property
    def extent(self) -> Lanes:
        return (self.taps - 1) * self.dilation + 1

    def begin(self, index: Lanes, backward: Lanes) -> Lanes:
        """Where a window would start without clipping. Transposed, this holds at stride 1."""
        forward = index * self.stride - self.before
        return select(backward != 0, index + self.before + 1 - self.extent, forward)


class Adaptive(NamedTuple):
    axis: Axis
    whole_size: Lanes
    whole_outputs: Lanes
    first: Lanes
    origin: Lanes


class Cells(NamedTuple):
    axis: Axis
    overlapping: Lanes
    slot: Lanes  # which of the call's arrays of edges is this axis's
    least_gap: Lanes  # between two of those
    most_gap: Lanes


class Fill(NamedTuple):
    """How the axis that kernels see follows from the caller's, if its padding holds values."""

    mode: Lanes  # or 0 if they are the same
    before: Lanes
    size: Lanes  # of the caller's


class PerArray(NamedTuple):
    src: Lanes
    mask: Lanes
    dst: Lanes


class Folded(NamedTuple):
    """One axis of a `Problem`."""

    windows: Regular  # or those of another kind
    fill: Fill
    strides: PerArray  # in bytes, and 0 where the size is 1


def _quotient(dividend: Lanes, divisor: Lanes) -> Lanes:
    """In floats where those are exact: some CPUs take 90 cycles to divide integers."""
    real = (dividend.to("float64") + 0.5) / divisor - 0.5
    quotient = Variable(encode(real, "int64"))
    with when(dividend >= 2**49):
        quotient.set(dividend // divisor)
    return quotient.get()


class Spans:
    """The windows of an axis, to be asked for in rising order from `first` on."""

    def __init__(self, extent: Extent, backward: Lanes, first: Lanes) -> None:
        self._regular, self._backward = read(Regular, extent.windows), backward != 0
        self._adaptive, self._cells = read(Adaptive, extent.windows), read(Cells, extent.windows)
        self._axis, self._edges = self._regular.axis, extent.edges
        # For transposed cells: the edges at or below the input at hand.
        self._passed, most = Variable(0), Variable(self._axis.outputs + 1)
        with when(self._backward & (self._axis.kind == CELLS)):  # noqa: SIM117
            with as_long_as(lambda: self._passed.get() < most.get()):
                middle = (self._passed.get() + most.get()) >> 1
                is_passed = load(self._edges, middle) <= first
                self._passed.set(select(is_passed, middle + 1, self._passed.get()))
                most.set(select(is_passed, most.get(), middle))

    def reach(self, index: Lanes) -> tuple[Lanes, ...]:
        """The range of inputs that a window lies over."""
        ends = Variables((word(0), word(0)))
        for kind, forward, transposed in (
            (REGULAR, self._over_regular, self._under_regular),
            (ADAPTIVE, self._over_adaptive, self._under_adaptive),
            (CELLS, self._over_cell, self._under_cells),
        ):
            for applies, rule in ((~self._backward, forward), (self._backward, transposed)):
                with when(applies & (self._axis.kind == kind), likely=True):
                    ends.set(rule(index))
        return ends.get()

    def _over_regular(self, index: Lanes) -> tuple[Lanes, Lanes]:
        w = self._regular
        begin = index * w.stride - w.before
        return clip(begin, 0, w.axis.size), clip(begin + w.extent, 0, w.axis.size)

    def _under_regular(self, index: Lanes) -> tuple[Lanes, Lanes]:
        w = self._regular

        def starting_below(place: Lanes) -> Lanes:
            return minimum(ceil_div(maximum(place + w.before, 0), w.stride), w.axis.outputs)

        return starting_below(index + 1 - w.extent), starting_below(index + 1)

    def _over_adaptive(self, index: Lanes) -> tuple[Lanes, Lanes]:
        _, size, outputs, first, origin = self._adaptive
        start = (first + index) * size
        lo, hi = (_quotient(n, outputs) for n in (start, start + size + outputs - 1))
        return lo - origin, hi - origin

    def _under_adaptive(self, index: Lanes) -> tuple[Lanes, Lanes]:
        axis, size, outputs, first, origin = self._adaptive
        start = (origin + index) * outputs
        lo, hi = (_quotient(n, size) - first for n in (start, start + outputs + size - 1))
        return maximum(lo, 0), minimum(hi, axis.outputs)

    def _over_cell(self, index: Lanes) -> tuple[Lanes, Lanes]:
        stop = load(self._edges, index + 1) + self._cells.overlapping
        return load(self._edges, index), minimum(stop, self._axis.size)

    def _under_cells(self, index: Lanes) -> tuple[Lanes, Lanes]:
        cells, passed = self._axis.outputs, self._passed
        following = load(self._edges, minimum(passed.get(), cells))
        passed.add((passed.get() <= cells) & (following <= index))
        is_shared = load(self._edges, maximum(passed.get() - 1, 0)) == index
        ended = passed.get() - 1 - (self._cells.overlapping & is_shared)
        return maximum(ended, 0), minimum(passed.get(), cells)

    def taps(self, index: Lanes) -> tuple[Lanes, ...]:
        """The first tap of a window, and their count."""
        first, stop = self.reach(index)
        w, span = self._regular, Variables((first, stop - first))
        with when((w.axis.kind == REGULAR) & (w.dilation > 1)):
            # Forward, taps lie a multiple of the dilation from the window's beginning.
            residue = Variable(index * w.stride - w.before)
            step, is_held = Variable(w.dilation), Variable(constant(True, bool))
            with when(self._backward):  # solve window * stride = index + before (mod dilation)
                place, shared = index + w.before, w.dilation // w.transposed_step
                residue.set(place // shared % w.transposed_step * w.inverse)
                step.set(w.transposed_step)
                is_held.set(place % shared == 0)
            skipped = ((residue.get() - first) % step.get() + step.get()) % step.get()
            start = minimum(first + skipped, stop)
            span.set((start, select(is_held.get(), ceil_div(stop - start, step.get()), 0)))
        return span.get()

    def divisor(self, index: Lanes, count: Lanes) -> Lanes:
        """What a forward window's average divides by: 1 if it is empty, as its sum is 0."""
        w, counted = self._regular, Variable(count)
        with when((w.axis.kind == REGULAR) & (w.counted_taps > 0)):
            room = maximum(w.counted_room - index * w.stride, 0)
            counted.set(minimum(ceil_div(room, w.dilation), w.counted_taps))
        return maximum(counted.get(), 1).to("float64")


def step_of(extent: Extent) -> Lanes:
    """The distance between taps."""
    w = read(Regular, extent.windows)
    step = select(extent.backward != 0, w.transposed_step, w.dilation)
    return select(w.axis.kind == REGULAR, step, 1)


def covered(extent: Extent, index: Lanes, tap: Lanes) -> Lanes:
    """How much of a tap a window covers, if inputs are as long as there are windows.

    It is a whole number, so integer sums stay exact. Transposed, taps and windows swap parts.
    """
    axis, size, outputs, first, origin = read(Adaptive, extent.windows)
    is_backward = extent.backward != 0
    window = (first + select(is_backward, tap, index)) * size
    element = (origin + select(is_backward, index, tap)) * outputs
    shared = minimum(window + size, element + outputs) - maximum(window, element)
    return select(axis.kind == ADAPTIVE, shared, 1).to("float64")


def pace_of(extent: Extent) -> Lanes:
    """How far a window lies from the one before it, in a run of alike windows."""
    w = read(Regular, extent.windows)
    moves = (w.axis.kind == REGULAR) & ((extent.backward == 0) | (w.stride == 1))
    return select(moves, w.stride, 0)


@routine
def _reach(extent_address: Lanes, index: Lanes, wants_stop: Lanes) -> Lanes:
    extent = read(Extent, extent_address)
    first, stop = Spans(extent, extent.backward, index).reach(index)
    return select(wants_stop != 0, stop, first)


def inputs_under(extent: Lanes, first: Lanes, count: Lanes) -> tuple[Lanes, Lanes]:
    """The first input that some windows need, and how many they need from there."""
    origin = _reach(extent, first, 0)
    return origin, maximum(_reach(extent, first + count - 1, 1) - origin, 0)


@routine
def fill_windows(
    table: Lanes, extent_address: Lanes, backward: Lanes, first: Lanes, count: Lanes,
    origin: Lanes, has_divisors: Lanes,
) -> None:  # fmt: skip
    """Write the entries of `count` windows from `first` on, with taps counted from `origin`."""
    extent = read(Extent, extent_address)
    spans, step, pace = Spans(extent, backward, first), step_of(extent), pace_of(extent)
    for index in counting(0, count):
        tap, taps = spans.taps(first + index)
        divisor = Variable(constant(1, "float64"))
        with when(has_divisors != 0):
            divisor.set(spans.divisor(first + index, taps))
        start = tap - origin
        write(table, Window(start, start + taps * step, divisor.get(), word(1)), index)
    alike = Variable(1)
    for index in counting_down(count - 1):
        this, later = read(Window, table, index), read(Window, table, index + 1)
        moves = (later.first - this.first == pace) & (later.stop - this.stop == pace)
        alike.set(select(moves & (later.divisor == this.divisor), alike.get() + 1, 1))
        update(Window, table + index * bytes_in(Window), alike=alike.get())


@routine
def fill_factors(
    factors: Lanes, size: Lanes, windows: Lanes, count: Lanes, repeats: Lanes, inverts: Lanes,
    spare: Lanes,
) -> None:  # fmt: skip
    """Write each window's divisor, or its reciprocal, so many times, and then `spare` ones."""
    at = Variable(0)

    def append(factor: Lanes, times: Lanes) -> None:
        for dtype, itemsize in (("float32", 4), ("float64", 8)):
            with when(size == itemsize, likely=True):
                for index in counting(at.get(), at.get() + times):
                    store(factors, index, factor.to(dtype))
        at.add(times)

    one = constant(1, "float64")
    for window in each(Window, windows, count):
        append(select(inverts != 0, one / window.divisor, window.divisor), repeats)
    append(one, spare)
