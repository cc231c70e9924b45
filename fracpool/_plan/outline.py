"""What kernels are chosen by: a folded call, less its sizes.

Calls with one outline share their kernels, so nothing here may vary much with the size of an
image. Batches of small planes get finer classes, since networks repeat their shapes.
"""

import bisect
import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._model.windows import Adaptive, Cells, Regular, Windows, ceil_div, make
from ..kernels.switches import switches
from ..kernels.target import covering
from .fold import Folded, is_whole

# Jobs this small take microseconds on any kernel, and a specialised one far longer to compile.
SMALL_ELEMENTS, SMALL_TAPS = 1 << 12, 1 << 17
# A batch has this many planes or more. An image has fewer, even with each channel counted as one.
MANY_PLANES = 8
# The most elements, inputs and outputs together, in a plane whose size matters to the choice.
SMALL_PLANE = 1 << 13
# Rows and pixels up to these lengths are known exactly, and longer ones to a power of two.
EXACT_ROW, EXACT_CHANNELS = 32, 1 << 8
# Rows up to this long are thin, if there are so many.
THIN_ROW, TALL_ROWS = 16, 1 << 9
# Longer axes are never a stage's B, whose windows are all listed.
LISTED_WINDOWS = 1 << 16
# Lengths that follow from the sizes are rounded up to one of these. They lie where some family
# changes its width, or a sum its dtype.
LENGTHS = (*range(10), 16, 64, 112, 200, 768, 1 << 12, 1 << 14, 1 << 23, 1 << 31, 1 << 63)
# On images, they are only short or long.
SHORT, LONG = 4, 1 << 23
# A shorter axis may equal its window by chance, which should not change the kernel.
_WHOLE_AXIS = 64


