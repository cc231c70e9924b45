"""A pool on our kernels, differentiable any number of times.

Given its input's shape, or its winners, a pool is linear. `backward` and `tangent` are each
other's transposes, and so each other's gradients. Their `source` is the input if the pool selects,
and otherwise its shape.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.eager import record

from .._bridge.pool import Pool
from .._types import Array
from ._placement import choose
from ._tensors import call, filled
from ._windows import least_shape

Stock = Callable[..., tf.Tensor]


def with_gradient(value: Stock, gradient: Stock, x: tf.Tensor, *fixed: tf.Tensor) -> tf.Tensor:
    """``value(x, *fixed)``, whose gradient is ``gradient(grad, x, *fixed)`` and is only for `x`."""

    def gradients(inputs: Sequence[tf.Tensor], grad: Any) -> list[tf.Tensor | None]:
        result = gradient(tf.convert_to_tensor(grad), *inputs)  # from IndexedSlices, perhaps
        result.set_shape(inputs[0].shape)
        return [result, *[None] * len(fixed)]

    @tf.custom_gradient
    def pooled(*inputs: tf.Tensor) -> tuple[tf.Tensor, Any]:
        return value(*inputs), lambda grad: gradients(inputs, grad)

    if tf.executing_eagerly():
        return pooled(x, *fixed)
    # The gradient of a branch of `tf.cond` can read only tensors that were made in it.
    inputs = [tf.identity(each) for each in (x, *fixed)]
    # In a graph, forward mode would ignore a custom gradient. So we record the call ourselves.
    with record.stop_recording():
        result = pooled(*inputs)
    record.record_operation("fracpool", [result], inputs, partial(gradients, inputs))
    return result


def _transposed(function: Stock, at: tf.Tensor, grad: tf.Tensor) -> tf.Tensor:
    if not tf.executing_eagerly():  # where recording may have been stopped
        return tf.gradients(function(at), at, grad)[0]
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(at)
        result = function(at)
    return tape.gradient(result, at, grad)


class Pooling(NamedTuple):
    """`stock(x, *cells)` is the same pool in TensorFlow's ops, for where ours cannot run."""

    pool: Pool
    stock: Stock

    def forward(self, x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        def run(x: Array, *cells: Array) -> tf.Tensor:
            shape = self.pool.output_shape(x.shape, cells)
            return filled(shape, x.dtype, partial(self.pool.forward, x, cells))

        def gradient(grad: tf.Tensor, x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
            return self.backward(grad, x if self.pool.selects else tf.shape(x), *cells)

        value = partial(_either, least_shape(self.pool), run, self.stock)
        return with_gradient(value, gradient, x, *cells)

    def backward(self, grad: tf.Tensor, *fixed: tf.Tensor, stock: Stock | None = None) -> tf.Tensor:
        """`fixed` is the source and then the cells."""

        def run(grad: Array, source: Array, *cells: Array) -> tf.Tensor:
            x, shape = (source, source.shape) if self.pool.selects else (None, source.tolist())
            return filled(shape, grad.dtype, partial(self.pool.backward, x, grad, cells))

        def gradient(change: tf.Tensor, _: tf.Tensor, *fixed: tf.Tensor) -> tf.Tensor:
            return self.tangent(change, *fixed)

        nonempty = (1,) * len(self.pool.data_format)
        value = partial(_either, nonempty, run, stock or self._stock_backward)
        return with_gradient(value, gradient, grad, *fixed)

    def tangent(self, change: tf.Tensor, source: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        if not self.pool.selects:
            return self.forward(change, *cells)

        def run(change: Array, x: Array, *cells: Array) -> tf.Tensor:
            if change.shape != x.shape:
                raise ValueError(f"grad must have the input's shape, {x.shape}, got {change.shape}")
            shape = self.pool.output_shape(x.shape, cells)
            return filled(shape, change.dtype, partial(self.pool.tangent, x, change, cells))

        def gradient(grad: tf.Tensor, _: tf.Tensor, *fixed: tf.Tensor) -> tf.Tensor:
            return self.backward(grad, *fixed)

        value = partial(_either, least_shape(self.pool), run, self._stock_tangent)
        return with_gradient(value, gradient, change, source, *cells)

    def _stock_backward(self, grad: tf.Tensor, source: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        x = source if self.pool.selects else tf.zeros(source, grad.dtype)
        return _transposed(lambda x: self.stock(x, *cells), x, grad)

    def _stock_tangent(self, change: tf.Tensor, x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        any_grad = tf.zeros_like(self.stock(x, *cells))
        return _transposed(lambda grad: self._stock_backward(grad, x, *cells), any_grad, change)


def _either(least: tuple[int, ...], run: Stock, stock: Stock, *inputs: tf.Tensor) -> tf.Tensor:
    first = inputs[0]
    return choose(first, least, lambda: call(run, inputs, first.dtype), lambda: stock(*inputs))
