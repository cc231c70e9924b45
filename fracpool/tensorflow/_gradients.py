"""The backward ops of ``tf.raw_ops``. `stock` is the caller's call, made to TensorFlow."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._bridge.spec import PoolSpec
from .._types import Array
from ..compat import tf as facade
from ._dispatch import Step
from ._kernels import Pooling, Stock, with_gradient
from ._placement import kernels_can_run
from ._regular import Argmax
from ._tensors import copied
from ._windows import has_windows


def _pooling(pool: PoolSpec | None, x: tf.Tensor, *others: tf.Tensor) -> Pooling | None:
    if pool is None or any(each.shape.rank is None for each in (x, *others)):
        return None
    return Pooling(pool) if x.dtype.is_floating and kernels_can_run(x) else None


def _backward(
    pool: PoolSpec | None,
    source: tf.Tensor,
    grad: tf.Tensor,
    cells: Sequence[tf.Tensor],
    stock: Stock,
) -> tf.Tensor:
    pooling = _pooling(pool, grad, source, *cells)
    return stock() if pooling is None else pooling.backward(grad, source, *cells)


def to_maxima(
    pool: PoolSpec | None,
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
    pool: PoolSpec | None,
    shape: tf.Tensor,
    grad: tf.Tensor,
    cells: Sequence[tf.Tensor],
    stock: Stock,
) -> tf.Tensor:
    return _backward(pool if shape.shape == (4,) else None, shape, grad, cells, stock)


def at_maxima(pool: PoolSpec | None, x: tf.Tensor, change: tf.Tensor, stock: Stock) -> tf.Tensor:
    pooling = _pooling(pool, x, change)
    return stock() if pooling is None else pooling.tangent(change, x)


def to_argmax(
    pool: PoolSpec | None,
    x: tf.Tensor,
    grad: tf.Tensor,
    argmax: tf.Tensor,
    with_batch: Any,
    stock: Stock,
) -> tf.Tensor:
    if pool is None or not isinstance(with_batch, bool) or not _pooling(pool, x, grad, argmax):
        return stock()

    def gradient(change: tf.Tensor, _: tf.Tensor, x: tf.Tensor, argmax: tf.Tensor) -> tf.Tensor:
        if with_batch:
            return tf.gather(tf.reshape(change, [-1]), argmax)
        return tf.gather(tf.reshape(change, [tf.shape(change)[0], -1]), argmax, batch_dims=1)

    step = Step(_send, _stock_send, Argmax(pool, with_batch, argmax.dtype))
    return with_gradient(step, gradient, grad, x, argmax)


def _send(options: Argmax, grad: Array, x: Array, argmax: Array) -> tf.Tensor | None:
    if not has_windows(options.pool, x.shape):
        return None
    return copied(facade.raw_ops.MaxPoolGradWithArgmax(x, grad, argmax, **options.attributes))


def _stock_send(options: Argmax, grad: tf.Tensor, x: tf.Tensor, argmax: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.MaxPoolGradWithArgmax(input=x, grad=grad, argmax=argmax, **options.attributes)
