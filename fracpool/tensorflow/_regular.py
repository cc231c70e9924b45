"""Pooling over evenly spaced windows. `stock` is the caller's call, made to TensorFlow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from .._bridge.spec import PoolSpec
from .._check.windows import Window
from .._types import Array
from ..compat import tf as facade
from . import _private, _stock
from ._dispatch import Step
from ._kernels import Pooling
from ._placement import kernels_can_run
from ._tensors import copied
from ._windows import has_windows


class MaxPoolWithArgmax(NamedTuple):
    output: tf.Tensor
    argmax: tf.Tensor


class Argmax(NamedTuple):
    """The options of `MaxPoolWithArgmax`, or of its gradient."""

    pool: PoolSpec
    with_batch: bool
    dtype: tf.DType

    @property
    def attributes(self) -> dict[str, Any]:
        windows = self.pool.windows
        assert isinstance(windows, Window)
        return {
            "ksize": (1, *windows.ksize, 1),
            "strides": (1, *windows.strides, 1),
            "padding": windows.padding,
            "include_batch_in_index": self.with_batch,
        }


def pooled(pool: PoolSpec | None, x: tf.Tensor, stock: Callable[[], tf.Tensor]) -> tf.Tensor:
    if pool is None:
        return stock()
    if not kernels_can_run(x):
        return stock() if pool.data_format[-1] == "C" else _stock.regular(pool, x)
    return Pooling(pool).forward(x)


def pooled_with_argmax(
    pool: PoolSpec | None, x: tf.Tensor, dtype: Any, with_batch: Any, stock: Callable[[], Any]
) -> Any:
    if pool is None or not isinstance(pool.windows, Window) or not kernels_can_run(x):
        return stock()
    is_plain = isinstance(pool.windows.padding, str) and isinstance(with_batch, bool)
    if not is_plain or pool.data_format != "NHWC" or dtype not in (tf.int32, tf.int64):
        return stock()
    options = Argmax(pool, with_batch, tf.as_dtype(dtype))
    with _private.stop_recording():  # or a tape would have the step differentiated
        argmax = Step(_find, _stock_find, options, options.dtype)(x)
    return MaxPoolWithArgmax(Pooling(pool).forward(x), argmax)


def _find(options: Argmax, x: Array) -> tf.Tensor | None:
    if not has_windows(options.pool, x.shape):
        return None
    found = facade.raw_ops.MaxPoolWithArgmax(x, Targmax=options.dtype, **options.attributes)
    return copied(found[1])


def _stock_find(options: Argmax, x: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.MaxPoolWithArgmax(input=x, Targmax=options.dtype, **options.attributes).argmax
