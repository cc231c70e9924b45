"""The arithmetic of each stage: accumulators that are wide enough, and no wider."""

import math
from typing import Literal, NamedTuple

from .._model.operations import FLOAT32_EXACT, Adding, Max, Mean, Reduction, magnitude
from ..kernels.families.routes import Leg
from ..kernels.families.spec import Spec
from ..kernels.reduce import operations
from ..kernels.reduce.elements import decoded, is_float, size_of
from ..kernels.reduce.reducer import Reducer
from ..kernels.runtime.records import SAW_NEGATIVE_ZERO, SAW_POSITIVE_ZERO
from ..kernels.runtime.status import SAW_NAN, flags_work
from ..kernels.schedule.records import FAST, GUARDED, ORDERED

# A float32 sum this many roundings deep errs by at most 31 * 2**-24 of the sum of magnitudes.
# With the division that is within the promised 2e-6.
FLOAT32_DEPTH = 31


class Divisors(NamedTuple):
    """What a mean divides by."""

    fixed: int = 1  # for every window, or 0 for a product over the axes
    uneven: tuple[bool, ...] = ()  # the axes whose factor in that varies


def _state_dtype(spec: Spec, r: Reduction) -> str:
    if r.by_area:
        return "float64"  # so that sums of integers are exact, despite their weights
    if spec.carries_offsets and size_of(decoded(r.source)) < 4:
        return "int32"
    return r.operation.state_dtype(r, spec.taps)


def _accumulators(r: Reduction, route: list[Leg], carried: str) -> list[str]:
    if carried != "float32" or not isinstance(r.operation, Adding):
        return [family.accumulator(carried) for family, _ in route]
    # While the chains of additions are too long, the longest goes on in float64.
    depths, accumulators = [family.depth(stage) for family, stage in route], [carried] * len(route)
    for index in sorted(range(len(route)), key=depths.__getitem__, reverse=True):
        if sum(depths) > FLOAT32_DEPTH:
            family, stage = route[index]
            # Storing the sum rounds once more.
            accumulators[index], depths[index] = "float64", family.partial_depth(stage) + 1
    return accumulators


def _divisors(spec: Spec, r: Reduction, window_size: int) -> Divisors:
    mean, skips = r.operation, any(r.missing)
    if not isinstance(mean, Mean) or (skips and not mean.includes_padding):
        return Divisors()
    if r.by_area:
        return Divisors(mean.divisor)
    if mean.divisor or (mean.includes_padding and not skips):
        return Divisors(mean.divisor or window_size)
    return Divisors(0, tuple(bounds.uneven for bounds in spec.axes))


class Arithmetic:
    def __init__(self, spec: Spec, r: Reduction, route: list[Leg], window_size: int) -> None:
        """`window_size` is the number of taps in a whole window, padding included."""
        self.spec, self._r, self._route, self.carried = spec, r, route, _state_dtype(spec, r)
        self.divisors = _divisors(spec, r, window_size)
        self.weighted = r.backward and any(self.divisors.uneven)
        self._risk = r.operation.risk(r, self.carried)
        # A small call's NaN would cost a second compile, and guarding it costs next to nothing.
        is_guarded = not self._risk or (spec.general and self._risk == SAW_NAN) or not flags_work()
        is_guarded |= spec.carries_offsets  # whose comparisons raise no flag
        self.watched = 0 if is_guarded else self._risk
        operation = r.operation
        self._has_signed_ties = (
            isinstance(operation, Max) and is_float(r.source) and not spec.carries_offsets
        )
        self.has_ordered_form = (
            self._has_signed_ties and len(route) == 1 and route[0].family.has_ordered_form
        )

    def _mean_method(self) -> Literal["divide", "multiply", "shift"]:
        spec, r = self.spec, self._r
        if r.backward:  # it has more results than taps, too many to divide each
            return "multiply"
        is_known = all(bounds.stride for bounds in spec.axes) and not any(self.divisors.uneven)
        is_counted = any(bounds.padded for bounds in spec.axes)
        divisor = self.divisors.fixed or (spec.taps if is_known and not is_counted else 0)
        if spec.general or any(r.missing) or math.frexp(divisor)[0] != 0.5:
            return "divide"
        # Only a whole window's own divisor is sure to leave room in the sum for the rounding.
        is_unsigned = r.source.startswith("uint") and not is_float(r.sink)
        return "shift" if is_unsigned and is_known and 1 < divisor == spec.taps else "multiply"

    def _quotient_dtype(self, sums: str) -> str:
        r, mean = self._r, self._r.operation
        if is_float(sums):
            return sums
        narrow_sink = size_of(r.sink) <= (4 if is_float(r.sink) else 2)
        divisor = mean.divisor if isinstance(mean, Mean) else 0
        exact = max(self.spec.taps * magnitude(r.source), divisor) < FLOAT32_EXACT
        return "float32" if narrow_sink and exact else "float64"

    def _form(self, stage: Reducer, sums: str, guarded: bool) -> operations.Operation:
        r = self._r
        if isinstance(r.operation, Mean) and stage.last and not self.weighted:
            return operations.Mean(self._mean_method(), self._quotient_dtype(sums), guarded)
        form = r.operation.form(r, stage, guarded)
        if isinstance(form, operations.Extreme) and self.spec.carries_offsets:
            values = r.values or not stage.last
            return operations.Winner(form.largest, form.start, False, guarded, values)
        return form

    def reducers(self, variant: int = FAST) -> list[Reducer]:
        """One for each stage."""
        spec, r, carried, uneven = self.spec, self._r, self.carried, self.divisors.uneven
        guarded = bool(self._risk) and (variant >= GUARDED or not self.watched)
        # Where lanes cross pixels, divisors and weights vary by lane.
        by_element = self._route[-1].family.lanes_along == "row"
        in_lanes = uneven[-2:] if self._route[-1].family.takes_planes else uneven[-1:]
        zeros = self._has_signed_ties * (
            SAW_NEGATIVE_ZERO | SAW_POSITIVE_ZERO * bool(variant % GUARDED)
        )
        reducers = []
        accumulators = _accumulators(r, self._route, carried)
        for (family, stage), accumulator in zip(self._route, accumulators, strict=True):
            settles = accumulator != carried == "float32" and family.partial_depth(stage)
            ordered = self.has_ordered_form and (
                variant % GUARDED == ORDERED or family.prefers_order(stage)
            )
            reducer = Reducer(
                operations.Sum(),
                source=r.source if stage.first else carried,
                accumulator=accumulator,
                sink=r.sink if stage.last else carried,
                lanes=family.lanes(stage, carried if settles else accumulator),
                first=stage.first,
                last=stage.last,
                partial_sum_dtype=carried if settles else "",
                companion=r.indices or "uint8",
                missing=r.missing,
                avoids_nodata=r.avoids_nodata and stage.last,
                swapped=r.swapped and stage.first,
                fetches=spec.fetches and stage.first,
                weighted=self.weighted and (stage.first or not by_element),
                weighs_columns=self.weighted and stage.first and by_element,
                ordered=ordered,
                watched_zeros=zeros if not ordered and family.reorders(stage) else 0,
            )
            operation = self._form(reducer, family.finishes_in(reducer), guarded)
            divides = (
                stage.last
                and isinstance(operation, operations.Mean)
                and operation.method == "divide"
            )
            lanewise = divides and by_element and (spec.general or any(in_lanes))
            reducers.append(reducer._replace(operation=operation, lanewise=lanewise))
        return reducers
