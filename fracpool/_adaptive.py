"""Pooling to a given output size."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from ._check.arrays import as_gradient, as_input, check_fits
from ._check.geometry import CACHED_GEOMETRIES, Geometry, Shape, layout_of
from ._check.options import Divisor
from ._check.reduction import reduction
from ._check.values import flag, integers, remembered, shape_of
from ._check.windows import WINDOW_BYTES, adaptive
from ._run.pooling import Pooling

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from typing_extensions import Unpack

    from ._types import Array, Indices, Lazy, Options, Sizes


@remembered(CACHED_GEOMETRIES)
def _pooling(
    kind: str,
    dtype: Any,
    shape: Shape,
    name: str,
    sizes: int | Shape,
    data_format: Any,
    allocates: bool,
) -> Pooling:
    layout = layout_of(shape, data_format)
    out_shape = layout.resized(name, shape, sizes)
    if allocates:  # refused here, before the tables of a huge output are made
        check_fits(out_shape, 1)
    uneven = [out_shape[axis] for axis in layout.spatial if shape[axis] % out_shape[axis]]
    check_fits((sum(uneven),), WINDOW_BYTES, f"the table of windows for {name}")
    pairs = enumerate(zip(shape, out_shape, strict=True))
    geometry = Geometry(
        shape, [adaptive(*pair) if axis in layout.spatial else None for axis, pair in pairs]
    )
    return Pooling(geometry, reduction(kind, dtype, Divisor.EXCLUDE_PADDING))


def _forward(kind: str, x: Any, sizes: int | Shape, data_format: Any) -> Pooling:
    eager = isinstance(x, np.ndarray)
    return _pooling(kind, x.dtype, x.shape, "output_size", sizes, data_format, eager)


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
    return _forward("mean", x, sizes, data_format).run(x, out)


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
    pooling = _forward("max", x, sizes, data_format)
    if flag("return_indices", return_indices):
        return pooling.run_with_indices(x, out)
    return pooling.run(x, out)


def adaptive_avg_pool_grad(
    input_shape: Sizes, grad: ArrayLike, *, data_format: str | None = None, out: Array | None = None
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
    pooling = _pooling(
        "mean gradient", array.dtype, shape, "the shape of grad", array.shape, data_format, False
    )
    return pooling.run(array, out)
