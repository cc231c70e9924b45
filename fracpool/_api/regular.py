"""Extremes, averages, sums and norms."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
from numpy import ndarray

from .._check import reduction
from .._check.options import Divisor, PoolingConvention
from .._check.values import shape_of
from .._containers.xarray import is_named, pool_by_name
from .._model.geometry import Shape
from .._types import keeps_laziness, typed_like
from .windows import pool_windows, regular_pool

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike
    from typing_extensions import Unpack

    from .._types import (
        Array,
        Boundary,
        ByName,
        Convention,
        DivisorLike,
        Indices,
        Lazy,
        Padding,
        Sizes,
        WindowOptions,
    )


@overload
def max_pool(
    x: Lazy,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    **options: Unpack[WindowOptions],
) -> Lazy: ...
@overload
def max_pool(
    x: ArrayLike,
    ksize: Sizes | None = None,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: Literal[False] = False,
    **options: Unpack[WindowOptions],
) -> Array: ...
@overload
def max_pool(
    x: ArrayLike,
    ksize: Sizes | None = None,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: Literal[True],
    **options: Unpack[WindowOptions],
) -> tuple[Array, Indices]: ...
@overload
def max_pool(
    x: ArrayLike,
    ksize: Sizes | None = None,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    return_indices: bool,
    **options: Unpack[WindowOptions],
) -> Array | tuple[Array, Indices]: ...
def max_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    return_indices: bool = False,
    out: Array | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    min_count: int = 1,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take the largest value in each window. Padding never wins; NaN always does.

    Parameters
    ----------
    x : array_like
        Bool, integers or floats. A masked array or a Dask array gives one back.
    ksize : int, sequence of int or mapping, optional
        The window's size: one number, one per spatial axis, or one per axis of `x`,
        which may then pool over channels too. For an xarray object it may be a mapping
        from dimension names to sizes, which gives an xarray object back.
    strides : int or sequence of int, optional
        The distance between windows, given like `ksize`, which is the default.
    padding : str, int or sequence, optional
        "VALID", "SAME", "SAME_LOWER", one number, or a number or a (before, after)
        pair per axis.
    dilation : int or sequence of int, optional
        The distance between a window's taps, given like `ksize`.
    convention : PoolingConvention or str, optional
        ``FULL`` keeps a last window that does not fit.
    ceil_mode : bool, optional
        Keep that window only if it starts before the trailing padding.
    data_format : str, optional
        A letter per axis: N and C are left alone, and D, H and W are pooled. The
        default is "W", "HW", "NHWC" or "NDHWC" for 1, 2, 4 or 5 axes.
    skip_nan : bool, optional
        Leave NaN out. A window with nothing left gives NaN.
    nodata : number, optional
        Leave this value out. A window with nothing left gives it.
    return_indices : bool, optional
        Also return where the maxima lie.
    out : ndarray, optional
        Filled and returned. It has the result's shape and dtype, and does not overlap `x`.
    axis : int or sequence of int, optional
        The pooled axes of an array with any number of them, in place of `data_format`.
        Sizes and paddings are then one number, or one for each of these, in their order.
    boundary : str or sequence of str, optional
        What the padding holds, for all pooled axes or for each: "reflect", "mirror",
        "nearest", "wrap" or "constant", as in SciPy. With None it holds no value.
    min_count : int, optional
        A window with fewer elements than this is missing: NaN, `nodata` or masked.
        0 means 1, but lets a sum or a norm of nothing be 0.
    footprint : array_like of bool, optional
        In place of `ksize`: the window's taps, with an axis for each pooled axis. Its shape
        counts as `ksize` for the padding, and `strides` is 1 by default. It gives no indices.
    output_size : int or sequence of int, optional
        In place of `ksize`: the windows of `adaptive_avg_pool`.
    sequences : sequence of array_like, optional
        In place of `ksize`: the boundaries of cells on each pooled axis.
    cval : number, optional
        What a "constant" boundary holds.

    Returns
    -------
    maxima : ndarray
        In the dtype of `x`; its lowest value where a window holds only padding.
    indices : ndarray of int64
        If asked for: each winner's row-major position in its spatial plane, or -1.
        The first of equal maxima wins, and so does the last NaN.

    Examples
    --------
    >>> fp.max_pool([[1, 2, 3, 0], [5, 4, 1, 1]], 2, return_indices=True)
    (array([[5, 3]]), array([[4, 2]]))
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(max_pool, locals(), avg_pool, "maximum")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.indexed, reduction.maximum, return_indices, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@typed_like(max_pool)
def min_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    return_indices: bool = False,
    out: Array | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    min_count: int = 1,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take the smallest value in each window: the mirror of `max_pool`, with its arguments.

    Examples
    --------
    >>> fp.min_pool([3, 1, 4, 1, 5], 3, 1, "SAME")
    array([1, 1, 1, 1, 1])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(min_pool, locals(), avg_pool, "minimum")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.indexed, reduction.minimum, return_indices, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def avg_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    divisor: DivisorLike = Divisor.EXCLUDE_PADDING,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    min_count: int = 1,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Average each window. Missing elements leave the divisor too.

    Parameters
    ----------
    x, skip_nan, nodata, min_count, out
        As in `max_pool`.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.
    divisor : Divisor, str or int, optional
        Divide by the number of real elements, by the window's full size, or by this number.
    dtype : dtype, optional
        The result's dtype. An integer one gives the exact mean rounded half to even, or
        a ValueError if it cannot hold that.

    Returns
    -------
    ndarray
        By default in the dtype of a float `x`, and otherwise float64.

    Examples
    --------
    >>> image = np.array([[255, 254, 1, 2], [253, 253, 2, 2]], np.uint8)
    >>> fp.avg_pool(image, 2)
    array([[253.75,   1.75]])
    >>> fp.avg_pool(image, 2, dtype=np.uint8)
    array([[254,   2]], dtype=uint8)
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(avg_pool, locals(), avg_pool, "mean")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.mean, divisor, dtype, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def sum_pool(
    x: Any,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    min_count: int = 1,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Add up each window.

    Parameters
    ----------
    x, skip_nan, nodata, min_count, out
        As in `max_pool`.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.
    dtype : dtype, optional
        The result's dtype. A sum that an integer one cannot hold is a ValueError.

    Returns
    -------
    ndarray
        By default in the dtype that `numpy.sum` would give.

    Examples
    --------
    >>> fp.sum_pool(np.array([200, 200, 1, 2], np.uint8), 2)
    array([400,   3], dtype=uint64)
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(sum_pool, locals(), avg_pool, "sum")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.total, dtype, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


@keeps_laziness
def lp_pool(
    x: Any,
    p: float,
    ksize: Sizes | ByName | None = None,
    strides: Sizes | ByName | None = None,
    padding: Padding | ByName = "VALID",
    *,
    dilation: Sizes | ByName = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    boundary: Boundary | ByName = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    footprint: ArrayLike | None = None,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    cval: float = 0,
) -> Any:
    """Take the Lp norm of each window, ``sum(abs(x) ** p) ** (1 / p)``.

    Parameters
    ----------
    x, skip_nan, nodata, min_count, out
        As in `max_pool`.
    p : float
        Positive. Infinity gives the largest magnitude.
    ksize, footprint, output_size, sequences
        The windows, as in `max_pool`.
    strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary, cval
        Where they lie, as there.

    Returns
    -------
    ndarray
        In the dtype of a float `x`, and otherwise float64.

    Examples
    --------
    >>> fp.lp_pool([3.0, -4.0, 5.0, 12.0], 2, 2)
    array([ 5., 13.])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(lp_pool, locals(), avg_pool, "norm")
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis, boundary
    operation = reduction.norm, p, skip_nan, nodata, min_count
    return pool_windows(x, window, (footprint, output_size, sequences, cval), out, operation)


def output_shape(
    input_shape: Sizes,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
) -> Shape:
    """Tell the shape that pooling would give, without pooling.

    Parameters
    ----------
    input_shape : sequence of int
    ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
        The windows, as in `max_pool`.

    Returns
    -------
    tuple of int

    Examples
    --------
    >>> fp.output_shape((8, 112, 112, 64), 3, 2, 1)
    (8, 56, 56, 64)
    """
    shape = shape_of("input_shape", input_shape)
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
    pool = regular_pool(shape, "input_shape", window, reduction.maximum, np.dtype(bool))
    return pool.rule(shape, None).out_shape
