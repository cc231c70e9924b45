"""Pooling to a given output size."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from numpy import ndarray

from .._check.arrays import as_gradient, as_input
from .._check.layout import hashable_axis
from .._check.reduction import (
    Describe,
    area_mean,
    indexed,
    maximum,
    plain_mean,
)
from .._check.values import integers, shape_of
from .._containers.lazy import pool_any
from .._containers.xarray import is_named, pool_by_name
from .._types import keeps_laziness
from .windows import adaptive_pool

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike
    from typing_extensions import Unpack

    from .._types import Array, ByName, Indices, Lazy, MissingOptions, Sizes


def _forward(
    x: Any,
    output_size: Any,
    data_format: Any,
    axis: Any,
    out: Any,
    describe: Describe,
    *options: Any,
) -> Any:
    x, sizes = as_input(x), integers("output_size", output_size, 0)
    pool = adaptive_pool(
        x.shape, "x", data_format, hashable_axis(axis), describe, x.dtype, *options
    )
    return pool_any(pool, x, out, sizes)


def _backward(
    input_shape: Any, grad: Any, data_format: Any, axis: Any, out: Any, present: Any,
    describe: Describe,
) -> Array:  # fmt: skip
    shape, array = shape_of("input_shape", input_shape), as_gradient(grad)
    if array.ndim != len(shape):
        raise ValueError(
            f"grad has shape {array.shape}, whose rank is not that of input_shape {shape}"
        )
    pool = adaptive_pool(
        shape, "input_shape", data_format, hashable_axis(axis), describe, array.dtype
    )
    return pool.spread(shape, array, out, array.shape, (), present)


@keeps_laziness
def adaptive_avg_pool(
    x: Any,
    output_size: Sizes | ByName,
    *,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    dtype: DTypeLike | None = None,
) -> Any:
    """Average down, or up, to a given size.

    Of m windows over n elements, window i runs from the floor of ``i * n / m``
    to the ceiling of ``(i + 1) * n / m``.

    Parameters
    ----------
    x, data_format, axis, skip_nan, nodata, min_count, out
        As in `max_pool`.
    output_size : int or sequence of int
        One number, or one per spatial axis. 1 is global pooling.
    dtype : dtype, optional
        As in `avg_pool`.

    Returns
    -------
    ndarray
        By default in the dtype of a float `x`, and otherwise float64.

    Examples
    --------
    >>> fp.adaptive_avg_pool([1, 2, 3, 4, 5], 2)
    array([2., 4.])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(adaptive_avg_pool, locals(), adaptive_avg_pool, "mean")
    options = dtype, skip_nan, nodata, min_count
    return _forward(x, output_size, data_format, axis, out, plain_mean, *options)


@overload
def adaptive_max_pool(
    x: Lazy, output_size: Sizes | ByName, **options: Unpack[MissingOptions]
) -> Lazy: ...
@overload
def adaptive_max_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    return_indices: Literal[False] = False,
    **options: Unpack[MissingOptions],
) -> Array: ...
@overload
def adaptive_max_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    return_indices: Literal[True],
    **options: Unpack[MissingOptions],
) -> tuple[Array, Indices]: ...
@overload
def adaptive_max_pool(
    x: ArrayLike, output_size: Sizes, *, return_indices: bool, **options: Unpack[MissingOptions]
) -> Array | tuple[Array, Indices]: ...
def adaptive_max_pool(
    x: Any,
    output_size: Sizes | ByName,
    *,
    data_format: str | None = None,
    return_indices: bool = False,
    out: Array | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
) -> Any:
    """Take the largest value in each window of `adaptive_avg_pool`.

    Parameters
    ----------
    x, data_format, axis, skip_nan, nodata, min_count, return_indices, out
        As in `max_pool`.
    output_size : int or sequence of int
        One number, or one per spatial axis. 1 is global pooling.

    Returns
    -------
    maxima, indices : ndarray
        As in `max_pool`. `max_pool_grad_from_indices` gives the gradient.

    Examples
    --------
    >>> fp.adaptive_max_pool([1, 2, 3, 4, 5], 2)
    array([3, 5])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(adaptive_max_pool, locals(), adaptive_avg_pool, "maximum")
    options = maximum, return_indices, skip_nan, nodata, min_count
    return _forward(x, output_size, data_format, axis, out, indexed, *options)


def adaptive_avg_pool_grad(
    input_shape: Sizes,
    grad: ArrayLike,
    *,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    present: ArrayLike | None = None,
) -> Array:
    """Share the gradient of each window of `adaptive_avg_pool` among its elements.

    Parameters
    ----------
    input_shape : sequence of int
        The shape of the forward pass's input.
    grad : array_like
        The gradient of its output, whose shape tells the windows.
    data_format, axis
        As in `max_pool`.
    out : ndarray, optional
        Filled and returned.
    present : array_like of bool, optional
        In the input's shape: the elements that the forward pass did not leave out.
        The others get no gradient.

    Returns
    -------
    ndarray
        In the dtype of a float `grad`, and otherwise float64.

    Examples
    --------
    >>> fp.adaptive_avg_pool_grad((5,), [3.0, 6.0])
    array([1., 1., 3., 2., 2.])
    """
    return _backward(input_shape, grad, data_format, axis, out, present, plain_mean)


@keeps_laziness
def area_pool(
    x: Any,
    output_size: Sizes | ByName,
    *,
    data_format: str | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """Take the exact average at any ratio, with the arguments of `adaptive_avg_pool`.

    Of m windows over n elements, window i runs from ``i * n / m`` to ``(i + 1) * n / m``,
    and an element weighs as much as the window covers of it. When shrinking, that is
    OpenCV's ``INTER_AREA``. For `min_count`, a partly covered element counts as one.

    Examples
    --------
    >>> fp.area_pool([3, 6, 12], 2)
    array([ 4., 10.])
    """
    if type(x) is not ndarray and is_named(locals()):
        return pool_by_name(area_pool, locals(), area_pool, "mean", by_area=True)
    options = dtype, skip_nan, nodata, min_count
    return _forward(x, output_size, data_format, axis, out, area_mean, *options)


def area_pool_grad(
    input_shape: Sizes,
    grad: ArrayLike,
    *,
    data_format: str | None = None,
    axis: Sizes | None = None,
    out: Array | None = None,
    present: ArrayLike | None = None,
) -> Array:
    """The gradient of `area_pool`, with the arguments of `adaptive_avg_pool_grad`.

    Examples
    --------
    >>> fp.area_pool_grad((3,), [3.0, 6.0])
    array([2., 3., 4.])
    """
    return _backward(input_shape, grad, data_format, axis, out, present, area_mean)
