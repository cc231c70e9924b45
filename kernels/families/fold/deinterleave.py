"""Fold short, evenly spaced windows of narrow pixels straight from the input.

A step loads each line of its windows once and folds the lines together.
Constant shuffles then part the taps along the row.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...loops.job import Job, give_strip, open_job, own_of_strip
from ...loops.rows import Row, RowKernel, Rows
from ...loops.taps import TapLoop, fold_a
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Target, taken
from ...reduce.signed_zero import ZeroWatch
from ...runtime.jit import Code, kernel
from ...runtime.records import Strip, Window
from ...schedule.arena import listed_strips, take
from ...schedule.outline import EXACT_ROW
from ...schedule.records import Site
from ...target import VECTOR_BYTES, covering
from ...vector import (
    Body,
    Lanes,
    Variables,
    ceil_div,
    constant,
    counting,
    load,
    opaque,
    store,
    when,
    word,
)
from ...vector.records import Address, read, update
from ..family import Cutting, Family
from ..spec import UNROLLED_TAPS, Spec, StageSpec, most_taps
from ..variants import LONGEST_STRIDE, rows_a, stack_cutting, strided_row_lanes

# Applies a function to the vector read from each line, and folds the results.
OverLines = Callable[[Callable[[State], State]], State]


class Pattern(NamedTuple):
    """What `deinterleave` is compiled to expect of the windows along a row."""

    taps: int
    stride: int
    channels: int
    pixels: int  # the windows in a step
    padded: bool

    @property
    def span(self) -> int:
        """The elements under the windows of a step."""
        return ((self.pixels - 1) * self.stride + self.taps) * self.channels


class Edges(NamedTuple):
    marks: Address  # -1 for each element of a strip, and 0 before and after


def _parted(r: Reducer, pattern: Pattern, row: State) -> State:
    """The states of the windows at the start of a row."""
    taps, stride, channels, pixels, _ = pattern
    if taps > 2 and taps % 2 == 0 == stride % 2:
        # Neighbours first: LLVM has a cheap shuffle for every other pixel, but not every fourth.
        half = r.with_lanes(row[0].count // 2)
        pairs = _parted(
            half, pattern._replace(taps=2, stride=2, pixels=half.lanes // channels), row
        )
        return _parted(r, pattern._replace(taps=taps // 2, stride=stride // 2), pairs)
    firsts = [pixel * stride * channels + i for pixel in range(pixels) for i in range(channels)]
    return r.merge(
        taken(row, (at + tap * channels for at in firsts), r.lanes) for tap in range(taps)
    )


@kernel
def deinterleave(r: Reducer, a_axis: TapLoop, pattern: Pattern) -> tuple[Body, Body]:
    results, register = pattern.pixels * pattern.channels, VECTOR_BYTES // size_of(r.accumulator)
    # LLVM drops the registers of this vector that lie beyond the span.
    wide, mark = r.with_lanes(max(covering(pattern.span), r.lanes)), f"i{size_of(r.accumulator)}"
    registers = [
        range(at, min(at + register, wide.lanes)) for at in range(0, pattern.span, register)
    ]

    def fold(
        job: Job, edges: Edges, start: Lanes, over_lines: OverLines, zeros: ZeroWatch
    ) -> State:
        def along(row: State) -> State:
            if not pattern.padded:
                return _parted(r, pattern, row)
            kept = Variables(row)
            at_edge = (start < 0) | (start + pattern.span > job.strip.src_length)
            with when(at_edge | a_axis.stacked):  # short rows are all edge
                kept.set(wide.only(load(edges.marks, start, mark, wide.lanes) < 0, row))
            return _parted(r, pattern, kept.get())

        if r.ordered:
            return over_lines(along)
        columns = over_lines(lambda line: line)
        zeros.add(*(taken(columns, places, register) for places in registers))
        return along(columns)

    def unrolled(job: Job, edges: Edges, rows: Rows) -> None:
        def over_lines(row: Row, start: Lanes, each: Callable[[State], State]) -> State:
            return r.merge([each(wide.read(source, start + row.offset)) for source in row.sources])

        for row, at in rows.visit(partial(counting, 0, job.strip.dst_length, results)):
            start = opaque(at * pattern.stride - (job.strip.lead if pattern.padded else 0))
            rows.read_ahead(r.with_lanes(results * pattern.stride), row, start)
            state = fold(job, edges, start, partial(over_lines, row, start), rows.zeros)
            r.write(row.target, 0, at, state, row.divisor)

    def looping(job: Job, edges: Edges, dst: Target, plane: Lanes, row: Lanes, a: Window) -> None:
        def over_lines(at: Lanes, each: Callable[[State], State]) -> State:
            folder = r if r.ordered else wide
            return fold_a(folder, a_axis, job, a, lambda line: each(wide.read(job.src, at + line)))

        zeros = ZeroWatch(r)
        for at in counting(0, job.strip.dst_length, results):
            start = at * pattern.stride - job.strip.lead
            state = fold(job, edges, start, partial(over_lines, plane + start), zeros)
            r.write(dst, row, at, state, a.divisor)
        zeros.report(job.tile.zero_flags)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        edges = own_of_strip(Edges, job.tile.strip)
        RowKernel(r, a_axis, job, partial(looping, job, edges), partial(unrolled, job, edges)).run()

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        for address, strip in listed_strips(site.strips):
            last_step = (strip.dst_length - 1) // results * (results * pattern.stride) - strip.lead
            update(Strip, address, reach=last_step + wide.lanes)
            if pattern.padded:
                lanes, length = wide.lanes, strip.src_length
                marks = take(site.arena, (length + 3 * lanes) * size_of(mark)) + lanes * size_of(
                    mark
                )
                for at in counting(0, length, lanes):
                    store(marks, opaque(at), constant(-1, mark, lanes))
                for at in (word(-lanes), length, length + lanes):
                    store(marks, at, constant(0, mark, lanes))
                give_strip(address, Edges(marks))

    return run, shape


# It pays a shuffle per tap, where `shift` pays a load.
MOST_OVERLAP = 3
# The lines of several axes are looked up for each row. With more, a first stage is quicker.
LISTED_LINES = 6


class Deinterleave(Family):
    name, lanes_along = "deinterleave", "row"
    has_ordered_form, lists_windows, reads_padding, merges_seamless = True, False, True, True

    def can(self, spec: Spec) -> bool:
        w = spec.last
        if not (w.stride and w.shortest) or w.dilation > 1 or spec.backward:
            return False
        return max(w.longest, w.stride) <= LONGEST_STRIDE and spec.channels < spec.lanes

    def suits(self, spec: Spec) -> bool:
        if spec.carries_offsets:  # `shift` is quicker with those
            return False
        # At stride 1 the shuffles pay only if they spare scratch rows, and move single elements.
        if spec.last.stride == 1 and (spec.channels > 1 or not spec.leading):
            return False
        most_lines = UNROLLED_TAPS if len(spec.leading) == 1 else LISTED_LINES
        return spec.last.overlap <= MOST_OVERLAP and most_taps(spec.leading) <= most_lines

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        w, channels, row = stage.own, stage.run, stage.spec.row
        pixels = r.lanes // channels
        # Overlapping windows hang over into one more register, unless a step leaves the last few.
        fewer = (r.lanes * w.stride // channels - w.longest) // w.stride + 1
        if 0 < fewer < pixels and row <= EXACT_ROW:
            windows = row // channels
            pixels = fewer if ceil_div(windows, fewer) == ceil_div(windows, pixels) else pixels
        pattern = Pattern(w.longest, w.stride, channels, pixels, w.padded)
        return deinterleave(r, rows_a(stage), pattern)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return strided_row_lanes(stage, dtype)

    def prefers_order(self, stage: StageSpec) -> bool:
        return stage.own.longest <= 2

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return stack_cutting(stage, r, usual)
