"""Short, evenly spaced windows of narrow pixels, straight from the input."""

from ..._model.windows import ceil_div
from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.deinterleave import Pattern, deinterleave
from ...kernels.runtime.jit import Code
from ..job import UNROLLED_TAPS, Job, Stage, most_taps
from ..outline import EXACT_ROW
from .family import Cutting, Family
from .variants import LONGEST_STRIDE, rows_a, stack_cutting, strided_row_lanes

# It pays a shuffle per tap, where `shift` pays a load.
MOST_OVERLAP = 3
# The lines of several axes are looked up for each row. With more, a first stage is quicker.
LISTED_LINES = 6


class Deinterleave(Family):
    name, lanes_along = "deinterleave", "row"
    has_ordered_form, lists_windows, reads_padding, merges_seamless = True, False, True, True

    def can(self, job: Job) -> bool:
        w = job.last
        if not (w.stride and w.shortest) or w.dilation > 1 or job.r.operation.backward:
            return False
        return max(w.longest, w.stride) <= LONGEST_STRIDE and job.channels < job.lanes

    def suits(self, job: Job) -> bool:
        if job.carries_places:  # `shift` is quicker with those
            return False
        # At stride 1 the shuffles pay only if they spare scratch rows, and move single elements.
        if job.last.stride == 1 and (job.channels > 1 or not job.leading):
            return False
        most_lines = UNROLLED_TAPS if len(job.leading) == 1 else LISTED_LINES
        return job.last.overlap <= MOST_OVERLAP and most_taps(job.leading) <= most_lines

    def code(self, stage: Stage, r: Reducer) -> Code:
        w, channels, row = stage.own, stage.run, stage.job.row
        pixels = r.lanes // channels
        # Overlapping windows hang over into one more register, unless a step leaves the last few.
        fewer = (r.lanes * w.stride // channels - w.longest) // w.stride + 1
        if 0 < fewer < pixels and row <= EXACT_ROW:
            windows = row // channels
            pixels = fewer if ceil_div(windows, fewer) == ceil_div(windows, pixels) else pixels
        pattern = Pattern(w.longest, w.stride, channels, pixels, w.padded)
        return deinterleave(r, rows_a(stage), pattern)

    def lanes(self, stage: Stage, dtype: str) -> int:
        return strided_row_lanes(stage, dtype)

    def prefers_order(self, stage: Stage) -> bool:
        return stage.own.longest <= 2

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return stack_cutting(stage, r, usual)
