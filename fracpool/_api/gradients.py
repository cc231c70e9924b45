"""The backward passes of pooling over evenly spaced windows, and unpooling."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from .._check.arrays import as_array, as_gradient
from .._check.options import Divisor, PoolingConvention
from .._check.reduction import maximum, mean, norm
from .._check.values import shape_of, shown
from .._types import Array, Convention, DivisorLike, Padding, Sizes
from ..kernels.runtime.imports import Deferred
from .windows import regular_pool

if TYPE_CHECKING:
    from .._plan import unpool
else:
    unpool = Deferred(".._plan.unpool", __package__)


def max_pool_grad(
    x: ArrayLike,
    grad: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
) -> Array:
    """Send each window's gradient to the element that won it.

    Parameters
    ----------
    x : array_like
        The input of the forward pass.
    grad : array_like
        The gradient of its output.
    ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
        The windows, as in `max_pool`.
    out : ndarray, optional
        Filled and returned.
    skip_nan, nodata
        As the forward pass had them. These elements, like masked ones, get no gradient.

    Returns
    -------
    ndarray
        In the shape of `x`, and the dtype that `numpy.sum` would give for `grad`.

    Examples
    --------
    >>> fp.max_pool_grad([1, 9, 2, 2], [1.0, 10.0, 100.0], 2, 1)
    array([  0.,  11., 100.,   0.])
    """
    array = as_array("x", x)
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
    pool = regular_pool(array.shape, "x", window, maximum, array.dtype, skip_nan, nodata)
    return pool.backward(array, as_gradient(grad), out)


def max_pool_grad_from_indices(
    input_shape: Sizes,
    grad: ArrayLike,
    indices: ArrayLike,
    *,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
) -> Array:
    """Add each window's gradient at the index that the forward pass returned.

    Parameters
    ----------
    input_shape : sequence of int
        The shape of the forward pass's input.
    grad : array_like
        The gradient of its output.
    indices : array_like of int
        Positions in a spatial plane, shaped like `grad`. -1 sends nothing.
    data_format, axis
        As in `max_pool`.
    out : ndarray, optional
        Filled and returned.

    Returns
    -------
    ndarray
        In the dtype that `numpy.sum` would give for `grad`.

    Examples
    --------
    >>> _, indices = fp.max_pool([1, 9, 2, 2], 2, 1, return_indices=True)
    >>> fp.max_pool_grad_from_indices((4,), [1.0, 10.0, 100.0], indices)
    array([  0.,  11., 100.,   0.])
    """
    shape = shape_of("input_shape", input_shape)
    return unpool.send_to_indices(
        as_gradient(grad), indices, shape, data_format, out, adds=True, axis=axis
    )


def max_unpool(
    values: ArrayLike,
    indices: ArrayLike,
    output_shape: Sizes,
    *,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
) -> Array:
    """Put values at their indices in an array of zeros. Of duplicates, the last one stays.

    Parameters
    ----------
    values : array_like
    indices : array_like of int
        Positions in a spatial plane, shaped like `values`. -1 puts nothing.
    output_shape : sequence of int
        The whole shape of the result.
    data_format, axis
        As in `max_pool`.
    out : ndarray, optional
        Filled and returned.

    Returns
    -------
    ndarray
        In the dtype of `values`.

    Examples
    --------
    >>> fp.max_unpool(*fp.max_pool([1, 9, 4, 2], 2, return_indices=True), (4,))
    array([0, 9, 4, 0])
    """
    shape, array = shape_of("output_shape", output_shape), as_gradient(values, "values")
    return unpool.send_to_indices(array, indices, shape, data_format, out, adds=False, axis=axis)


def avg_pool_grad(
    input_shape: Sizes,
    grad: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    divisor: DivisorLike = Divisor.EXCLUDE_PADDING,
    out: Array | None = None,
    axis: Sizes | None = None,
    present: ArrayLike | None = None,
) -> Array:
    """Share each window's gradient among its elements.

    Parameters
    ----------
    input_shape : sequence of int
        The shape of the forward pass's input.
    grad : array_like
        The gradient of its output.
    ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
        The windows, as in `max_pool`.
    divisor : Divisor, str or int, optional
        As in `avg_pool`.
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
    >>> fp.avg_pool_grad((3,), [2.0, 4.0], 2, 1)
    array([1., 3., 2.])
    """
    shape, array = shape_of("input_shape", input_shape), as_gradient(grad)
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
    pool = regular_pool(shape, "input_shape", window, mean, array.dtype, divisor)
    return pool.spread(shape, array, out, present=present)


def lp_pool_grad(
    x: ArrayLike,
    grad: ArrayLike,
    p: float,
    ksize: Sizes,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    convention: Convention = PoolingConvention.VALID,
    ceil_mode: bool = False,
    data_format: str | None = None,
    axis: Sizes | None = None,
    boundary: None = None,
    out: Array | None = None,
) -> Array:
    """Give each element ``grad * sign(x) * (abs(x) / norm) ** (p - 1)`` from each of its windows.

    A zero or a masked element gets nothing.

    Parameters
    ----------
    x : array_like
        The input of the forward pass.
    grad : array_like
        The gradient of its output.
    p : float
        Positive. With infinity, the first of a window's largest magnitudes gets it all.
    ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
        The windows, as in `max_pool`.
    boundary : None, optional
        Only forward pooling takes another.
    out : ndarray, optional
        Filled and returned.

    Returns
    -------
    ndarray
        In the dtype of a float `grad`, and otherwise float64.

    Examples
    --------
    >>> fp.lp_pool_grad([3.0, -4.0, 0.0, 0.0], [10.0, 1.0], 2, 2)
    array([ 6., -8.,  0.,  0.])
    """
    if boundary is not None:
        raise ValueError(f"boundary is only for forward pooling, got {shown(boundary)}")
    array = as_array("x", x)
    window = ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis
    pool = regular_pool(array.shape, "x", window, norm, array.dtype, p)
    return pool.backward(array, as_gradient(grad), out)
