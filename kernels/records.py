"""The records that a plan hands to the kernels: 64-bit words, read by name.

Offsets, strides and lengths count elements. Tables and buffers are addresses.
"""

import functools
from collections import namedtuple
from typing import Any, NamedTuple

from .vector import Lanes, load, stack_words, store, traced

# Bits of the alarm word. The caller then repeats the job more carefully, or raises.
SAW_NAN, SAW_OVERFLOW = 0x1, 0x8  # as in x86's MXCSR
SAW_NEGATIVE_ZERO, SAW_BAD_INDEX = 0x100, 0x200


class Call(NamedTuple):
    """The arrays of one call."""

    src: int
    src2: int  # a mask or indices
    dst: int
    dst2: int
    scratch: int
    alarm: int


class Window(NamedTuple):
    """A table entry: the taps are first, first + step, ... below stop."""

    first: int
    stop: int
    divisor: float
    alike: int  # this many windows from here on differ only by moving at the stage's pace


class Stage(NamedTuple):
    """What one stage of a plan needs for every tile."""

    kernel: int = 0
    a_table: int = 0  # windows into a_rows, or only divisors if A is not pooled
    a_period: int = 1  # entries in a_table
    a_rows: int = 0  # the source index of each A tap
    a_step: int = 1
    a_pace: int = 0
    a_stride: int = 0
    a_weights: int = 0
    plane_stride: int = 0
    b_stride: int = 0
    b_step: int = 1
    b_pace: int = 0
    b_size: int = 1
    w_step: int = 1  # elements between the taps of a window along a row
    channels: int = 1
    dst_pitch: int = 0  # between the rows or windows written
    slice_pitch: int = 0  # between slices, if that is not the size of one
    taps: int = 0  # `shift`: its table of offsets, and their number
    tap_count: int = 0
    level_taps: int = 0
    levels: int = 0
    levels_at: int = 0
    chunk: int = 0  # `slide`: elements per slot; `shift`: elements per level
    nodata: int = 0  # as bits, like the rest
    fill: int = 0
    gain: int = 0  # applied to every tap, or the exponent
    scale: int = 0  # applied to every result, or the exponent of the root
    per_present: int = 0  # with missing data, the divisor is linear in two counts
    per_real: int = 0
    per_window: int = 0


class Strip(NamedTuple):
    """A range of every row: the whole row, unless that would outgrow the cache."""

    src_at: int
    src_length: int
    dst_at: int
    dst_length: int
    table: int = 0  # windows or steps along W, relative to the strip
    entries: int = 0
    lead: int = 0  # elements of padding before and after
    trail: int = 0
    divisors: int = 0  # per output element
    first_pixel: int = 0
    weights: int = 0  # per source element, or per pixel if channels fill the lanes


class Tile(NamedTuple):
    """One stage's share of one task."""

    src: int
    src2: int
    src_at: int
    src_end: int
    dst: int
    dst2: int
    dst_at: int
    dst_end: int
    slices: int  # A windows, or rows
    phase: int  # the entry of a_table that the first of them uses
    b_table: int
    b_count: int
    b_weights: int
    length: int  # the contiguous run under each window
    column_divisors: int
    column_weights: int
    strip: int
    work: int
    alarm: int


class Schedule(NamedTuple):
    """How the output is cut into tasks, and where the stages' scratch lies."""

    walker: int
    first: int  # the stage that reads the input
    second: int  # the stage that pools W from scratch rows, or 0
    strips: int
    strip_count: int
    slices: int
    slices_per_tile: int
    b_table: int
    b_count: int
    b_per_tile: int
    bands: int  # tiles along B
    b_weights: int
    src_size: int
    dst_pitch: int
    rows_per_batch: int
    stacked: int  # the first stage takes the plan's B as its A, and the tile's planes as its B
    watched: int  # the float exceptions that raise the alarm
    scratch_bytes: int  # per worker; the next three are byte offsets into it
    rows_offset: int
    rows2_offset: int
    work_offset: int


Job = namedtuple("Job", Stage._fields + Tile._fields)  # type: ignore[misc]


def _fields(record: Any, address: Lanes, index: Lanes | int = 0) -> Any:
    start = address + index * (8 * len(record._fields))
    kinds = getattr(record, "__annotations__", {})
    dtypes = ["float64" if kinds.get(name) is float else "int64" for name in record._fields]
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
