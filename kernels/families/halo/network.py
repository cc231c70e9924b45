"""Quantiles of small boxes, by sorting networks that neighbouring windows share (Adams).

A window is some *lines*, and each line is sorted once. A few windows one below the other merge the
lines that they have in common, drop what can no longer be the answer, and then add their own.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...reduce.elements import limits, size_of
from ...reduce.reducer import Reducer
from ...runtime.jit import kernel
from ...vector import Body, Lanes, constant, counting, load, maximum, minimum, opaque, select, store
from ...vector.records import bytes_in, read
from ..order.network import sort
from ..order.quantile import AVERAGING, Quantile
from ..order.statistic import any_nan
from .block import Block, walking

# A vector that is traced only if the answer depends on it.
Wire = Callable[[], Lanes]


class Box(NamedTuple):
    lines: int
    taps: int  # in each

    @property
    def group(self) -> int:
        """The windows that are taken together."""
        return 2 if self.lines < 5 else 4

    @property
    def spare_vectors(self) -> int:
        """For the common lines of a group, between infinities."""
        return (self.lines + self.group) * self.taps + 1


class Network(NamedTuple):
    """The offset of each tap of a line follows it, and then each layer's quantile."""

    windows: Lanes  # one below the other, in whole groups
    pitch: Lanes  # from a line to the next
    length: Lanes  # of the results in a line


def _merged(a: list[Wire], b: list[Wire]) -> list[Wire]:
    """Batcher's odd-even merge."""

    def exchange(x: Wire, y: Wire) -> list[Wire]:
        return [
            functools.cache(lambda: minimum(x(), y())),
            functools.cache(lambda: maximum(y(), x())),
        ]

    if len(a) * len(b) <= 1:
        return exchange(*a, *b) if a and b else a + b
    evens, odds = _merged(a[::2], b[::2]), _merged(a[1::2], b[1::2])
    pairs = [wire for pair in zip(odds, evens[1:], strict=False) for wire in exchange(*pair)]
    return evens[:1] + pairs + odds[len(evens) - 1 :] + evens[len(odds) + 1 :]


def _all_merged(lines: list[list[Wire]]) -> list[Wire]:
    half = len(lines) // 2
    return _merged(_all_merged(lines[:half]), _all_merged(lines[half:])) if half else lines[0]


def _answers(
    box: Box, lines: list[list[Wire]], common: list[Wire], rank: int, ranks: int, windows: range
) -> Iterator[list[Wire]]:
    """For each window, so many `ranks` from `rank` on, which counts among `common` and the rest."""
    dropped = max(rank - (len(windows) - 1) * box.taps, 0)
    common, rank, half = common[dropped : rank + ranks], rank - dropped, len(windows) // 2
    if not half:
        yield common
        return
    for part, first in (
        (windows[:half], windows[half - 1]),
        (windows[half:], windows[0] + box.lines),
    ):
        own = _all_merged(lines[first : first + half])
        yield from _answers(box, lines, _merged(common, own), rank, ranks, part)


@kernel
def network(r: Reducer, box: Box) -> Body:
    """No element is missing."""
    quantile, dtype, lanes, group = r.operation, r.accumulator, r.lanes, box.group
    assert isinstance(quantile, Quantile)
    taps, unseen = box.lines * box.taps, (group - 1) * box.taps
    is_median, count = quantile.method == "median", constant(taps, "int64")
    wanted = 2 - taps % 2 if is_median else 1 + (quantile.method in AVERAGING)

    def wires(address: Lanes, first: int, count: int) -> list[Wire]:
        loads = (
            functools.partial(load, address, (first + n) * lanes, dtype, lanes)
            for n in range(count)
        )
        return list(map(functools.cache, loads))

    def keep(address: Lanes, first: int, vectors: list[Lanes]) -> None:
        for index, vector in enumerate(vectors, first):
            store(address, index * lanes, vector)

    def sort_line(start: Lanes, offsets: list[Lanes], to: Lanes) -> None:
        values = [load(start, offset, dtype, lanes) for offset in offsets]
        lowest, *rest = sort(values)
        # The first of a line tells of any NaN in it.
        keep(to, 0, [select(~any_nan(r, values), lowest, math.nan if "f" in dtype else 0), *rest])

    def take_group(block: Block, sorted_lines: Lanes, spare: Lanes, at: Lanes) -> None:
        own, shares = read(Network, block.own), block.own + bytes_in(Network) + 8 * box.taps
        lines = [wires(sorted_lines, n * box.taps, box.taps) for n in range(box.lines + group - 1)]
        common = _all_merged(lines[group - 1 : box.lines])
        nans = [any_nan(r, [line[0]()]) for line in lines]
        if not is_median:
            keep(spare, unseen, [wire() for wire in common])
        for layer in [0] if is_median else counting(0, block.layout.layers):
            operands = block.layout.operands._replace(quantile=load(shares, layer, "float64"))
            ranks, rank = quantile.ranks(count, operands), (taps - 1) // 2
            if not is_median:
                start = spare + ranks.lower * (lanes * size_of(dtype))
                common, rank = wires(start, 0, unseen + wanted), unseen
            for n, ends in enumerate(_answers(box, lines, common, rank, wanted, range(group))):
                lower, upper = ends[0](), ends[-1]()
                upper = upper if is_median else select(ranks.upper > ranks.lower, upper, lower)
                has_nan = functools.reduce(operator.or_, nans[n : n + box.lines])
                found = quantile.found(r, lower, upper, ranks, count, has_nan)
                found.write(r, block.target(r, layer), at + n * own.pitch)

    def run(block: Block) -> None:
        block.gather(r, 1)
        own, size = read(Network, block.own), size_of(dtype)
        offsets = [load(block.own + bytes_in(Network), tap) for tap in range(box.taps)]
        spare, line_bytes = block.planes + block.layout.room * size, box.taps * lanes * size
        work = spare + box.spare_vectors * lanes * size
        if not is_median:
            lowest, highest = (constant(end, dtype, lanes) for end in limits(dtype))
            keep(spare, 0, [lowest] * unseen)
            keep(spare, taps, [highest] * (unseen + 1))
        for at in counting(0, own.length, lanes):
            for line in counting(0, own.windows + (box.lines - 1)):
                start = opaque(block.planes + (at + line * own.pitch) * size)
                sort_line(start, offsets, work + line * line_bytes)
            for line in counting(0, own.windows, group):
                take_group(block, opaque(work + line * line_bytes), spare, at + line * own.pitch)
        block.deliver(r, r.missing.masked)

    return walking(run)
