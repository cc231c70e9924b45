"""Sums and means into an integer dtype that might not hold them.

The kernels take an integer result only where the dtypes alone prove it exact.
The rest is done here, on wider totals, and refused if it would wrap round.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._check.memory import allocate, check_fits
from .._check.reduction import total
from .._containers.masks import Array, is_masked, split_mask, with_mask
from .._model.geometry import Geometry
from .._model.operations import Mean, Reduction
from .._plan.strides import Strided, memory_orders, undoing
from ..kernels.reduce.elements import decoded, is_float, limits
from .prepared import explaining, report
from .slabs import slabs

# Pools an array over a geometry.
Pool = Callable[[Array, Geometry, Reduction], Array]
Sums = Callable[[Array], Array]


def _absent(x: Array, r: Reduction) -> Array | None:
    data, absent = split_mask(x)
    if r.missing.nan:
        absent = np.isnan(data) if absent is None else absent | np.isnan(data)
    if r.missing.nodata:
        kind = np.dtype(decoded(r.source))
        equal = data == np.array(r.nodata).astype(f"i{kind.itemsize}").view(kind)
        absent = equal if absent is None else absent | equal
    return absent


def _sums(pool: Pool, geometry: Geometry, x: Array) -> Array:
    """Window sums as float64, as int64, or as Python integers if nothing less will do."""

    def summed(part: Array, dtype: str) -> Array:
        return pool(part, geometry, total(part.dtype, dtype)._replace(is_bounded=True))

    if is_float(x.dtype.name):
        return summed(x, "float64")
    largest = max(-int(x.min(initial=0)), int(x.max(initial=0)))
    if largest * geometry.most_taps < 2**62:
        return summed(x, "int64")
    wide = x.astype(np.uint64 if x.dtype.kind == "u" else np.int64)
    # Digits of 16 bits cannot overflow in any window that fits in memory.
    digits = ((wide >> shift) & 0xFFFF if shift < 48 else wide >> 48 for shift in (0, 16, 32, 48))
    parts = (summed(digit.astype(np.int32), "int64").astype(object) for digit in digits)
    return sum(part << (16 * place) for place, part in enumerate(parts))  # type: ignore[return-value]


def _divisors(
    sums: Sums, geometry: Geometry, mean: Mean, absent: Array | None, present: Any
) -> Any:
    if mean.divisor:
        return mean.divisor
    if mean.includes_padding:
        size = geometry.window_size
        return size if absent is None else size - sums(absent).astype(object)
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


def reduce_exactly(x: Array, geometry: Geometry, r: Reduction, out: Any, pool: Pool) -> Array:
    report(f"{r.dtype} may be too narrow, so wider sums are made and checked, a slab at a time")
    order = memory_orders(Strided(x.shape, x.strides, x.itemsize))[1]
    moved, undo = geometry.transposed(order), undoing(order) or order
    result = allocate(moved.out_shape, r.dtype)  # not `out`, which a refusal must leave alone
    mask = allocate(result.shape, bool) if is_masked(x) else None
    for source, target, part in slabs(moved):
        empty = _fill(x.transpose(order)[source], part, r, result[target], pool)
        if mask is not None:
            mask[target] = empty
    if out is not None and not explaining():
        np.asarray(out)[...] = result.transpose(undo)
    return with_mask(result.transpose(undo), None if mask is None else mask.transpose(undo), out, x)


def _fill(x: Array, geometry: Geometry, r: Reduction, result: Array, pool: Pool) -> Array | None:
    """Return which windows hold no data, if any may be missing."""
    data, sums = split_mask(x)[0], functools.partial(_sums, pool, geometry)
    check_fits(geometry.out_shape, 8)
    absent, present = _absent(x, r), None
    if absent is not None:
        data, present = np.where(absent, data.dtype.type(0), data), sums(~absent)
    totals = sums(data)
    if explaining():
        return None
    mean = r.operation if isinstance(r.operation, Mean) else None
    if totals.size and (mean or totals.dtype.kind == "f"):
        divisors = _divisors(sums, geometry, mean, absent, present) if mean else 1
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
