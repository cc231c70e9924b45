"""Quantiles and modes: a window in each lane, or one long window at a time."""

import math
from dataclasses import replace

from ..._model.operations import Mode, Quantile
from ..._model.windows import ceil_div
from ...kernels.order import mode, quantile
from ...kernels.order.across import Few, Spacing, order_channels, order_row, order_transposed
from ...kernels.order.histogram import histogram
from ...kernels.order.search import rank_search
from ...kernels.order.tally import tally
from ...kernels.reduce.elements import decoded, size_of
from ...kernels.reduce.reducer import Reducer
from ...kernels.runtime.jit import Code
from ...kernels.switches import switches
from ...kernels.target import VECTOR_BYTES, covering
from ..fold import WIDE_REGISTERS
from ..job import Job, Stage, most_taps
from .family import Cutting, Family
from .variants import LONGEST_STRIDE, looping_a

# The most taps that get unrolled code, which grows faster than they do.
SORTED_TAPS, COMPARED_TAPS = 27, 16
# Longer windows are held in scratch only if their pixels are so many vectors wide.
HELD_TAPS, HELD_VECTORS = 1 << 14, 64
# Comparing all pairs of a window costs as much as hashing it, at so many taps for each lane.
PAIRED_TAPS = 16
# The values that a hash table has room for, however short of its window that is.
AMPLE_VALUES = 1 << 15
# Bisection nearly always ends within so many passes.
USUAL_PASSES = 24
# Rough costs, in cycles: of copying a tap, of counting one, of a vector, and of the rest of a pass.
COPY_COST, COUNT_COST, VECTOR_COST, PASS_COST = 2.5, 2.5, 5, 70


def _lanes(job: Job) -> int:
    return VECTOR_BYTES // size_of(decoded(job.r.source))


def _bisection_cost(job: Job) -> float:
    """For each tap. Holding it costs about as much as four more passes."""
    return 2 * (min(8 * size_of(decoded(job.r.source)), USUAL_PASSES) + 4) / _lanes(job)


def _slides(job: Job) -> bool:
    """Whether a window differs from the last by few enough taps to follow them one by one."""
    return job.last.dilation == 1 and job.last.overlap >= 2 * _lanes(job) / VECTOR_COST + 2


def _ranks(operation: Quantile, taps: int) -> tuple[int, int]:
    """As `kernels.order.quantile.Quantile.ranks` has them."""
    place = (taps - 1) * operation.q
    picked = {"lower": math.floor, "higher": math.ceil, "nearest": round}
    lower, upper = (picked.get(operation.method, end)(place) for end in (math.floor, math.ceil))  # type: ignore[operator]
    return lower, upper


def _variant(stage: Stage, r: Reducer) -> tuple[Reducer, Few]:
    job, few = stage.job, Few(most_taps(stage.a), stage.own.longest)
    operation, taps = job.r.operation, few.lines * few.taps
    if job.general or not 0 < taps <= (COMPARED_TAPS if type(operation) is Mode else SORTED_TAPS):
        return r, Few()
    if isinstance(operation, Quantile) and isinstance(r.operation, quantile.Quantile):
        r = r._replace(operation=replace(r.operation, whole_ranks=_ranks(operation, taps)))
    return r, few


class _Order(Family):
    kind = "order"


class _Across(_Order):
    def can(self, job: Job) -> bool:
        if isinstance(job.r.operation, Mode):
            return job.taps <= mode.MOST_TAPS
        return job.taps <= HELD_TAPS or job.channels >= HELD_VECTORS * _lanes(job)


