"""The taps of a window on the axes in front of the lanes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..reduce.operations import State
from ..reduce.reducer import Reducer, Source
from ..runtime.records import Tap, Window
from ..vector import Lanes, Variable, as_long_as, counting, load, select, when, word
from ..vector.records import read, words_in
from .job import Job


class TapLoop(NamedTuple):
    """What a kernel is compiled to expect of an axis's windows."""

    pooled: bool = False
    unrolled: tuple[int, ...] = (1,)  # the counts that have their own code
    fresh: int = 1  # the last taps of a window that the window before it did not read
    paced: bool = False  # windows come in runs that are alike
    repeats: bool = False  # and the windows of a run are the very same
    listed: bool = False  # taps are entries of a list, since the axis may be several in one
    fewest: int = 0  # if not 0, those of so many taps or more run in the code for the most
    abreast: int = 1  # so many whole windows at stride 1 are taken together, and share their loads
    stacked: bool = False  # a tile is whole planes, and each window is taken down all of them

    def counts(self, window: Window, step: Lanes, wanted: Lanes) -> Iterator[int]:
        """Trace the body of a ``for`` once per unrolled count; the one that fits will run."""
        for count in self.unrolled:
            fits = window.stop - window.first == step * count if self.pooled else wanted
            with when(wanted & fits, likely=True):
                yield count

    def taps(self, job: Job, a: Window) -> Iterator[Lanes]:
        """Those of an A window, in a loop."""
        return counting(a.first, a.stop, job.a.step) if self.pooled else iter([a.first])

    def offset(self, job: Job, tap: Lanes) -> Lanes:
        """Where the line of an A tap lies in its plane."""
        if self.listed:
            return load(job.tile.strides.taps, tap * words_in(Tap))
        return tap * job.a.stride if self.pooled else word(0)

    def last_offset(self, job: Job, a: Window) -> Lanes:
        return self.offset(job, select(a.stop > a.first, a.stop - job.a.step, a.first))

    def position(self, job: Job, tap: Lanes) -> Lanes:
        """That of the line's first element, among all the pooled axes."""
        if self.listed:
            return read(Tap, job.stage.a_taps, tap).number * job.stage.b_size
        return tap * job.stage.b_size if self.pooled else word(0)

    def weight(self, r: Reducer, job: Job, tap: Lanes) -> Lanes | None:
        if self.listed and r.weighted:
            return read(Tap, job.stage.a_taps, tap).weight
        return r.weight(job.a.weights, tap) if self.pooled else None


class Slices:
    """A place among a tile's slices: a plane's offset, an entry of A's table and a result row."""

    def __init__(self, axis: TapLoop, job: Job, rows_each: Lanes | int = 1) -> None:
        self._axis, self._job, self._pitch = axis, job, job.stage.dst_pitch * rows_each
        tile = job.tile
        self._members = [Variable(n) for n in (tile.src_at, tile.phase, tile.dst_at, tile.slices)]

    def remain(self) -> Lanes:
        return self._members[-1].get() > 0

    def current(self) -> list[Lanes]:
        """The plane, the phase, the row, and the slices that are left."""
        return [member.get() for member in self._members]

    def advance(self, count: Lanes, in_phase: bool = False) -> None:
        """`in_phase` promises that A's table has one entry."""
        (plane, phase, row, left), period = self._members, self._job.a.entries
        phase.add(0 if in_phase else count)
        planes = Variable(0)
        with when((phase.get() >= period) & (not in_phase)):
            planes.set(1)
            with when(phase.get() > period):  # spares most planes a division
                planes.set(phase.get() // period)
            phase.add(-(planes.get() * period))
        # The A windows of one plane share its offset; without them, each slice is a plane.
        plane.add(self._job.tile.strides.plane * (planes.get() if self._axis.pooled else count))
        row.add(count * self._pitch)
        left.add(-count)

    def __iter__(self) -> Iterator[tuple[Lanes, Window, Lanes]]:
        """The plane, the A window and the row of each that is left."""
        with as_long_as(self.remain):
            plane, phase, row, _ = self.current()
            yield plane, self._job.a.window(phase), row
            self.advance(word(1))


def fold_a(r: Reducer, axis: TapLoop, job: Job, a: Window, part: Callable[[Lanes], State]) -> State:
    """Fold ``part(offset)`` over the taps of an A window, in a loop."""
    if not axis.pooled:
        return part(word(0))

    def weighed(tap: Lanes) -> State:
        return r.weigh(part(axis.offset(job, tap)), axis.weight(r, job, tap))

    return r.fold(a.first, a.stop, job.a.step, weighed)


def read_b(r: Reducer, job: Job, at: Lanes, index: Lanes, ahead: bool = True) -> State:
    if ahead:
        r.read_ahead(job.src, at + index * job.b.stride)
    return r.weigh(r.read(job.src, at + index * job.b.stride), r.weight(job.b.weights, index))


class Line(NamedTuple):
    """An A tap of the window at hand."""

    source: Source  # moved to the line of the run's first window
    tap: Lanes
    is_fresh: bool


def lines_of(
    r: Reducer, axis: TapLoop, job: Job, plane: Lanes, a: Window, count: int
) -> list[Line]:
    """The taps of an A window that has `count` of them, for unrolled code."""
    taps = [a.first + job.a.step * index for index in range(count)]
    return [
        Line(r.moved(job.src, plane + axis.offset(job, tap)), tap, index >= count - axis.fresh)
        for index, tap in enumerate(taps)
    ]


def most_that_fit(count: Lanes, fits: Callable[[Lanes], Lanes]) -> Lanes:
    """How many of `count` windows pass a check that only the last few can fail."""
    most = Variable(count)
    with as_long_as(lambda: (most.get() > 0) & ~fits(most.get() - 1)):
        most.add(-1)
    return most.get()
