"""A batch of small planes at stride 1, with an output of the same size."""

from ..._model.operations import Count
from ...kernels.reduce.elements import size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.rows.stencil import Reach, stencil
from ...kernels.runtime.jit import Code
from ...kernels.switches import switches
from ..job import Job, Stage
from ..outline import MANY_PLANES, Bounds
from .family import Cutting, Family

# It unrolls every tap, and numbers its columns in lanes as narrow as a byte.
MOST_TAPS, LONGEST_ROW = 13, 127
# Inputs and outputs. Its passes overlap in all but the first and last turn of a tile.
TILE_BYTES = 128 << 10


def _reach(windows: Bounds) -> Reach:
    assert windows.centre is not None
    return Reach(windows.centre, windows.longest - 1 - windows.centre)


class Stencil(Family):
    name, lanes_along = "stencil", "row"
    lists_windows, reads_padding, takes_planes = False, True, True

    def can(self, job: Job) -> bool:
        if (
            len(job.axes) != 2
            or any(job.r.missing)
            or job.fetches
            or job.r.indices
            or isinstance(job.r.operation, Count)
        ):
            return False
        are_short = all(b.centre is not None and b.longest <= MOST_TAPS for b in job.axes)
        return are_short and job.outline.plane >= 8 and 0 < job.outline.row <= LONGEST_ROW

    def suits(self, job: Job) -> bool:
        return True

    def code(self, stage: Stage, r: Reducer) -> Code:
        return stencil(r, _reach(stage.a[0]), _reach(stage.own), stage.run)

    def lanes(self, stage: Stage, dtype: str) -> int:
        """A plane fills them: the bound on it and its output is less than four times as much."""
        return min(super().lanes(stage, dtype), stage.job.outline.plane // 4)

    def reorders(self, stage: Stage) -> bool:
        return False

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        tile = TILE_BYTES // switches.shrink // size_of(r.source)
        return Cutting(tile, 0, 0, 1, MANY_PLANES // 4)
