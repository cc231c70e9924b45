"""The arithmetic of each stage: accumulators that are wide enough, and no wider."""

import functools
import math
from typing import Literal, NamedTuple

from .._model import operations as model
from ..kernels.order.mode import Mode
from ..kernels.order.quantile import Quantile
from ..kernels.reduce import operations
from ..kernels.reduce.elements import decoded, is_float, limits, size_of
from ..kernels.reduce.reducer import Reducer
from ..kernels.runtime.records import SAW_NEGATIVE_ZERO, SAW_POSITIVE_ZERO
from ..kernels.runtime.status import SAW_NAN, SAW_OVERFLOW, SAW_UNDERFLOW, flags_work
from ..kernels.shape.records import FAST, GUARDED, ORDERED
from .job import Job
from .route import Step

# Integer sums below these are exact in float32 and float64, and so is their rounded quotient.
FLOAT32_EXACT, FLOAT64_EXACT = 2**22, 2**51
# A float32 sum this many roundings deep errs by at most 31 * 2**-24 of the sum of magnitudes.
# With the division that is within the promised 2e-6.
FLOAT32_DEPTH = 31
# Whole exponents up to this get a variant that multiplies.
MULTIPLIED_POWERS = 8


class Divisors(NamedTuple):
    """What a mean divides by."""

    fixed: int = 1  # for every window, or 0 for a product over the axes
    uneven: tuple[bool, ...] = ()  # the axes whose factor in that varies


def _magnitude(dtype: str) -> float:
    return max(map(abs, limits(dtype)))


@functools.lru_cache(maxsize=1 << 10)
def may_wrap(r: model.Reduction, taps: int) -> bool:
    """Whether the dtypes leave open that an integer result is wrong. Kernels take no such job."""
    if is_float(r.sink) or r.is_bounded or isinstance(r.operation, (model.Max, model.Count)):
        return False
    if is_float(r.source) or isinstance(r.operation, model.Variance):
        return True
    (lowest, highest), (floor, ceiling), growth = limits(r.source), limits(r.sink), float(taps)
    if isinstance(r.operation, (model.Quantile, model.Mode)):
        return lowest < floor or highest > ceiling
    if isinstance(r.operation, model.Mean):
        if taps * _magnitude(r.source) >= FLOAT64_EXACT:
            return True
        growth = max(taps / (r.operation.divisor or taps), 1)
    return lowest * growth < floor or highest * growth > min(ceiling, 2**63 - 1)


def _carried_dtype(job: Job) -> str:
    """What states are kept in between stages."""
    r = job.r
    if isinstance(r.operation, (model.Norm, model.Variance)):
        return "float64"  # powers of float32 values leave its range
    if r.by_area:
        return "float64"  # so that sums of integers are exact, despite their weights
    if job.carries_places and size_of(decoded(r.source)) < 4:
        return "int32"
    if job.selects or job.kind == "order":
        return decoded(r.source)
    if isinstance(r.operation, model.Count):
        return "float32" if job.taps < FLOAT32_EXACT and size_of(r.source) <= 4 else "float64"
    if is_float(r.source) or r.operation.backward:  # a gradient's shares are fractions
        return "float64" if 8 in (size_of(r.source), size_of(r.sink)) else "float32"
    for dtype in ("int16", "int32", "int64"):
        if job.taps * _magnitude(r.source) <= limits(dtype)[1]:
            return dtype
    # An integer sink gets here only once the data itself was found to be small enough.
    return "float64" if is_float(r.sink) else "int64"


def _accumulators(job: Job, route: list[Step], carried: str) -> list[str]:
    if carried != "float32" or not isinstance(job.r.operation, (model.Sum, model.Mean)):
        wide = "int32" if size_of(carried) < 4 else carried
        return [wide if family.permutes else carried for family, _ in route]
    # While the chains of additions are too long, the longest goes on in float64.
    depths, accumulators = [family.depth(stage) for family, stage in route], [carried] * len(route)
    for index in sorted(range(len(route)), key=depths.__getitem__, reverse=True):
        if sum(depths) > FLOAT32_DEPTH:
            family, stage = route[index]
            # Storing the sum rounds once more.
            accumulators[index], depths[index] = "float64", family.brief_depth(stage) + 1
    return accumulators


def _divisors(job: Job, window_size: int) -> Divisors:
    mean, skips = job.r.operation, any(job.r.missing)
    if not isinstance(mean, model.Mean) or (skips and not mean.includes_padding):
        return Divisors()
    if job.r.by_area:
        return Divisors(mean.divisor)
    if mean.divisor or (mean.includes_padding and not skips):
        return Divisors(mean.divisor or window_size)
    return Divisors(0, tuple(bounds.uneven for bounds in job.axes))


def _may_leave_range(p: float, dtype: str) -> bool:
    """Whether powers can, in float64, though their norm would not."""
    bits = 1074 if dtype == "float64" else 149 if is_float(dtype) else 8 * size_of(dtype)
    return p > 1 and p * bits > 960


def _risk(job: Job, carried: str) -> int:
    """The float exception that would make a fast kernel's result wrong."""
    r = job.r
    if job.selects:
        return SAW_NAN if is_float(r.source) and not r.missing.nan else 0
    if isinstance(r.operation, model.Norm):
        return (SAW_OVERFLOW | SAW_UNDERFLOW) * _may_leave_range(r.operation.p, r.source)
    full_range = r.source in ("float32", "bfloat16") and carried == "float32"
    return SAW_OVERFLOW if type(r.operation) is model.Mean and full_range else 0


