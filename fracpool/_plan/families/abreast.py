"""A batch of small planes, with one in each lane."""

from ...kernels.abreast.planes import abreast
from ...kernels.reduce.elements import size_of, widened_size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.runtime.jit import Code
from ...kernels.switches import switches
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage, visits
from .family import Cutting, Family

# Of inputs and outputs: enough to repay clearing the work area.
TILE_BYTES = 64 << 10
# From so many windows over each element on, they share their prefixes and suffixes.
SHARED_VISITS = 36
# With fewer than these, `deinterleave` is as quick, and so is `stencil` if the windows are centred.
LEAST_TAPS, LEAST_VISITS, LEAST_CENTRED_VISITS = 25, 6, 50
# The work area of larger planes outgrows the second cache, which only heavy overlap repays.
LARGEST_PLANE = 1 << 12
# Where rows of a gradient repeat, `permute` copies them, which is quicker in planes beyond this.
LARGEST_REPEATING_PLANE = 1 << 10
# Longer windows that hardly overlap fill the lanes themselves.
MOST_TAPS = 8


def _shares(job: Job) -> bool:
    return visits(job.axes) >= SHARED_VISITS and all(b.dilation == 1 and b.slides for b in job.axes)


class Abreast(Family):
    name, lanes_along = "abreast", "row"
    takes_planes, permutes = True, True

    def can(self, job: Job) -> bool:
        is_plain = not (any(job.r.missing) or job.has_large_states or job.fetches)
        return len(job.axes) == 2 and job.outline.plane > 0 and is_plain

    def suits(self, job: Job) -> bool:
        copies_rows = job.axes[0].repeats and job.taps == job.channels == 1
        largest = LARGEST_REPEATING_PLANE if copies_rows else LARGEST_PLANE
        is_heavy = _shares(job) or (job.r.operation.backward and job.taps >= SHARED_VISITS)
        if not job.is_narrow or (job.outline.plane > largest and not is_heavy):
            return False
        if not job.last.stride:
            return (job.last.longest <= MOST_TAPS or is_heavy) and not job.last.whole
        if 4 * job.lanes > VECTOR_BYTES:  # such elements have more lanes along a row than here
            return False
        if all(bounds.centre is not None for bounds in job.axes):
            return visits(job.axes) >= LEAST_CENTRED_VISITS
        return job.r.operation.backward or (
            job.taps >= LEAST_TAPS and visits(job.axes) >= LEAST_VISITS
        )

    def code(self, stage: Stage, r: Reducer) -> Code:
        return abreast(r, _shares(stage.job))

    def lanes(self, stage: Stage, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)

    def reorders(self, stage: Stage) -> bool:
        return False

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return Cutting(TILE_BYTES // switches.shrink // size_of(r.source), 0, 0, r.lanes, r.lanes)
