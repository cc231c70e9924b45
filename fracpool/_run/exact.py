"""Results in an integer dtype that might not hold them.

The kernels take an integer result only where the dtypes alone prove it exact.
The rest is done here, from wider results, and refused if it would wrap round.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._check.memory import check_fits
from .._check.reduction import total
from .._containers.masks import Array, is_masked, split_mask
from .._model.geometry import Geometry
from .._model.operations import Mean, Quantile, Reduction, Sum, native
from .._plan.arithmetic import FLOAT64_EXACT
from ..kernels.reduce.elements import decoded, is_float, limits
from .prepared import explaining, report
from .results import with_mask
from .scarce import Pool, from_bits
from .slabs import allocate_like, slabs_of

Sums = Callable[[Array], Array]


def _absent(x: Array, r: Reduction) -> Array | None:
    data, absent = split_mask(x)
    if r.missing.nodata:
        equal = data == from_bits(r.nodata, np.dtype(decoded(r.source)))
        absent = equal if absent is None else absent | equal
    return absent


def _sums(pool: Pool, geometry: Geometry, by_area: bool, x: Array) -> Array:
    """Window sums as int64, or as Python integers if nothing less will do."""

    def summed(part: Array) -> Array:
        r = total(part.dtype, "int64")._replace(is_bounded=True, by_area=by_area)
        return pool(part, geometry, r)

    is_narrow = x.itemsize <= 4 and geometry.weight(by_area) < 2**19
    largest = 0 if is_narrow else max(-int(x.min(initial=0)), int(x.max(initial=0)))
    if largest * geometry.weight(by_area) < (FLOAT64_EXACT if by_area else 2**62):
        return summed(x)
    wide = x.astype(np.uint64 if x.dtype.kind == "u" else np.int64)
    # Digits of 16 bits cannot overflow in any window that fits in memory.
    digits = ((wide >> shift) & 0xFFFF if shift < 48 else wide >> 48 for shift in (0, 16, 32, 48))
    parts = (summed(digit.astype(np.int32)).astype(object) for digit in digits)
    return sum(part << (16 * place) for place, part in enumerate(parts))  # type: ignore[return-value]


def _divisors(sums: Sums, geometry: Geometry, r: Reduction, absent: Array | None) -> Any:
    mean = r.operation
    assert isinstance(mean, Mean)
    if mean.divisor:
        return mean.divisor
    if mean.includes_padding:
        size = geometry.window_size
        return size if absent is None else size - sums(absent).astype(object)
    if absent is not None:
        return sums(~absent)
    return geometry.weight(by_area=True) if r.by_area else geometry.divisors()


def _rounded_quotient(sums: Array, divisors: Any) -> tuple[Array, Array]:
    divisors = np.asarray(divisors, object if np.max(divisors) >= 2**62 else np.int64)
    if object in (sums.dtype, divisors.dtype):
        sums, divisors = sums.astype(object), divisors.astype(object)
    floor = sums // divisors
    twice_rest = 2 * (sums - floor * divisors)
    goes_up = (twice_rest > divisors) | ((twice_rest == divisors) & (floor & 1 == 1))
    return floor + goes_up, goes_up


def _mean_of_halves(sums: Sums, x: Array, divisors: Array) -> tuple[Array, Array]:
    """Long division, for 64-bit integers whose sums may not fit though their means do."""
    upper = sums((x >> 32).astype(f"{x.dtype.kind}4"))
    lower = sums(x.astype(np.uint32))
    whole, rest = np.divmod(upper, divisors)
    rounded, went_up = _rounded_quotient((rest << 32) + lower, divisors)
    return ((whole << 32) + rounded).view(native(x.dtype)), went_up


def _rounded_sums(x: Array, geometry: Geometry, r: Reduction, pool: Pool) -> tuple[Array, Array]:
    """The results, and where they were rounded up."""
    data, absent = split_mask(x)[0], _absent(x, r)
    sums = functools.partial(_sums, pool, geometry, r.by_area)
    data = data if absent is None else np.where(absent, data.dtype.type(0), data)
    if (
        r.operation == Mean()
        and data.dtype.name.endswith("int64")
        and geometry.weight(r.by_area) < 2**19
    ):
        divisors = np.maximum(np.asarray(_divisors(sums, geometry, r, absent)), 1)
        return _mean_of_halves(sums, data, divisors.astype(np.int64))
    totals = sums(data)
    if explaining() or not totals.size or type(r.operation) is Sum:
        return totals, np.array(False)
    return _rounded_quotient(
        totals, np.maximum(np.asarray(_divisors(sums, geometry, r, absent)), 1)
    )


def _rounded_others(x: Array, geometry: Geometry, r: Reduction, pool: Pool) -> tuple[Array, Array]:
    """As `_rounded_sums`, for floats, and for quantiles and variances."""

    def pooled(dtype: np.dtype[Any]) -> Array:
        wide = r._replace(sink=dtype.name, dtype=dtype, fill=0, beside_fill=(0, 0))
        return split_mask(pool(x, geometry, wide._replace(is_bounded=True)))[0]

    exact = pooled(np.dtype("float64"))
    is_whole = isinstance(r.operation, Quantile) and r.operation.method != "linear"
    rounded = pooled(native(x.dtype)) if is_whole and not is_float(r.source) else np.rint(exact)
    return rounded, rounded > exact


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
    if r.missing.nodata and r.operation.averages:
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
