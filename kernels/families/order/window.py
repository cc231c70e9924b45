"""One long window at a time, read where it lies and as often as its statistic needs."""

from collections.abc import Iterator
from typing import NamedTuple

from ...loops.job import Job
from ...loops.taps import Slices, TapLoop
from ...reduce.reducer import Reducer, Source
from ...runtime.records import Window
from ...vector import Lanes, counting
from ...vector.records import read


class LongWindow(NamedTuple):
    r: Reducer
    a_axis: TapLoop
    job: Job
    a: Window
    origin: Lanes  # of its channel in its plane
    start: Lanes  # of its taps in each line
    stop: Lanes
    to: Lanes  # where its result goes

    def lines(self) -> Iterator[Lanes]:
        taps = self.a_axis.taps(self.job, self.a)
        return (self.origin + self.a_axis.offset(self.job, tap) for tap in taps)

    def sources(self) -> Iterator[Source]:
        return (self.r.moved(self.job.src, line) for line in self.lines())


def long_windows(r: Reducer, a_axis: TapLoop, job: Job) -> Iterator[LongWindow]:
    """Those of a tile. One follows its neighbour in the same channel, which it most resembles."""
    channels = job.stage.channels
    for plane, a, row in Slices(a_axis, job):
        for channel in counting(0, channels):
            for index in counting(0, job.strip.window_count):
                window, to = read(Window, job.strip.windows, index), row + index * channels
                ends = window.first * channels, window.stop * channels
                yield LongWindow(r, a_axis, job, a, plane + channel, *ends, to + channel)
