"""Put our functions in ``tf.nn``, for the inputs on which they are faster."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.python.eager.record import could_possibly_record
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from .._patch import Patch
from . import _stock, nn

# The elements of input from which the way through Python, about 0.3 ms, was measured to pay.
# TensorFlow is slowest in the backward pass of a maximum. Its forward pass is slow only per pixel,
# so without a tape only images with few channels gain.
_MAXIMA, _CELLS, _OTHERS, _BESIDE_ONEDNN = 1 << 18, 1 << 20, 1 << 21, 1 << 22
_FEW_CHANNELS, _WITH_FEW_CHANNELS = 8, 1 << 19
_FEWEST_PLANES = 8  # since TensorFlow's op pools one of them, to draw the cells

_EagerTensor = tf.__internal__.EagerTensor


def _sizes(x: Any) -> list[int]:
    """An unknown size counts as 1, since even asking at run time would slow a small model."""
    return [size or 1 for size in x.shape or ()] if isinstance(x, (tf.Tensor, tf.Variable)) else []


def _is_worthwhile(name: str, x: Any) -> bool:
    sizes = _sizes(x)
    elements = math.prod(sizes)
    if elements < _MAXIMA:
        return False
    if name.startswith("fractional"):
        if sizes[0] * sizes[-1] < _FEWEST_PLANES:
            return False
        least = _CELLS
    elif IsMklEnabled():
        return elements >= _BESIDE_ONEDNN and could_possibly_record()
    else:
        least = _MAXIMA if name.startswith("max") and "argmax" not in name else _OTHERS
    if sizes[-1] <= _FEW_CHANNELS and elements >= _WITH_FEW_CHANNELS:
        return True
    return elements >= least and could_possibly_record()


def _replacement(name: str) -> Callable[..., Any]:
    ours, stock = getattr(nn, name), getattr(_stock.nn, name)
    keyword = "value" if name.startswith("fractional") else "input"

    @functools.wraps(stock, updated=())  # with TensorFlow's module name, AutoGraph leaves it alone
    def replacement(*args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get(keyword)
        # The common refusals come first: `shape` alone takes a tenth of a small eager op's time.
        if type(x) is _EagerTensor and (
            x._num_elements() < _MAXIMA
            or (x._shape_tuple()[-1] > _FEW_CHANNELS and not could_possibly_record())
        ):
            return stock(*args, **kwargs)
        return (ours if _is_worthwhile(name, x) else stock)(*args, **kwargs)

    return replacement


def patch() -> Patch:
    """Make the pooling functions of ``tf.nn`` use our kernels where they pay, in this process.

    Keras's pooling layers call those functions. A graph keeps what it was traced with.

    Returns
    -------
    handle
        Has ``undo()``, and is a context manager that calls it.
    """
    return Patch(tf.nn, {name: _replacement(name) for name in nn.__all__})
