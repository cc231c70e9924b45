"""Pooling over evenly spaced windows. `stock` is the caller's call, made to TensorFlow."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager.record import stop_recording

from .._bridge.pool import Pool, Regular
from ..compat import tf as facade
from . import _stock
from ._kernels import Pooling
from ._placement import choose, kernels_can_run
from ._tensors import call
from ._windows import least_shape


class MaxPoolWithArgmax(NamedTuple):
    output: tf.Tensor
    argmax: tf.Tensor


def pooled(pool: Pool | None, x: tf.Tensor, stock: Callable[[], tf.Tensor]) -> tf.Tensor:
    if pool is None:
        return stock()
    if not kernels_can_run(x):
        return stock() if pool.data_format[-1] == "C" else _stock.regular(pool, x)
    return Pooling(pool, partial(_stock.regular, pool)).forward(x)


def pooled_with_argmax(
    pool: Pool | None, x: tf.Tensor, dtype: Any, with_batch: Any, stock: Callable[[], Any]
) -> Any:
    if pool is None or not isinstance(pool.windows, Regular) or not kernels_can_run(x):
        return stock()
    window: tuple[Any, Any, Any] = pool.windows.ksize, pool.windows.strides, pool.windows.padding
    is_plain = isinstance(window[2], str) and isinstance(with_batch, bool)
    if not is_plain or pool.data_format != "NHWC" or dtype not in (tf.int32, tf.int64):
        return stock()
    index_dtype = tf.as_dtype(dtype)

    def find(x: Any) -> Any:
        return facade.max_pool_with_argmax(x, *window, "NHWC", index_dtype, with_batch)[1]

    with stop_recording():  # forward mode would differentiate the branches as they are traced
        least = least_shape(pool)
        argmax = choose(x, least, lambda: call(find, [x], index_dtype), lambda: stock()[1])
    return MaxPoolWithArgmax(pooled(pool, x, lambda: stock()[0]), argmax)
