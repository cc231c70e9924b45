"""Modes of long windows that overlap: equal values share a label, and their histogram slides."""

from collections.abc import Iterator

from ...reduce.elements import size_of
from ...reduce.reducer import Reducer
from ...runtime.jit import kernel
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    as_long_as,
    constant,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    select,
    set_bits,
    stack_words,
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

_TIE = 0xFFFF_FFFF
# The runs of a box that are compared at once.
ABREAST = 32
# The bits of the most groups of labels, and of the fewest labels in one.
GROUP_BITS, MEMBER_BITS = 10, 6
_LANES = VECTOR_BYTES // 8


def _top_two(ballots: Iterator[Lanes]) -> tuple[Lanes, Lanes]:
    best, second = variables(*[word(0).splat(_LANES)] * 2)
    for vector in ballots:
        second.set(maximum(second.get(), minimum(best.get(), vector)))
        best.set(maximum(best.get(), vector))
    top = best.get().across(maximum).first()
    return top, select(best.get() == top, second.get(), best.get()).across(maximum).first()


class _Votes:
    """A histogram of labels. A *ballot* is a count, and below it the complement of a tie-breaker.

    That is the label, or else the offset of its last tap. Each group of labels keeps a bound on its
    ballots, so that a new leader is found without reading them all.
    """

    def __init__(self, r: Reducer, block: Block, by_last_tap: bool) -> None:
        self.r, self.block, self.own = r, block, read(Sliding, block.own)
        ranking, room = rank_block(r, block, "uint32"), block.layout.room
        self.labels = block.planes + room * (2 * size_of(r.accumulator) + 16)
        self._examples, self.count = ranking.spare, Variable(0)
        self._label(ranking)
        # After the labels' counts come those of NaN and of absent taps, and one for each run.
        self.counts, self._length = ranking.items, self.count.get() + 2 + self.own.run_count
        # Beside each count: its label's last tap, or else the tally of `_first_to_reach`.
        self._by_last_tap, self._notes = by_last_tap, self.labels + 4 * room
        bits = word(64) - self.count.get().leading_zeros()
        self._shift = maximum(maximum(bits + 1 >> 1, bits - GROUP_BITS), MEMBER_BITS)
        self._groups = (self.count.get() >> self._shift) + 1
        self._bounds = stack_words((1 << GROUP_BITS) + _LANES)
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

    def _note_tap(self, at: Lanes) -> Lanes:
        """Return its label."""
        label = self.label_at(at)
        if self._by_last_tap:
            store(self._notes, label, maximum(load(self._notes, label, "uint32"), at.to("uint32")))
        return label

    def _ballot(self, label: Lanes, lanes: int = 0) -> Lanes:
        """That of a label, or those from it on. It is 0 without votes, and for NaN and gaps."""
        votes = load(self.counts, label, "uint32", lanes).to("int64")
        labels = label + vector_of(range(lanes), "int64") if lanes else label
        tie = load(self._notes, label, "uint32", lanes).to("int64") if self._by_last_tap else labels
        return select((labels < self.count.get()) & (votes != 0), votes << 32 | tie ^ _TIE, 0)

    def _label_of(self, ballot: Lanes) -> Lanes:
        tie = select(ballot != 0, ballot & _TIE ^ _TIE, 0)
        return select(ballot != 0, self.label_at(tie), 0) if self._by_last_tap else tie

    def _poll(self, group: Lanes) -> tuple[Lanes, Lanes]:
        """Make its bound exact."""
        labels = group << self._shift, minimum(group + 1 << self._shift, self.count.get())
        best, second = _top_two(self._ballot(at, _LANES) for at in counting(*labels, _LANES))
        store(self._bounds, group, best)
        return best, second

    def fill(self, origin: Lanes) -> None:
        for table, length in (self.counts, self._length), (self._notes, self.count.get() + 2):
            for label in counting(0, length, 16):
                store(table, opaque(label), constant(0, "int32", 16))
        for run in each(Run, self.block.own + self.own.runs, self.own.run_count):
            for offset in counting(*run, self.own.pitch):
                self._add(self._note_tap(origin + offset), 1)
        store(self._bounds, self._groups, word(0).splat(_LANES))
        for group in counting(0, self._groups):
            self._poll(group)
        self.rival.set(1 << 62)

    def _move(self, old: Lanes, new: Lanes, amount: Lanes | int) -> None:
        self._add(old, -amount)
        self._add(new, amount)
        ballot, group = self._ballot(new), minimum(new, self.count.get()) >> self._shift
        with when(self._groups > 1, likely=None):
            store(self._bounds, group, maximum(load(self._bounds, group), ballot))
        self.rival.set(maximum(self.rival.get(), select(new != self.leader.get(), ballot, 0)))

    def _slide_abreast(self, top: Lanes, bottom: Lanes, width: Lanes) -> None:
        """Labels come in patches, so the votes of neighbouring runs mostly move together."""
        (old, old_left), (new, new_left) = (
            [load(self.labels, at - back, "uint32", ABREAST) for back in (0, 1)]
            for at in (top, bottom)
        )
        end = word(1) << width
        starts = ((old != old_left) | (new != new_left)).packed() | end | 1
        changes = starts if self._by_last_tap else starts & (old != new).packed()
        for lane in set_bits(changes & (end - 1)):
            later = (starts >> (lane + 1)).trailing_zeros()
            self._move(self.label_at(top + lane), self._note_tap(bottom + lane + later), later + 1)

    def slide(self, origin: Lanes) -> None:
        own, runs = self.own, self.block.own + self.own.runs
        is_wide = own.abreast >= ABREAST // 4
        for first in counting(0, select(is_wide, own.run_count, 0), own.abreast):
            for done in counting(0, own.abreast, ABREAST):
                top, bottom = (origin + done + end for end in read(Run, runs, first))
                self._slide_abreast(top, bottom, minimum(own.abreast - done, ABREAST))
        for index in counting(0, select(is_wide, 0, own.run_count)):
            top, bottom = read(Run, runs, index)
            old, new = self.label_at(origin + top), self._note_tap(origin + bottom)
            # Most often they are the same, and each run then has a count of its own to change.
            spare = self.count.get() + 2 + index
            self._move(select(old == new, spare, old), select(old == new, spare, new), 1)

    def _recount(self) -> None:
        is_settled = Variable(constant(False, bool))
        with as_long_as(lambda: ~is_settled.get()):
            bounds = counting(0, self._groups, _LANES)
            top, elsewhere = _top_two(load(self._bounds, at, "int64", _LANES) for at in bounds)
            best, second = self._poll(self._label_of(top) >> self._shift)
            self.leader.set(self._label_of(best))
            self.rival.set(maximum(second, elsewhere))
            is_settled.set(best >= elsewhere)

    def _first_to_reach(self, origin: Lanes, most: Lanes) -> None:
        """Count again, in order. A label's last tap may leave a footprint before its others do."""
        taps, met, is_found = self.block.own + self.own.boxes, Variable(0), Variable(most == 0)
        with as_long_as(lambda: ~is_found.get()):
            self.leader.set(label := self.label_at(origin + load(taps, met.get())))
            store(self._notes, label, votes := load(self._notes, label, "int32") + 1)
            is_found.set((word(votes) == most) & (label < self.count.get()))
            met.add(1)
        for tap in counting(0, met.get()):
            store(self._notes, self.label_at(origin + load(taps, tap)), constant(0, "int32"))

    def found(self, origin: Lanes) -> Found:
        mode, ballot = self.r.operation, self._ballot(self.leader.get())
        assert isinstance(mode, Mode)
        rescans = mode.prefers_first and not self._by_last_tap
        with when((ballot & ~_TIE if rescans else ballot) <= self.rival.get(), likely=None):
            self._recount()
            if rescans:
                most = self._ballot(self.leader.get()) >> 32
                with when(most == self.rival.get() >> 32, likely=None):
                    self._first_to_reach(origin, most)
        nans, gaps = (self.votes(self.count.get() + n) for n in range(2))
        return Found(
            load(self._examples, self.leader.get(), self.r.accumulator),
            self.own.taps - gaps,
            nans > 0,
        )


@kernel
def label_votes(r: Reducer, by_last_tap: bool) -> Body:
    """In a box, the first label to reach a count is the one whose last tap comes first."""

    def run(block: Block) -> None:
        block.gather(r, 2)
        votes, one = _Votes(r, block, by_last_tap), r.with_lanes(0)
        own = votes.own
        for index in counting(0, own.column_count):
            at = load(block.own + own.columns, index)
            votes.fill(at)
            for row in counting(0, own.rows * own.stride, own.stride):
                for earlier in counting(maximum(row - own.stride, 0), row):
                    votes.slide(at + earlier * own.pitch)
                origin = at + row * own.pitch
                votes.found(origin).write(one, block.target(one), origin)
        block.deliver(r, r.missing.masked)

    return walking(run)
