"""The pooling ops of ``tf.raw_ops`` that have evenly spaced windows."""

import contextlib
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._check.reduction import maximum, mean
from ..._check.values import flag, shown
from ..._model.geometry import Shape
from ..._model.operations import native
from ..._plan.pool import Pool
from ..._plan.unpool import send_to_indices
from ..._types import Array, Sizes
from ._arguments import listed, named_padding, raw_padding, window_pool
from ._tensors import check_dtype, companion, narrowed, tensor


def _window(ksize: Any, strides: Any) -> tuple[Shape, Shape]:
    return listed("ksize", ksize, 4), listed("strides", strides, 4)


def _spatial_maxima(
    name: str, x: Array, ksize: Any, strides: Any, padding: Any, data_format: Any
) -> Pool:
    window = _window(ksize, strides)
    return window_pool(x.shape, maximum, name, x.dtype, False, *window, padding, data_format)


def index_dtype(name: str, dtype: Any) -> np.dtype[Any]:
    """int32 or int64, given as NumPy's or TensorFlow's dtype or by name."""
    with contextlib.suppress(TypeError, ValueError):
        given = np.dtype(getattr(dtype, "as_numpy_dtype", dtype))
        if given in (np.int64, np.int32):
            return given
    raise TypeError(f"{name} must be int32 or int64, got {shown(dtype)}")


def _image_starts(shape: Shape) -> Array:
    return np.arange(shape[0], dtype=np.int64) * math.prod(shape[1:])


def maxima_with_argmax(
    x: Array, core: Pool, dtype: np.dtype[Any], include_batch_in_index: Any
) -> tuple[Array, Array]:
    with_batch = flag("include_batch_in_index", include_batch_in_index)
    if not x.size:
        raise ValueError(f"input must be at least 1 long on every axis, got shape {x.shape}")
    if dtype.itemsize == 4 and (x.size if with_batch else math.prod(x.shape[1:])) > 2**31:
        raise ValueError(f"int32 cannot index an input of shape {x.shape}; ask for int64")
    output, argmax = core.with_indices.forward(x)
    channels = x.shape[3]
    argmax *= channels
    offsets = np.arange(channels, dtype=np.int64)
    argmax += offsets + _image_starts(x.shape).reshape(-1, 1, 1, 1) if with_batch else offsets
    return output, argmax.astype(dtype, copy=False)


