"""TensorFlow's pooling, with its signatures, on arrays or eager tensors. Results are arrays.

The functions of ``tf.nn`` are here and under `nn`; those of ``tf.raw_ops`` are under `raw_ops`.
No gradient flows through an array: to train, use `fracpool.tensorflow`.

>>> from fracpool.compat import tf
>>> tf.nn.max_pool(np.arange(16.0).reshape(1, 4, 4, 1), 2, 2, "VALID").ravel()
array([ 5.,  7., 13., 15.])
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._check.reduction import Describe, maximum, mean
from ..._check.values import integer, integers, is_sequence, shown
from ..._types import Array, Indices, Padding, Ratios, Sizes
from . import _fractional, _raw_ops
from ._arguments import dilated_sizes, format_of, named_padding, padding_of, window_pool
from ._tensors import tensor

__all__ = [
    "avg_pool",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "fractional_avg_pool",
    "fractional_max_pool",
    "max_pool",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_pool_with_argmax",
    "nn",
    "pool",
    "raw_ops",
]

# What TensorFlow takes for the global seed until one is set, and what it reduces seeds by.
_DEFAULT_GLOBAL_SEED, _SEED_MODULUS = 87654321, 2**31 - 1


def _sizes(name: str, value: Any) -> Any:
    return value if value is None or type(value) is int else integers(name, value)


def _pool(
    describe: Describe, x: Array, ksize: Any, strides: Any, padding: Any, data_format: Any
) -> Array:
    window = _sizes("ksize", ksize), _sizes("strides", strides), padding_of(padding)
    core = window_pool(
        x.shape, describe, "input", x.dtype, describe is maximum, *window, data_format
    )
    return core.forward(x)


def max_pool(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> Array:
    """Take the largest value in each window.

    Parameters
    ----------
    input : array_like
        A batch with channels and 1 to 3 spatial axes.
    ksize, strides : int or sequence of int
        One number, one per spatial axis, or one per axis. ``strides=None`` means 1.
    padding : str or sequence
        "VALID", "SAME", or in 1-D and 2-D a [before, after] pair for every axis.
    data_format : str, optional
        "NWC", "NHWC" or "NDHWC" (the default), or "NCW", "NCHW" or "NCDHW".
    name : str, optional
        Ignored.

    Returns
    -------
    ndarray
        In the dtype of `input`.

    Examples
    --------
    >>> fp.compat.tf.max_pool(np.arange(5.0).reshape(1, 5, 1), 2, 2, "SAME").ravel()
    array([1., 3., 4.])
    """
    return _pool(maximum, tensor("input", input), ksize, strides, padding, data_format)


def avg_pool(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = None,
    name: str | None = None,
) -> Array:
    """Average the real elements of each window. As `max_pool`, for floats and named padding.

    Examples
    --------
    >>> fp.compat.tf.avg_pool(np.arange(5.0).reshape(1, 5, 1), 2, 2, "SAME").ravel()
    array([0.5, 2.5, 4. ])
    """
    return _pool(mean, tensor("input", input), ksize, strides, padding, data_format)


def max_pool1d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: Padding,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> Array:
    """`max_pool` over one spatial axis.

    Examples
    --------
    >>> fp.compat.tf.max_pool1d(np.arange(2.0).reshape(1, 2, 1), 2, 2, "VALID").item()
    1.0
    """
    return _pool(maximum, tensor("input", input, 3), ksize, strides, padding, data_format)


def max_pool2d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: Padding,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Array:
    """`max_pool` over two spatial axes.

    Examples
    --------
    >>> fp.compat.tf.max_pool2d(np.arange(4.0).reshape(1, 2, 2, 1), 2, 2, "VALID").item()
    3.0
    """
    return _pool(maximum, tensor("input", input, 4), ksize, strides, padding, data_format)


def max_pool3d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> Array:
    """`max_pool` over three spatial axes.

    Examples
    --------
    >>> fp.compat.tf.max_pool3d(np.arange(8.0).reshape(1, 2, 2, 2, 1), 2, 2, "VALID").item()
    7.0
    """
    return _pool(maximum, tensor("input", input, 5), ksize, strides, padding, data_format)


def avg_pool1d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> Array:
    """`avg_pool` over one spatial axis.

    Examples
    --------
    >>> fp.compat.tf.avg_pool1d(np.arange(2.0).reshape(1, 2, 1), 2, 2, "VALID").item()
    0.5
    """
    return _pool(mean, tensor("input", input, 3), ksize, strides, padding, data_format)


def avg_pool2d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> Array:
    """`avg_pool` over two spatial axes.

    Examples
    --------
    >>> fp.compat.tf.avg_pool2d(np.arange(4.0).reshape(1, 2, 2, 1), 2, 2, "VALID").item()
    1.5
    """
    return _pool(mean, tensor("input", input, 4), ksize, strides, padding, data_format)


def avg_pool3d(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> Array:
    """`avg_pool` over three spatial axes.

    Examples
    --------
    >>> fp.compat.tf.avg_pool3d(np.arange(8.0).reshape(1, 2, 2, 2, 1), 2, 2, "VALID").item()
    3.5
    """
    return _pool(mean, tensor("input", input, 5), ksize, strides, padding, data_format)


def pool(
    input: ArrayLike,
    window_shape: Sizes,
    pooling_type: str,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    data_format: str | None = None,
    dilations: Sizes | None = None,
    name: str | None = None,
) -> Array:
    """Take the maximum or the average of each window, which may be dilated.

    Parameters
    ----------
    input, padding, data_format, name
        As in `max_pool`.
    window_shape : sequence of int
        One size per spatial axis.
    pooling_type : {"MAX", "AVG"}
    strides, dilations : sequence of int, optional
        One per spatial axis; 1 by default. No stride exceeds its window, and dilation
        needs strides of 1 and "VALID".

    Returns
    -------
    ndarray
        In the dtype of `input`.

    Examples
    --------
    >>> fp.compat.tf.pool(np.arange(5.0).reshape(1, 5, 1), [2], "AVG", dilations=[3]).ravel()
    array([1.5, 2.5])
    """
    x, pads = tensor("input", input), padding_of(padding)
    letters = format_of(x.shape, data_format)
    taps, steps, gaps = dilated_sizes(
        x.ndim - 2, window_shape, pooling_type, strides, pads, dilations
    )
    describe = maximum if pooling_type == "MAX" else mean
    window = taps, steps, pads, letters
    return window_pool(x.shape, describe, "input", x.dtype, False, *window, gaps).forward(x)


def max_pool_with_argmax(
    input: ArrayLike,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = np.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> tuple[Array, Array]:
    """Take the largest value in each window of NHWC images, and tell where it lies.

    Parameters
    ----------
    input, ksize, strides, name
        As in `max_pool`.
    padding : {"VALID", "SAME"}
    data_format : {"NHWC"}
    output_dtype : dtype, optional
        int32 or int64, NumPy's or TensorFlow's.
    include_batch_in_index : bool, optional
        Count from the start of the batch instead of the start of each image.

    Returns
    -------
    output, argmax : ndarray
        The maxima, and their flat positions ``(y * width + x) * channels + c``.

    Examples
    --------
    >>> fp.compat.tf.max_pool_with_argmax(np.arange(8.0).reshape(1, 2, 2, 2), 2, 2, "VALID")
    (array([[[[6., 7.]]]]), array([[[[6, 7]]]]))
    """
    x, dtype = tensor("input", input, 4), _raw_ops.index_dtype("output_dtype", output_dtype)
    if not isinstance(data_format, str) or data_format != "NHWC":
        raise ValueError(f"data_format must be 'NHWC' for argmax, got {shown(data_format)}")
    window = _sizes("ksize", ksize), _sizes("strides", strides), named_padding(padding)
    core = window_pool(x.shape, maximum, "input", x.dtype, False, *window, data_format)
    return _raw_ops.maxima_with_argmax(x, core, dtype, include_batch_in_index)


def _seeding(seed: Any) -> tuple[bool, int, int]:
    """The raw ops' `deterministic`, `seed` and `seed2`."""
    number = integer("seed", seed, None, None)
    if number == 0:
        return False, 0, 0
    if tensorflow := sys.modules.get("tensorflow"):  # only then can `set_seed` have been called
        first, second = tensorflow.compat.v1.random.get_seed(number)
        return True, first, second
    return True, _DEFAULT_GLOBAL_SEED, number % _SEED_MODULUS


