"""Plan `kernels.scatter`."""

import math
from typing import NamedTuple

import numpy as np

from .._check.geometry import Shape
from .._check.windows import ceil_div, round_up
from ..kernels.elements import size_of
from ..kernels.scatter import BATCH, GROUP, Scatter, scatter
from .plan import Plan, Tables

# Sending one element takes about as long as moving this many bytes.
SCATTER_COST = 32
# Planes are taken together up to this many sources, whose bases must stay in the first cache.
GROUPED_SOURCES = 1024
# And up to this much output, so that there are tasks enough for the threads.
GROUPED_BYTES = 64 << 10
# With fewer planes than this per thread, whole ones would be dealt too unevenly.
FEW_PLANES = 4
# Neighbouring bands both read these rows, and this part of their own.
MARGIN_ROWS, MARGIN_SHARE = 2, 1 / 32
# In a band of fewer rows, the margins cost more than its thread gains.
BAND_ROWS = 8
# Offsets within a larger plane take 64 bits.
NARROW_OFFSETS = 2**31


class Sending(NamedTuple):
    """Plain values of one shape, to be added or assigned in zeros of another."""

    source: Shape
    target: Shape
    axes: range  # the ones that positions count over
    dtype: str
    index_dtype: str
    adds: bool

    def rows_of(self, shape: Shape) -> int:
        """The size of the outermost of those axes that has more than one element."""
        return next((shape[axis] for axis in self.axes if shape[axis] != 1), 1)


def plan_scatter(job: Sending, threads: int) -> Plan:
    first, stop, size = job.axes.start, job.axes.stop, size_of(job.dtype)
    planes, channels = math.prod(job.source[:first]), math.prod(job.source[stop:])
    sources, targets = math.prod(job.source[first:]), math.prod(job.target[first:])
    together = max(
        1, min(planes, GROUPED_SOURCES // max(sources, 1), GROUPED_BYTES // (targets * size))
    )
    groups = ceil_div(planes, together)
    bands = min(threads, planes * job.rows_of(job.source) // BAND_ROWS)
    is_uneven = planes < FEW_PLANES * threads and planes % threads
    if is_uneven and bands > 1 and sources > GROUPED_SOURCES:
        tasks, rows, dst_rows = bands, job.rows_of(job.source), job.rows_of(job.target)
    else:  # a task is one group, which counts as one row
        tasks, rows, dst_rows = groups, 1, 1

    offset = "uint32" if together * targets < NARROW_OFFSETS else "uint64"
    period = round_up(BATCH, max(together * sources, 1) if together > 1 else channels)
    source = np.arange(period + BATCH)
    bases, tables = source // max(sources, 1) % together * targets + source % channels, Tables()
    record = Scatter(
        scatter(job.dtype if job.adds else f"uint{8 * size}", job.index_dtype, offset, job.adds),
        tasks=tasks,
        all_rows=groups * rows,
        rows=rows,
        row=together * sources // rows,
        src_size=planes * sources,
        dst_rows=dst_rows,
        dst_row=together * targets // dst_rows,
        dst_size=planes * targets,
        margin=MARGIN_ROWS + int(groups * rows / tasks * MARGIN_SHARE),
        pace=GROUP * targets // max(sources, 1),
        positions=targets // channels,
        channels=channels,
        bases=tables.add(bases, offset),
        period=period,
    )
    work = planes * (sources * SCATTER_COST + targets * size)
    return Plan(tables.add(record), tasks, work, 0, tables)
