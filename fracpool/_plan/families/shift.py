"""Other evenly spaced windows of narrow pixels, of any length."""

from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.shift import RADIX, Spacing, shift
from ...kernels.runtime.jit import Code
from ..fold import WIDE_REGISTERS
from ..job import Job, Stage
from .family import Family
from .variants import LONGEST_STRIDE, strided_row_lanes

# Windows up to this long gain nothing from levels.
UNLEVELLED_TAPS = 7
# The terms that get unrolled code: each holds a register.
UNROLLED_TERMS = 10
# An extreme may meet a term twice, so it shares a variant with windows that have a few more.
# Only for windows up to this long, at stride 1, is that a waste worth a compile.
FEW_TAPS = 5
LEVELLED_TAPS = 64


def _terms(stage: Stage) -> list[tuple[int, int]]:
    """Cut a window into the fewest entries of the levels, longest first: (level, first tap)."""
    level, taps, may_overlap = 0, stage.own.longest, stage.job.selects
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

    def can(self, job: Job) -> bool:
        stride = job.last.stride
        return stride == 1 or (1 < stride <= LONGEST_STRIDE and job.channels < job.lanes)

    def suits(self, job: Job) -> bool:
        # The levels of long windows grow with their pixels, and `prefix_suffix` needs none.
        is_long = job.last.longest * job.last.dilation > LEVELLED_TAPS and job.last.slides
        return job.channels < job.lanes * (1 if is_long else WIDE_REGISTERS)

    def works_alone(self, job: Job) -> bool:
        """It finds padding, levels and weights only in scratch."""
        return not (job.leading or job.last.padded) and job.last.longest <= UNLEVELLED_TAPS

    def code(self, stage: Stage, r: Reducer) -> Code:
        stride, terms = stage.own.stride, len(_terms(stage))
        unrolled = terms if terms <= UNROLLED_TERMS else 0
        return shift(r, Spacing(stride, stage.run if stride > 1 else 1, unrolled))

    def lanes(self, stage: Stage, dtype: str) -> int:
        return strided_row_lanes(stage, dtype)

    def depth(self, stage: Stage) -> int:
        terms = _terms(stage)
        return len(terms) - 1 + (RADIX - 1) * terms[0][0]

    def settings(self, stage: Stage, r: Reducer) -> list[int]:
        terms = _terms(stage)
        return [len(terms), *(number for term in terms for number in term)]