def MaxPool(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    explicit_paddings: Sizes = (),
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """Take the largest value in each window, or in each group of channels.

    Examples
    --------
    >>> x, window = np.arange(8.0).reshape(1, 2, 4, 1), [1, 2, 2, 1]
    >>> fp.compat.tf.raw_ops.MaxPool(input=x, ksize=window, strides=window, padding="VALID").ravel()
    array([5., 7.])
    """
    x, pads = tensor("input", input, 4), raw_padding(padding, explicit_paddings)
    window = _window(ksize, strides)
    return window_pool(
        x.shape, maximum, "input", x.dtype, True, *window, pads, data_format
    ).forward(x)


def MaxPoolV2(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """`MaxPool` without explicit padding.

    Examples
    --------
    >>> x, window = np.arange(4.0).reshape(1, 1, 1, 4), np.array([1, 1, 1, 2])
    >>> fp.compat.tf.raw_ops.MaxPoolV2(input=x, ksize=window, strides=window, padding="VALID")
    array([[[[1., 3.]]]])
    """
    x, pads = tensor("input", input, 4), named_padding(padding)
    window = _window(ksize, strides)
    return window_pool(
        x.shape, maximum, "input", x.dtype, True, *window, pads, data_format
    ).forward(x)


def AvgPool(
    value: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """Average the real elements of each window.

    Examples
    --------
    >>> x, window = np.arange(8.0).reshape(1, 2, 4, 1), [1, 2, 2, 1]
    >>> fp.compat.tf.raw_ops.AvgPool(value=x, ksize=window, strides=window, padding="VALID").ravel()
    array([2.5, 4.5])
    """
    x, pads = tensor("value", value, 4), named_padding(padding)
    window = _window(ksize, strides)
    return window_pool(x.shape, mean, "value", x.dtype, False, *window, pads, data_format).forward(
        x
    )


def MaxPoolWithArgmax(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    Targmax: Any = np.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> tuple[Array, Array]:
    """Give the maxima and their flat positions in an NHWC image, or in the whole batch.

    Examples
    --------
    >>> x, window = np.arange(8.0).reshape(1, 2, 2, 2), [1, 2, 2, 1]
    >>> fp.compat.tf.raw_ops.MaxPoolWithArgmax(x, window, window, "VALID")
    (array([[[[6., 7.]]]]), array([[[[6, 7]]]]))
    """
    x = tensor("input", input, 4)
    core = _spatial_maxima("input", x, ksize, strides, named_padding(padding), "NHWC")
    return maxima_with_argmax(x, core, index_dtype("Targmax", Targmax), include_batch_in_index)


def MaxPoolGrad(
    orig_input: ArrayLike,
    orig_output: ArrayLike,
    grad: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    explicit_paddings: Sizes = (),
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """Send each window's gradient to its first maximum.

    Examples
    --------
    >>> x, window = np.arange(4.0).reshape(1, 2, 2, 1), [1, 2, 2, 1]
    >>> fp.compat.tf.raw_ops.MaxPoolGrad(x, [[[[3]]]], [[[[9]]]], window, window, "SAME").ravel()
    array([0., 0., 0., 9.])
    """
    x, pads = tensor("orig_input", orig_input, 4), raw_padding(padding, explicit_paddings)
    core = _spatial_maxima("orig_input", x, ksize, strides, pads, data_format)
    geometry = core.rule(x.shape, None)
    companion("orig_output", orig_output, geometry.out_shape, x.dtype)
    gradient = companion("grad", grad, geometry.out_shape, x.dtype)
    if not gradient.size:
        return np.zeros(x.shape, native(x.dtype))
    return narrowed("grad", core.backward(x, gradient), x.dtype)


def MaxPoolGradV2(
    orig_input: ArrayLike,
    orig_output: ArrayLike,
    grad: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """`MaxPoolGrad` without explicit padding.

    Examples
    --------
    >>> x, window, y = np.ones((1, 2, 2, 1)), [1, 2, 2, 1], np.ones((1, 1, 1, 1))
    >>> fp.compat.tf.raw_ops.MaxPoolGradV2(x, y, 9 * y, window, window, "VALID").ravel()
    array([9., 0., 0., 0.])
    """
    if named_padding(padding) == "EXPLICIT":
        raise ValueError("padding must be 'VALID' or 'SAME'; 'EXPLICIT' needs MaxPoolGrad")
    return MaxPoolGrad(orig_input, orig_output, grad, ksize, strides, padding, (), data_format)


def MaxPoolGradGradV2(
    orig_input: ArrayLike,
    orig_output: ArrayLike,
    grad: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """Read `grad`, which has the input's shape, at each window's first maximum.

    Examples
    --------
    >>> x, window = np.arange(4.0).reshape(1, 2, 2, 1), [1, 2, 2, 1]
    >>> fp.compat.tf.raw_ops.MaxPoolGradGradV2(x, [[[[3.0]]]], 10 * x, window, window, "VALID")
    array([[[[30.]]]])
    """
    x, pads = tensor("orig_input", orig_input, 4), named_padding(padding)
    core = _spatial_maxima("orig_input", x, ksize, strides, pads, data_format)
    companion("orig_output", orig_output, core.rule(x.shape, None).out_shape, x.dtype)
    picked = core.tangent(x, companion("grad", grad, x.shape, x.dtype))
    return picked.astype(native(x.dtype), copy=False)


def MaxPoolGradWithArgmax(
    input: ArrayLike,
    grad: ArrayLike,
    argmax: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Array:
    """Add each window's gradient at the position that `MaxPoolWithArgmax` gave.

    Examples
    --------
    >>> x, window = np.zeros((1, 2, 2, 1)), [1, 2, 2, 1]
    >>> ops = fp.compat.tf.raw_ops
    >>> ops.MaxPoolGradWithArgmax(x, [[[[9.0]]]], [[[[2]]]], window, window, "VALID").ravel()
    array([0., 0., 9., 0.])
    """
    x, pads = tensor("input", input, 4), named_padding(padding)
    shape = _spatial_maxima("input", x, ksize, strides, pads, "NHWC").rule(x.shape, None).out_shape
    gradient, indices = companion("grad", grad, shape, x.dtype), tensor("argmax", argmax)
    check_dtype("argmax", indices.dtype, ("int32", "int64"))
    if indices.shape != shape:
        raise ValueError(f"argmax must have shape {shape}, got {indices.shape}")
    with_batch = flag("include_batch_in_index", include_batch_in_index)
    if not gradient.size:
        return np.zeros(x.shape, native(x.dtype))
    images, size = len(x), math.prod(x.shape[1:])
    indices = indices.reshape(images, -1)
    if with_batch:
        indices = indices - _image_starts(x.shape)[:, None]
    lowest, highest = indices.min(), indices.max()
    if lowest < 0 or highest >= size:
        raise ValueError(
            f"argmax must point into its own image, at 0 to {size - 1}, but points at {lowest} to "
            f"{highest}; is include_batch_in_index that of the forward pass?"
        )
    sent = send_to_indices(gradient.reshape(images, -1), indices, (images, size), "NW", None, True)
    return narrowed("grad", sent.reshape(x.shape), x.dtype)


def AvgPoolGrad(
    orig_input_shape: Sizes,
    grad: ArrayLike,
    ksize: Sizes,
    strides: Sizes,
    padding: str,
    data_format: str = "NHWC",
    name: str | None = None,
) -> Array:
    """Share each window's gradient among its real elements.

    Examples
    --------
    >>> window = [1, 2, 2, 1]
    >>> fp.compat.tf.raw_ops.AvgPoolGrad([1, 2, 2, 1], [[[[8.0]]]], window, window, "SAME").ravel()
    array([2., 2., 2., 2.], dtype=float32)
    """
    shape, gradient = listed("orig_input_shape", orig_input_shape, 4, 0), tensor("grad", grad)
    window, pads, dtype = _window(ksize, strides), named_padding(padding), gradient.dtype
    core = window_pool(shape, mean, "grad", dtype, False, *window, pads, data_format)
    companion("grad", gradient, core.rule(shape, None).out_shape, dtype)
    return core.spread(shape, gradient) if gradient.size else np.zeros(shape, native(dtype))
