"""Fold evenly spaced windows along a row, for pixels too narrow to fill the lanes.

Shifted loads give the total of a window at every position, and one constant
shuffle keeps those that the stride lands on. Padding is a gap of identities
between scratch rows, so there are no edge cases.

Long windows are built from levels: level n holds the totals of RADIX**n taps,
and a window takes a few entries of each.
"""

from typing import Any

from .fold import next_slice
from .jit import kernel_factory
from .records import open_job, read_strip, read_window, word
from .reducer import Reducer, Total
from .target import VECTOR_BYTES
from .elements import size_of
from .vector import Lanes, store, traced

RADIX = 4


@kernel_factory
def shift(r: Reducer, stride: int, channels: int) -> Any:
    """`r.lanes` results at a time; for a stride of 1, `channels` is given as 1."""
    register = VECTOR_BYTES // size_of(r.accumulator)
    advance = r.lanes // channels * channels
    kept = [i // channels * stride * channels + i % channels for i in range(advance)]
    kept += kept[-1:] * (r.lanes - advance)
    dense = r._replace(lanes=-(-(kept[-1] + 1) // register) * register)
    blank = r._replace(lanes=register)
    read, read_ahead, combine = traced(dense.read), traced(dense.read_ahead), traced(r.combine)
    write, identity, dense_lanes = traced(r.write), traced(blank.identity), dense.lanes
    in_scratch = not r.first

    @traced
    def thin(total: Total) -> Total:
        return tuple(member.take(kept) for member in total)

    @traced
    def overwrite(job: Any, at: Lanes, total: Total) -> None:
        for plane, member in zip((job.src, job.src2), total, strict=False):
            store(plane, at, member.to(r.source))

    def shift(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        origin = job.src_at - strip.lead
        if in_scratch:
            for row in range(job.slices):
                start = job.src_at + row * job.plane_stride
                at = 0
                while at < strip.lead:
                    at += register
                    overwrite(job, start - at, identity())
                at = 0
                while at < strip.trail:
                    overwrite(job, start + strip.src_length + at, identity())
                    at += register

            # Rows and gaps are one flat run here; what mixes two rows is never used.
            span = (job.slices - 1) * job.plane_stride + strip.lead + strip.src_length + strip.trail
            below, step = origin, job.w_step
            for level in range(job.levels):
                above = job.levels_at + level * job.chunk
                span -= (RADIX - 1) * step
                at = 0
                while at < span:
                    total = read(job, below + at)
                    for tap in range(1, RADIX):
                        total = combine(total, read(job, below + at + tap * step))
                    overwrite(job, above + at, total)
                    at += dense_lanes
                below, step = above, step * RADIX

        # Offsets into the levels come first in the table, and count from `levels_at`.
        to_levels = job.levels_at - origin
        phase, row = job.phase, job.dst_at
        for _ in range(job.slices):
            divisor = read_window(job.a_table, phase).divisor
            at = 0
            while at < strip.dst_length:
                start = origin + at * stride
                read_ahead(job, start)
                total = read(job, start + word(job.taps, 0) + (to_levels if job.levels else 0))
                tap = 1
                while tap < job.level_taps:
                    total = combine(total, read(job, start + to_levels + word(job.taps, tap)))
                    tap += 1
                while tap < job.tap_count:
                    total = combine(total, read(job, start + word(job.taps, tap)))
                    tap += 1
                write(job, row, at, thin(total), divisor)
                at += advance
            row += job.dst_pitch
            origin, phase = next_slice(job, origin, phase, False)

    return shift
