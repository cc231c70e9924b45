"""Long windows that overlap, at a cost that does not grow with them."""

import math

from ...kernels.channels.prefix_suffix import ROWS_PER_VISIT, prefix_suffix
from ...kernels.reduce.elements import size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.runtime.jit import Code
from ...kernels.switches import switches
from ..job import UNROLLED_TAPS, Job, Stage
from .channels import AlongChannels
from .family import Cutting
from .variants import looping_a

# `direct` reads an element once per long window; past this many, the fixed cost here is lower.
DIRECT_OVERLAP = 2
# The part of each row that is carried through all the windows at a time.
SLOT_BYTES = 4 << 10
# With fewer suffixes than this to keep, that part grows to match: longer streams prefetch better.
ROOMY_SLOTS = 8
# A tile has many rows, so its strips may be this many times as long as usual.
STRIP_GROWTH = 8


def _phases(stage: Stage) -> int:
    """From one window to the next whose taps lie on the same lattice."""
    return stage.own.dilation // math.gcd(stage.own.dilation, stage.own.stride or 1)


def _straddling(stage: Stage) -> int:
    return stage.own.depth * stage.own.dilation // _phases(stage)


class PrefixSuffix(AlongChannels):
    name, shares_taps = "prefix_suffix", True

    def can(self, job: Job) -> bool:
        return job.last.slides

    def suits(self, job: Job) -> bool:
        w = job.last  # rough windows that overlap much are in truth short
        return w.longest > UNROLLED_TAPS and w.overlap > DIRECT_OVERLAP and not w.rough

    def code(self, stage: Stage, r: Reducer) -> Code:
        return prefix_suffix(r, looping_a(stage))

    def brief_depth(self, stage: Stage) -> int:
        settles = not stage.a and 0 < stage.own.stride <= ROWS_PER_VISIT
        return ROWS_PER_VISIT + 3 if settles else 0  # with the base's rounding, and two more sums

    def finishes_in(self, r: Reducer) -> str:
        return r.briefly().accumulator

    def reorders(self, stage: Stage) -> bool:
        return bool(stage.a) or not stage.last

    def settings(self, stage: Stage, r: Reducer) -> list[int]:
        size = SLOT_BYTES // switches.shrink * max(1, ROOMY_SLOTS // stage.own.depth)
        return [max(size // size_of(r.source), 1), _straddling(stage), _phases(stage)]

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        # Alone it writes many rows at once, and results that run past a strip would be lost.
        strip = 0 if stage.last else usual.strip * STRIP_GROWTH
        return usual._replace(strip=strip, row_multiple=_straddling(stage) * _phases(stage))
