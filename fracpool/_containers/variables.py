"""Pool the values of one xarray variable, with their fill value and their unit."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .._check.foreign import is_a, unwrapped
from .._check.options import Divisor
from .._check.values import flag, member
from .attributes import (
    Kind,
    Metadata,
    declared_fills,
    described,
    held,
    is_among,
    with_cell_method,
    with_fill,
    without,
)
from .dates import NOT_A_TIME, as_times, rounded_down
from .named import NamedOptions

Options = Mapping[str, Any]
# Takes an array and any options to change. Gives the values, and then any indices.
Pool = Callable[..., list[Any]]

# By their names in CF's cell methods, which has none for the last three.
_KINDS = {
    "maximum": Kind.ELEMENT,
    "minimum": Kind.ELEMENT,
    "mode": Kind.ELEMENT,
    "mean": Kind.AVERAGE,
    "median": Kind.AVERAGE,
    "sum": Kind.TOTAL,
    "standard_deviation": Kind.DEVIATION,
    "variance": Kind.VARIANCE,
    "quantile": Kind.AVERAGE,
    "norm": Kind.TOTAL,
    "count": Kind.COUNT,
}


def _kind(statistic: str, options: Options) -> Kind:
    divisor = options.get("divisor", Divisor.EXCLUDE_PADDING)
    is_number = not isinstance(divisor, (str, Divisor))
    if is_number or member("divisor", Divisor, divisor) is Divisor.INCLUDE_PADDING:
        return Kind.TOTAL
    if str(options.get("method")) in ("lower", "higher", "nearest") and options["dtype"] is None:
        return Kind.ELEMENT
    return _KINDS[statistic]


def _pooled_times(
    pool: Pool, variable: xr.Variable, times: Any, statistic: str, options: Options
) -> list[Any]:
    """NaT plays the part of NaN. A number as `nodata`, and `dtype`, are for other variables."""
    kind, are_durations = _kind(statistic, options), variable.dtype.kind == "m"
    if statistic in ("variance", "norm") or (kind is Kind.TOTAL and not are_durations):
        what = "divisor" if statistic == "mean" else statistic
        raise TypeError(f"a {what} has no meaning for times of dtype {variable.dtype}")
    ticks, nodata = times.astype(np.int64), options["nodata"]
    is_nan = ticks == NOT_A_TIME
    if is_time := isinstance(nodata, (np.datetime64, np.timedelta64)):
        ticks = np.where(times == nodata, NOT_A_TIME, ticks)
    skips_nan = flag("skip_nan", options["skip_nan"])
    exact = {"nodata": NOT_A_TIME} | ({"dtype": np.int64} if "dtype" in options else {})
    if kind is Kind.COUNT:
        return pool(ticks if skips_nan else np.where(is_nan, 0, ticks), **exact)
    if kind is Kind.AVERAGE and "constant" not in str(options.get("boundary")).lower():
        # That shifts the ticks, and would leave a constant behind.
        results = [rounded_down(lambda ticks: pool(ticks, **exact)[0], ticks)]
    else:
        results = pool(ticks, **exact)
    ticks, *indices = results
    if is_time and kind is not Kind.DEVIATION:
        ticks = np.where(ticks == NOT_A_TIME, nodata.astype(times.dtype).astype(np.int64), ticks)
    if not skips_nan and (not isinstance(is_nan, np.ndarray) or is_nan.any()):
        # The same call on NaN tells which windows NaT wins, and where.
        marks, *places = pool(np.where(is_nan, np.nan, 0), **dict.fromkeys(exact), min_count=1)
        ticks = np.where(np.isnan(marks), NOT_A_TIME, ticks)
        indices = [np.where(np.isnan(marks), *pair) for pair in zip(places, indices, strict=True)]
    unit = np.datetime_data(times.dtype)[0]
    return [ticks.astype(f"m8[{unit}]" if kind is Kind.DEVIATION else times.dtype), *indices]


def _as_unsigned(variable: xr.Variable) -> xr.Variable:
    """netCDF-3 has only signed integers, and an attribute to say that they are not meant."""
    if variable.dtype.kind != "i" or str(variable.attrs.get("_Unsigned")).lower() != "true":
        return variable
    signed, unsigned = variable.dtype, f"u{variable.dtype.itemsize}"
    attrs = {
        key: np.asarray(value).astype(unsigned)[()]
        if getattr(value, "dtype", "") is signed or key == "_FillValue"
        else value
        for key, value in without(variable.attrs, "_Unsigned").items()
    }
    encoding = without(variable.encoding, "dtype", "rasterio_dtype")
    return xr.Variable(variable.dims, variable.data.astype(unsigned), attrs, encoding)


def _pooled_numbers(
    pool: Pool, data: Any, attrs: Metadata, options: Options
) -> tuple[list[Any], Any]:
    """The results, and the value that is missing in them."""
    nodata, dtype = options["nodata"], options.get("dtype")
    if nodata is None and (fills := declared_fills(attrs, data.dtype)):
        # The kernels take one value, which the result too must be able to hold.
        nodata = next((f for f in fills if dtype is None or held(f, dtype) is not None), np.nan)
        if others := [fill for fill in fills if fill is not nodata and not np.isnan(fill)]:
            data = np.where(is_among(data, others), nodata, data)
        if any(map(np.isnan, fills)):
            return pool(data, nodata=nodata, skip_nan=True), nodata
    return pool(data, nodata=nodata), nodata


def _with_unit(values: Any, like: Any, kind: Kind) -> Any:
    unit = like.units
    if kind in (Kind.DEVIATION, Kind.VARIANCE):  # that of a difference, as for degrees Celsius
        zero = type(like)(0.0, unit)
        unit = (zero - zero).units ** (2 if kind is Kind.VARIANCE else 1)
    return type(like)(values, unit)


def _pooled(
    function: Callable[..., Any], statistic: str, named: NamedOptions, variable: xr.Variable
) -> list[xr.Variable]:
    options, dims = named.of(variable.dims), named.among(variable.dims)

    def pool(data: Any, **changes: Any) -> list[Any]:
        result = function(data, **options | changes)
        return list(result[: 1 + named.return_indices]) if isinstance(result, tuple) else [result]

    kind, data, nodata = _kind(statistic, options), None, None
    if found := as_times(variable):
        values, *indices = _pooled_times(pool, variable, found[0], statistic, options)
        values = values if kind in (Kind.COUNT, Kind.DEVIATION) else found[1](values)
    else:
        variable = _as_unsigned(variable)
        data = variable.data  # which may read a file
        (values, *indices), nodata = _pooled_numbers(pool, unwrapped(data), variable.attrs, options)

    # The file's dtype and scale would round or wrap any value that the input did not have.
    is_stored_alike = (
        kind is Kind.ELEMENT
        and options["min_count"] <= 1
        and all(named.windows(dim).shortest for dim in dims)
    )
    result = described(values, variable, kind, is_stored_alike)
    if nodata is not None:
        fill = None if kind is Kind.COUNT else held(nodata, result.dtype)
        result.attrs = with_fill(result.attrs, fill)
    is_standard = kind is _KINDS[statistic] and statistic not in ("quantile", "norm", "count")
    result.attrs = with_cell_method(result.attrs, dims, statistic if is_standard else "")
    if is_a(data, "pint", "Quantity") and kind is not Kind.COUNT:
        result.data = _with_unit(result.data, data, kind)
    mapping = {key: name for key, name in variable.encoding.items() if key == "grid_mapping"}
    return [result, *(xr.Variable(variable.dims, each, encoding=mapping) for each in indices)]


def pooled_variable(
    function: Callable[..., Any], statistic: str, named: NamedOptions, name: Hashable,
    variable: xr.Variable,
) -> list[xr.Variable]:  # fmt: skip
    """Its result, and then any indices."""
    try:
        return _pooled(function, statistic, named, variable)
    except (TypeError, ValueError) as error:
        whose = "x" if name is None else f"variable {name!r}"
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{error} ({whose} has dimensions {variable.dims})") from error