@dataclass(frozen=True, eq=False)  # equal ones come from a cache, and are quick to hash
class Bounds:
    """What holds for the windows of an axis, whatever its size."""

    shortest: int
    longest: int
    spacing: int  # the most inputs from one window to the next
    depth: int  # the most windows that hold one input
    stride: int = 0  # or 0 if they are not evenly spaced windows of a known length
    dilation: int = 1
    padded: bool = False
    uneven: bool = False  # their divisors may differ
    centre: int | None = None  # if each input has a window around it: the taps before it
    whole: bool = False  # one window is the axis
    rough: bool = False  # `longest` may be far too high
    adaptive: bool = False
    repeats: bool = False  # neighbours are often the very same
    slides: bool = True  # not the transpose of dilated windows at a stride, whose taps are erratic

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
        return replace(self, padded=True, shortest=min(self.shortest, (self.longest + 1) // 2))

    def transposed(self) -> "Bounds":
        """Those of the windows that hold each input, which its gradient is a sum over."""
        extent = (self.longest - 1) * self.dilation + 1
        step = self.dilation // math.gcd(self.stride or 1, self.dilation)
        longest = ceil_div(ceil_div(extent, self.stride), step) if self.stride else self.depth
        return replace(
            self,
            shortest=0,
            longest=longest,
            spacing=1,
            depth=self.longest,
            stride=int(self.stride == 1),
            dilation=step,
            padded=True,
            centre=None if self.centre is None else extent - 1 - self.centre,
            rough=False,
            slides=self.dilation == 1 or self.stride == 1,
            repeats=self.whole or (self.stride or self.shortest) >= 2 * longest,
        )


_bounds = functools.lru_cache(maxsize=1 << 10)(Bounds)
UNIT_BOUNDS = Bounds(1, 1, 1, 1)


class Outline(NamedTuple):
    axes: tuple[Bounds, ...]
    channels: int
    taps: int  # the most in a window
    small: bool
    long_axis: bool  # the last has too many windows to list
    wide_positions: bool  # offsets in the array take 64 bits
    thin_row: int  # a power of two that bounds rows, in and out, if they are many and very short
    # For a batch of small planes, and otherwise 0:
    plane: int  # the elements of its input and output together
    row: int  # of its output
    seamless: bool  # its outermost windows tile their axis
    # Left to `problem_of`, which knows the strides:
    indexes_view: bool  # winners are sought in a source that is not contiguous


def _length(count: int) -> int:
    return LENGTHS[bisect.bisect_left(LENGTHS, count)]


@functools.lru_cache(maxsize=1 << 10)
def _evenly_spaced(
    taps: int, stride: int, dilation: int, shortest: int, uneven: bool, centre: int | None
) -> Bounds:
    depth, padded = ceil_div(taps, stride), shortest < taps
    return Bounds(shortest, taps, stride, depth, stride, dilation, padded, uneven, centre)


def regular_bounds(w: Regular) -> Bounds:
    size, outputs, taps, stride, dilation, before, counted_taps, counted_room = w
    last = (outputs - 1) * stride
    after = last - before + (taps - 1) * dilation + 1 - size
    margin = before if before > after else after
    if margin <= 0:
        shortest = taps
    elif dilation > 1 or margin >= taps or not size:
        shortest = 0
    else:
        shortest = (taps + 1) // 2 if 2 * margin <= taps <= size else 1
    uneven = counted_room - last <= (counted_taps - 1) * dilation if counted_taps else margin > 0
    is_centred = outputs == size and stride == dilation == 1 and 0 <= before < taps
    return _evenly_spaced(taps, stride, dilation, shortest, uneven, before if is_centred else None)


def _sized(w: Windows, is_image: bool, longest_of_all: int) -> Bounds:
    """For windows whose lengths follow from the size of their axis.

    If `longest_of_all` is given, the axes share a class, so that there are few variants.
    """
    if type(w) is Cells:
        shortest, spacing, depth = w.least_gap, w.spacing, 1 + w.overlapping
        longest = spacing + w.overlapping
    elif type(w) is Adaptive:
        shortest = spacing = ceil_div(w.whole_size, w.whole_outputs)
        longest, depth = w.longest, _length(ceil_div(w.whole_outputs, w.whole_size) + 1)
    else:
        shortest, spacing, longest, depth = w.size, w.size, w.size, 1
    whole, rough = type(w) is Regular, is_image and type(w) is not Cells
    if rough:
        longest = SHORT if longest_of_all <= SHORT else max(_length(longest), LONG)
        shortest, spacing = 1, longest
    elif longest_of_all and type(w) is Adaptive:
        shortest, spacing, longest = 1, *[max(longest_of_all, SHORT)] * 2
    shortest, longest, spacing = min(shortest, 8), _length(longest), _length(spacing)
    return _bounds(
        shortest,
        longest,
        spacing,
        depth,
        0,
        1,
        False,
        not whole,
        None,
        whole,
        rough,
        type(w) is Adaptive and not rough,
    )


def outline_of(folded: Folded) -> Outline:
    outer, pooled, channels, _ = folded
    planes, inputs, outputs, taps, axes = math.prod(outer), 1, 1, 1, []
    for w in pooled:
        inputs *= w.size
        outputs *= w.outputs
    elements = planes * channels * (inputs if inputs > outputs else outputs)
    is_small = elements * switches.shrink <= SMALL_ELEMENTS
    for w in pooled:
        if type(w) is Regular and not (
            w.outputs == 1 and is_whole(w) and (w.size > _WHOLE_AXIS or outputs == 1)
        ):
            bounds = regular_bounds(w)
        else:
            varies = len(pooled) > 1 and not is_small
            is_image = varies and planes * channels < MANY_PLANES
            # A feature map of a fixed size is mostly square.
            is_oblong = (
                varies and type(pooled[-1]) is Adaptive and pooled[-1].size != pooled[-2].size
            )
            shared = max([w.longest for w in pooled]) if is_image or is_oblong else 0
            bounds = _sized(w, is_image, shared)
        axes.append(bounds)
        taps *= bounds.longest
    if taps > LONG and any(bounds.rough for bounds in axes):
        taps = max(_length(math.prod([w.longest for w in pooled])), LONG)

    plane, row, seamless = (inputs + outputs) * channels, 0, False
    if planes >= MANY_PLANES and plane <= SMALL_PLANE and inputs:
        row, front = pooled[-1].outputs * channels, pooled[0]
        plane, row = covering(plane), row if row <= EXACT_ROW else covering(row + 1) - 1
        if type(front) is Regular and len(pooled) > 1 and not front.before:
            seamless = front.extent <= front.stride and front.size == front.outputs * front.stride
    width = max(pooled[-1].size, pooled[-1].outputs) * channels
    return make(Outline, (
        tuple(axes),
        channels if channels <= EXACT_CHANNELS else covering(channels),
        taps,
        is_small and planes * channels * outputs * taps <= SMALL_TAPS,
        pooled[-1].outputs * switches.shrink > LISTED_WINDOWS,
        elements >= 2**31,
        covering(width) if width <= THIN_ROW and elements >= TALL_ROWS * width > 0 else 0,
        plane if row else 0,
        row,
        seamless,
        False,
    ))  # fmt: skip
