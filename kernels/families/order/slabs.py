"""Take one huge window on all threads, a *slab* of it in each task.

Each task leaves its outcome on a board, and the one that ends last merges them in order.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...reduce.reducer import Reducer, Source, Target
from ...runtime.jit import kernel
from ...runtime.records import Call, Header, Operands
from ...vector import (
    Body,
    Lanes,
    Variables,
    add_shared,
    counting,
    load,
    minimum,
    store,
    when,
    word,
)
from ...vector.records import read
from .quantile import Quantile
from .search import Comb, Loads, Range, Split, Survey

# The board has rows of so many words. The first is its head, the second is a search's, and then
# each slab has one for each channel.
ROW_WORDS = 8
# The words of the head: the tasks that have ended, whether a search is under way, the mask of the
# results, and those.
ENDED, GOES_ON, MASK, RESULTS = 0, 1, 2, 4
MOST_CHANNELS = ROW_WORDS - RESULTS


class Slabs(NamedTuple):
    """The window is some sheets of lines. Lines are cut into groups, and each into pieces."""

    header: Header
    lines: Lanes  # of all sheets
    sheet_lines: Lanes
    sheet_pitch: Lanes
    line_pitch: Lanes
    length: Lanes  # of a line, from its first tap to its last
    step: Lanes
    group: Lanes
    pieces: Lanes
    piece_length: Lanes
    operands: Operands


class _Launch:
    def __init__(self, r: Reducer, address: Lanes, call: Lanes) -> None:
        self.r, self.slabs, self.call = r, read(Slabs, address), read(Call, call)
        self.board, operands = self.call.dst, self.slabs.operands
        self.source = Source((self.call.src, self.call.src2), None, operands)
        self.target = Target((self.board + 8 * RESULTS, self.board + 8 * MASK), None, operands)

    def vectors(self, comb: Comb, task: Lanes) -> Loads:
        slabs = self.slabs
        first, start = task // slabs.pieces * slabs.group, task % slabs.pieces * slabs.piece_length
        stop = minimum(start + slabs.piece_length, slabs.length)
        for line in counting(first, minimum(first + slabs.group, slabs.lines)):
            sheet, row = line // slabs.sheet_lines, line % slabs.sheet_lines
            source = self.r.moved(self.source, sheet * slabs.sheet_pitch + row * slabs.line_pitch)
            yield from comb.loads(source, source._replace(end=stop), word(0), start, stop)

    def keep(self, row: Lanes | int, members: Sequence[Lanes]) -> None:
        for index, member in enumerate(members):
            at = self.board + 8 * (ROW_WORDS * (row + 1) + index)
            store(at, 0, member.to("uint8") if member.dtype == bool else member)

    def recall(self, row: Lanes | int, like: Sequence[Lanes]) -> tuple[Lanes, ...]:
        start = self.board + 8 * ROW_WORDS * (row + 1)
        return tuple(
            load(start + 8 * index, 0, "uint8") != 0
            if member.dtype == bool
            else load(start + 8 * index, 0, member.dtype)
            for index, member in enumerate(like)
        )

    def is_last(self, tasks: Lanes) -> Lanes:
        return add_shared(self.board + 8 * ENDED, tasks) + tasks == self.slabs.header.tasks


@kernel
def slab_fold(r: Reducer) -> Body:
    """A vector takes whole pixels, so each lane keeps its channel, and all get a result."""

    def walk(address: Lanes, call: Lanes, lo: Lanes, hi: Lanes, _worker: Lanes) -> None:
        launch, one = _Launch(r, address, call), r.with_lanes(0)
        comb, channels = Comb(r, word(1), True), launch.slabs.step
        comb.advance = word(r.lanes) // channels * channels
        for task in counting(lo, hi):
            running = Variables(r.identity())
            for source, at, is_tap in launch.vectors(comb, task):
                r.read_ahead(source, at)
                running.set(r.combine(running.get(), r.only(is_tap, r.read(source, at))))
            for channel in counting(0, channels):
                is_own = (comb.lane % channels == channel) & (comb.lane < comb.advance)
                state = r.only(is_own, running.get())
                while state[0].count > 1:
                    state = r.combine(*zip(*(member.halves() for member in state), strict=True))
                launch.keep(task * channels + channel + 1, [member.first() for member in state])
        with when(launch.is_last(hi - lo)):
            store(launch.board, ENDED, word(0))
            rows, like = launch.slabs.header.tasks * channels, one.identity()
            for channel in counting(0, channels):
                total = one.fold(channel, rows, channels, lambda row: launch.recall(row + 1, like))
                one.write(launch.target, 0, channel, total, word(0))

    return walk


@kernel
def slab_search(r: Reducer, is_adjacent: bool) -> Body:
    """As `rank_search`, with a launch for each pass. It raises the alarm to ask for another."""
    quantile, one = r.operation, r.with_lanes(0)
    assert isinstance(quantile, Quantile)

    def settle(launch: _Launch, is_first: Lanes) -> None:
        survey = Survey(r)
        like = survey.all.get()
        survey.all.set(launch.recall(1, like))
        for task in counting(1, launch.slabs.header.tasks):
            survey.join(*launch.recall(task + 1, like))
        count, has_nan = survey.count.get(), survey.has_nan.get()
        ranks = quantile.ranks(count, launch.slabs.operands)
        bracket = Range(survey.lo.get(), survey.hi.get(), count, ranks.lower)
        with when(~is_first, likely=None):
            bracket.all.set(launch.recall(0, like[:1] + bracket.all.get())[1:])
        bracket.narrow(survey.under.get(), survey.over.get(), survey.up_to.get())
        goes_on = word(bracket.is_open() & ~has_nan)
        launch.keep(0, (bracket.pivot(), *bracket.all.get()))
        store(launch.board, ENDED, word(0))
        store(launch.board, GOES_ON, goes_on)
        store(launch.call.alarm, 0, goes_on)
        with when(goes_on == 0):
            found = quantile.found(one, *bracket.ends(ranks), ranks, count, has_nan)
            found.write(one, launch.target, word(0))

    def walk(address: Lanes, call: Lanes, lo: Lanes, hi: Lanes, _worker: Lanes) -> None:
        launch = _Launch(r, address, call)
        comb, is_first = Comb(r, launch.slabs.step, is_adjacent), load(launch.board, GOES_ON) == 0
        for task in counting(lo, hi):
            with when(is_first, likely=None):
                survey = Survey(r)
                survey.take(comb.values(launch.vectors(comb, task)))
                launch.keep(task + 1, survey.all.get())
            with when(~is_first, likely=None):
                split = Split(r, *launch.recall(0, one.identity()[:1]))
                for values, is_present in comb.values(launch.vectors(comb, task)):
                    split.add(values, is_present)
                launch.keep(task + 1, split.outcome())
        with when(launch.is_last(hi - lo)):
            settle(launch, is_first)

    return walk
