"""Results in an integer dtype that might not hold them.

The kernels take an integer result only where the dtypes alone prove it exact.
The rest is done here, from wider results, and refused if it would wrap round.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._check.masks import Array
from .._check.memory import check_fits
from .._model.geometry import CellEdges, Geometry, Shape
from .._model.operations import (
    FLOAT64_EXACT,
    Adding,
    Count,
    DigitSum,
    Mean,
    Operation,
    Quantile,
    Reduction,
    Sum,
    from_bits,
    native,
)
from .._model.regions import Region, split
from .._run.program import Arrays, ByRegions, InPython, Program
from ..kernels.cuts import cuts
from ..kernels.reduce.elements import is_float, limits
from .direct import Layouts, empty_program, pool_part
from .passes import plan_passes

_HALF = 32
_pool = functools.partial(pool_part, plan_passes)


def _of_present(x: Array, geometry: Geometry, r: Reduction, what: Operation) -> Array:
    """Sums or counts as int64, with 0 for a window that has nothing."""
    wide = r.counting()._replace(operation=what, is_bounded=True, by_area=r.by_area)
    return _pool(x, geometry, wide)


def _sums(x: Array, geometry: Geometry, r: Reduction) -> tuple[Array | None, Array]:
    """Their upper and lower halves. Or else None, and the sums as int64 or Python integers."""
    data, weight = np.asarray(x), geometry.weight(r.by_area)
    most = (FLOAT64_EXACT if r.by_area else 2**62) // max(weight, 1)  # that a term may be
    summed = functools.partial(_of_present, x, geometry, r)
    cval: Any = from_bits(r.cval, native(x.dtype))[()]
    if (
        1 << 8 * x.itemsize < most
        or max(-int(data.min(initial=cval)), int(data.max(initial=cval))) < most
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


def _divisors(x: Array, geometry: Geometry, r: Reduction) -> Any:
    mean = r.operation
    assert isinstance(mean, Mean)
    size = r.footprint.taps if r.footprint else geometry.window_size
    if mean.divisor or (mean.includes_padding and not r.missing.has_gaps):
        return mean.divisor or size
    if r.by_area and not r.missing.has_gaps:
        return geometry.weight(by_area=True)
    real = r.footprint.real_taps(geometry) if r.footprint else geometry.divisors()
    present = _of_present(x, geometry, r, Count()) if r.missing.has_gaps else real
    return size - (real - present).astype(object) if mean.includes_padding else present


def _rounded_quotient(sums: Array, divisors: Array) -> tuple[Array, Array]:
    if object in (sums.dtype, divisors.dtype):
        sums, divisors = sums.astype(object), divisors.astype(object)
    floor = sums // divisors
    twice_rest = 2 * (sums - floor * divisors)
    goes_up = (twice_rest > divisors) | ((twice_rest == divisors) & (floor & 1 == 1))
    return floor + goes_up, goes_up


def _rounded_sums(x: Array, geometry: Geometry, r: Reduction) -> tuple[Array, Array]:
    """The results, and where they were rounded up."""
    upper, lower = _sums(x, geometry, r)
    if type(r.operation) is Sum:
        return lower if upper is None else _joined(upper, lower), np.array(False)
    divisors = np.maximum(np.atleast_1d(_divisors(x, geometry, r)), 1)
    most = 2**62 if upper is None else 2**31
    divisors = divisors.astype(np.int64 if divisors.max() < most else object)
    if upper is None:
        return _rounded_quotient(lower, divisors)
    if divisors.dtype == object:
        return _rounded_quotient(_joined(upper, lower), divisors)
    whole, rest = np.divmod(upper, divisors)  # long division, since the sums may not fit
    rounded, went_up = _rounded_quotient(rest << _HALF | lower, divisors)
    return _joined(whole, rounded), went_up


def _rounded_others(x: Array, geometry: Geometry, r: Reduction) -> tuple[Array, Array]:
    """As `_rounded_sums`, for floats, and for quantiles and variances."""

    def pooled(dtype: np.dtype[Any], fill: int = 0, beside: Any = (0, 0)) -> Array:
        return _pool(x, geometry, r.giving(dtype)._replace(fill=fill, beside_fill=tuple(beside)))

    if isinstance(r.operation, Quantile) and not is_float(r.source):
        # The kernels round these, and move them off `nodata` to its neighbours in the result.
        beside = (int(from_bits(bits, r.dtype).astype(np.int64)) for bits in r.beside_fill)
        return pooled(native(x.dtype), r.nodata, beside), np.array(False)
    exact = pooled(np.dtype("float64"))
    return (rounded := np.rint(exact)), rounded > exact


def _fill(r: Reduction, arrays: Arrays, region: Region) -> None:
    x = arrays.masked_x[region.inputs]
    geometry = region.geometry
    result = arrays.result[region.outputs]
    check_fits(geometry.out_shape, 8)
    is_sum = isinstance(r.operation, Adding) and not is_float(r.source)
    with np.errstate(invalid="ignore"):
        values, went_up = (_rounded_sums if is_sum else _rounded_others)(x, geometry, r)
    is_missing = np.array(False)
    if any(r.missing):
        is_missing = _pool(x, geometry, r.counting()) < r.fewest_present
        values[is_missing], arrays.second[region.outputs] = 0, is_missing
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


def _refuse_missing(arrays: Arrays) -> None:
    if arrays.second.any():
        raise ValueError(
            f"dtype {arrays.result.dtype} cannot hold the NaN of a window with too few elements "
            "for min_count, or none; give nodata"
        )


def plan_exactly(geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts) -> Program:
    def regions(cells: CellEdges) -> Iterator[Region]:
        return split(geometry.with_edges(cells), program.result.order, cuts.region_elements)

    program = empty_program(geometry, r, strides, layouts)
    note = f"{r.dtype} may be too narrow, so wider sums are made and checked, a region at a time"
    program.steps = [ByRegions(regions, functools.partial(_fill, r), note)]
    program.fills_out = False  # a refusal spares it
    if any(r.missing):
        program.temporaries = [("second", program.result.of_bools())]
        if r.cannot_mark_missing:
            program.steps = [*program.steps, InPython(_refuse_missing)]
    return program
