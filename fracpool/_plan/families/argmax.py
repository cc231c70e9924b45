"""The winners' positions, with lanes along the window, the row or the channels."""

from ...kernels.indices.argmax import argmax_direct, argmax_horizontal, argmax_permute
from ...kernels.reduce.contest import Contest
from ...kernels.reduce.elements import widened_size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.runtime.jit import Code
from ...kernels.target import VECTOR_BYTES
from ..job import Job, Stage
from .family import Cutting, Family
from .variants import (
    FUSED_TAPS,
    WIDTHS,
    looping_a,
    registers_for,
    runs_axes,
    stack_cutting,
    steps_axes,
)


def _contest(stage: Stage, r: Reducer) -> Contest:
    return Contest(r, "int64" if stage.job.outline.wide_positions else "int32", stage.job.r.values)


class _Argmax(Family):
    kind = "indices"

    def lanes(self, stage: Stage, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)

    def reorders(self, stage: Stage) -> bool:
        return False


class ArgmaxHorizontal(_Argmax):
    name, lanes_along = "argmax_horizontal", "window"

    def can(self, job: Job) -> bool:
        return job.channels == job.last.dilation == 1

    def suits(self, job: Job) -> bool:
        """Where few windows share a vector of positions, and none can be unrolled."""
        return 8 * job.last.spacing >= VECTOR_BYTES and job.taps > FUSED_TAPS

    def code(self, stage: Stage, r: Reducer) -> Code:
        return argmax_horizontal(_contest(stage, r), looping_a(stage))


class ArgmaxPermute(_Argmax):
    name, lanes_along, has_general_form, permutes = "argmax_permute", "row", True, True

    def suits(self, job: Job) -> bool:
        return job.is_narrow

    def code(self, stage: Stage, r: Reducer) -> Code:
        return argmax_permute(_contest(stage, r), *steps_axes(stage, 2))

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return stack_cutting(stage, r, usual)


class ArgmaxDirect(_Argmax):
    name, lanes_along, has_general_form = "argmax_direct", "channels", True

    def suits(self, job: Job) -> bool:
        return True

    def code(self, stage: Stage, r: Reducer) -> Code:
        return argmax_direct(_contest(stage, r), *runs_axes(stage))

    def lanes(self, stage: Stage, dtype: str) -> int:
        # Unrolled code needs the registers for its positions.
        widest = 1 if stage.job.general else WIDTHS[stage.job.taps <= FUSED_TAPS]
        wanted = registers_for(stage, stage.run, f"i{widened_size_of(dtype)}")
        return super().lanes(stage, dtype) * min(wanted, widest)
