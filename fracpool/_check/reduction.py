"""What to compute in each window, and the dtype of the result."""

import enum
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..kernels.elements import decoded, is_float, limits
from ..kernels.reducer import Missing, Op
from .options import Divisor, Facade
from .values import flag, integer, is_sequence, member, real, shown

_DTYPES = frozenset(
    ["bool", "float16", "bfloat16", "float32", "float64"]
    + [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
)


class Care(enum.IntEnum):
    """Each run is as fast as its data allows: an alarm repeats it one step down this list."""

    HOPEFUL = 0  # no NaN in a maximum, and no sum that overflows
    GUARDED = 1  # any values, but a tie of +0.0 and -0.0 may go either way
    ORDERED = 2  # for one axis at a time, whose taps then meet in order


class Reduction(NamedTuple):
    op: Op
    source: str
    sink: str
    dtype: np.dtype[Any]  # the sink
    mean: bool = False
    divisor: int = 0  # if given, for every window
    includes_padding: bool = False
    norm: float = 0.0  # the exponent of an Lp norm
    missing: Missing = Missing()
    nodata: int = 0  # as bits
    fill: int = 0
    backward: bool = False  # the gradient of the sum or mean
    indices: str = ""  # the dtype of the winners' positions, if they are wanted
    values: bool = True
    care: Care = Care.HOPEFUL


@functools.lru_cache(maxsize=64)
def _name_of(dtype: np.dtype[Any]) -> str:
    return dtype.name


def dtype_name(name: str, dtype: np.dtype[Any]) -> str:
    if _name_of(dtype) not in _DTYPES:
        raise TypeError(
            f"{name} must hold bool, integers or floats of up to 64 bits, not {dtype}; "
            "convert it with astype"
        )
    return _name_of(dtype)


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def mean_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return native(dtype) if is_float(_name_of(dtype)) else np.dtype("float64")


def sum_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if is_float(_name_of(dtype)):
        return native(dtype)
    return np.dtype("uint64" if dtype.kind == "u" else "int64")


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


def _with_divisor(r: Reduction, divisor: Any) -> Reduction:
    if divisor is Facade.PADDED:  # the windows count it
        return r._replace(mean=True)
    if isinstance(divisor, (Divisor, str)):
        includes = member("divisor", Divisor, divisor) is Divisor.INCLUDE_PADDING
        return r._replace(mean=True, includes_padding=includes)
    return r._replace(mean=True, divisor=integer("divisor", divisor, 1, 2**63))


def reduction(
    kind: str,
    x: np.dtype[Any],
    parameter: Any = None,
    dtype: Any = None,
    skip_nan: Any = False,
    nodata: Any = None,
) -> Reduction:
    """Describe a "max", "min", "sum", "mean", "mean gradient" or "norm" of elements of dtype `x`.

    `parameter` is the divisor of a mean, or the exponent of a norm.
    """
    source = dtype_name("grad" if kind == "mean gradient" else "x", x)
    if dtype is not None:
        result = requested_dtype("dtype", dtype)
    else:
        result = {"max": native, "min": native, "sum": sum_dtype}.get(kind, mean_dtype)(x)
    r = Reduction(
        "max" if kind == "max" else "min" if kind == "min" else "sum",
        source,
        _name_of(result),
        result,
    )
    if kind.startswith("mean"):
        r = _with_divisor(r, parameter)._replace(backward=kind == "mean gradient")
    elif kind == "norm":
        p = real("p", parameter)
        if not p > 0:
            raise ValueError(f"p must be positive, got {shown(parameter)}")
        r = r._replace(op="max" if math.isinf(p) else "sum", norm=p)
    if is_sequence(nodata):
        raise TypeError(f"nodata must be one number, got {shown(nodata)}")
    return _with_missing(r, x, skip_nan, nodata)
