"""Fold evenly spaced windows along a row, for pixels too narrow to fill the lanes.

Shifted loads give the state of a window at every position, and one constant
shuffle keeps those that the stride lands on. Padding is a gap of identities
between scratch rows, so there are no edge cases.

Long windows are built from levels: level n holds the states of RADIX**n taps,
and a window is a few *terms*, each an entry of some level.
"""

import itertools
from functools import partial
from typing import NamedTuple

from ...loops.job import Job, give_stage, open_job, own_of_stage
from ...loops.rows import RowKernel, Rows
from ...loops.taps import TapLoop
from ...reduce.elements import size_of
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Target, taken
from ...runtime.jit import Code, kernel
from ...runtime.records import Stage, Strip, Window
from ...schedule.arena import listed_strips, take
from ...schedule.fold import WIDE_REGISTERS
from ...schedule.records import Site
from ...schedule.strips import MARGIN
from ...target import VECTOR_BYTES, covering
from ...vector import Body, Lanes, Variable, counting, load, opaque, select, store, word
from ...vector.records import Address, ordered, read, update
from ..family import Family
from ..spec import Spec, StageSpec
from ..variants import LONGEST_STRIDE, strided_row_lanes

RADIX = 4
# The registers that a pass over a level takes at a time.
LEVEL_REGISTERS = 4


class Spacing(NamedTuple):
    """What `shift` is compiled to expect of the windows along a row."""

    stride: int
    channels: int  # given as 1 if the stride is 1, where they make no difference
    terms: int  # or 0 to loop over them


class Term(NamedTuple):
    """The settings are the number of terms, and then each one, longest first."""

    level: Lanes
    first_tap: Lanes


class Levels(NamedTuple):
    depth: Lanes
    at: Lanes  # where the first lies in scratch
    size: Lanes
    terms: Lanes
    terms_in_levels: Lanes
    offsets: Address  # of each term: from `at` if it lies in a level, or else from its row


def _overwrite(r: Reducer, job: Job, at: Lanes, state: State) -> None:
    for plane, member in zip(job.src.arrays, state, strict=True):
        store(plane, at, member.to(r.source))


