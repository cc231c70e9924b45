"""Fold short, evenly spaced windows of narrow pixels straight from the input.

A step loads each line of its windows once and folds the lines together.
Constant shuffles then part the taps along the row.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from .elements import size_of
from .jit import kernel_factory
from .records import Strip, Window
from .reducer import Reducer, Total, taken
from .rows import Row, RowKernel, Rows
from .taps import Axis, fold_a
from .target import VECTOR_BYTES
from .ties import ZeroWatch
from .vector import Lanes, Variables, counting, load, opaque, when

# Applies a function to the vector read from each line, and folds the results.
OverLines = Callable[[Callable[[Total], Total]], Total]


class Teeth(NamedTuple):
    """What `unzip` is compiled to expect of the windows along a row."""

    taps: int
    stride: int
    channels: int
    pixels: int  # the windows in a step
    padded: bool

    @property
    def span(self) -> int:
        """The elements under the windows of a step."""
        return ((self.pixels - 1) * self.stride + self.taps) * self.channels


def _parted(r: Reducer, teeth: Teeth, row: Total) -> Total:
    """The totals of the windows at the start of a row."""
    taps, stride, channels, pixels, _ = teeth
    if taps > 2 and taps % 2 == 0 == stride % 2:
        # Neighbours first: LLVM has a cheap shuffle for every other pixel, but not every fourth.
        half = r._replace(lanes=row[0].count // 2)
        pairs = _parted(half, teeth._replace(taps=2, stride=2, pixels=half.lanes // channels), row)
        return _parted(r, teeth._replace(taps=taps // 2, stride=stride // 2), pairs)
    firsts = [pixel * stride * channels + i for pixel in range(pixels) for i in range(channels)]
    return r.merge(
        taken(row, (at + tap * channels for at in firsts), r.lanes) for tap in range(taps)
    )


@kernel_factory
def unzip(r: Reducer, a_axis: Axis, teeth: Teeth) -> Any:
    results, register = teeth.pixels * teeth.channels, VECTOR_BYTES // size_of(r.accumulator)
    # LLVM drops the registers of this vector that lie beyond the span.
    wide = r._replace(lanes=max(1 << (teeth.span - 1).bit_length(), r.lanes))
    registers = [range(at, min(at + register, wide.lanes)) for at in range(0, teeth.span, register)]
    # With so few taps it costs no more to meet them in row-major order, as ties require.
    in_order = r.op != "sum" and teeth.taps <= 2

    def blanked(strip: Strip, start: Lanes, row: Total) -> Total:
        if not teeth.padded:
            return row
        kept, at_edge = Variables(row), (start < 0) | (start + teeth.span > strip.src_length)
        with when(at_edge | a_axis.stacked):  # short rows are all edge
            inside = load(strip.table, start, f"i{size_of(r.accumulator)}", wide.lanes) < 0
            kept.set(wide.only(inside, row))
        return kept.get()

    def fold(strip: Strip, start: Lanes, over_lines: OverLines, zeros: ZeroWatch) -> Total:
        def along(row: Total) -> Total:
            return _parted(r, teeth, blanked(strip, start, row))

        if in_order:
            return over_lines(along)
        columns = over_lines(lambda line: line)
        zeros.add(*(taken(columns, places, register) for places in registers))
        return along(columns)

    def unrolled(job: Any, strip: Strip, rows: Rows) -> None:
        def over_lines(row: Row, start: Lanes, each: Callable[[Total], Total]) -> Total:
            return r.merge([each(wide.read(source, start + row.offset)) for source in row.sources])

        for row, at in rows.visit(partial(counting, 0, strip.dst_length, results)):
            start = opaque(at * teeth.stride - (strip.lead if teeth.padded else 0))
            rows.read_ahead(r._replace(lanes=results * teeth.stride), row, start)
            total = fold(strip, start, partial(over_lines, row, start), rows.zeros)
            r.write(row.target, 0, at, total, row.divisor)

    def looping(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        def over_lines(at: Lanes, each: Callable[[Total], Total]) -> Total:
            folder = r if in_order else wide
            return fold_a(folder, a_axis, job, a, lambda line: each(wide.read(job, at + line)))

        zeros = ZeroWatch(r)
        for at in counting(0, strip.dst_length, results):
            start = at * teeth.stride - strip.lead
            total = fold(strip, start, partial(over_lines, plane + start), zeros)
            r.write(job, row, at, total, a.divisor)
        zeros.report(job)

    def reach(job: Any, strip: Strip) -> Lanes:
        return strip.dst_length * teeth.stride + wide.lanes

    return RowKernel(r, a_axis, looping, unrolled, reach).build()
