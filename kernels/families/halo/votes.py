"""Modes of long windows that overlap: equal values share a label, and their histogram slides."""

from ...reduce.elements import size_of
from ...reduce.reducer import Reducer
from ...runtime.jit import kernel
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    constant,
    counting,
    counting_down,
    load,
    maximum,
    minimum,
    opaque,
    select,
    set_bits,
    store,
    variables,
    vector_of,
    when,
    word,
)
from ...vector.records import each, read
from ..order.mode import Mode
from ..order.statistic import Found
from .block import Block, walking
from .ranking import Ranking, Run, Sliding, rank_block

_LABEL = 0xFFFF_FFFF
# The runs of a box that are compared at once.
ABREAST = 32


class _Votes:
    """A histogram of labels. A *ballot* is a count, and below it a label's complement."""

    def __init__(self, r: Reducer, block: Block) -> None:
        self.r, self.block, self.own = r, block, read(Sliding, block.own)
        ranking, room = rank_block(r, block, "uint32"), block.layout.room
        self.labels = block.planes + room * (2 * size_of(r.accumulator) + 16)
        self._examples, self.count = ranking.spare, Variable(0)
        self._label(ranking)
        # After the labels' counts come those of NaN and of absent taps, and one for each run.
        self.counts = ranking.items
        self.leader, self.rival = variables(0, 0)  # the rival's ballot is only an upper bound

    def _label(self, ranking: Ranking) -> None:
        dtype = self.r.accumulator
        last = Variable(constant(0, dtype))
        for rank in counting(0, ranking.length):
            value = load(self.block.planes, at := ranking.offset(rank), dtype)
            self.count.add((value != last.get()) | (rank == 0))
            last.set(value)
            store(self._examples, self.count.get() - 1, value)
            store(self.labels, at, (self.count.get() - 1).to("uint32"))
        for at in counting(
            0, select(ranking.has_gaps | ranking.has_nan, self.block.layout.size, 0)
        ):
            mark = load(self.labels, at, "int32")
            store(self.labels, at, select(mark < 0, mark + 2 + self.count.get(), mark))

    def label_at(self, at: Lanes) -> Lanes:
        return word(load(self.labels, at, "uint32"))

    def votes(self, label: Lanes) -> Lanes:
        return word(load(self.counts, label, "int32"))

    def _add(self, label: Lanes, amount: Lanes | int) -> Lanes:
        store(self.counts, label, (votes := self.votes(label) + amount).to("int32"))
        return votes

    def clear(self) -> None:
        for label in counting(0, self.count.get() + 2 + self.own.run_count, 16):
            store(self.counts, opaque(label), constant(0, "int32", 16))

    def fill(self, origin: Lanes) -> None:
        self.clear()
        for run in each(Run, self.block.own + self.own.runs, self.own.run_count):
            for offset in counting(*run, self.own.pitch):
                self._add(self.label_at(origin + offset), 1)
        self.rival.set(1 << 62)

    def _move(self, old: Lanes, new: Lanes, amount: Lanes | int) -> None:
        self._add(old, -amount)
        ballot = self._add(new, amount) << 32 | new ^ _LABEL
        is_rival = (new < self.count.get()) & (new != self.leader.get())
        self.rival.set(maximum(self.rival.get(), select(is_rival, ballot, 0)))

    def _slide_abreast(self, top: Lanes, bottom: Lanes, width: Lanes) -> None:
        """Labels come in patches, so the votes of neighbouring runs mostly move together."""
        (old, old_left), (new, new_left) = (
            [load(self.labels, at - back, "uint32", ABREAST) for back in (0, 1)]
            for at in (top, bottom)
        )
        end = word(1) << width
        starts = ((old != old_left) | (new != new_left)).packed() | end | 1
        for lane in set_bits(starts & (old != new).packed() & (end - 1)):
            length = (starts >> (lane + 1)).trailing_zeros() + 1
            self._move(self.label_at(top + lane), self.label_at(bottom + lane), length)

    def slide(self, origin: Lanes) -> None:
        own, runs = self.own, self.block.own + self.own.runs
        is_wide = own.abreast >= ABREAST // 4
        for first in counting(0, select(is_wide, own.run_count, 0), own.abreast):
            for done in counting(0, own.abreast, ABREAST):
                top, bottom = (origin + done + end for end in read(Run, runs, first))
                self._slide_abreast(top, bottom, minimum(own.abreast - done, ABREAST))
        for index in counting(0, select(is_wide, 0, own.run_count)):
            old, new = (self.label_at(origin + offset) for offset in read(Run, runs, index))
            # Most often they are the same, and each run then has a count of its own to change.
            spare = self.count.get() + 2 + index
            self._move(select(old == new, spare, old), select(old == new, spare, new), 1)

    def _recount(self) -> None:
        lanes = VECTOR_BYTES // 8
        lane, (best, second) = (
            vector_of(range(lanes), "int64"),
            variables(*[word(0).splat(lanes)] * 2),
        )
        for first in counting(0, self.count.get(), lanes):
            ballots = (
                load(self.counts, first, "uint32", lanes).to("int64") << 32
                | (lane + first) ^ _LABEL
            )
            ballots = select(lane + first < self.count.get(), ballots, 0)
            second.set(maximum(second.get(), minimum(best.get(), ballots)))
            best.set(maximum(best.get(), ballots))
        top = best.get().across(maximum).first()
        self.leader.set(select(top != 0, top & _LABEL ^ _LABEL, 0))
        self.rival.set(select(best.get() == top, second.get(), best.get()).across(maximum).first())

    def _first_to_reach(self, origin: Lanes, most: Lanes) -> None:
        """Of the labels with the most votes, the one whose last tap comes first."""
        taps, count = self.block.own + self.own.boxes, self.own.box_count
        for tap in counting_down(count):  # a count is negative once its last tap has been met
            label = self.label_at(origin + load(taps, tap))
            with when((self.votes(label) == most) & (label < self.count.get()), likely=None):
                self.leader.set(label)
                store(self.counts, label, -most.to("int32"))
        for tap in counting(0, count):
            label = self.label_at(origin + load(taps, tap))
            store(self.counts, label, abs(load(self.counts, label, "int32")))

    def found(self, origin: Lanes) -> Found:
        mode = self.r.operation
        assert isinstance(mode, Mode)
        tie = 0 if mode.prefers_first else self.leader.get() ^ _LABEL
        with when(self.votes(self.leader.get()) << 32 | tie <= self.rival.get(), likely=None):
            self._recount()
            if mode.prefers_first:
                most = self.votes(self.leader.get())
                with when(most == self.rival.get() >> 32, likely=None):
                    self._first_to_reach(origin, most)
        nans, gaps = (self.votes(self.count.get() + n) for n in range(2))
        return Found(
            load(self._examples, self.leader.get(), self.r.accumulator),
            self.own.taps - gaps,
            nans > 0,
        )


@kernel
def label_votes(r: Reducer, axes: int) -> Body:
    def run(block: Block) -> None:
        block.gather(r, 2)
        votes, one = _Votes(r, block), r.with_lanes(0)
        own = votes.own
        for index in counting(0, own.column_count):
            at = load(block.own + own.columns, index * axes)
            votes.fill(at)
            for row in counting(0, own.rows * own.stride, own.stride):
                for earlier in counting(maximum(row - own.stride, 0), row):
                    votes.slide(at + earlier * own.pitch)
                origin = at + row * own.pitch
                votes.found(origin).write(one, block.target(one), origin)
        block.deliver(r, r.missing.masked)

    return walking(run)
