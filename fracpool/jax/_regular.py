"""Pooling over evenly spaced windows."""

from typing import Any

import jax
from jax.typing import ArrayLike, DTypeLike

from .. import Divisor, PoolingConvention
from .._bridge.spec import PoolSpec
from .._check.values import flag, integer, member
from .._types import Boundary, Convention, DivisorLike, Padding, Sizes
from ._layout import as_array
from ._pooling import Options, extremes, missing_options, totals
from ._windows import explicit_windows


def _divisor_option(divisor: Any) -> Options:
    if not isinstance(divisor, (str, Divisor)):
        return (("divisor", integer("divisor", divisor)),)
    rule = member("divisor", Divisor, divisor)
    return () if rule is Divisor.EXCLUDE_PADDING else (("divisor", rule.name),)


def max_pool(
    x: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    return_indices: bool = False,
    axis: Sizes | None = None,
    boundary: Boundary = None,
    min_count: int = 1,
    cval: float = 0,
) -> Any:
    """Take the largest value in each window, as `fracpool.max_pool` does."""
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    indices = flag("return_indices", return_indices)
    windows, packing, array = explicit_windows(as_array(x), window, cval, indices)
    pool = PoolSpec("max", windows, packing.data_format)
    return extremes(pool, packing, array, (), missing_options(skip_nan, nodata, min_count), indices)


def min_pool(
    x: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    return_indices: bool = False,
    axis: Sizes | None = None,
    boundary: Boundary = None,
    min_count: int = 1,
    cval: float = 0,
) -> Any:
    """Take the smallest value in each window, as `fracpool.min_pool` does."""
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    indices = flag("return_indices", return_indices)
    windows, packing, array = explicit_windows(as_array(x), window, cval, indices)
    pool = PoolSpec("min", windows, packing.data_format)
    return extremes(pool, packing, array, (), missing_options(skip_nan, nodata, min_count), indices)


def avg_pool(
    x: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    divisor: DivisorLike = Divisor.EXCLUDE_PADDING,
    dtype: DTypeLike | None = None,
    axis: Sizes | None = None,
    boundary: Boundary = None,
    min_count: int = 1,
    cval: float = 0,
) -> jax.Array:
    """Average each window, as `fracpool.avg_pool` does."""
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    windows, packing, array = explicit_windows(as_array(x), window, cval)
    pool = PoolSpec("avg", windows, packing.data_format, _divisor_option(divisor))
    return totals(pool, packing, array, (), missing_options(skip_nan, nodata, min_count), dtype)


def sum_pool(
    x: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    dtype: DTypeLike | None = None,
    axis: Sizes | None = None,
    boundary: Boundary = None,
    min_count: int = 1,
    cval: float = 0,
) -> jax.Array:
    """Add up each window, as `fracpool.sum_pool` does."""
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    windows, packing, array = explicit_windows(as_array(x), window, cval)
    pool = PoolSpec("sum", windows, packing.data_format)
    return totals(pool, packing, array, (), missing_options(skip_nan, nodata, min_count), dtype)