class OrderRow(_Across):
    name, lanes_along, lists_windows, reads_padding = "order_row", "row", False, True

    def can(self, job: Job) -> bool:
        stride = job.last.stride
        is_strided = 1 < stride <= LONGEST_STRIDE and job.channels <= _lanes(job)
        return (stride == 1 or is_strided) and job.taps <= HELD_TAPS and super().can(job)

    def suits(self, job: Job) -> bool:
        widest = _lanes(job) * (WIDE_REGISTERS if job.last.stride == 1 else 0.5)
        return job.channels <= widest and 8 * job.row > _lanes(job)

    def lanes(self, stage: Stage, dtype: str) -> int:
        return min(super().lanes(stage, dtype), covering(max(stage.job.row, stage.run)))

    def code(self, stage: Stage, r: Reducer) -> Code:
        (r, few), w = _variant(stage, r), stage.own
        spacing = Spacing(w.stride, stage.run if w.stride > 1 else 1, w.padded)
        return order_row(r, looping_a(stage), few, spacing)

    def settings(self, stage: Stage, r: Reducer) -> list[int]:
        return [stage.own.longest]


class OrderChannels(_Across):
    name, lanes_along = "order_channels", "channels"

    def suits(self, job: Job) -> bool:
        return 4 * job.channels > _lanes(job) and job.channels > 2

    def lanes(self, stage: Stage, dtype: str) -> int:
        return min(super().lanes(stage, dtype), covering(stage.run))

    def code(self, stage: Stage, r: Reducer) -> Code:
        r, few = _variant(stage, r)
        return order_channels(r, looping_a(stage), few)

    def cutting(self, stage: Stage, r: Reducer, usual: Cutting) -> Cutting:
        return usual._replace(least_strip=r.lanes)


class OrderTransposed(_Across):
    name, lanes_along, has_general_form = "order_transposed", "row", True

    def suits(self, job: Job) -> bool:
        return True

    def code(self, stage: Stage, r: Reducer) -> Code:
        r, few = _variant(stage, r)
        return order_transposed(r, looping_a(stage), few)


class Histogram(_Order):
    name, lanes_along = "histogram", "window"

    def can(self, job: Job) -> bool:
        is_bytes = size_of(job.r.source) == 1 and isinstance(job.r.operation, Quantile)
        return is_bytes and job.last.dilation == 1

    def suits(self, job: Job) -> bool:
        changing = 2 * job.taps / max(job.last.overlap, 2)
        return changing * COUNT_COST + PASS_COST < job.taps * _bisection_cost(job)

    def lanes(self, stage: Stage, dtype: str) -> int:
        return 1

    def code(self, stage: Stage, r: Reducer) -> Code:
        return histogram(r, looping_a(stage))


class RankSearch(_Order):
    name, lanes_along, has_general_form = "rank_search", "window", True

    def can(self, job: Job) -> bool:
        return isinstance(job.r.operation, Quantile)

    def suits(self, job: Job) -> bool:
        if not OrderTransposed().can(job):
            return True
        w, lanes, lines = job.last, _lanes(job), most_taps(job.leading)
        if job.general or job.taps <= SORTED_TAPS or job.channels * w.dilation >= lanes:
            return False
        passes = 7 if w.overlap < 8 else 1 if lines == 1 else 4
        vectors = lines * ceil_div(w.longest, ceil_div(lanes, job.channels * w.dilation))
        across = job.taps * (_bisection_cost(job) + (0 if OrderRow().can(job) else COPY_COST))
        return passes * (vectors * VECTOR_COST + PASS_COST) < across

    def code(self, stage: Stage, r: Reducer) -> Code:
        return rank_search(
            r, looping_a(stage), stage.run * stage.own.dilation == 1, _slides(stage.job)
        )


class Tally(_Order):
    name, lanes_along, has_general_form = "tally", "window", True

    def can(self, job: Job) -> bool:
        return isinstance(job.r.operation, Mode)

    def suits(self, job: Job) -> bool:
        return job.taps > min(mode.MOST_TAPS, PAIRED_TAPS * _lanes(job))

    def lanes(self, stage: Stage, dtype: str) -> int:
        return 1

    def code(self, stage: Stage, r: Reducer) -> Code:
        return tally(r, looping_a(stage))

    def settings(self, stage: Stage, r: Reducer) -> list[int]:
        return [max(AMPLE_VALUES // switches.shrink**3, 2)]