class Arithmetic:
    def __init__(self, job: Job, route: list[Step], window_size: int) -> None:
        """`window_size` is the number of taps in a whole window, padding included."""
        self.job, self._route, self.carried = job, route, _carried_dtype(job)
        self.divisors = _divisors(job, window_size)
        self.weighted = job.r.operation.backward and any(self.divisors.uneven)
        self._risk = _risk(job, self.carried)
        # A small job's NaN would cost a second compile, and guarding it costs next to nothing.
        is_guarded = not self._risk or (job.general and self._risk == SAW_NAN) or not flags_work()
        is_guarded |= job.carries_places  # whose comparisons raise no flag
        self.watched = 0 if is_guarded else self._risk
        operation = job.r.operation
        self._has_signed_ties = (
            isinstance(operation, model.Max) and is_float(job.r.source) and not job.carries_places
        )
        self.has_ordered_form = (
            self._has_signed_ties and len(route) == 1 and route[0].family.has_ordered_form
        )

    def _mean_method(self) -> Literal["divide", "multiply", "shift"]:
        job, r = self.job, self.job.r
        if r.operation.backward:  # it has more results than taps, too many to divide each
            return "multiply"
        is_known = all(bounds.stride for bounds in job.axes) and not any(self.divisors.uneven)
        is_counted = any(bounds.padded for bounds in job.axes)
        divisor = self.divisors.fixed or (job.taps if is_known and not is_counted else 0)
        if job.general or any(r.missing) or math.frexp(divisor)[0] != 0.5:
            return "divide"
        # Only a whole window's own divisor is sure to leave room in the sum for the rounding.
        is_unsigned = r.source.startswith("uint") and not is_float(r.sink)
        return "shift" if is_unsigned and is_known and 1 < divisor == job.taps else "multiply"

    def _quotient_dtype(self, sums: str) -> str:
        r, mean = self.job.r, self.job.r.operation
        if is_float(sums):
            return sums
        narrow_sink = size_of(r.sink) <= (4 if is_float(r.sink) else 2)
        divisor = mean.divisor if isinstance(mean, model.Mean) else 0
        exact = max(self.job.taps * _magnitude(r.source), divisor) < FLOAT32_EXACT
        return "float32" if narrow_sink and exact else "float64"

    def _operation(self, r: Reducer, sums: str, guarded: bool) -> operations.Operation:
        lowest, highest = limits(self.job.r.source)
        match self.job.r.operation:
            case model.Max() as extreme if self.job.carries_places:
                largest = type(extreme) is model.Max
                start, values = lowest if largest else highest, self.job.r.values or not r.last
                return operations.Winner(largest, start, False, guarded, values)
            case model.Min():
                return operations.Extreme(False, highest, keeps_nan=guarded)
            case model.Max():
                return operations.Extreme(True, lowest, keeps_nan=guarded)
            case model.Norm(math.inf):
                return operations.Extreme(True, 0, r.first, keeps_nan=guarded)
            case model.Count():
                return operations.Count()
            case model.Variance(_, root):
                return operations.Variance(root and r.last, self.job.r.source.endswith("int64"))
            case model.DigitSum(shift, bits) if r.first:
                return operations.DigitSum(shift, bits)
            case model.Quantile(_, method):
                return Quantile(highest, method)
            case model.Mode(prefers_first):
                return Mode(highest, prefers_first)
            case model.Norm(p) if guarded:
                return operations.Hypot(p)
            case model.Norm(p):
                return operations.Norm(int(p) if p in range(MULTIPLIED_POWERS + 1) else None)
            case model.Mean() if not self.weighted and r.last:
                return operations.Mean(self._mean_method(), self._quotient_dtype(sums), guarded)
            case model.Mean() if guarded:  # a first stage only lifts
                return operations.Mean("divide", scaled=True)
        return operations.Sum()

    def reducers(self, care: int = FAST) -> list[Reducer]:
        """One for each stage."""
        job, r, carried, uneven = self.job, self.job.r, self.carried, self.divisors.uneven
        guarded = bool(self._risk) and (care >= GUARDED or not self.watched)
        # Where lanes cross pixels, divisors and weights vary by lane.
        by_element = self._route[-1].family.lanes_along == "row"
        in_lanes = uneven[-2:] if self._route[-1].family.takes_planes else uneven[-1:]
        zeros = self._has_signed_ties * (
            SAW_NEGATIVE_ZERO | SAW_POSITIVE_ZERO * bool(care % GUARDED)
        )
        reducers = []
        accumulators = _accumulators(job, self._route, carried)
        for (family, stage), accumulator in zip(self._route, accumulators, strict=True):
            settles = accumulator != carried == "float32" and family.brief_depth(stage)
            ordered = self.has_ordered_form and (
                care % GUARDED == ORDERED or family.prefers_order(stage)
            )
            reducer = Reducer(
                operations.Sum(),
                source=r.source if stage.first else carried,
                accumulator=accumulator,
                sink=r.sink if stage.last else carried,
                lanes=family.lanes(stage, carried if settles else accumulator),
                first=stage.first,
                last=stage.last,
                brief=carried if settles else "",
                companion=r.indices or "uint8",
                missing=r.missing,
                avoids_nodata=r.avoids_nodata and stage.last,
                swapped=r.swapped and stage.first,
                fetches=job.fetches and stage.first,
                weighted=self.weighted and (stage.first or not by_element),
                weighs_columns=self.weighted and stage.first and by_element,
                ordered=ordered,
                watched_zeros=zeros if not ordered and family.reorders(stage) else 0,
            )
            operation = self._operation(reducer, family.finishes_in(reducer), guarded)
            divides = (
                stage.last
                and isinstance(operation, operations.Mean)
                and operation.method == "divide"
            )
            lanewise = divides and by_element and (job.general or any(in_lanes))
            reducers.append(reducer._replace(operation=operation, lanewise=lanewise))
        return reducers
