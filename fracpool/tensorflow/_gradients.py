"""The backward ops of ``tf.raw_ops``. `stock` is the caller's call, made to TensorFlow."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from .._bridge.pool import Pool, Regular
from ..compat import tf as facade
from . import _stock
from ._kernels import Pooling, Stock, with_gradient
from ._placement import choose, kernels_can_run
from ._tensors import call
from ._windows import least_shape


def _over_given_cells(x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
    """Nothing bounds the width of a caller's cells, so TensorFlow's ops cannot stand in."""
    message = (
        "a saved or compiled graph cannot differentiate FractionalAvgPoolGrad or "
        "FractionalMaxPoolGrad; differentiate the forward op twice instead"
    )
    with tf.control_dependencies([tf.Assert(False, [message])]):
        return x[:, : tf.reduce_min(cells[0]), : tf.reduce_min(cells[1])]  # of no static size


def _pooling(pool: Pool | None, x: tf.Tensor) -> Pooling | None:
    if pool is None or not x.dtype.is_floating or not kernels_can_run(x):
        return None
    is_regular = isinstance(pool.windows, Regular)
    return Pooling(pool, partial(_stock.regular, pool) if is_regular else _over_given_cells)


def _backward(
    pool: Pool | None, source: tf.Tensor, grad: tf.Tensor, cells: Sequence[tf.Tensor], stock: Stock
) -> tf.Tensor:
    pooling = _pooling(pool, grad)
    if pooling is None:
        return stock()
    # On a CPU, TensorFlow's op refuses channels first.
    own_op = (lambda *_: stock()) if pooling.pool.data_format == "NHWC" else None
    return pooling.backward(grad, source, *cells, stock=own_op)


def to_maxima(
    pool: Pool | None,
    x: tf.Tensor,
    y: tf.Tensor,
    grad: tf.Tensor,
    cells: Sequence[tf.Tensor],
    stock: Stock,
) -> tf.Tensor:
    if not y.shape.is_compatible_with(grad.shape):
        raise ValueError(f"orig_output has shape {y.shape}, but its gradient has {grad.shape}")
    return _backward(pool, x, grad, cells, stock)


def shared_out(
    pool: Pool | None, shape: tf.Tensor, grad: tf.Tensor, cells: Sequence[tf.Tensor], stock: Stock
) -> tf.Tensor:
    return _backward(pool if shape.shape == (4,) else None, shape, grad, cells, stock)


def at_maxima(pool: Pool | None, x: tf.Tensor, change: tf.Tensor, stock: Stock) -> tf.Tensor:
    pooling = _pooling(pool, x)
    return stock() if pooling is None else pooling.tangent(change, x)


def to_argmax(
    pool: Pool | None,
    x: tf.Tensor,
    grad: tf.Tensor,
    argmax: tf.Tensor,
    with_batch: Any,
    stock: Stock,
) -> tf.Tensor:
    if (
        pool is None
        or _pooling(pool, x) is None
        or not isinstance(windows := pool.windows, Regular)
    ):
        return stock()
    window = (1, *windows.ksize, 1), (1, *windows.strides, 1), str(windows.padding)

    def send(x: Any, grad: Any, argmax: Any) -> Any:
        return facade.raw_ops.MaxPoolGradWithArgmax(x, grad, argmax, *window, with_batch)

    def value(grad: tf.Tensor, argmax: tf.Tensor) -> tf.Tensor:
        return choose(x, least_shape(pool), lambda: call(send, [x, grad, argmax], x.dtype), stock)

    def gradient(change: tf.Tensor, _: tf.Tensor, argmax: tf.Tensor) -> tf.Tensor:
        if with_batch:
            return tf.gather(tf.reshape(change, [-1]), argmax)
        return tf.gather(tf.reshape(change, [tf.shape(change)[0], -1]), argmax, batch_dims=1)

    return with_gradient(value, gradient, grad, argmax)
