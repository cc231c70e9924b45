"""From the arguments that say what to compute to a `Reduction`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._model.operations import (
    Count,
    Max,
    Mean,
    Min,
    Mode,
    Norm,
    Operation,
    Quantile,
    Reduction,
    Sum,
    Variance,
    native,
)
from ..kernels.reduce.elements import decoded, is_float, limits
from ..kernels.reduce.reducer import Missing
from .options import Divisor
from .values import choice, flag, integer, is_sequence, member, real, shown

MOST_QUANTILES = 1 << 12

Describe = Callable[..., Reduction]

_DTYPES = frozenset(
    ["bool", "float16", "bfloat16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


@functools.lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def dtype_name(name: str, dtype: np.dtype[Any]) -> str:
    if (known := _name_of(dtype)) not in _DTYPES:
        raise TypeError(
            f"{name} must hold bool, integers or floats of up to 64 bits, not {dtype}; "
            "convert it with astype"
        )
    return known


def requested_dtype(name: str, dtype: Any) -> np.dtype[Any]:
    try:
        requested = np.dtype(dtype)
    except Exception:  # NumPy raises four different kinds
        raise TypeError(f"{name} must name a NumPy dtype, got {shown(dtype)}") from None
    dtype_name(name, requested)
    return native(requested)


def _bits(value: Any, dtype: Any) -> int:
    raw = np.array(value, dtype)
    return int(raw.view(f"i{raw.itemsize}"))


def extreme_near(nodata: float, dtype: np.dtype[Any]) -> float:
    """The end of a float's range, if `nodata` is that to the seven digits of a GeoTIFF. Else 0."""
    if not is_float(_name_of(dtype)):
        return 0
    largest = float(np.nextafter(np.array(math.inf, dtype), np.array(0, dtype)))
    return math.copysign(largest, nodata) if abs(abs(nodata) / largest - 1) <= 1e-6 else 0


def as_element(nodata: float, dtype: np.dtype[Any], whose: str, name: str = "nodata") -> Any:
    """`nodata` as an array of `dtype` would hold it."""
    if is_float(_name_of(dtype)):
        with np.errstate(over="ignore"):
            element = np.array(float(nodata)).astype(dtype)
        if math.isinf(float(element)) == math.isinf(nodata):
            return element
        if name == "nodata" and (extreme := extreme_near(nodata, dtype)):
            return np.array(extreme, dtype)
    else:
        lowest, highest = limits(_name_of(dtype))
        if lowest <= nodata <= highest and nodata == int(nodata):
            return np.array(int(nodata), dtype)
    raise ValueError(f"{name} {shown(nodata)} is not a value that {whose}, {dtype}, can hold")


def _beside(value: Any) -> tuple[int, int]:
    """The bits of the values below and above. Where the dtype ends, both are the other one."""
    dtype, (lowest, highest) = value.dtype, limits(_name_of(value.dtype))
    with np.errstate(all="ignore"):
        below, above = (
            np.nextafter(value, np.array(end, dtype)) if math.isinf(end) else int(value) + step
            for step, end in ((-1, lowest), (1, highest))
        )
    below, above = above if value == lowest else below, below if value == highest else above
    return _bits(below, dtype), _bits(above, dtype)


def _number(name: str, value: Any) -> float:
    """An integer stays exact."""
    if is_sequence(value):
        raise TypeError(f"{name} must be one number, got {shown(value)}")
    exact = value.item() if isinstance(value, np.generic) or type(value) is np.ndarray else value
    number = real(name, int(exact) if isinstance(exact, bool) else exact)
    return exact if isinstance(exact, int) else number


def cval_of(cval: Any, x: np.dtype[Any]) -> Any:
    return as_element(_number("cval", cval), native(x), "the dtype of x", "cval")


def with_cval(r: Reduction, x: np.dtype[Any], cval: Any) -> Reduction:
    return r._replace(cval=_bits(cval_of(cval, x), native(x)))


def _with_min_count(r: Reduction, min_count: int) -> Reduction:
    fill = _bits(math.nan, r.dtype) if is_float(r.sink) and not r.missing.nodata else r.fill
    return r._replace(missing=r.missing._replace(few=True), min_count=min_count, fill=fill)


def _with_missing(r: Reduction, x: np.dtype[Any], skip_nan: Any, nodata: Any) -> Reduction:
    skips_nan = flag("skip_nan", skip_nan) and is_float(r.source)
    if nodata is not None:
        nodata = _number("nodata", nodata)
        if nodata != nodata:
            skips_nan, nodata = is_float(r.source), None
    if nodata is None:
        fill = _bits(math.nan, r.dtype) if skips_nan and is_float(r.sink) else 0
        return r._replace(missing=Missing(nan=skips_nan), fill=fill)
    fill = as_element(
        0 if isinstance(r.operation, Count) else nodata, r.dtype, "the result's dtype"
    )
    element = as_element(nodata, native(x), "the dtype of x")
    extreme = extreme_near(nodata, native(x))
    extreme, beside = extreme if extreme != float(element) else 0, _beside(fill)
    return r._replace(
        missing=Missing(skips_nan, True, extreme=extreme),
        nodata=_bits(element, decoded(r.source)),
        fill=_bits(fill, r.dtype),
        beside_fill=(beside[extreme < 0],) * 2 if extreme else beside,
    )