def lay_gaps(r: Reducer, job: Job) -> None:
    """Put identities around every row, over whatever the first stage's last vector left there."""
    r = r._replace(lanes=VECTOR_BYTES // size_of(r.source), accumulator=r.source)
    strip, pitch = job.strip, job.tile.strides.plane
    lead = (strip.lead + (r.lanes - 1)) & -r.lanes
    for start, length in ((-lead, lead), (strip.src_length, strip.trail)):
        for at in counting(start, start + length, r.lanes):
            first = job.tile.src_at + opaque(at)  # or LLVM calls memset for these few bytes
            for row in counting(first, first + job.tile.slices * pitch, pitch):
                _overwrite(r, job, row, r.identity())


def _build_levels(r: Reducer, job: Job, levels: Levels) -> None:
    # Rows and gaps are one flat run here; states that mix two rows are never used.
    registers = LEVEL_REGISTERS if len(r.operation.identity) == 1 else 1
    r, strip = r.with_lanes(registers * VECTOR_BYTES // size_of(r.accumulator)), job.strip
    rows = (job.tile.slices - 1) * job.tile.strides.plane
    span = Variable(rows + strip.lead + strip.src_length + strip.trail)
    below, step = Variable(job.tile.src_at - strip.lead), Variable(job.stage.w_step)
    for level in counting(0, levels.depth):
        above = levels.at + level * levels.size
        span.add(step.get() * (1 - RADIX))
        taps = [below.get() + step.get() * tap for tap in range(RADIX)]
        for at in counting(0, span.get(), r.lanes):
            _overwrite(r, job, above + at, r.merge(r.read(job.src, tap + at) for tap in taps))
        below.set(above)
        step.set(step.get() * RADIX)


@kernel
def shift(r: Reducer, spacing: Spacing) -> tuple[Body, Body]:
    stride, channels = spacing.stride, spacing.channels
    results = r.lanes // channels * channels
    kept = [i // channels * stride * channels + i % channels for i in range(results)]
    dense = r.with_lanes(covering(kept[-1] + 1))

    def offset(job: Job, levels: Levels, term: Lanes) -> Lanes:
        origin = select(term < levels.terms_in_levels, levels.at - job.tile.src_at, -job.strip.lead)
        return origin + load(levels.offsets, term)

    def unrolled(job: Job, levels: Levels, rows: Rows) -> None:
        offsets = [offset(job, levels, word(term)) for term in range(spacing.terms)]
        for row in rows.each():
            terms = [r.moved(row.sources[0], term) for term in offsets]
            for at in counting(0, job.strip.dst_length, results):
                dense.read_ahead(terms[0], at * stride)
                state = r.merge(dense.read(term, at * stride) for term in terms)
                r.write(row.target, 0, at, taken(state, kept, r.lanes), row.divisor)

    def looping(job: Job, levels: Levels, dst: Target, plane: Lanes, row: Lanes, a: Window) -> None:
        def read_term(at: Lanes, term: Lanes) -> State:
            return dense.read(job.src, plane + at * stride + offset(job, levels, term))

        for at in counting(0, job.strip.dst_length, results):
            state = dense.fold(0, levels.terms, 1, partial(read_term, at))
            r.write(dst, row, at, taken(state, kept, r.lanes), a.divisor)

    def run(stage: Lanes, tile: Lanes) -> None:
        job, levels = open_job(r, stage, tile), own_of_stage(Levels, stage)
        if not r.first:
            lay_gaps(r, job)
            _build_levels(r, job, levels)
        quick = partial(unrolled, job, levels) if spacing.terms else None
        RowKernel(r, TapLoop(), job, partial(looping, job, levels), quick).run()

    def shape(site_address: Lanes) -> None:
        site = read(Site, site_address)
        count, terms, step = load(site.settings), site.settings + 8, read(Stage, site.stage).w_step
        size, offsets = site.batch * site.pitch + site.gap + MARGIN, take(site.arena, 8 * count)
        depth, in_levels = read(Term, terms).level, Variable(0)
        for index in counting(0, count):
            level, first_tap = read(Term, terms, index)
            store(offsets, index, select(level > 0, (level - 1) * size, 0) + first_tap * step)
            in_levels.add(level > 0)
        give_stage(site.stage, Levels(depth, site.rows_end, size, count, in_levels.get(), offsets))
        update(Site, site_address, rows_end=site.rows_end + depth * size)
        for address, strip in listed_strips(site.strips) if r.first else ():
            last_term = load(offsets, count - 1) - strip.lead
            update(Strip, address, reach=strip.dst_length * stride + last_term + dense.lanes)

    return run, shape


# Windows up to this long gain nothing from levels.
UNLEVELLED_TAPS = 7
# The terms that get unrolled code: each holds a register.
UNROLLED_TERMS = 10
# An extreme may meet a term twice, so it shares a variant with windows that have a few more.
# Only for windows up to this long, at stride 1, is that a waste worth a compile.
FEW_TAPS = 5
LEVELLED_TAPS = 64


def _terms(stage: StageSpec) -> list[tuple[int, int]]:
    """Cut a window into the fewest entries of the levels, longest first: (level, first tap)."""
    level, taps, may_overlap = 0, stage.own.longest, stage.spec.selects
    while taps > UNLEVELLED_TAPS and 2 * RADIX ** (level + 1) <= taps:
        level += 1
    terms, done = [], 0
    while done < taps:
        width = RADIX**level
        if done + width <= taps or may_overlap:
            terms.append((level, min(done, taps - width)))
            done += width
        else:
            level -= 1
    if may_overlap and (taps > FEW_TAPS or stage.own.stride > 1):
        terms += terms[-1:] * (-len(terms) % RADIX)
    return terms


class Shift(Family):
    name, lanes_along, lists_windows, pads_rows = "shift", "row", False, True
    shares_taps = True

    def can(self, spec: Spec) -> bool:
        stride = spec.last.stride
        return stride == 1 or (1 < stride <= LONGEST_STRIDE and spec.channels < spec.lanes)

    def suits(self, spec: Spec) -> bool:
        # The levels of long windows grow with their pixels, and `prefix_suffix` needs none.
        is_long = spec.last.longest * spec.last.dilation > LEVELLED_TAPS and not spec.last.erratic
        return spec.channels < spec.lanes * (1 if is_long else WIDE_REGISTERS)

    def works_alone(self, spec: Spec) -> bool:
        """It finds padding, levels and weights only in scratch."""
        return not (spec.leading or spec.last.padded) and spec.last.longest <= UNLEVELLED_TAPS

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        stride, terms = stage.own.stride, len(_terms(stage))
        unrolled = terms if terms <= UNROLLED_TERMS else 0
        return shift(r, Spacing(stride, stage.run if stride > 1 else 1, unrolled))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return strided_row_lanes(stage, dtype)

    def depth(self, stage: StageSpec) -> int:
        terms = _terms(stage)
        return len(terms) - 1 + (RADIX - 1) * terms[0][0]

    def settings(self, stage: StageSpec, r: Reducer) -> list[int]:
        terms = _terms(stage)
        words = (ordered(Term, level=level, first_tap=first) for level, first in terms)
        return [len(terms), *itertools.chain(*words)]
