"""What kernels are chosen by: a folded call, less its sizes.

Calls with one outline share their kernels, so nothing here may vary much with the size of an
image. Batches of small planes get finer classes, since networks repeat their shapes.
"""

import math
from typing import NamedTuple

from ..vector import (
    Lanes,
    Variable,
    Variables,
    ceil_div,
    constant,
    counting,
    maximum,
    minimum,
    routine,
    select,
    variables,
    when,
    word,
)
from ..vector.records import bytes_in, read, update
from .fold import FOLDED_BYTES, FoldedAxes, Traits, is_whole
from .windows import ADAPTIVE, CELLS, REGULAR, Adaptive, Cells, Regular

# A small job has no more taps than this.
SMALL_TAPS = 1 << 17
# A batch has this many planes or more. An image has fewer, even with each channel counted as one.
MANY_PLANES = 8
# The most elements, inputs and outputs together, in a plane whose size matters to the choice.
SMALL_PLANE = 1 << 13
# Rows and pixels up to these lengths are known exactly, and longer ones to a power of two.
EXACT_ROW, EXACT_CHANNELS = 32, 1 << 8
# Rows up to this long are thin, if there are so many.
THIN_ROW, TALL_ROWS = 16, 1 << 9
# Lengths that follow from the sizes are rounded up to one of these, if they exceed the first. They
# lie where some family changes its width, or a sum its dtype.
LENGTHS = (9, 16, 64, 112, 200, 768, 1 << 12, 1 << 14, 1 << 23, 1 << 31, (1 << 63) - 1)
# On images, they are only short or long.
SHORT, LONG = 4, 1 << 23
# A shorter axis may equal its window by chance, which should not change the kernel.
_WHOLE_AXIS = 64