def fractional_avg_pool(
    value: ArrayLike,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> tuple[Array, Indices, Indices]:
    """Average NHWC images over a random grid of cells. Integers round toward zero.

    Parameters
    ----------
    value : array_like
        float32, float64, int32 or int64.
    pooling_ratio : sequence of float
        ``[1, rh, rw, 1]``: input size over output size, at least 1.
    pseudo_random : bool, optional
        Spread the larger cells evenly instead of shuffling them.
    overlapping : bool, optional
        Each cell also takes the first row and column of the next.
    seed : int, optional
        0 draws afresh. Any other gives TensorFlow's cells, following ``tf.random.set_seed``.
    name : str, optional
        Ignored.

    Returns
    -------
    output, rows, columns : ndarray
        The averages in the dtype of `value`, and the cells' int64 boundaries.

    Examples
    --------
    >>> fp.compat.tf.fractional_avg_pool(np.arange(4.0).reshape(1, 2, 2, 1), [1, 2, 2, 1])
    (array([[[[1.5]]]]), array([0, 2]), array([0, 2]))
    """
    return _fractional.FractionalAvgPool(
        value, pooling_ratio, pseudo_random, overlapping, *_seeding(seed)
    )


def fractional_max_pool(
    value: ArrayLike,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> tuple[Array, Indices, Indices]:
    """Take the largest value in each cell of `fractional_avg_pool`, with its arguments.

    `pooling_ratio` may also be one number for both spatial axes.

    Examples
    --------
    >>> fp.compat.tf.fractional_max_pool(np.arange(4.0).reshape(1, 2, 2, 1), 2)
    (array([[[[3.]]]]), array([0, 2]), array([0, 2]))
    """
    given: Any = pooling_ratio
    if not is_sequence(given):
        given = (1, given, given, 1)
    return _fractional.FractionalMaxPool(value, given, pseudo_random, overlapping, *_seeding(seed))


class nn:
    """The functions of this module, under TensorFlow's name for them."""

    avg_pool = staticmethod(avg_pool)
    avg_pool1d = staticmethod(avg_pool1d)
    avg_pool2d = staticmethod(avg_pool2d)
    avg_pool3d = staticmethod(avg_pool3d)
    fractional_avg_pool = staticmethod(fractional_avg_pool)
    fractional_max_pool = staticmethod(fractional_max_pool)
    max_pool = staticmethod(max_pool)
    max_pool1d = staticmethod(max_pool1d)
    max_pool2d = staticmethod(max_pool2d)
    max_pool3d = staticmethod(max_pool3d)
    max_pool_with_argmax = staticmethod(max_pool_with_argmax)
    pool = staticmethod(pool)


class raw_ops:
    """The pooling ops of ``tf.raw_ops``, forward and backward."""

    AvgPool = staticmethod(_raw_ops.AvgPool)
    AvgPoolGrad = staticmethod(_raw_ops.AvgPoolGrad)
    FractionalAvgPool = staticmethod(_fractional.FractionalAvgPool)
    FractionalAvgPoolGrad = staticmethod(_fractional.FractionalAvgPoolGrad)
    FractionalMaxPool = staticmethod(_fractional.FractionalMaxPool)
    FractionalMaxPoolGrad = staticmethod(_fractional.FractionalMaxPoolGrad)
    MaxPool = staticmethod(_raw_ops.MaxPool)
    MaxPoolGrad = staticmethod(_raw_ops.MaxPoolGrad)
    MaxPoolGradGradV2 = staticmethod(_raw_ops.MaxPoolGradGradV2)
    MaxPoolGradV2 = staticmethod(_raw_ops.MaxPoolGradV2)
    MaxPoolGradWithArgmax = staticmethod(_raw_ops.MaxPoolGradWithArgmax)
    MaxPoolV2 = staticmethod(_raw_ops.MaxPoolV2)
    MaxPoolWithArgmax = staticmethod(_raw_ops.MaxPoolWithArgmax)


# So that pickles name them as users do, and not by their private modules.
for _name in dir(raw_ops):
    if not _name.startswith("_"):
        _op = getattr(raw_ops, _name)
        _op.__module__, _op.__qualname__ = __name__, f"raw_ops.{_name}"
