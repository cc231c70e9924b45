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

# The elements of input from which the way through Python, about 0.3 ms, was measured to pay: under
# a tape, and without one. TensorFlow is slowest in the backward pass of a maximum.
_MAXIMA, _CELLS, _OTHERS = (1 << 18, 1 << 21), (1 << 20, 1 << 23), (1 << 21, 1 << 21)
_BESIDE_ONEDNN = 1 << 22, math.inf
_FEWEST_PLANES = 8  # since TensorFlow's op pools one of them, to draw the cells

_TENSORS = tf.Tensor, tf.Variable


def _is_worthwhile(name: str, x: Any) -> bool:
    """An unknown size counts as 1, since even asking at run time would slow a small model."""
    if not isinstance(x, _TENSORS):
        return False
    sizes = [size or 1 for size in x.shape or ()]
    elements = math.prod(sizes)
    if elements < _MAXIMA[0]:
        return False
    least: tuple[float, float]
    if name.startswith("fractional"):
        if sizes[0] * sizes[-1] < _FEWEST_PLANES:
            return False
        least = _CELLS
    elif IsMklEnabled():
        least = _BESIDE_ONEDNN
    else:
        least = _MAXIMA if name.startswith("max") and "argmax" not in name else _OTHERS
    return elements >= least[0 if could_possibly_record() else 1]


def _replacement(name: str) -> Callable[..., Any]:
    ours, stock = getattr(nn, name), getattr(_stock.nn, name)
    keyword = "value" if name.startswith("fractional") else "input"

    @functools.wraps(stock, updated=())  # with TensorFlow's module name, AutoGraph leaves it alone
    def replacement(*args: Any, **kwargs: Any) -> Any:
        x = args[0] if args else kwargs.get(keyword)
        return (ours if _is_worthwhile(name, x) else stock)(*args, **kwargs)

    return replacement


def patch() -> Patch:
    """Make the pooling functions of ``tf.nn`` use our kernels on large inputs, in this process.

    Keras's pooling layers call those functions. A graph keeps what it was traced with.

    Returns
    -------
    handle
        Has ``undo()``, and is a context manager that calls it.
    """
    return Patch(tf.nn, {name: _replacement(name) for name in nn.__all__})
