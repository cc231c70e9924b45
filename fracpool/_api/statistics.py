"""Counts, variances, quantiles and modes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy import ndarray

from .._check import reduction
from .._check.options import PoolingConvention
from .._containers.xarray import is_named, pool_by_name
from .._types import keeps_laziness
from .regular import avg_pool
from .windows import pool_windows

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from .._types import (
        Array,
        Boundary,
        ByName,
        Convention,
        Padding,
        Sizes,
    )


@keeps_laziness
def count_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    out: Array | None = None,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Count the elements of each window that are not missing.

    Parameters
    ----------
    x, skip_nan, nodata, out
        As in `max_pool`.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.

    Returns
    -------
    ndarray
        Of int64, and without a mask.

    Examples
    --------
    >>> fp.count_pool([1.0, np.nan, 3.0, 4.0], 2, skip_nan=True)
    array([1, 2])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(count_pool, locals(), avg_pool, "count")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.count, skip_nan, nodata
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def var_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    ddof: int = 0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take the variance of each window. It keeps its accuracy however far the data lie from 0.

    Parameters
    ----------
    x, skip_nan, nodata, min_count, out
        As in `max_pool`.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.
    ddof : int, optional
        The divisor is the count less this. A window with no more elements is missing.
    dtype : dtype, optional
        The result's dtype. An integer one rounds half to even, or gives a ValueError if it
        cannot hold a result.

    Returns
    -------
    ndarray
        By default in the dtype of a float `x`, and otherwise float64.

    Examples
    --------
    >>> fp.var_pool(np.float32([101325, 101326, 101327, 101328]), 4)
    array([1.25], dtype=float32)
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(var_pool, locals(), avg_pool, "variance")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.variance, False, ddof, dtype, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def std_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    ddof: int = 0,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take the standard deviation of each window: the root of `var_pool`, with its arguments.

    Examples
    --------
    >>> fp.std_pool([1, 3, 7, 7], 2, 1)
    array([1., 2., 0.])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(std_pool, locals(), avg_pool, "standard_deviation")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.variance, True, ddof, dtype, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def median_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take the median of each window. Of an even count, that is the mean of the middle two.

    Parameters
    ----------
    x, skip_nan, nodata, min_count, out
        As in `max_pool`.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.
    dtype : dtype, optional
        The result's dtype. An integer one rounds half to even, or gives a ValueError if it
        cannot hold a result.

    Returns
    -------
    ndarray
        By default in the dtype of a float `x`, and otherwise float64.

    Examples
    --------
    >>> fp.median_pool([1, 90, 3, 4], 3, 1, "SAME", boundary="nearest", dtype=int)
    array([1, 3, 4, 4])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(median_pool, locals(), avg_pool, "median")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.quantile, 0.5, "linear", dtype, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def quantile_pool(
    x: Any,
    q: float | Sequence[float] | Array,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    method: str = "linear",
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take a quantile of each window, as `numpy.quantile` does.

    Parameters
    ----------
    x, skip_nan, nodata, min_count, out
        As in `max_pool`.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.
    q : float or sequence of float
        From 0 to 1. A sequence adds a leading axis, or by name a dimension "quantile".
    method : str, optional
        Between two elements, "linear" and "midpoint" interpolate, and "lower", "higher"
        and "nearest" pick one.
    dtype : dtype, optional
        The result's dtype. An integer one rounds half to even, or gives a ValueError if it
        cannot hold a result.

    Returns
    -------
    ndarray
        By default in the dtype of `x`, but float64 if integers are interpolated.

    Examples
    --------
    >>> fp.quantile_pool([40, 10, 30, 20], 0.25, 4)
    array([17.5])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(quantile_pool, locals(), avg_pool, "quantile")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = (
        reduction.quantile,
        reduction.quantiles(q),
        method,
        dtype,
        skip_nan,
        nodata,
        min_count,
    )
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def mode_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    ties: str = "smallest",
    out: Array | None = None,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take the commonest value of each window.

    Parameters
    ----------
    x, skip_nan, nodata, min_count, out
        As in `max_pool`.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.
    ties : str, optional
        Of equally common values, take the "smallest", as SciPy does, or the "first" to
        reach that count in row-major order, as GDAL does.

    Returns
    -------
    ndarray
        In the dtype of `x`.

    Examples
    --------
    >>> fp.mode_pool([3, 5, 5, 3], 4), fp.mode_pool([3, 5, 5, 3], 4, ties="first")
    (array([3]), array([5]))
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(mode_pool, locals(), avg_pool, "mode")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.mode, ties, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)
