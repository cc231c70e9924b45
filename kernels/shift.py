"""Fold evenly spaced windows along a row, for pixels too narrow to fill the lanes.

Shifted loads give the total of a window at every position, and one constant
shuffle keeps those that the stride lands on. Padding is a gap of identities
between scratch rows, so there are no edge cases.

Long windows are built from levels: level n holds the totals of RADIX**n taps,
and a window takes a few entries of each.
"""

from functools import partial
from typing import Any, NamedTuple

from .elements import size_of
from .jit import kernel_factory
from .records import Strip, Window
from .reducer import Reducer, Total, taken
from .rows import RowKernel, Rows
from .taps import Axis
from .target import VECTOR_BYTES
from .vector import Lanes, Variable, constant, counting, load, opaque, select, store

RADIX = 4
# The registers that a pass over a level takes at a time.
LEVEL_REGISTERS = 4


class Comb(NamedTuple):
    """What `shift` is compiled to expect of the windows along a row."""

    stride: int
    channels: int  # given as 1 if the stride is 1, where they make no difference
    terms: int  # the entries in the table of offsets, or 0 to loop over it
    has_levels: bool


def _overwrite(r: Reducer, job: Any, at: Lanes, total: Total) -> None:
    for plane, member in zip((job.src, job.src2), total, strict=False):
        store(plane, at, member.to(r.source))


def _lay_gaps(r: Reducer, job: Any, strip: Strip) -> None:
    """Put identities around every row, over whatever the first stage's last vector left there."""
    r = r._replace(lanes=VECTOR_BYTES // size_of(r.source), accumulator=r.source)
    lead = (strip.lead + (r.lanes - 1)) & -r.lanes
    for start, length in ((lead * -1, lead), (strip.src_length, strip.trail)):
        for at in counting(start, start + length, r.lanes):
            first = job.src_at + opaque(at)  # or LLVM calls memset for these few bytes
            for row in counting(first, first + job.slices * job.plane_stride, job.plane_stride):
                _overwrite(r, job, row, r.identity())


def _build_levels(r: Reducer, job: Any, strip: Strip) -> None:
    # Rows and gaps are one flat run here; totals that mix two rows are never used.
    r = r._replace(lanes=LEVEL_REGISTERS * VECTOR_BYTES // size_of(r.accumulator))
    span = Variable(
        (job.slices - 1) * job.plane_stride + strip.lead + strip.src_length + strip.trail
    )
    below, step = Variable(job.src_at - strip.lead), Variable(job.w_step)
    for level in counting(0, job.levels):
        above = job.levels_at + level * job.chunk
        span.set(span.get() - step.get() * (RADIX - 1))
        taps = [below.get() + step.get() * tap for tap in range(RADIX)]
        for at in counting(0, span.get(), r.lanes):
            _overwrite(r, job, above + at, r.merge(r.read(job, tap + at) for tap in taps))
        below.set(above)
        step.set(step.get() * RADIX)


@kernel_factory
def shift(r: Reducer, comb: Comb) -> Any:
    stride, channels = comb.stride, comb.channels
    results = r.lanes // channels * channels
    kept = [i // channels * stride * channels + i % channels for i in range(results)]
    dense = r._replace(lanes=1 << kept[-1].bit_length())

    def prepare(job: Any, strip: Strip) -> None:
        if not r.first:
            _lay_gaps(r, job, strip)
        if comb.has_levels:
            _build_levels(r, job, strip)

    def offset(job: Any, strip: Strip, term: Lanes) -> Lanes:
        entry = load(job.taps, term, "int64")
        if not comb.has_levels:
            return entry - strip.lead
        # The terms that lie in the levels come first, and count from `levels_at`.
        return entry + select(term < job.level_taps, job.levels_at - job.src_at, strip.lead * -1)

    def reach(job: Any, strip: Strip) -> Lanes:
        return strip.dst_length * stride + offset(job, strip, job.tap_count - 1) + dense.lanes

    def unrolled(job: Any, strip: Strip, rows: Rows) -> None:
        offsets = [offset(job, strip, constant(term, "int64")) for term in range(comb.terms)]
        for row in rows.each():
            terms = [r.moved(row.sources[0], term) for term in offsets]
            for at in counting(0, strip.dst_length, results):
                dense.read_ahead(terms[0], at * stride)
                total = r.merge(dense.read(term, at * stride) for term in terms)
                r.write(row.target, 0, at, taken(total, kept, r.lanes), row.divisor)

    def looping(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        def read(at: Lanes, term: Lanes) -> Total:
            return dense.read(job, plane + at * stride + offset(job, strip, term))

        for at in counting(0, strip.dst_length, results):
            total = dense.fold(0, job.tap_count, 1, partial(read, at))
            r.write(job, row, at, taken(total, kept, r.lanes), a.divisor)

    return RowKernel(r, Axis(), looping, unrolled if comb.terms else None, reach, prepare).build()