class Bounds(NamedTuple):
    """What holds for the windows of an axis, whatever its size."""

    shortest: int
    longest: int
    spacing: int  # the most inputs from one window to the next
    depth: int  # the most windows that hold one input
    stride: int = 0  # or 0 if they are not evenly spaced windows of a known length
    dilation: int = 1
    padded: bool = False
    uneven: bool = False  # their divisors may differ
    centred: bool = False  # each input has a window around it
    before: int = 0  # and so many taps of that lie before it
    whole: bool = False  # one window is the axis
    rough: bool = False  # `longest` is only an upper bound, and may be far too high
    adaptive: bool = False
    repeats: bool = False  # neighbours are often the very same
    erratic: bool = False  # they do not slide: the transpose of dilated windows at a stride

    @property
    def overlap(self) -> float:
        """About how many windows an input belongs to."""
        return self.longest / self.stride if self.stride else self.depth

    @property
    def pace(self) -> int | None:
        """How far a window lies from the one before it, if that is often the same."""
        return self.stride or (0 if self.repeats else None)

    def with_padding(self) -> "Bounds":
        if not self.stride or self.longest == 1:
            return self
        return self._replace(padded=True, shortest=min(self.shortest, (self.longest + 1) // 2))

    def transposed(self) -> "Bounds":
        """Those of the windows that hold each input, which its gradient is a sum over."""
        extent = (self.longest - 1) * self.dilation + 1
        step = self.dilation // math.gcd(self.stride or 1, self.dilation)
        longest = ceil_div(ceil_div(extent, self.stride), step) if self.stride else self.depth
        return self._replace(
            shortest=0,
            longest=longest,
            spacing=1,
            depth=self.longest,
            stride=int(self.stride == 1),
            dilation=step,
            padded=True,
            before=extent - 1 - self.before,
            rough=False,
            erratic=self.dilation > 1 and self.stride != 1,
            repeats=self.whole or (self.stride or self.shortest) >= 2 * longest,
        )


class Access(NamedTuple):
    """What the strides of the arrays allow. All is 0 if they are contiguous."""

    reads_view: bool  # the source or its mask has gaps, or padding that holds values
    contiguous_axes: int  # the last so many of the source, up to 3, if kernels can follow it
    is_solid: bool  # any load within its bounds is safe
    has_huge_tiles: bool  # too large to copy
    is_filled: bool  # some padding holds values, which only a copy can give
    writes_view: bool


class Outline(NamedTuple):
    """The `Bounds` of each pooled axis follow it."""

    channels: int
    rough_taps: int  # a bound on the taps of a window, if those of some axis are rough
    small: bool
    long_axis: bool  # the last has too many windows to list
    wide_positions: bool  # offsets in the array take 64 bits
    thin_row: int  # a power of two that bounds rows, in and out, if they are many and very short
    # For a batch of small planes, and otherwise 0:
    plane: int  # the elements of its input and output together
    row: int  # of its output
    seamless: bool  # its outermost windows tile their axis
    access: Access


@routine
def _length(count: Lanes) -> Lanes:
    length = word(LENGTHS[-1])
    for bound in LENGTHS[-2:0:-1]:
        length = select(count <= bound, bound, length)
    return select(count <= LENGTHS[0], count, length)


def _covering(count: Lanes) -> Lanes:
    return word(1) << (word(64) - maximum(count - 1, 0).leading_zeros())


@routine
def _longest(address: Lanes) -> Lanes:
    w, cells = read(Regular, address), read(Cells, address)
    _, size, outputs, *_ = read(Adaptive, address)
    longest = Variable(cells.most_gap + cells.overlapping)
    with when(w.axis.kind == REGULAR, likely=True):
        longest.set(minimum(w.taps, ceil_div(w.axis.size, w.dilation)))
    with when(w.axis.kind == ADAPTIVE):
        longest.set(ceil_div(size, outputs) + (size % outputs > 1))
    return longest.get()


def _bound_evenly_spaced(to: Lanes, w: Regular) -> None:
    (_, size, outputs), taps, last = w.axis, w.taps, (w.axis.outputs - 1) * w.stride
    margin = maximum(w.before, last - w.before + w.extent - size)
    shortest = select((2 * margin <= taps) & (taps <= size), (taps + 1) // 2, 1)
    shortest = select((w.dilation > 1) | (margin >= taps) | (size == 0), 0, shortest)
    shortest = select(margin <= 0, taps, shortest)
    is_cut = w.counted_room - last <= (w.counted_taps - 1) * w.dilation
    is_centred = (outputs == size) & (w.stride * w.dilation == 1) & (w.before.bits() < taps)
    update(
        Bounds,
        to,
        shortest=shortest,
        longest=taps,
        spacing=w.stride,
        depth=ceil_div(taps, w.stride),
        stride=w.stride,
        dilation=w.dilation,
        padded=shortest < taps,
        uneven=select(w.counted_taps != 0, is_cut, margin > 0),
        centred=is_centred,
        before=select(is_centred, w.before, 0),
    )


def _bound_by_size(to: Lanes, address: Lanes, is_image: Lanes, longest_of_all: Lanes) -> None:
    """For windows whose lengths follow from the size of their axis.

    If `longest_of_all` is not 0, the axes share a class, so that there are few variants.
    """
    (kind, size, _), *_ = cells = read(Cells, address)
    lengths = Variables((size, size, size, word(1)))
    with when(kind == CELLS):
        # A bound on the gaps, by which sizes that divide get no kernels of their own.
        spacing = maximum(cells.most_gap, cells.least_gap + 1)
        lengths.set((cells.least_gap, spacing, spacing + cells.overlapping, cells.overlapping + 1))
    with when(kind == ADAPTIVE):
        _, inputs, outputs, *_ = read(Adaptive, address)
        spacing, depth = ceil_div(inputs, outputs), _length(ceil_div(outputs, inputs) + 1)
        lengths.set((spacing, spacing, _longest(address), depth))
    (shortest, spacing, longest, depth), is_rough = lengths.get(), is_image & (kind != CELLS)
    shares = is_rough | ((longest_of_all != 0) & (kind == ADAPTIVE))
    shared = select(is_rough & (longest_of_all > SHORT), maximum(longest, LONG), longest_of_all)
    shared = maximum(shared, SHORT)
    update(
        Bounds,
        to,
        shortest=select(shares, 1, minimum(shortest, 8)),
        longest=_length(select(shares, shared, longest)),
        spacing=_length(select(shares, shared, spacing)),
        depth=depth,
        dilation=1,
        uneven=kind != REGULAR,
        whole=kind == REGULAR,
        rough=is_rough,
        adaptive=(kind == ADAPTIVE) & ~is_rough,
    )


def write_outline(to: Lanes, axes: FoldedAxes, traits: Traits) -> None:
    """All but its `access`, into memory that is zero."""
    planes, inputs, outputs, longest, real_taps = variables(1, 1, 1, 0, 1)
    for position in counting(0, axes.outer):
        planes.set(planes.get() * axes(position).fill.size)
    for position in counting(axes.outer, axes.rank - 1):
        _, size, count = axes(position).windows.axis
        taps = _longest(axes.first + position * FOLDED_BYTES)
        inputs.set(inputs.get() * size)
        outputs.set(outputs.get() * count)
        real_taps.set(real_taps.get() * taps)
        longest.set(maximum(longest.get(), taps))
    front, (kind, *last) = axes(axes.outer).windows, axes(axes.rank - 2).windows.axis
    channels, has_rows = axes(axes.rank - 1).fill.size, axes.rank - axes.outer > 2
    pixels = planes.get() * channels
    elements = pixels * maximum(inputs.get(), outputs.get())
    is_small = elements <= traits.small_elements
    is_image = has_rows & ~is_small & (pixels < MANY_PLANES)
    # A feature map of a fixed size is mostly square.
    is_oblong = (kind == ADAPTIVE) & (last[0] != axes(axes.rank - 3).windows.axis.size)
    shared = select(is_image | (has_rows & ~is_small & is_oblong), longest.get(), 0)

    work = Variable(constant(1, "float64") * pixels * outputs.get())
    for position in counting(axes.outer, axes.rank - 1):
        w, address = axes(position).windows, axes.first + position * FOLDED_BYTES
        bounds = to + bytes_in(Outline) + (position - axes.outer) * bytes_in(Bounds)
        is_global = is_whole(w) & ((w.axis.size > _WHOLE_AXIS) | (outputs.get() == 1))
        is_even = (w.axis.kind == REGULAR) & ~is_global
        with when(is_even, likely=None):
            _bound_evenly_spaced(bounds, w)
        with when(~is_even, likely=None):
            _bound_by_size(bounds, address, is_image, shared)
            with when(is_image & (w.axis.kind != CELLS)):
                update(Outline, to, rough_taps=maximum(_length(real_taps.get()), LONG))
        work.set(work.get() * read(Bounds, bounds).longest)

    plane, row = (inputs.get() + outputs.get()) * channels, last[1] * channels
    are_small = (planes.get() >= MANY_PLANES) & (plane <= SMALL_PLANE) & (inputs.get() != 0)
    tiles = (front.axis.kind == REGULAR) & (front.before == 0) & (front.extent <= front.stride)
    tiles &= front.axis.size == front.axis.outputs * front.stride
    width = maximum(*last) * channels
    is_thin = (width <= THIN_ROW) & (elements >= TALL_ROWS * width) & (width > 0)
    update(
        Outline,
        to,
        channels=select(channels <= EXACT_CHANNELS, channels, _covering(channels)),
        small=is_small & (work.get() <= SMALL_TAPS),
        long_axis=last[1] > traits.listed_windows,
        wide_positions=elements >= 2**31,
        thin_row=select(is_thin, _covering(width), 0),
        plane=select(are_small, _covering(plane), 0),
        row=select(are_small, select(row <= EXACT_ROW, row, _covering(row + 1) - 1), 0),
        seamless=are_small & has_rows & tiles,
    )
