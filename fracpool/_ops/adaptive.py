"""Pooling to a given output size."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from .._check.arrays import as_gradient, as_input
from .._check.layout import layout_of
from .._check.reduction import Describe, maximum, mean, mean_gradient
from .._check.values import flag, integers, remembered, shape_of
from .._check.windows import adaptive_geometry
from .._model.geometry import Geometry, Shape
from .._run.pooling import Pooling
from .._run.present import spread_over_present

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from .._types import Array, Indices, Lazy, Options, Sizes


@remembered
def _pooling(shape: Shape, describe: Describe, dtype: Any, data_format: Any) -> Pooling:
    """A forward call gives its output size, and a backward one the input's shape."""
    layout, r = layout_of(shape, data_format), describe(dtype)

    def forward(shape: Shape, sizes: int | Shape, name: str = "output_size") -> Geometry:
        return adaptive_geometry(shape, layout.resized(name, shape, sizes), layout.spatial)

    def backward(grad_shape: Shape, shape: Shape) -> Geometry:
        return forward(shape, grad_shape, "the shape of grad")

    return Pooling(backward if r.operation.backward else forward, r)


@overload
def adaptive_avg_pool(x: Lazy, output_size: Sizes, **options: Unpack[Options]) -> Lazy: ...
@overload
def adaptive_avg_pool(x: ArrayLike, output_size: Sizes, **options: Unpack[Options]) -> Array: ...
def adaptive_avg_pool(
    x: Any, output_size: Sizes, *, data_format: str | None = None, out: Array | None = None
) -> Any:
    """Average down, or up, to a given size.

    Of m windows over n elements, window i runs from the floor of ``i * n / m``
    to the ceiling of ``(i + 1) * n / m``.

    Parameters
    ----------
    x, data_format, out
        As in `max_pool`.
    output_size : int or sequence of int
        One number, or one per spatial axis. 1 is global pooling.

    Returns
    -------
    ndarray
        In the dtype of a float `x`, and otherwise float64.

    Examples
    --------
    >>> fp.adaptive_avg_pool([1, 2, 3, 4, 5], 2)
    array([2., 4.])
    """
    x, sizes = as_input(x), integers("output_size", output_size, 0)
    return _pooling(x.shape, mean, x.dtype, data_format).run(x, out, sizes)


@overload
def adaptive_max_pool(x: Lazy, output_size: Sizes, **options: Unpack[Options]) -> Lazy: ...
@overload
def adaptive_max_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    return_indices: Literal[False] = False,
    **options: Unpack[Options],
) -> Array: ...
@overload
def adaptive_max_pool(
    x: ArrayLike, output_size: Sizes, *, return_indices: Literal[True], **options: Unpack[Options]
) -> tuple[Array, Indices]: ...
@overload
def adaptive_max_pool(
    x: ArrayLike, output_size: Sizes, *, return_indices: bool, **options: Unpack[Options]
) -> Array | tuple[Array, Indices]: ...
def adaptive_max_pool(
    x: Any,
    output_size: Sizes,
    *,
    data_format: str | None = None,
    return_indices: bool = False,
    out: Array | None = None,
) -> Any:
    """Take the largest value in each window of `adaptive_avg_pool`.

    Parameters
    ----------
    x, data_format, return_indices, out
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
    x, sizes = as_input(x), integers("output_size", output_size, 0)
    pooling = _pooling(x.shape, maximum, x.dtype, data_format)
    if flag("return_indices", return_indices):
        pooling = pooling.with_indices
    return pooling.run(x, out, sizes)


def adaptive_avg_pool_grad(
    input_shape: Sizes,
    grad: ArrayLike,
    *,
    data_format: str | None = None,
    out: Array | None = None,
    present: ArrayLike | None = None,
) -> Array:
    """Share the gradient of each window of `adaptive_avg_pool` among its elements.

    Parameters
    ----------
    input_shape : sequence of int
        The shape of the forward pass's input.
    grad : array_like
        The gradient of its output, whose shape tells the windows.
    data_format : str, optional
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
    shape, array = shape_of("input_shape", input_shape), as_gradient(grad)
    if array.ndim != len(shape):
        raise ValueError(
            f"grad has shape {array.shape}, whose rank is not that of input_shape {shape}"
        )
    pooling = _pooling(shape, mean_gradient, array.dtype, data_format)
    if present is None:
        return pooling.run(array, out, shape)
    return spread_over_present(pooling, array, present, out, shape)
