"""Fold each window directly, with lanes along the contiguous run under it.

The run is a pixel's channels, or a whole row when the last axis is left to the
next stage. Any window table will do.
"""

from typing import Any

from .jit import helper, helper_factory, kernel_factory
from .records import open_job, read_window, word
from .reducer import Reducer
from .vector import traced


@helper
def next_slice(job: Any, plane: int, phase: int, pools_a: bool) -> tuple[int, int]:
    """The offset and the entry of a_table for the next slice."""
    phase = phase + 1 if phase + 1 < job.a_period else 0
    # The A windows of one plane share its offset; without them, each slice is a plane.
    return (plane if pools_a and phase else plane + job.plane_stride), phase


@helper_factory
def window_folder(r: Reducer, pools_a: bool) -> Any:
    """A function that folds the A taps of `a` by the B taps from `first` below `stop`."""
    identity, combine, weigh = traced(r.identity), traced(r.combine), traced(r.weigh)
    read, read_ahead = traced(r.read), traced(r.read_ahead)

    def fold_window(job: Any, origin: int, a: Any, first: int, stop: int) -> Any:
        total = identity()
        if first >= stop:
            return total
        tap = a.first
        while tap < a.stop or not pools_a:
            row = word(job.a_rows, tap) if pools_a else 0
            at = origin + row * job.a_stride + first * job.b_stride
            read_ahead(job, at)
            part = weigh(read(job, at), job.b_weights, first)
            # Not a range(): LLVM would unroll it, which only costs on two or three taps.
            index = first + job.b_step
            while index < stop:
                at += job.b_step * job.b_stride
                read_ahead(job, at)
                part = combine(part, weigh(read(job, at), job.b_weights, index))
                index += job.b_step
            if not pools_a:
                return part
            # A sum of row sums also rounds less than one long chain.
            total = combine(total, weigh(part, job.a_weights, row))
            tap += job.a_step
        return total

    return fold_window


@kernel_factory
def fold(r: Reducer, pools_a: bool) -> Any:
    fold_window, write, lanes = window_folder(r, pools_a), traced(r.write), r.lanes

    def fold(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            for index in range(job.b_count):
                b = read_window(job.b_table, index)
                at = 0
                while at < job.length:
                    total = fold_window(job, plane + at, a, b.first, b.stop)
                    write(job, row, at, total, a.divisor * b.divisor)
                    at += lanes
                row += job.dst_pitch
            plane, phase = next_slice(job, plane, phase, pools_a)

    return fold
