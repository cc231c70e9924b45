"""The records that kernels are called with. Offsets, strides and lengths count elements."""

from typing import NamedTuple

from ..vector import Lanes
from ..vector.records import Address, Real

# The bits of the alarm word are the walker's, which ask for a kernel that is not compiled yet.
# `scatter` has this one instead, and above it counts the sources that no task sent.
SAW_BAD_INDEX, UNSENT = 0x1, 0x2
# The bits of a tile's `zero_flags`.
SAW_NEGATIVE_ZERO, SAW_POSITIVE_ZERO = 0x1, 0x2

# The words that a stage, and each shape of strip, keep for their family's own record.
OWN_WORDS = 6


class Header(NamedTuple):
    """How every plan starts."""

    walker: Address
    tasks: Lanes
    work: Lanes  # roughly the bytes that pass through the kernels
    scratch_bytes: Lanes  # per worker


class Call(NamedTuple):
    """Those of one call, and what a worker keeps between its tasks."""

    src: Address
    src2: Address  # a mask, or indices
    dst: Address
    dst2: Address
    scratch: Address
    alarm: Address
    resumed: Lanes  # this worker has already run some tasks of the call
    backoff: Lanes  # the tiles that will skip the fast variant after its next retry


class View(NamedTuple):
    """An array that is not contiguous."""

    axes: Lanes  # at least two: the last are taken as pixels and channels
    sizes: Address
    strides: Address  # in bytes
    element_bytes: Lanes
    step_pixels: Lanes  # that one shuffle of 16 bytes gathers, or 0
    step_start: Lanes  # where those bytes start, from the first of those pixels
    shuffle_low: Lanes
    shuffle_high: Lanes


class Window(NamedTuple):
    """A table entry: the taps are first, first + step, ... below stop."""

    first: Lanes
    stop: Lanes
    divisor: Real
    alike: Lanes  # this many windows from here on differ only by moving at the axis's pace


class Tap(NamedTuple):
    """A tap of several axes that are taken as one."""

    offset: Lanes  # in the caller's array
    gathered_offset: Lanes  # in a tile that was copied to scratch
    number: Lanes  # row-major over those axes
    weight: Real


class Cover(NamedTuple):
    """The weights of the taps of a window that covers only parts of its first and last."""

    head: Real
    body: Real
    tail: Real


class Operands(NamedTuple):
    """The numbers that an operation takes at run time."""

    nodata: Lanes  # the bits of a missing element
    fill: Lanes  # and of a missing result
    below_fill: Lanes  # and of its neighbours, which a mean takes in its place
    above_fill: Lanes
    too_few: Lanes  # a window with no more elements than this is missing
    channels: Real  # of a pixel
    pixels: Real  # in a plane
    ddof: Real
    quantile: Real
    exponent: Real
    tap_steps: Real  # of a mode, packed
    root: Real
    gain: Real  # a power of two that keeps the sum of a window in range
    reciprocal: Real  # of the divisor that all windows share
    halvings: Lanes  # its logarithm
    per_present: Real  # with missing data, the divisor is linear in two counts
    per_real: Real
    per_window: Real


class Strides(NamedTuple):
    """How a stage's source is laid out."""

    plane: Lanes
    a: Lanes
    b: Lanes
    taps: Address  # the first `Tap`'s offset of the kind that applies
    ahead: Lanes  # the bytes from a read to what it prefetches, or 0 for the usual


class Stage(NamedTuple):
    """What one stage needs for every tile. Its family's own record follows it."""

    a_table: Address  # of windows, or of just their divisors if A is not pooled
    a_period: Lanes  # its entries
    a_taps: Address
    a_step: Lanes
    a_pace: Lanes
    a_weights: Address
    b_step: Lanes
    b_pace: Lanes
    b_size: Lanes
    w_step: Lanes  # between the taps of a window along a row
    channels: Lanes
    dst_pitch: Lanes  # between the rows, or the pixels, that it writes
    operands: Operands


class Strip(NamedTuple):
    """The shape of a range of every row. Its family's own record follows it."""

    src_length: Lanes
    dst_length: Lanes
    windows: Address  # along W, counted from the strip's first pixel
    window_count: Lanes
    lead: Lanes  # the padding before and after evenly spaced windows
    trail: Lanes
    reach: Lanes  # how much of a line the first stage may read
    divisors: Address  # per result
    weights: Address  # per source element, or per pixel if channels fill the lanes; or covers
    extent: Address  # of W
    first: Lanes  # its first window and input. Strips of evenly spaced windows share these too.
    origin: Lanes
    next: Address  # another shape of strip, or 0


class Tile(NamedTuple):
    """One stage's share of one task."""

    src: Address
    src2: Address  # a mask, or the second member of states in scratch
    src_at: Lanes
    src_end: Lanes
    strides: Strides
    dst: Address
    dst2: Address
    dst_at: Lanes
    dst_end: Lanes
    slices: Lanes  # A windows, or rows
    phase: Lanes  # the entry of a_table that the first of them uses
    b_table: Address
    b_count: Lanes
    b_weights: Address
    length: Lanes  # the contiguous run under each tap
    strip: Address
    first_pixel: Lanes  # of the strip
    work: Address  # the family's own scratch
    fetch: Address  # a `views.Fetch`
    zero_flags: Address  # a word for the zeros that were met out of row-major order
