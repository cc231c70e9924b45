"""Sums and means into an integer dtype that might not hold them.

The kernels take an integer result only where the dtypes alone prove it exact.
The rest is done here, on wider totals, and refused if it would wrap round.
"""

import functools
from typing import Any

import numpy as np

from .._check.arrays import (
    Array,
    allocate,
    check_fits,
    check_out,
    check_out_mask,
    deliver,
    is_masked,
    memory_order,
    restored,
    split_mask,
    target_for,
)
from .._check.geometry import Geometry
from .._check.reduction import Reduction, reduction
from .._plan.precision import FLOAT64_EXACT
from .._plan.route import most_taps
from ..kernels.elements import decoded, is_float, limits
from .reduce import reduce
from .slabs import slabs


def needs_checking(geometry: Geometry, r: Reduction) -> bool:
    if r.op != "sum" or is_float(r.sink):
        return False
    if is_float(r.source):
        return True
    (lowest, highest), taps = limits(r.source), most_taps(geometry.windows)
    if r.mean and taps * max(-lowest, highest) >= FLOAT64_EXACT:
        return True
    growth = taps / (r.divisor or taps) if r.mean else taps
    floor, ceiling = limits(r.sink)
    growth = max(growth, 1)
    return lowest * growth < floor or highest * growth > min(ceiling, 2**63 - 1)


def _absent(x: Array, r: Reduction) -> Array | None:
    data, absent = split_mask(x)
    if r.missing.nan:
        absent = np.isnan(data) if absent is None else absent | np.isnan(data)
    if r.missing.nodata:
        kind = np.dtype(decoded(r.source))
        equal = data == np.array(r.nodata).astype(f"i{kind.itemsize}").view(kind)
        absent = equal if absent is None else absent | equal
    return absent


def _sums(x: Array, geometry: Geometry) -> Array:
    """Window sums as float64, as int64, or as Python integers if nothing less will do."""

    def summed(part: Array, dtype: str) -> Array:
        return reduce(part, geometry, reduction("sum", part.dtype, None, dtype))

    if is_float(x.dtype.name):
        return summed(x, "float64")
    largest = max(-int(x.min(initial=0)), int(x.max(initial=0)))
    if largest * most_taps(geometry.windows) < 2**62:
        return summed(x, "int64")
    wide = x.astype(np.uint64 if x.dtype.kind == "u" else np.int64)
    # Digits of 16 bits cannot overflow in any window that fits in memory.
    digits = ((wide >> shift) & 0xFFFF if shift < 48 else wide >> 48 for shift in (0, 16, 32, 48))
    parts = (summed(digit.astype(np.int32), "int64").astype(object) for digit in digits)
    return sum(part << (16 * place) for place, part in enumerate(parts))  # type: ignore[return-value]


def _divisors(geometry: Geometry, r: Reduction, absent: Array | None, present: Any) -> Any:
    if r.divisor:
        return r.divisor
    if r.includes_padding:
        size = geometry.window_size
        return size if absent is None else size - _sums(absent, geometry).astype(object)
    if absent is not None:
        return present
    axes = (w.divisors() if w else np.ones(1, np.int64) for w in geometry.windows)
    return functools.reduce(np.multiply.outer, axes)


def _rounded_quotient(sums: Array, divisors: Any) -> Array:
    if sums.dtype.kind == "f":
        return np.rint(sums / np.asarray(divisors, np.float64))
    divisors = np.asarray(divisors, object if np.max(divisors) >= 2**62 else np.int64)
    if object in (sums.dtype, divisors.dtype):
        sums, divisors = sums.astype(object), divisors.astype(object)
    floor, twice_rest = sums // divisors, 2 * (sums % divisors)
    return floor + ((twice_rest > divisors) | ((twice_rest == divisors) & (floor % 2 == 1)))


def reduce_checked(x: Array, geometry: Geometry, r: Reduction, out: Array | None) -> Array:
    data, shape = split_mask(x)[0], geometry.out_shape
    if out is not None:
        check_out(out, shape, r.dtype, x=data)
        check_out_mask(out, x)
    check_fits(data.shape, 1, "a contiguous copy of x")
    order = memory_order(data)
    result = target_for(None, shape, r.dtype, order)  # not `out`, which a refusal must leave alone
    mask = allocate(result.shape, bool) if is_masked(x) else None
    for source, target, part in slabs(geometry.transposed(order)):
        empty = _fill(x.transpose(order)[source], part, r, result[target])
        if mask is not None:
            mask[target] = empty
    return deliver(restored(result, order), None if mask is None else restored(mask, order), out)


def _fill(x: Array, geometry: Geometry, r: Reduction, result: Array) -> Array | None:
    """Return which windows hold no data, if any may be missing."""
    data = split_mask(x)[0]
    check_fits(geometry.out_shape, 8)
    absent, present = _absent(x, r), None
    if absent is not None:
        data, present = np.where(absent, data.dtype.type(0), data), _sums(~absent, geometry)
    totals = _sums(data, geometry)
    if totals.size and (r.mean or totals.dtype.kind == "f"):
        divisors = _divisors(geometry, r, absent, present) if r.mean else 1
        totals = _rounded_quotient(totals, np.maximum(np.asarray(divisors), 1))

    empty = None if present is None else present == 0
    if empty is not None and empty.any() and not (r.missing.nodata or is_masked(x)):
        raise ValueError(
            f"dtype {r.dtype} cannot hold the NaN of a window with no data; give nodata"
        )
    floor, ceiling = limits(r.sink)
    for extreme in (totals.min(initial=0), totals.max(initial=0)):
        if not floor <= np.asarray(extreme).item() <= ceiling:
            raise ValueError(
                f"dtype {r.dtype} cannot hold the result {extreme}; pass a wider dtype"
            )
    result[...] = totals
    if empty is not None:
        result[empty] = np.array(r.fill).astype(f"i{r.dtype.itemsize}").view(r.dtype)
    return empty
