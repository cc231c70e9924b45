"""Long windows along a row of narrow pixels, as in moving statistics."""

import math

from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.scan import Spacing, scan
from ...kernels.runtime.jit import Code
from ...kernels.switches import switches
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage
from .family import Cutting, Family

# From these lengths on, `shift` moves more through its levels than a scan costs.
LONG_TAPS, LONG_TAPS_OF_LARGE_STATES = 256, 16
# From this length on, scratch rows of a few windows outgrow the caches.
HUGE_TAPS = 1 << 14
# It folds a window at every pixel, which at a stride pays only if they overlap this much.
LEAST_OVERLAP = 128
# The vectors in a block, unless the totals of a window's blocks would outnumber them.
BLOCK_VECTORS = 1 << 10
# It keeps no rows in scratch if it works alone, so short strips may be this many times as long.
STRIP_GROWTH = 4


def _is_huge(job: Job) -> bool:
    return job.last.longest * switches.shrink**3 >= HUGE_TAPS


class Scan(Family):
    name, lanes_along = "scan", "row"
    lists_windows, lists_divisors = False, False
    pads_rows, shares_taps, permutes = True, True, True

    def can(self, job: Job) -> bool:
        w = job.last
        return job.is_narrow and w.stride > 0 and w.dilation == 1 and w.longest > VECTOR_BYTES // 4

    def suits(self, job: Job) -> bool:
        if job.channels * job.last.stride > 1:
            return _is_huge(job) and job.last.overlap >= LEAST_OVERLAP
        return job.last.longest >= (
            LONG_TAPS_OF_LARGE_STATES if job.has_large_states else LONG_TAPS
        )

    def works_alone(self, job: Job) -> bool:
        """Padding is quicker to find in scratch, while that stays in a cache."""
        return not job.leading and (not job.last.padded or _is_huge(job))

    def code(self, stage: Stage, r: Reducer) -> Code:
        w = stage.own
        return scan(r, Spacing(stage.run, w.stride > 1, w.padded and stage.first))

    def depth(self, stage: Stage) -> int:
        pixels = self.lanes(stage, "float32") // stage.run
        return stage.own.longest // pixels + pixels.bit_length() + 1

    def settings(self, stage: Stage, r: Reducer) -> list[int]:
        taps = stage.own.longest
        return [taps, max(BLOCK_VECTORS // switches.shrink**3, math.isqrt(taps // r.lanes), 1)]

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        growth = 1 if _is_huge(stage.job) else STRIP_GROWTH
        return usual._replace(least_strip=growth * usual.least_strip)
