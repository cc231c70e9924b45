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
from .records import Strip, Window, open_job, read_strip, read_window
from .reducer import Reducer, Total
from .taps import Axis, Tap, a_tap, fold_a, is_unrolled, last_a_offset, next_slice, unroll
from .target import VECTOR_BYTES
from .vector import Lanes, accumulate, constant, load, opaque, repeat, select, store, traced, when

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

    def lay(start: Lanes) -> None:
        # Opaque, or LLVM calls memset for these few bytes.
        start, rows = job.src_at + opaque(start), job.slices * job.plane_stride
        repeat(rows, job.plane_stride, lambda row: _overwrite(r, job, start + row, r.identity()))

    repeat(strip.lead, r.lanes, lambda at: lay(at * -1 - r.lanes))
    repeat(strip.trail, r.lanes, lambda at: lay(strip.src_length + at))


def _build_levels(r: Reducer, job: Any, strip: Strip) -> None:
    # Rows and gaps are one flat run here; totals that mix two rows are never used.
    r = r._replace(lanes=LEVEL_REGISTERS * VECTOR_BYTES // size_of(r.accumulator))
    whole = (job.slices - 1) * job.plane_stride + strip.lead + strip.src_length + strip.trail

    def build(level: Lanes, state: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
        below, step, span = state
        above, span = job.levels_at + level * job.chunk, span - step * (RADIX - 1)

        def build_vector(at: Lanes) -> None:
            taps = (r.read(job, below + at + step * tap) for tap in range(RADIX))
            _overwrite(r, job, above + at, r.merge(taps))

        repeat(span, r.lanes, build_vector)
        return above, step * RADIX, span

    accumulate(0, job.levels, 1, (job.src_at - strip.lead, job.w_step, whole), build)


@kernel_factory
def shift(r: Reducer, a_axis: Axis, comb: Comb) -> Any:
    stride, channels = comb.stride, comb.channels
    results = r.lanes // channels * channels
    kept = [i // channels * stride * channels + i % channels for i in range(results)]
    kept += kept[-1:] * (r.lanes - results)
    dense = r._replace(lanes=1 << kept[-1].bit_length())
    advance = traced(partial(next_slice, a_axis))

    def offset(job: Any, strip: Strip, term: Lanes) -> Lanes:
        plain = load(job.taps, term, "int64") - strip.lead
        if not comb.has_levels:
            return plain
        # The terms that lie in the levels come first, and count from `levels_at`.
        return select(term < job.level_taps, plain + strip.lead + job.levels_at - job.src_at, plain)

    def write(job: Any, row: Lanes, at: Lanes, total: Total, a: Window) -> None:
        r.write(job, row, at, tuple(member.take(kept) for member in total), a.divisor)

    @traced
    def prepare(job: Any, strip: Strip) -> tuple[Lanes, ...]:
        """Get the scratch rows ready, and return the offsets of the unrolled terms."""
        if not r.first:
            _lay_gaps(r, job, strip)
        if comb.has_levels:
            _build_levels(r, job, strip)
        return tuple(offset(job, strip, constant(i, "int64")) for i in range(comb.terms or 1))

    def run_unrolled(job: Any, strip: Strip, origin: Lanes, row: Lanes, a: Window, offsets: Any, lines: list[Tap]) -> None:
        target = r.aimed(job, row)
        sources = [[r.moved(job, origin + line.offset + term) for term in offsets] for line in lines]

        def shift_vector(at: Lanes) -> None:
            for line, terms in zip(lines, sources, strict=True):
                if line.is_fresh:
                    dense.read_ahead(terms[0], at * stride)
            grid = [[dense.read(source, at * stride) for source in terms] for terms in sources]
            # Extremes meet in row-major order, for the sake of ties; sums, as in two stages.
            groups = zip(*grid, strict=True) if r.op == "sum" else grid
            write(target, 0, at, r.merge(map(r.merge, groups)), a)

        repeat(strip.dst_length, results, shift_vector)

    def run_looping(job: Any, strip: Strip, origin: Lanes, row: Lanes, a: Window) -> None:
        def shift_vector(at: Lanes) -> None:
            def add(term: Lanes, total: Total) -> Total:
                start = origin + at * stride + offset(job, strip, term)
                column = fold_a(dense, a_axis, job, a, lambda line: dense.read(job, start + line))
                r.inspect(job, column)
                return r.combine(total, column)

            write(job, row, at, accumulate(0, job.tap_count, 1, dense.identity(), add), a)

        repeat(strip.dst_length, results, shift_vector)

    @traced
    def shift_row(job: Any, strip: Strip, origin: Lanes, row: Lanes, a: Window, offsets: Any) -> None:
        can = constant(False, bool)
        if comb.terms:
            can = is_unrolled(a_axis, a, job.a_step)
            if r.first:
                reach = strip.dst_length * stride + offsets[-1] + dense.lanes
                can &= origin + last_a_offset(a_axis, job, a) + reach <= job.src_end
            run = partial(run_unrolled, job, strip, origin, row, a, offsets)
            with when(can, likely=True):
                unroll(a_axis, a, job.a_step, partial(a_tap, r, job), run)
        if r.first or not comb.terms:
            with when(~can):
                run_looping(job, strip, origin, row, a)

    def shift(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        offsets = prepare(job, strip)
        origin, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            shift_row(job, strip, origin, row, read_window(job.a_table, phase), offsets)
            row += job.dst_pitch
            origin, phase = advance(job, origin, phase)

    return shift
