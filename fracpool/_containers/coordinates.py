"""Where windows lie: the coordinates of an xarray object, averaged over them."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .foreign import is_a

# Takes an array, the dimensions that it has, and options of the average.
Average = Callable[..., Any]

_NOT_A_TIME = -(2**63)
_MICROSECOND = datetime.timedelta(microseconds=1)


def _average_ticks(ticks: Any, dims: Any, average: Average) -> Any:
    """Whole units of time, which a float is too short for. Like xarray, it rounds down."""
    options = {"nodata": _NOT_A_TIME, "dtype": "int64"}
    if not isinstance(ticks, np.ndarray) or not (known := ticks[ticks != _NOT_A_TIME]).size:
        return average(ticks, dims, **options)
    first, last = int(known.min()), int(known.max())
    # The kernels round to the nearest, so give them fractions of a tick to round.
    origin, scale = (first + last) // 2, min(2**61 // (last - first + 1), 2**20) or 1
    means = average(
        np.where(ticks == _NOT_A_TIME, ticks, (ticks - origin) * scale), dims, **options
    )
    return np.where(means == _NOT_A_TIME, means, (means + min(scale // 4, 2)) // scale + origin)


def _is_calendar_date(value: Any) -> bool:
    return is_a(value, "cftime", "datetime") or isinstance(value, datetime.date)


def averaged_times(variable: xr.Variable, average: Average) -> Any:
    """The mean dates or durations, or None if it holds neither."""
    dtype, dims = variable.dtype, variable.dims
    if isinstance(dtype, pd.DatetimeTZDtype):
        universal = pd.DatetimeIndex(variable.data).tz_convert(None).to_numpy()
        means = averaged_times(xr.Variable(dims, universal), average)
        return pd.DatetimeIndex(means, tz="UTC").tz_convert(dtype.tz)
    if dtype.kind in "mM":
        return _average_ticks(variable.data.astype(np.int64), dims, average).astype(dtype)
    if dtype != np.dtype(object) or not variable.size:
        return None
    dates = variable.to_numpy()
    if not all(map(_is_calendar_date, dates.flat)):
        return None
    origin = dates.flat[0]
    ticks = _average_ticks(((dates - origin) // _MICROSECOND).astype(np.int64), dims, average)
    return np.frompyfunc(
        lambda tick: None if tick == _NOT_A_TIME else origin + tick * _MICROSECOND, 1, 1
    )(ticks)


def _averaged_numbers(variable: xr.Variable, average: Average) -> Any:
    numbers = variable.data
    dtype = numbers.dtype if numbers.dtype.kind == "f" else np.dtype(np.float64)
    means = average(numbers.astype(np.float64), variable.dims, skip_nan=True).astype(dtype)
    if isinstance(means, np.ndarray) and means.size and means.shape == numbers.shape:
        # xarray aligns by exact equality, so windows centred on the old grid must give that grid.
        noise = 4 * np.finfo(dtype).eps * np.fmax.reduce(abs(means), None)
        if (abs(means - numbers) <= noise).all():
            return numbers.astype(dtype)
    return means


def _middles(size: int, dim: Any, average: Average) -> Any:
    """The element in the middle of each window, or the nearest to one that holds only padding."""
    middles = average(np.arange(size, dtype=np.float64), (dim,), skip_nan=True)
    ends = np.where(np.arange(middles.size) < np.argmax(middles >= 0), 0, size)
    return (np.where(np.isnan(middles), ends, middles) + 1e-6).clip(0, size - 1).astype(np.intp)


def pooled_coordinate(variable: xr.Variable, dims: list[Any], average: Average) -> xr.Variable:
    """`dims` are those of its dimensions that are pooled."""
    if isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "biuf":
        data = _averaged_numbers(variable, average)
    elif (data := averaged_times(variable, average)) is None:  # labels have no average
        middles = {dim: _middles(variable.sizes[dim], dim, average) for dim in dims}
        return variable.to_base_variable().isel(middles)
    return xr.Variable(variable.dims, data, variable.attrs)
