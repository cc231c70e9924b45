"""Recognise the calls that our kernels take. Any other goes to TensorFlow, which may refuse it."""

import operator
from typing import Any

import tensorflow as tf

from .._bridge.pool import Kind, Pool, Regular, Shape
from .._check.values import integers, is_sequence

_FORMATS = {3: ("NWC", "NCW"), 4: ("NHWC", "NCHW"), 5: ("NDHWC", "NCDHW")}
_FLOATS = (tf.float32, tf.bfloat16, tf.float16, tf.float64)
_INTEGERS = (tf.int8, tf.uint8, tf.int16, tf.uint16, tf.int32, tf.int64)


class _Unrecognised(ValueError):
    pass


def _dtypes(kind: Kind, rank: int) -> tuple[tf.DType, ...]:
    """Those of TensorFlow's own CPU kernels, which a saved graph will run."""
    if rank == 5:
        return _FLOATS[:2]
    return _FLOATS + _INTEGERS if kind == "max" else _FLOATS


def _spatial(value: Any, letters: str) -> Shape:
    given = integers("sizes", 1 if value is None else value)
    sizes, count = given if isinstance(given, tuple) else (given,), len(letters) - 2
    if len(sizes) in (1, count):
        return sizes * (count // len(sizes))
    return _without_batch_and_channels(sizes, letters, 1)


def _without_batch_and_channels(values: Any, letters: str, neutral: Any) -> tuple[Any, ...]:
    by_letter = dict(zip(letters, values, strict=True))
    if by_letter.pop("N") != neutral or by_letter.pop("C") != neutral:
        raise _Unrecognised
    return tuple(by_letter.values())


def _padding(kind: Kind, padding: Any, letters: str, ksize: Shape, strides: Shape) -> Any:
    if isinstance(padding, str):
        # In 3-D TensorFlow may pad by a negative amount, which shifts its windows.
        shifts = len(letters) == 5 and any(s > k + 1 for k, s in zip(ksize, strides, strict=True))
        if padding == "VALID" or (padding == "SAME" and not shifts):
            return padding
        raise _Unrecognised
    if kind != "max" or len(letters) == 5:
        raise _Unrecognised
    pairs = [integers("padding", pair, 0) for pair in padding]
    spatial = _without_batch_and_channels(pairs, letters, (0, 0))
    if any(len(pair) != 2 or max(pair) >= k for pair, k in zip(spatial, ksize, strict=True)):
        raise _Unrecognised
    return spatial


def window_pool(
    kind: Kind,
    x: tf.Tensor,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: Any,
    *,
    rank: int | None = None,
    dilations: Any = None,
) -> Pool | None:
    """The pool that the arguments of `tf.nn.max_pool` or `avg_pool` describe."""
    formats = _FORMATS.get(x.shape.rank, ())
    if not formats or rank not in (None, x.shape.rank):
        return None
    letters = formats[0] if data_format is None else data_format
    if letters not in formats or x.dtype not in _dtypes(kind, x.shape.rank):
        return None
    try:
        taps, steps, gaps = (_spatial(value, letters) for value in (ksize, strides, dilations))
        pads = _padding(kind, padding, letters, taps, steps)
    except (TypeError, ValueError):
        return None
    return Pool(kind, Regular(taps, steps, pads, gaps), letters)


def dilated_pool(
    x: tf.Tensor,
    window_shape: Any,
    pooling_type: Any,
    strides: Any,
    padding: Any,
    data_format: Any,
    dilations: Any,
) -> Pool | None:
    """The pool that the arguments of `tf.nn.pool` describe."""
    lists = [window_shape, *(value for value in (strides, dilations) if value is not None)]
    if not all(_is_list(value, (x.shape.rank or 0) - 2) for value in lists):
        return None
    if pooling_type not in ("MAX", "AVG") or not isinstance(padding, str):
        return None
    window = window_shape, strides, padding, data_format
    pool = window_pool(pooling_type.lower(), x, *window, dilations=dilations)
    if pool is None or not isinstance(windows := pool.windows, Regular):
        return None
    if max(windows.dilation) > 1 and (max(windows.strides) > 1 or padding != "VALID"):
        return None
    return None if any(map(operator.gt, windows.strides, windows.ksize)) else pool


def raw_pool(
    kind: Kind,
    x: tf.Tensor,
    ksize: Any,
    strides: Any,
    padding: Any,
    data_format: Any,
    explicit_paddings: Any = (),
) -> Pool | None:
    """The pool that the attributes of a raw op describe. Its V2 may give sizes as tensors."""
    sizes = [
        tf.get_static_value(value) if tf.is_tensor(value) else value for value in (ksize, strides)
    ]
    if not all(_is_list(value, 4) for value in sizes) or not isinstance(padding, str):
        return None
    if padding == "EXPLICIT" and _is_list(explicit_paddings, 8):
        padding = list(zip(explicit_paddings[::2], explicit_paddings[1::2], strict=True))
    elif explicit_paddings is not None and not _is_list(explicit_paddings, 0):
        return None
    return window_pool(kind, x, sizes[0], sizes[1], padding, data_format, rank=4)


def _is_list(value: Any, length: int) -> bool:
    return not tf.is_tensor(value) and is_sequence(value) and len(value) == length


def has_windows(pool: Pool, shape: Shape) -> bool:
    """For an input that has none, TensorFlow gives an empty result or an error."""
    windows = pool.windows
    if isinstance(windows, Regular) and windows.padding != "SAME":
        for number, axis in enumerate(pool.axes):
            extent = (windows.ksize[number] - 1) * windows.dilation[number] + 1
            pads = 0 if isinstance(windows.padding, str) else sum(windows.padding[number])
            if shape[axis] + pads < extent:
                return False
    return 0 not in shape
