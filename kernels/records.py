"""The records that a plan hands to the kernels: 64-bit words, read by name.

Offsets, strides and lengths count elements. Tables and buffers are addresses.
"""

import functools
from collections import namedtuple
from typing import Annotated, Any, NamedTuple, TypeAlias

from .vector import Lanes, load, stack_words, store, traced

# Bits of the alarm word. The caller then repeats the job more carefully, or raises.
SAW_NAN, SAW_OVERFLOW = 0x1, 0x8  # as in x86's MXCSR
SAW_NEGATIVE_ZERO, SAW_BAD_INDEX = 0x100, 0x200
# Above the bits, `scatter` counts the sources that no task sent.
UNSENT = 0x400

# A field is a number in Python and in a kernel's own loops, and `Lanes` in traced code.
Word: TypeAlias = Any
Real: TypeAlias = Annotated[Any, "float64"]


class Call(NamedTuple):
    """The arrays of one call."""

    src: Word
    src2: Word  # a mask or indices
    dst: Word
    dst2: Word
    scratch: Word
    alarm: Word
    resumed: Word  # this worker has already run some tasks of the call


class Window(NamedTuple):
    """A table entry: the taps are first, first + step, ... below stop."""

    first: Word
    stop: Word
    divisor: Real
    alike: Word  # this many windows from here on differ only by moving at the stage's pace


class Stage(NamedTuple):
    """What one stage of a plan needs for every tile."""

    kernel: Word = 0
    a_table: Word = 0  # windows into a_rows, or only divisors if A is not pooled
    a_period: Word = 1  # entries in a_table
    a_rows: Word = 0  # the source index of each A tap
    a_step: Word = 1
    a_pace: Word = 0
    a_stride: Word = 0
    a_weights: Word = 0
    plane_stride: Word = 0
    b_stride: Word = 0
    b_step: Word = 1
    b_pace: Word = 0
    b_size: Word = 1
    w_step: Word = 1  # elements between the taps of a window along a row
    channels: Word = 1
    dst_pitch: Word = 0  # between the rows or windows written
    taps: Word = 0  # `shift`: its table of offsets, and their number
    tap_count: Word = 0
    level_taps: Word = 0
    levels: Word = 0
    levels_at: Word = 0
    chunk: Word = 0  # elements per slot of `slide` or `stencil`, or per level of `shift`
    gap: Word = 0  # `stencil`: the identities before a slot
    nodata: Word = 0  # as bits, like the rest
    fill: Word = 0
    gain: Word = 0  # applied to every tap, or the exponent
    scale: Word = 0  # the factor of every result, the exponent of its root, or its halvings
    per_present: Word = 0  # with missing data, the divisor is linear in two counts
    per_real: Word = 0
    per_window: Word = 0


class Strip(NamedTuple):
    """A range of every row: the whole row, unless that would outgrow the cache."""

    src_at: Word
    src_length: Word
    dst_at: Word
    dst_length: Word
    table: Word = 0  # windows or steps along W, relative to the strip
    entries: Word = 0
    lead: Word = 0  # elements of padding before and after
    trail: Word = 0
    divisors: Word = 0  # per output element
    first_pixel: Word = 0
    weights: Word = 0  # per source element, or per pixel if channels fill the lanes


class Tile(NamedTuple):
    """One stage's share of one task."""

    src: Word
    src2: Word
    src_at: Word
    src_end: Word
    dst: Word
    dst2: Word
    dst_at: Word
    dst_end: Word
    slices: Word  # A windows, or rows
    phase: Word  # the entry of a_table that the first of them uses
    b_table: Word
    b_count: Word
    b_weights: Word
    length: Word  # the contiguous run under each window
    column_divisors: Word
    column_weights: Word
    strip: Word
    work: Word
    doubt: Word  # a word to set if a tie of zeros may have gone the wrong way


class Schedule(NamedTuple):
    """How the output is cut into tasks, and where the stages' scratch lies."""

    walker: Word
    first: Word  # the stage that reads the input
    second: Word  # the stage that pools W from scratch rows, or 0
    strips: Word
    strip_count: Word
    slices: Word
    slices_per_tile: Word
    b_table: Word
    b_count: Word
    b_per_tile: Word
    bands: Word  # tiles along B
    b_weights: Word
    src_size: Word
    dst_pitch: Word
    result_bytes: Word
    rows_per_batch: Word
    watched: Word  # the float exceptions that raise the alarm
    scratch_bytes: Word  # per worker; the next three are byte offsets into it
    rows_offset: Word
    rows2_offset: Word
    work_offset: Word


Job = namedtuple("Job", Stage._fields + Tile._fields)  # type: ignore[misc]


def _fields(record: Any, address: Lanes, index: Lanes | int = 0) -> Any:
    start = address + index * (8 * len(record._fields))
    kinds = getattr(record, "__annotations__", {})
    dtypes = ["float64" if kinds.get(name) is Real else "int64" for name in record._fields]
    return record(*(load(start, i, dtype) for i, dtype in enumerate(dtypes)))


def reader(record: Any) -> Any:
    """A traced function of (address, index=0) that copies a record into registers."""

    def read(address: Lanes, index: Lanes | int = 0) -> Any:
        return _fields(record, address, index)

    return traced(read)


read_call, read_schedule, read_stage = reader(Call), reader(Schedule), reader(Stage)
read_strip, read_window = reader(Strip), reader(Window)
window_at = functools.partial(_fields, Window)  # for traced code


@traced
def open_job(stage: Lanes, tile: Lanes) -> Any:
    # Copied up front: left in memory, every store could alias them and force a reload.
    return Job(*_fields(Stage, stage), *_fields(Tile, tile))


@traced
def on_stack(record: tuple[Lanes, ...]) -> Lanes:
    """The address of a copy of the record, valid until this call site runs again."""
    address = stack_words(len(record))
    for index, field in enumerate(record):
        store(address, index, field.to("int64"))
    return address


@traced
def word(table: Lanes, index: Lanes) -> Lanes:
    return load(table, index, "int64")
