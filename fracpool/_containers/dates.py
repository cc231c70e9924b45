"""Pool dates and durations as whole ticks, for which a float is too short."""

import datetime
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .._check.foreign import is_a

NOT_A_TIME = -(2**63)


def _is_calendar_date(value: Any) -> bool:
    return is_a(value, "cftime", "datetime") or isinstance(value, datetime.date)


def as_times(variable: xr.Variable) -> tuple[Any, Callable[[Any], Any]] | None:
    """Its values in one of NumPy's dtypes of time, and the way back. None if it holds no times."""
    dtype = variable.dtype
    if isinstance(dtype, pd.DatetimeTZDtype):
        universal = pd.DatetimeIndex(variable.data).tz_convert(None).to_numpy()
        return universal, lambda times: pd.DatetimeIndex(times, tz="UTC").tz_convert(dtype.tz)
    if dtype.kind in "mM":
        return variable.data, lambda times: times
    if dtype != np.dtype(object):
        return None
    dates = variable.to_numpy()
    known = dates[is_known := pd.notna(dates)]
    if not (known.size and all(map(_is_calendar_date, known))):
        return None
    since = np.full(dates.shape, "NaT", "m8[us]")
    since[is_known] = known - known[0]
    restore = np.frompyfunc(lambda gap: None if gap is None else known[0] + gap, 1, 1)
    return since, restore


def rounded_down(average: Callable[[Any], Any], ticks: Any) -> Any:
    """An `average` of int64 ticks, rounded as xarray rounds if they are in memory."""
    if not isinstance(ticks, np.ndarray) or not (known := ticks[ticks != NOT_A_TIME]).size:
        return average(ticks)
    first, last = int(known.min()), int(known.max())
    # The kernels round to the nearest, so give them fractions of a tick to round.
    origin, scale = (first + last) // 2, min(2**61 // (last - first + 1), 2**20) or 1
    means = average(np.where(ticks == NOT_A_TIME, ticks, (ticks - origin) * scale))
    return np.where(means == NOT_A_TIME, means, (means + min(scale // 4, 2)) // scale + origin)
