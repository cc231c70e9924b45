"""From the arguments that say what to compute to a `Reduction`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._model.operations import (
    Max,
    Mean,
    MeanGradient,
    Min,
    Norm,
    Operation,
    Reduction,
    Sum,
    native,
)
from ..kernels.reduce.elements import decoded, is_float, limits
from ..kernels.reduce.reducer import Missing
from .options import Divisor
from .values import flag, integer, is_sequence, member, real, shown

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


def _as_element(nodata: float, dtype: np.dtype[Any], whose: str) -> Any:
    """`nodata` as an array of `dtype` would hold it."""
    if is_float(_name_of(dtype)):
        with np.errstate(over="ignore"):
            element = np.array(float(nodata)).astype(dtype)
        if math.isinf(float(element)) == math.isinf(nodata):
            return element
    else:
        lowest, highest = limits(_name_of(dtype))
        if lowest <= nodata <= highest and nodata == int(nodata):
            return np.array(int(nodata), dtype)
    raise ValueError(f"nodata {shown(nodata)} is not a value that {whose}, {dtype}, can hold")


def _with_missing(r: Reduction, x: np.dtype[Any], skip_nan: Any, nodata: Any) -> Reduction:
    skips_nan = flag("skip_nan", skip_nan) and is_float(r.source)
    if nodata is not None:
        is_scalar = isinstance(nodata, np.generic) or type(nodata) is np.ndarray
        exact = nodata.item() if is_scalar else nodata
        number = real("nodata", int(exact) if isinstance(exact, bool) else exact)
        if math.isnan(number):
            skips_nan, nodata = is_float(r.source), None
        else:
            nodata = exact if isinstance(exact, int) else number
    if nodata is None:
        fill = _bits(math.nan, r.dtype) if skips_nan and is_float(r.sink) else 0
        return r._replace(missing=Missing(nan=skips_nan), fill=fill)
    return r._replace(
        missing=Missing(nan=skips_nan, nodata=True),
        nodata=_bits(_as_element(nodata, native(x), "the dtype of x"), decoded(r.source)),
        fill=_bits(_as_element(nodata, r.dtype, "the result's dtype"), r.dtype),
    )


def reduction(
    operation: Operation,
    x: np.dtype[Any],
    dtype: Any = None,
    skip_nan: Any = False,
    nodata: Any = None,
) -> Reduction:
    """An operation on elements of dtype `x`, with the result in `dtype` if that is given."""
    source = dtype_name(operation.operand, x)
    result = operation.result_dtype(x) if dtype is None else requested_dtype("dtype", dtype)
    if is_sequence(nodata):
        raise TypeError(f"nodata must be one number, got {shown(nodata)}")
    r = Reduction(operation, source, _name_of(result), result, not x.isnative)
    return _with_missing(r, x, skip_nan, nodata)


def _divided(kind: type[Mean], divisor: Any) -> Mean:
    if isinstance(divisor, (Divisor, str)):
        return kind(includes_padding=member("divisor", Divisor, divisor) is Divisor.INCLUDE_PADDING)
    return kind(integer("divisor", divisor, 1, 2**63))


# One for each public operation. They take the dtype of its array, and then its own arguments.


def maximum(x: np.dtype[Any], skip_nan: Any = False, nodata: Any = None) -> Reduction:
    return reduction(Max(), x, None, skip_nan, nodata)


def minimum(x: np.dtype[Any], skip_nan: Any = False, nodata: Any = None) -> Reduction:
    return reduction(Min(), x, None, skip_nan, nodata)


def total(
    x: np.dtype[Any], dtype: Any = None, skip_nan: Any = False, nodata: Any = None
) -> Reduction:
    return reduction(Sum(), x, dtype, skip_nan, nodata)


def mean(
    x: np.dtype[Any],
    divisor: Any = Divisor.EXCLUDE_PADDING,
    dtype: Any = None,
    skip_nan: Any = False,
    nodata: Any = None,
) -> Reduction:
    return reduction(_divided(Mean, divisor), x, dtype, skip_nan, nodata)


def mean_gradient(grad: np.dtype[Any], divisor: Any = Divisor.EXCLUDE_PADDING) -> Reduction:
    return reduction(_divided(MeanGradient, divisor), grad)


def norm(x: np.dtype[Any], p: Any) -> Reduction:
    exponent = real("p", p)
    if not exponent > 0:
        raise ValueError(f"p must be positive, got {shown(p)}")
    return reduction(Norm(exponent), x)
