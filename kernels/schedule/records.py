"""What the shaper is given, and the schedule that it makes of it.

An array is seen as axes (outer..., A..., B, W, channels). The outer axes are not pooled, and
the last of them counts planes. A, B and W are pooled; B or W may be missing. A *row* is
W and the channels, or just the channels if there is no W.
"""

from typing import NamedTuple

from ..runtime.records import Header, Operands, Strides, View
from ..vector import Lanes
from ..vector.records import Address, Real

# The variants of a tile's kernels, by how they treat zeros. They notice any -0.0; or only one that
# may tie with a +0.0; or they meet their taps in row-major order, so that ties fall right.
FAST, WATCHFUL, ORDERED = range(3)
# Added to one of those for kernels that also keep NaN, or scale a sum so that it cannot overflow.
GUARDED = 3
# A choice's links are the kernels of both stages for each variant, and then `signs`.
# Python fills in each when a tile first needs it, as a bit of the alarm word tells.
SIGNS = 2 * GUARDED


class Tiling(NamedTuple):
    """How the families want their work cut up. Sizes count elements."""

    tile: Lanes
    strip: Lanes  # the longest, or 0 for whole rows
    least_strip: Lanes  # in windows, or in channels if there is no W
    row_multiple: Lanes  # of the rows in a tile, or of its planes if it has whole ones
    least_planes: Lanes  # if not 0, a tile is at least so many whole planes
    keeps_to_strips: Lanes  # no result runs past its strip, so that may have several rows


class Tables(NamedTuple):
    """Which tables the kernels read. Those of numbers give the bytes of one, or 0."""

    lists_taps: Lanes  # of A
    lists_windows: Lanes  # of W
    pads_rows: Lanes  # scratch rows have room for W's padding
    line_weights: Lanes  # of A and B
    pixel_weights: Lanes
    column_weights: Lanes
    column_divisors: Lanes
    covers: Lanes  # taps weigh as much as their window covers of them


class Shaping(NamedTuple):
    """A family's part in shaping: a function of a `Site`, and the numbers that it is to have."""

    function: Address
    settings: Address


class Copying(NamedTuple):
    """How to reach arrays that are not contiguous. The functions are 0 where none is needed."""

    gather: Address
    pad_rows: Address
    fetch: Address
    put: Address
    in_place: Lanes  # the source is a view whose strides the kernel can follow


class Recipe(NamedTuple):
    """All that the choose step decided. It holds for any sizes."""

    walker: Address
    links: Address
    stages: Lanes
    first: Shaping
    second: Shaping
    a_axes: Lanes
    has_b: Lanes
    has_w: Lanes
    writes_pixels: Lanes  # the second stage takes W as its B
    reads_padding: Lanes  # the first stage reads where the padding before a row would lie
    copying: Copying
    tiling: Tiling
    tables: Tables
    cval: Lanes  # as the source would hold it
    backward: Lanes
    uneven: Lanes  # a bit for each pooled axis whose windows have divisors of their own
    divisor: Real  # what all windows share, or 0 for the sizes of those that are not uneven
    operands: Operands
    lanes: Lanes  # of the first stage
    members: Lanes  # of a state
    masked: Lanes
    source_bytes: Lanes
    carried_bytes: Lanes  # of a member in a scratch row
    result_bytes: Lanes
    source_cost: Real  # the bytes of work for each element
    result_cost: Real
    watched: Lanes  # the float exceptions after which a tile is repeated
    orders: Lanes  # the stage has an ordered form
    backs_off: Lanes  # all variants give the same bits wherever both are right


class Problem(NamedTuple):
    """One call's sizes and strides, as the classifier leaves them."""

    schedule_bytes: Lanes  # a first guess
    axes: Lanes
    folded: Address  # a `windows.Folded` for each
    block: Lanes  # over the axes from this one on, no gap in the source is as large as a page
    src: View
    mask: View
    dst: View


class Extent(NamedTuple):
    """One axis of a schedule."""

    windows: Address
    edges: Address  # of cells
    backward: Lanes
    inputs: Lanes
    outputs: Lanes
    first: Lanes  # of the outputs that this schedule covers
    covered: Lanes
    stride: Lanes  # of the source
    gathered_stride: Lanes
    chunk: Lanes  # the outputs in a tile
    tiles: Lanes
    rows: Lanes  # of the result, for each output
    phases: Lanes  # the entries of A's table for each


class Cut(NamedTuple):
    """Where a strip lies in its row."""

    src_at: Lanes
    dst_at: Lanes
    first_pixel: Lanes
    strip: Address


class Part(NamedTuple):
    """Where a tile lies."""

    cut: Cut
    src_at: Lanes  # of its first plane
    first_row: Lanes
    rows: Lanes
    phase: Lanes
    first_b: Lanes


class Scratch(NamedTuple):
    """Where the parts of a worker's scratch start, in bytes."""

    rows: Lanes
    member_pitch: Lanes  # from one member's rows to the next one's
    gathered: Lanes
    gathered_mask: Lanes
    work: Lanes  # all before this is kept free of stale values
    staged: Lanes


class Schedule(NamedTuple):
    header: Header
    cut_count: Lanes
    gathered_size: Lanes  # the elements of a gathered tile with its margins
    gathered_at: Lanes  # and where it starts among them
    recipe: Address
    problem: Address
    extents: Address
    axes: Lanes
    outer_axes: Lanes
    row_axis: Lanes  # the one that strips cut
    tile_axis: Lanes  # those before it have one output per tile, and those after it all theirs
    cuts: Address
    first: Address  # the stages
    second: Address
    b_table: Address
    b_count: Lanes
    b_weights: Address
    strides: Strides
    gathered_strides: Strides
    src_size: Lanes
    dst_row: Lanes
    pitch: Lanes  # between scratch rows
    batch: Lanes  # the rows that the second stage takes at a time
    scratch: Scratch


class Site(NamedTuple):
    """What a family sees when it shapes its stage."""

    arena: Address
    stage: Address
    settings: Address
    strips: Address  # the first of a list
    run: Lanes  # the most elements under a tap
    windows: Lanes  # the most that a tile has along the stage's B
    b_table: Address
    b_count: Lanes
    b_weights: Address
    pitch: Lanes
    gap: Lanes  # before the first scratch row
    batch: Lanes
    # The family raises these to what it needs.
    rows_end: Lanes  # the elements of scratch for each member, from the first row on
    work_bytes: Lanes
