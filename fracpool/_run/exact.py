"""Results in an integer dtype that might not hold them.

The kernels take an integer result only where the dtypes alone prove it exact.
The rest is done here, from wider results, and refused if it would wrap round.
"""

import functools
from typing import Any

import numpy as np

from .._check.memory import check_fits
from .._containers.masks import Array, is_masked, split_mask
from .._model.geometry import Geometry
from .._model.operations import Count, DigitSum, Mean, Operation, Quantile, Reduction, Sum, native
from .._plan.arithmetic import FLOAT64_EXACT
from ..kernels.reduce.elements import is_float, limits
from .prepared import explaining, report
from .results import with_mask
from .scarce import Pool, from_bits
from .slabs import allocate_like, slabs_of

_HALF = 32


def _of_present(x: Array, geometry: Geometry, r: Reduction, pool: Pool, what: Operation) -> Array:
    """Sums or counts as int64, with 0 for a window that has nothing."""
    wide = r.counting()._replace(operation=what, is_bounded=True, by_area=r.by_area)
    return split_mask(pool(x, geometry, wide))[0]


def _sums(x: Array, geometry: Geometry, r: Reduction, pool: Pool) -> tuple[Array | None, Array]:
    """Their upper and lower halves. Or else None, and the sums as int64 or Python integers."""
    data, weight = split_mask(x)[0], geometry.weight(r.by_area)
    most = (FLOAT64_EXACT if r.by_area else 2**62) // max(weight, 1)  # that a term may be
    summed = functools.partial(_of_present, x, geometry, r, pool)
    if (
        1 << 8 * x.itemsize < most
        or max(-int(data.min(initial=0)), int(data.max(initial=0))) < most
    ):
        return None, summed(Sum())
    if most > 1 << _HALF:
        lower, upper = (summed(DigitSum(shift, _HALF)) for shift in (0, _HALF))
        return upper + (lower >> _HALF), lower & (1 << _HALF) - 1
    # Digits of 16 bits cannot overflow in any window that fits in memory.
    return None, sum(summed(DigitSum(n, 16)).astype(object) << n for n in range(0, 64, 16))  # type: ignore[return-value]


def _joined(upper: Array, lower: Array) -> Array:
    """In a dtype that holds them all. `lower` may have carried."""
    upper, lower = upper + (lower >> _HALF), lower & (1 << _HALF) - 1
    lowest, highest = upper.min(initial=0), upper.max(initial=0)
    if lowest >= -(2**31) and highest < (2**31 if lowest < 0 else 2**32):
        return (upper << _HALF | lower).view(np.int64 if lowest < 0 else np.uint64)
    return upper.astype(object) << _HALF | lower


def _divisors(x: Array, geometry: Geometry, r: Reduction, pool: Pool) -> Any:
    mean = r.operation
    assert isinstance(mean, Mean)
    if mean.divisor:
        return mean.divisor
    if not r.missing.has_gaps:
        if r.by_area:
            return geometry.weight(by_area=True)
        return geometry.window_size if mean.includes_padding else geometry.divisors()
    present = _of_present(x, geometry, r, pool, Count())
    if mean.includes_padding:
        return geometry.window_size - (geometry.divisors() - present).astype(object)
    return present


def _rounded_quotient(sums: Array, divisors: Array) -> tuple[Array, Array]:
    if object in (sums.dtype, divisors.dtype):
        sums, divisors = sums.astype(object), divisors.astype(object)
    floor = sums // divisors
    twice_rest = 2 * (sums - floor * divisors)
    goes_up = (twice_rest > divisors) | ((twice_rest == divisors) & (floor & 1 == 1))
    return floor + goes_up, goes_up


