"""The pooling functions of ``tf.nn``, with its signatures and results.

A call that our kernels do not take goes to TensorFlow, so the errors are mostly TensorFlow's too.
"""

from typing import Any

import tensorflow as tf

from .._types import Padding, Ratios, Sizes
from . import _fractional, _regular, _stock
from ._tensors import entry_point, tensors
from ._windows import dilated_pool, window_pool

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
    "pool",
]


def _windowed(
    function: str, rank: int | None, input: Any, name: str | None, *window: Any
) -> tf.Tensor:
    (x,) = tensors(input=input)
    pool = window_pool("max" if function.startswith("max") else "avg", x, *window, rank=rank)
    return _regular.pooled(pool, x, lambda: getattr(_stock.nn, function)(x, *window, name))


@entry_point
def max_pool(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: Padding,
    data_format: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Take the largest value in each window, over 1 to 3 spatial axes."""
    return _windowed("max_pool", None, input, name, ksize, strides, padding, data_format)


@entry_point
def max_pool1d(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: Padding,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> tf.Tensor:
    """`max_pool` over one spatial axis."""
    return _windowed("max_pool1d", 3, input, name, ksize, strides, padding, data_format)


@entry_point
def max_pool2d(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: Padding,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """`max_pool` over two spatial axes."""
    return _windowed("max_pool2d", 4, input, name, ksize, strides, padding, data_format)


@entry_point
def max_pool3d(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> tf.Tensor:
    """`max_pool` over three spatial axes."""
    return _windowed("max_pool3d", 5, input, name, ksize, strides, padding, data_format)


@entry_point
def avg_pool(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Average the real elements of each window, over 1 to 3 spatial axes."""
    return _windowed("avg_pool", None, input, name, ksize, strides, padding, data_format)


@entry_point
def avg_pool1d(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NWC",
    name: str | None = None,
) -> tf.Tensor:
    """`avg_pool` over one spatial axis."""
    return _windowed("avg_pool1d", 3, input, name, ksize, strides, padding, data_format)


@entry_point
def avg_pool2d(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NHWC",
    name: str | None = None,
) -> tf.Tensor:
    """`avg_pool` over two spatial axes."""
    return _windowed("avg_pool2d", 4, input, name, ksize, strides, padding, data_format)


@entry_point
def avg_pool3d(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str | None = "NDHWC",
    name: str | None = None,
) -> tf.Tensor:
    """`avg_pool` over three spatial axes."""
    return _windowed("avg_pool3d", 5, input, name, ksize, strides, padding, data_format)


@entry_point
def pool(
    input: Any,
    window_shape: Sizes,
    pooling_type: str,
    strides: Sizes | None = None,
    padding: Padding = "VALID",
    data_format: str | None = None,
    dilations: Sizes | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """Take the maximum or the average of each window, which may be dilated."""
    (x,) = tensors(input=input)
    arguments = window_shape, pooling_type, strides, padding, data_format, dilations
    return _regular.pooled(
        dilated_pool(x, *arguments), x, lambda: _stock.nn.pool(x, *arguments, name)
    )


@entry_point
def max_pool_with_argmax(
    input: Any,
    ksize: Sizes,
    strides: Sizes | None,
    padding: str,
    data_format: str = "NHWC",
    output_dtype: Any = tf.int64,
    include_batch_in_index: bool = False,
    name: str | None = None,
) -> Any:
    """Give the maxima of NHWC images as `output`, and their flat positions as `argmax`."""
    (x,) = tensors(input=input)
    window = (ksize, strides, padding, data_format)
    indexing = (output_dtype, include_batch_in_index)
    return _regular.pooled_with_argmax(
        window_pool("max", x, *window),
        x,
        *indexing,
        lambda: _stock.nn.max_pool_with_argmax(x, *window, *indexing, name),
    )


@entry_point
def fractional_avg_pool(
    value: Any,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Any:
    """Average NHWC images over random cells. Gives `output` and the two `*_pooling_sequence`."""
    (x,) = tensors(value=value)
    cells = pooling_ratio, pseudo_random, overlapping
    return _fractional.pooled(
        "avg", x, *cells, seed != 0, lambda x: _stock.nn.fractional_avg_pool(x, *cells, seed, name)
    )


@entry_point
def fractional_max_pool(
    value: Any,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    seed: int = 0,
    name: str | None = None,
) -> Any:
    """Take the largest value in each cell of `fractional_avg_pool`."""
    (x,) = tensors(value=value)
    cells = pooling_ratio, pseudo_random, overlapping
    return _fractional.pooled(
        "max", x, *cells, seed != 0, lambda x: _stock.nn.fractional_max_pool(x, *cells, seed, name)
    )