def reduction(
    operation: Operation,
    x: np.dtype[Any],
    dtype: Any = None,
    skip_nan: Any = False,
    nodata: Any = None,
    min_count: Any = 1,
    *,
    needs: int = 0,
) -> Reduction:
    """An operation on elements of dtype `x`, which has no result for fewer than it `needs`."""
    source = dtype_name("x", x)
    result = operation.result_dtype(x) if dtype is None else requested_dtype("dtype", dtype)
    r = Reduction(operation, source, _name_of(result), result, not x.isnative)
    r, least = _with_missing(r, x, skip_nan, nodata), integer("min_count", min_count, 0, 2**62)
    if not least and isinstance(operation, (Sum, Norm)):  # of nothing, these are 0
        return r._replace(missing=r.missing._replace(few=True))
    return _with_min_count(r, max(least, needs)) if needs or least > 1 else r


def _divided(divisor: Any) -> Mean:
    if isinstance(divisor, (Divisor, str)):
        return Mean(includes_padding=member("divisor", Divisor, divisor) is Divisor.INCLUDE_PADDING)
    return Mean(integer("divisor", divisor, 1, 2**63))


# One for each public operation. They take the dtype of its array, then its own arguments, and
# then any of `skip_nan`, `nodata` and `min_count`.


def maximum(x: np.dtype[Any], *missing: Any) -> Reduction:
    return reduction(Max(), x, None, *missing)


def minimum(x: np.dtype[Any], *missing: Any) -> Reduction:
    return reduction(Min(), x, None, *missing)


def indexed(x: np.dtype[Any], extreme: Describe, return_indices: Any, *missing: Any) -> Reduction:
    indices = "int64" if flag("return_indices", return_indices) else ""
    return extreme(x, *missing)._replace(indices=indices)


def total(x: np.dtype[Any], dtype: Any = None, *missing: Any) -> Reduction:
    return reduction(Sum(), x, dtype, *missing)


def mean(
    x: np.dtype[Any], divisor: Any = Divisor.EXCLUDE_PADDING, dtype: Any = None, *missing: Any
) -> Reduction:
    return reduction(_divided(divisor), x, dtype, *missing)


def plain_mean(x: np.dtype[Any], dtype: Any = None, *missing: Any) -> Reduction:
    return reduction(Mean(), x, dtype, *missing)


def area_mean(x: np.dtype[Any], dtype: Any = None, *missing: Any) -> Reduction:
    return plain_mean(x, dtype, *missing)._replace(by_area=True)


def norm(x: np.dtype[Any], p: Any, *missing: Any) -> Reduction:
    exponent = real("p", p)
    if not exponent > 0:
        raise ValueError(f"p must be positive, got {shown(p)}")
    return reduction(Norm(exponent), x, None, *missing)


def count(x: np.dtype[Any], *missing: Any) -> Reduction:
    return reduction(Count(), x, None, *missing)


def variance(x: np.dtype[Any], root: bool, ddof: Any, dtype: Any, *missing: Any) -> Reduction:
    lost = integer("ddof", ddof, 0, 2**61)
    return reduction(Variance(lost, root), x, dtype, *missing, needs=lost + 1)


def quantiles(q: Any) -> float | tuple[float, ...]:
    if not is_sequence(q):
        return real("q", q)
    if not 1 <= len(q) <= MOST_QUANTILES:
        raise ValueError(f"q must list between 1 and {MOST_QUANTILES} quantiles, got {shown(q)}")
    return tuple([real("q", each) for each in q])


def quantile(x: np.dtype[Any], q: Any, method: Any, dtype: Any, *missing: Any) -> Reduction:
    share = quantiles(q)
    if not all(0 <= each <= 1 for each in (share if isinstance(share, tuple) else [share])):
        raise ValueError(f"q must lie between 0 and 1, got {shown(q)}")
    name = choice("method", method, ("linear", "lower", "higher", "nearest", "midpoint"))
    is_median = share == 0.5 and name in ("linear", "midpoint")
    operation = Quantile(share, "median" if is_median else name)
    return reduction(operation, x, dtype, *missing, needs=1)


def mode(x: np.dtype[Any], ties: Any, *missing: Any) -> Reduction:
    operation = Mode(choice("ties", ties, ("smallest", "first")) == "first")
    return reduction(operation, x, None, *missing, needs=1)
