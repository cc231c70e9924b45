"""Windows as the tables that kernels read."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._check.windows import Ints, Regular, Windows
from ..kernels.pick import fill_steps, step_words
from ..kernels.records import Window
from ..kernels.shift import RADIX
from .choice import UNROLLED_TAPS


def entry_table(first: Any, stop: Any, divisors: Any, entries: int, pace: int | None) -> Ints:
    """Rows of `kernels.records.Window`. Windows are alike only if they are `pace` apart."""
    table = np.ones((entries, len(Window._fields)), np.int64)
    table[:, 0], table[:, 1], table.view(np.float64)[:, 2] = first, stop, divisors
    if entries > 1 and pace is not None:
        changes = (table[1:] - table[:-1] != (pace, pace, 0, 0)).any(axis=1)
        ends = np.append(changes.nonzero()[0] + 1, entries)
        index = np.arange(entries)
        table[:, 3] = ends[ends.searchsorted(index, "right")] - index
    return table


def pace(*axes: Windows) -> int | None:
    """How far a window lies from the one before it, in a run of alike windows."""
    return axes[0].pace if len(axes) == 1 else None


def window_table(windows: Windows, divisors: Any) -> Ints:
    start, count = windows.spans()
    stop = start + count * windows.step
    return entry_table(start, stop, divisors, windows.outputs, pace(windows))


def product_table(
    axes: Sequence[Windows], divisors: Any, listed: bool
) -> tuple[Ints, Ints | None, int]:
    """Several axes as one: its window table, the flat source index of each tap, and the step.

    The indices end with a spare entry, at which an empty window may point.
    """
    if not listed and not axes:  # just the divisors of the rows, in a cycle
        return entry_table(0, 1, divisors, divisors.size, None), None, 1
    if len(axes) == 1:
        lines = np.arange(axes[0].size + 1, dtype=np.int64) if listed else None
        return window_table(axes[0], divisors), lines, axes[0].step
    owners, rows, outputs = np.zeros(1, np.int64), np.zeros(1, np.int64), 1
    for windows in axes:
        start, count = windows.spans()
        owner = np.repeat(np.arange(windows.outputs), count)
        tap = np.arange(owner.size) - np.repeat(count.cumsum() - count, count)
        owners = np.add.outer(owners * windows.outputs, owner).ravel()
        rows = np.add.outer(rows * windows.size, start[owner] + tap * windows.step).ravel()
        outputs *= windows.outputs
    counts = np.bincount(owners, minlength=outputs)
    stops = counts.cumsum()
    rows = np.append(rows[owners.argsort(kind="stable")], 0)
    return entry_table(stops - counts, stops, divisors, outputs, None), rows, 1


def outer_product(vectors: Sequence[NDArray[Any]]) -> NDArray[np.float64]:
    product = np.ones(1)
    for vector in vectors:
        product = np.multiply.outer(product, vector).ravel()
    return product


def step_table(windows: Windows, channels: int, lanes: int) -> Ints:
    """The steps of `kernels.pick`, and a blank one for it to read ahead."""
    start, count = (np.array(column, np.int64) for column in windows.spans())
    table = np.zeros((windows.outputs * channels + 1, step_words(lanes)), np.int64)
    steps = fill_steps()(start, count, channels, lanes, table, table.view(np.int32))
    return table[: steps + 1].copy()


class Term(NamedTuple):
    """``RADIX ** level`` taps of a window, from tap `first` on."""

    level: int
    first: int


def shift_terms(windows: Regular, may_overlap: bool) -> list[Term]:
    """Cut a window into the fewest entries of `kernels.shift`'s levels, longest first."""
    level, taps = 0, windows.trimmed().taps
    while taps > UNROLLED_TAPS and 2 * RADIX ** (level + 1) <= taps:
        level += 1
    terms, done = [], 0
    while done < taps:
        width = RADIX**level
        if done + width <= taps or may_overlap:
            terms.append(Term(level, min(done, taps - width)))
            done += width
        else:
            level -= 1
    return terms
