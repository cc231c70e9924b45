"""The taps of a window on the axes in front of the lanes."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .records import Window
from .reducer import Reducer, Total
from .vector import Lanes, Variable, as_long_as, constant, counting, load, select, when


class Axis(NamedTuple):
    """What a kernel is compiled to expect of an axis's windows."""

    pooled: bool = False
    unrolled: tuple[int, ...] = (1,)  # the counts that have their own code
    fresh: int = 1  # the last taps of a window that the window before it did not read
    paced: bool = False  # windows come in runs that are alike
    repeats: bool = False  # and the windows of a run are the very same
    listed: bool = False  # taps are entries of `a_rows`, since the axis is several in one
    stacked: bool = False  # a tile is whole planes, and each window is taken down all of them

    def counts(self, window: Window, step: Lanes, wanted: Lanes) -> Iterator[int]:
        """Trace the body of a ``for`` once per unrolled count; the one that fits will run."""
        for count in self.unrolled:
            fits = window.stop - window.first == step * count if self.pooled else wanted
            with when(wanted & fits, likely=True):
                yield count

    def line(self, job: Any, tap: Lanes) -> Lanes:
        """The index along A that a tap stands for."""
        if not self.pooled:
            return constant(0, "int64")
        return load(job.a_rows, tap, "int64") if self.listed else tap

    def lines(self, job: Any, a: Window) -> Iterator[Lanes]:
        """The lines of a window, in a loop."""
        for tap in counting(a.first, a.stop, job.a_step) if self.pooled else [a.first]:
            yield self.line(job, tap)

    def weight(self, r: Reducer, job: Any, line: Lanes) -> Lanes | None:
        return r.weight(job.a_weights, line) if self.pooled else None

    def last_line(self, job: Any, a: Window) -> Lanes:
        return self.line(job, select(a.stop > a.first, a.stop - job.a_step, a.first))


def next_slice(
    axis: Axis, job: Any, plane: Lanes, phase: Lanes, count: Lanes
) -> tuple[Lanes, Lanes]:
    """The offset, and the entry of a_table, of the slice `count` after this one."""
    entry, planes = Variable(phase + count), Variable(constant(0, "int64"))
    with when(entry.get() >= job.a_period):
        planes.set(1)
        with when(entry.get() > job.a_period):  # spares most planes a division
            planes.set(entry.get() / job.a_period)
        entry.set(entry.get() - planes.get() * job.a_period)
    # The A windows of one plane share its offset; without them, each slice is a plane.
    return plane + job.plane_stride * (planes.get() if axis.pooled else count), entry.get()


def fold_a(r: Reducer, axis: Axis, job: Any, a: Window, part: Callable[[Lanes], Total]) -> Total:
    """Fold ``part(offset)`` over the taps of an A window, in a loop."""
    if not axis.pooled:
        return part(constant(0, "int64"))

    def weighed(tap: Lanes) -> Total:
        line = axis.line(job, tap)
        return r.weigh(part(line * job.a_stride), axis.weight(r, job, line))

    return r.fold(a.first, a.stop, job.a_step, weighed)


def read_b(r: Reducer, job: Any, at: Lanes, index: Lanes, ahead: bool = True) -> Total:
    if ahead:
        r.read_ahead(job, at + index * job.b_stride)
    return r.weigh(r.read(job, at + index * job.b_stride), r.weight(job.b_weights, index))


class Line(NamedTuple):
    """An A tap of the window at hand."""

    source: Any  # the job, moved to the line of the run's first window
    number: Lanes  # the line's index along A
    is_fresh: bool


def lines_of(r: Reducer, axis: Axis, job: Any, plane: Lanes, a: Window, count: int) -> list[Line]:
    """The taps of an A window that has `count` of them, for unrolled code."""
    numbers = [axis.line(job, a.first + job.a_step * tap) for tap in range(count)]
    return [
        Line(r.moved(job, plane + number * job.a_stride), number, tap >= count - axis.fresh)
        for tap, number in enumerate(numbers)
    ]


def most_that_fit(count: Lanes, fits: Callable[[Lanes], Lanes]) -> Lanes:
    """How many of `count` windows pass a check that only the last few can fail."""
    most = Variable(count)
    with as_long_as(lambda: (most.get() > 0) & ~fits(most.get() - 1)):
        most.set(most.get() - 1)
    return most.get()
