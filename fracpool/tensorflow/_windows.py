"""Recognise the calls that our kernels take. Any other goes to TensorFlow, which may refuse it."""

import contextlib
from collections.abc import Callable
from typing import Any, ParamSpec

import tensorflow as tf

from .._bridge.spec import Kind, PoolSpec
from .._check.windows import Window
from .._model.geometry import Shape
from ..compat.tf._arguments import (
    dilated_sizes,
    listed,
    named_padding,
    padding_of,
    raw_padding,
    window_of,
)

_Arguments = ParamSpec("_Arguments")
_FLOATS = (tf.float32, tf.bfloat16, tf.float16, tf.float64)
_INTEGERS = (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.int64)


def _dtypes(kind: Kind, rank: int) -> tuple[tf.DType, ...]:
    """Those of TensorFlow's own CPU kernels, which a saved graph will run."""
    if rank == 5:
        return _FLOATS[:2]
    return _FLOATS + _INTEGERS if kind == "max" else _FLOATS


def _or_none(
    recognise: Callable[_Arguments, PoolSpec | None],
) -> Callable[_Arguments, PoolSpec | None]:
    def attempt(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> PoolSpec | None:
        with contextlib.suppress(TypeError, ValueError):
            return recognise(*args, **kwargs)
        return None

    return attempt


@_or_none
def window_pool(
    kind: Kind, x: tf.Tensor, ksize: Any, strides: Any, padding: Any, data_format: Any, *,
    rank: int | None = None, dilations: Any = None,
) -> PoolSpec | None:  # fmt: skip
    """The pool that the arguments of `tf.nn.max_pool` or `avg_pool` describe."""
    if rank not in (None, x.shape.rank) or x.dtype not in _dtypes(kind, x.shape.rank):
        return None
    options = ksize, strides, padding_of(padding), data_format, dilations
    window = window_of((1,) * x.shape.rank, kind == "max", *options)
    letters = window.data_format
    if window.ksize[letters.index("C")] * window.strides[letters.index("C")] > 1:
        return None
    spatial = slice(2, None) if letters[1] == "C" else slice(1, -1)
    window = Window(*(value if isinstance(value, str) else value[spatial] for value in window[:4]))
    # In 3-D TensorFlow may pad by a negative amount, which shifts its windows.
    are_apart = any(s > k + 1 for k, s in zip(window.ksize, window.strides, strict=True))
    is_shifted = are_apart and len(letters) == 5 and window.padding == "SAME"
    return None if is_shifted else PoolSpec(kind, window, letters)


@_or_none
def dilated_pool(
    x: tf.Tensor, window_shape: Any, pooling_type: Any, strides: Any, padding: Any,
    data_format: Any, dilations: Any,
) -> PoolSpec | None:  # fmt: skip
    """The pool that the arguments of `tf.nn.pool` describe."""
    if any(map(tf.is_tensor, (window_shape, strides, dilations))):
        return None
    options = window_shape, pooling_type, strides, named_padding(padding), dilations
    taps, steps, gaps = dilated_sizes(x.shape.rank - 2, *options)
    return window_pool(pooling_type.lower(), x, taps, steps, padding, data_format, dilations=gaps)


@_or_none
def raw_pool(
    kind: Kind, x: tf.Tensor, ksize: Any, strides: Any, padding: Any, data_format: Any,
    explicit_paddings: Any = (),
) -> PoolSpec | None:  # fmt: skip
    """The pool that the attributes of a raw op describe. Its V2 may give sizes as tensors."""
    ksize, strides = (
        listed("sizes", tf.get_static_value(value) if tf.is_tensor(value) else value, 4)
        for value in (ksize, strides)
    )
    padding = raw_padding(padding, explicit_paddings)
    return window_pool(kind, x, ksize, strides, padding, data_format, rank=4)


def has_windows(pool: PoolSpec, shape: Shape) -> bool:
    """For an input that has none, TensorFlow gives an empty result or an error."""
    windows = pool.windows
    if isinstance(windows, Window) and windows.padding != "SAME":
        for number, axis in enumerate(pool.axes):
            extent = (windows.ksize[number] - 1) * windows.dilation[number] + 1
            pads = 0 if isinstance(windows.padding, str) else sum(windows.padding[number])
            if shape[axis] + pads < extent:
                return False
    return 0 not in shape
