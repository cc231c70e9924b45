"""The two ways that a kernel visits a window's taps on the axes in front of its lanes.

Short windows are unrolled, with their offsets in registers and no checks. The
loops take the rest: long windows, and those whose last vector would run past
the end of an array.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .records import Window
from .reducer import Reducer, Total
from .vector import Lanes, accumulate, constant, load, select, when


class Axis(NamedTuple):
    """What a kernel is compiled to expect of an axis's windows."""

    pooled: bool = False
    unrolled: tuple[int, ...] = (1,)  # the counts that have their own code
    fresh: int = 1  # the last taps of a window that the window before it did not read


class Tap(NamedTuple):
    index: Lanes  # type: ignore[assignment]
    offset: Lanes
    weight: Lanes | None
    is_fresh: bool

    @classmethod
    def origin(cls) -> "Tap":
        """The only tap of an axis that is not pooled."""
        return cls(constant(0, "int64"), constant(0, "int64"), None, True)


def next_slice(axis: Axis, job: Any, plane: Lanes, phase: Lanes) -> tuple[Lanes, Lanes]:
    """The offset, and the entry of a_table, of the slice after this one."""
    wraps = phase + 1 >= job.a_period
    following = plane + job.plane_stride
    # The A windows of one plane share its offset; without them, each slice is a plane.
    return select(wraps, following, plane) if axis.pooled else following, select(~wraps, phase + 1, 0)


def a_tap(r: Reducer, job: Any, index: Lanes, is_fresh: bool = True) -> Tap:
    row = load(job.a_rows, index, "int64")
    return Tap(row, row * job.a_stride, r.weight(job.a_weights, row), is_fresh)


def b_tap(r: Reducer, job: Any, index: Lanes, is_fresh: bool = True) -> Tap:
    return Tap(index, index * job.b_stride, r.weight(job.b_weights, index), is_fresh)


def last_a_offset(axis: Axis, job: Any, a: Window) -> Lanes:
    if not axis.pooled:
        return constant(0, "int64")
    last = select(a.stop > a.first, a.stop - job.a_step, a.first)
    return load(job.a_rows, last, "int64") * job.a_stride


def is_unrolled(axis: Axis, window: Window, step: Lanes) -> Lanes:
    if not axis.pooled or not axis.unrolled:
        return constant(not axis.pooled, bool)
    span = window.stop - window.first
    return (span >= step * min(axis.unrolled)) & (span <= step * max(axis.unrolled))


def unrolled_windows(
    r: Reducer, a_axis: Axis, b_axis: Axis, job: Any, plane: Lanes, row: Lanes, a: Window, b: Window, left: Lanes
) -> Lanes:
    """How many windows from `b` on, of those `left`, unrolled code can take along their runs."""
    count = select(b.alike < left, b.alike, left)
    reach = (job.length + (r.lanes - 1)) & -r.lanes
    last_tap = plane + last_a_offset(a_axis, job, a) + (b.stop - job.b_step) * job.b_stride

    def fits(count: Lanes) -> Lanes:
        can = is_unrolled(a_axis, a, job.a_step) & is_unrolled(b_axis, b, job.b_step)
        if r.first:
            can &= last_tap + (count - 1) * job.b_pace * job.b_stride + reach <= job.src_end
        if r.last:
            can &= row + (count - 1) * job.dst_pitch + reach <= job.dst_end
        return can

    # Only the last few windows of an array can be too close to its end.
    for fewer in (count - 1, count >> 1):
        count = select(fits(count), count, fewer)
    return select(fits(count), count, 0)


def unroll(
    axis: Axis,
    window: Window,
    step: Lanes,
    tap_at: Callable[[Lanes, bool], Tap],
    body: Callable[[list[Tap]], None],
) -> None:
    """Compile `body` for each unrolled count, and run the one that fits the window."""
    if not axis.pooled:
        body([Tap.origin()])
        return
    for count in axis.unrolled:
        with when(window.stop - window.first == step * count, likely=True):
            fresh = count - axis.fresh
            body([tap_at(window.first + step * i, i >= fresh) for i in range(count)])


def read_tap(r: Reducer, job: Any, at: Lanes, tap: Tap) -> Total:
    return r.weigh(r.read(job, at + tap.offset), tap.weight)


def fold_a(r: Reducer, axis: Axis, job: Any, a: Window, part: Callable[[Lanes], Total]) -> Total:
    """Fold ``part(offset)`` over the taps of an A window, in a loop."""
    if not axis.pooled:
        return part(constant(0, "int64"))

    def add(index: Lanes, total: Total) -> Total:
        tap = a_tap(r, job, index)
        return r.combine(total, r.weigh(part(tap.offset), tap.weight))

    return accumulate(a.first, a.stop, job.a_step, r.identity(), add)


def fold_b(r: Reducer, job: Any, at: Lanes, first: Lanes, stop: Lanes, total: Total) -> Total:
    """Extend `total` by the B taps from `first` below `stop`, in a loop."""

    def add(index: Lanes, total: Total) -> Total:
        tap = b_tap(r, job, index)
        r.read_ahead(job, at + tap.offset)
        return r.combine(total, read_tap(r, job, at, tap))

    return accumulate(first, stop, job.b_step, total, add)