def _rounded_sums(x: Array, geometry: Geometry, r: Reduction, pool: Pool) -> tuple[Array, Array]:
    """The results, and where they were rounded up."""
    upper, lower = _sums(x, geometry, r, pool)
    if explaining() or not lower.size:
        return lower, np.array(False)
    if type(r.operation) is Sum:
        return lower if upper is None else _joined(upper, lower), np.array(False)
    divisors = np.maximum(np.atleast_1d(_divisors(x, geometry, r, pool)), 1)
    most = 2**62 if upper is None else 2**31
    divisors = divisors.astype(np.int64 if divisors.max() < most else object)
    if upper is None:
        return _rounded_quotient(lower, divisors)
    if divisors.dtype == object:
        return _rounded_quotient(_joined(upper, lower), divisors)
    whole, rest = np.divmod(upper, divisors)  # long division, since the sums may not fit
    rounded, went_up = _rounded_quotient(rest << _HALF | lower, divisors)
    return _joined(whole, rounded), went_up


def _rounded_others(x: Array, geometry: Geometry, r: Reduction, pool: Pool) -> tuple[Array, Array]:
    """As `_rounded_sums`, for floats, and for quantiles and variances."""

    def pooled(dtype: np.dtype[Any], fill: int = 0, beside: Any = (0, 0)) -> Array:
        wide = r._replace(sink=dtype.name, dtype=dtype, fill=fill, beside_fill=tuple(beside))
        return split_mask(pool(x, geometry, wide._replace(is_bounded=True)))[0]

    if isinstance(r.operation, Quantile) and not is_float(r.source):
        # The kernels round these, and move them off `nodata` to its neighbours in the result.
        beside = (int(from_bits(bits, r.dtype).astype(np.int64)) for bits in r.beside_fill)
        return pooled(native(x.dtype), r.nodata, beside), np.array(False)
    exact = pooled(np.dtype("float64"))
    return (rounded := np.rint(exact)), rounded > exact


def _fill(x: Array, geometry: Geometry, r: Reduction, result: Array, pool: Pool) -> Array:
    """Return which windows are missing."""
    check_fits(geometry.out_shape, 8)
    is_sum = isinstance(r.operation, (Sum, Mean)) and not is_float(r.source)
    with np.errstate(invalid="ignore"):
        values, went_up = (_rounded_sums if is_sum else _rounded_others)(x, geometry, r, pool)
    is_missing = np.array(False)
    if explaining():
        return is_missing
    if any(r.missing):
        is_missing = pool(x, geometry, r.counting()) < max(r.least, 1)
        values[is_missing] = 0
    if r.is_mute and is_missing.any():
        raise ValueError(
            f"dtype {r.dtype} cannot hold the NaN of a window with too few elements for "
            "min_count, or none; give nodata"
        )
    floor, ceiling = limits(r.sink)
    for extreme in (values.min(initial=0), values.max(initial=0)):
        if not floor <= np.asarray(extreme).item() <= ceiling:
            raise ValueError(
                f"dtype {r.dtype} cannot hold the result {extreme}; pass a wider dtype"
            )
    result[...] = values
    fill, below, above = (from_bits(bits, r.dtype) for bits in (r.fill, *r.beside_fill))
    if r.avoids_nodata:
        np.copyto(result, np.where(went_up, below, above), where=result == fill)
    np.copyto(result, fill, where=is_missing)
    return is_missing


def reduce_exactly(x: Array, geometry: Geometry, r: Reduction, out: Any, pool: Pool) -> Array:
    report(f"{r.dtype} may be too narrow, so wider sums are made and checked, a slab at a time")
    result = allocate_like(x, geometry.out_shape, r.dtype)  # not `out`, which a refusal must spare
    mask = allocate_like(x, result.shape, bool) if is_masked(x) else None
    for source, target, part in slabs_of(x, geometry):
        is_missing = _fill(x[source], part, r, result[target], pool)
        if mask is not None:
            mask[target] = is_missing
    if out is not None and not explaining():
        np.asarray(out)[...] = result
    return with_mask(result, mask, out, x)
