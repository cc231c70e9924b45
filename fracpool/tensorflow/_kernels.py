"""A pool on our kernels, differentiable any number of times.

Given its input's shape, or its winners, a pool is linear. `backward` and `tangent` are each
other's transposes, and so each other's gradients. Their `source` is the input if the pool selects,
and otherwise its shape.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .._api.regular import min_pool
from .._bridge.spec import PoolSpec
from .._check.windows import Window
from .._types import Array
from . import _private, _stock
from ._dispatch import Step
from ._tensors import filled
from ._windows import has_windows

Stock = Callable[..., tf.Tensor]


def with_gradient(value: Stock, gradient: Stock, x: tf.Tensor, *fixed: tf.Tensor) -> tf.Tensor:
    """``value(x, *fixed)``, whose gradient is ``gradient(grad, x, *fixed)`` for `x`.

    As in TensorFlow, that for a pool's input among `fixed` is zeros.
    """

    def gradients(inputs: Sequence[tf.Tensor], grad: Any) -> list[tf.Tensor | None]:
        result = gradient(tf.convert_to_tensor(grad), *inputs)  # from IndexedSlices, perhaps
        result.set_shape(inputs[0].shape)
        return [result, *(tf.zeros_like(t) if t.dtype.is_floating else None for t in inputs[1:])]

    @tf.custom_gradient
    def pooled(*inputs: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return value(*inputs), lambda grad: gradients(inputs, grad)

    if tf.executing_eagerly():
        return pooled(x, *fixed)
    # The gradient of a branch of `tf.cond` can read only tensors that were made in it.
    inputs = [tf.identity(each) for each in (x, *fixed)]
    # In a graph, forward mode would ignore a custom gradient. So we record the call ourselves.
    with _private.stop_recording():
        result = pooled(*inputs)
    _private.record_operation("fracpool", [result], inputs, partial(gradients, inputs))
    return result


def _transposed(function: Stock, at: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    if not tf.executing_eagerly():  # where recording may have been stopped
        return tf.gradients(function(at), at, grad)[0]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        result = function(at)
    return tape.gradient(result, at, grad)


class Pooling(NamedTuple):
    pool: PoolSpec
    ratios: tuple[float, ...] = ()  # that the cells were drawn with, unless the caller gave them
    is_strict: bool = False  # whether a maximum must treat NaN and -inf as TensorFlow's does

    def forward(self, x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        def gradient(grad: tf.Tensor, x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
            return self.backward(grad, x if self.pool.selects else tf.shape(x), *cells)

        return with_gradient(Step(_forward, stock_forward, self), gradient, x, *cells)

    def backward(self, grad: tf.Tensor, source: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        def gradient(change: tf.Tensor, _: tf.Tensor, *fixed: tf.Tensor) -> tf.Tensor:
            return self.tangent(change, *fixed)

        return with_gradient(Step(_backward, _stock_backward, self), gradient, grad, source, *cells)

    def tangent(self, change: tf.Tensor, source: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        if not self.pool.selects:
            return self.forward(change, *cells)

        def gradient(grad: tf.Tensor, _: tf.Tensor, *fixed: tf.Tensor) -> tf.Tensor:
            return self.backward(grad, *fixed)

        return with_gradient(Step(_tangent, _stock_tangent, self), gradient, change, source, *cells)


def is_orderly(pool: PoolSpec, x: Array) -> bool:
    """What TensorFlow makes of NaN and -inf differs from one of its ops to the next."""
    if x.dtype.kind in "iu" or not x.size:
        return True
    minima = min_pool(x, [x.shape[axis] for axis in pool.axes], axis=pool.axes)
    return bool(np.isfinite(minima.astype(np.float64).min()))


def _takes(pooling: Pooling, x: Array) -> bool:
    pool, is_searched = pooling.pool, pooling.is_strict and pooling.pool.selects
    return has_windows(pool, x.shape) and (not is_searched or is_orderly(pool, x))


def _forward(pooling: Pooling, x: Array, *cells: Array) -> tf.Tensor | None:
    if not _takes(pooling, x):
        return None
    shape = pooling.pool.output_shape(x.shape, cells)
    return filled(shape, x.dtype, partial(pooling.pool.forward, x, cells))


def _backward(pooling: Pooling, grad: Array, source: Array, *cells: Array) -> tf.Tensor | None:
    x, shape = (source, source.shape) if pooling.pool.selects else (None, source.tolist())
    if not grad.size or (x is not None and not _takes(pooling, x)):
        return None
    return filled(shape, grad.dtype, partial(pooling.pool.backward, x, grad, cells))


def _tangent(pooling: Pooling, change: Array, x: Array, *cells: Array) -> tf.Tensor | None:
    if change.shape != x.shape:
        raise ValueError(f"grad must have the input's shape, {x.shape}, got {change.shape}")
    if not _takes(pooling, x):
        return None
    shape = pooling.pool.output_shape(x.shape, cells)
    return filled(shape, change.dtype, partial(pooling.pool.tangent, x, change, cells))


def stock_forward(pooling: Pooling, x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
    pool, ratios, is_strict = pooling
    if isinstance(pool.windows, Window):
        return _stock.regular(pool, x)
    if not ratios:
        return _stock.over_any_cells(pool, x, cells)
    if is_strict and pool.selects:  # FractionalMaxPool starts from the lowest finite number
        x = tf.where(x > x.dtype.min, x, x.dtype.min)
    return _stock.fractional(pool, x, cells, ratios)


def _stock_backward(
    pooling: Pooling, grad: tf.Tensor, source: tf.Tensor, *cells: tf.Tensor
) -> tf.Tensor:
    x = source if pooling.pool.selects else tf.zeros(source, grad.dtype)
    x = tf.ensure_shape(x, [None] * grad.shape.rank)
    return _transposed(lambda x: stock_forward(pooling, x, *cells), x, grad)


def _stock_tangent(
    pooling: Pooling, change: tf.Tensor, x: tf.Tensor, *cells: tf.Tensor
) -> tf.Tensor:
    any_grad = tf.zeros_like(stock_forward(pooling, x, *cells))
    return _transposed(lambda grad: _stock_backward(pooling, grad, x, *cells), any_grad, change)
