"""Find the mode of a long window by counting its values in a hash table.

The table may be far smaller than the window. If it fills up, the range of hashes is halved, and
each part takes a pass of its own.
"""

from typing import NamedTuple

from ...cuts import cuts
from ...loops.job import give_stage, open_job, own_of_stage
from ...loops.taps import TapLoop
from ...reduce.elements import size_of
from ...reduce.reducer import Reducer
from ...runtime.jit import Code, kernel
from ...runtime.records import Stage
from ...schedule.records import Site
from ...target import CACHE_LINE
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    as_long_as,
    constant,
    counting,
    maximum,
    minimum,
    opaque,
    select,
    store,
    variables,
    when,
    word,
)
from ...vector.records import bytes_in, ordered, read, update, write
from ..family import Family
from ..spec import Spec, StageSpec
from ..variants import looping_a
from . import mode
from .costs import value_lanes
from .mode import Mode
from .sizes import most_lines, most_row_taps
from .statistic import Found, any_nan
from .window import LongWindow, long_windows

# The table of a very long window has room for one in so many of its taps.
TAPS_PER_VALUE = 64
_GOLDEN = 0x9E37_79B9_7F4A_7C15


class Entry(NamedTuple):
    code: Lanes
    votes: Lanes


class Settings(NamedTuple):
    ample_values: Lanes  # that any table may have room for


class Table(NamedTuple):
    entries: Lanes  # a power of two, of which half may be used


def _hash(value: Lanes) -> Lanes:
    """Different values have different hashes, so a hash can stand for its value."""
    bits = (value + 0.0 if value.dtype.kind == "f" else value).bits().to("uint64")  # -0.0 is 0.0
    mixed = (bits ^ (bits >> 32)) * _GOLDEN
    return (mixed ^ (mixed >> 29)) * _GOLDEN


class _Tally:
    def __init__(self, window: LongWindow, table: Table, mode: Mode) -> None:
        self._window, self._table, self._mode = window, table, mode
        self._at, r = window.job.tile.work, window.r
        # The value, its count, and the taps that it took to reach that.
        self.leader = Variables((constant(0, r.accumulator), word(0), word(0)))
        self.present, self._used = variables(0, 0)
        self.has_nan = Variable(constant(False, bool))

    def _count(self, code: Lanes) -> Lanes:
        mask = self._table.entries - 1
        place = Variable(word(code >> 24) & mask)

        def is_taken() -> Lanes:
            entry = read(Entry, self._at, place.get())
            return (entry.code != code) & (entry.votes != 0)

        with as_long_as(is_taken):
            place.set((place.get() + 1) & mask)
        count = read(Entry, self._at, place.get()).votes + 1
        write(self._at, Entry(code, count), place.get())
        self._used.add(count == 1)
        return count

    def _challenge(self, value: Lanes, count: Lanes) -> None:
        best, most, when_reached = self.leader.get()
        with when(count >= most, likely=None):
            now = self.present.get()
            wins_tie = now < when_reached if self._mode.prefers_first else value < best
            with when((count > most) | wins_tie, likely=None):
                self.leader.set((value, count, now))

    def take_part(self, prefix: Lanes, free_bits: Lanes) -> Lanes:
        """Count the values whose hashes start alike, and return whether there was room for all."""
        window, r = self._window, self._window.r
        for at in counting(0, self._table.entries * bytes_in(Entry), CACHE_LINE):
            store(opaque(self._at), at, constant(0, "uint8", CACHE_LINE))
        self.present.set(0)
        self._used.set(0)
        for source in window.sources():
            for at in counting(window.start, window.stop, window.job.stage.w_step):
                value, presence = (member.first() for member in r.read(source, at))
                code, has_room = _hash(value), 2 * self._used.get() <= self._table.entries
                self.present.add(presence != 0)
                self.has_nan.set(self.has_nan.get() | any_nan(r, [value]))
                with when((presence != 0) & (code & ~free_bits == prefix) & has_room, likely=True):
                    self._challenge(value, self._count(code))
        return 2 * self._used.get() <= self._table.entries


@kernel
def tally(r: Reducer, a_axis: TapLoop) -> tuple[Body, Body]:
    """`r` has one lane."""
    mode = r.operation
    assert isinstance(mode, Mode)

    def run(stage: Lanes, tile: Lanes) -> None:
        job = open_job(r, stage, tile)
        for window in long_windows(r, a_axis, job):
            votes = _Tally(window, own_of_stage(Table, stage), mode)
            prefix, free_bits, is_done = variables(0, -1, constant(False, bool))
            with as_long_as(lambda: ~is_done.get()):  # noqa: B023
                fits = votes.take_part(prefix.get(), free_bits.get())
                prefix.add(select(fits, free_bits.get() + 1, 0))
                free_bits.set(select(fits, free_bits.get(), free_bits.get() >> 1))
                is_done.set(fits & (prefix.get() == 0))
            found = Found(votes.leader.get()[0], votes.present.get(), votes.has_nan.get())
            found.write(r, job.dst, window.to)

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        taps = most_lines(read(Stage, site.stage)) * most_row_taps(site)
        values = minimum(
            taps, maximum(read(Settings, site.settings).ample_values, taps // TAPS_PER_VALUE)
        )
        values, entries = minimum(values, 1 << min(8 * size_of(r.source), 62)), Variable(4)
        with as_long_as(lambda: entries.get() < 2 * values):
            entries.add(entries.get())
        give_stage(site.stage, Table(entries.get()))
        size = entries.get() * bytes_in(Entry)
        update(Site, site_address, work_bytes=maximum(site.work_bytes, size))

    return run, shape


# Comparing all pairs of a window costs as much as hashing it, at so many taps for each lane.
PAIRED_TAPS = 16


class Tally(Family):
    name, lanes_along, has_general_form = "tally", "window", True

    def suits(self, spec: Spec) -> bool:
        return spec.taps > min(mode.MOST_TAPS, PAIRED_TAPS * value_lanes(spec))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return 1

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return tally(r, looping_a(stage))

    def settings(self, stage: StageSpec, r: Reducer) -> list[int]:
        return ordered(Settings, ample_values=max(cuts.tallied_values, 2))
