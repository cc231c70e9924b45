"""Convert arguments to tensors, and tensors to arrays and back without copying them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf

from .._check.foreign import hides_elements
from .._types import Array

_HOST = "/job:localhost/replica:0/task:0/device:CPU:0"
_ALIGNMENT = 64  # what TensorFlow's kernels assume of every tensor
_from_dlpack = tf.experimental.dlpack.from_dlpack

_Function = TypeVar("_Function", bound=Callable[..., Any])


def entry_point(function: _Function) -> _Function:
    """Keep AutoGraph from rewriting our Python, none of which branches on a tensor's values."""
    return tf.autograph.experimental.do_not_convert(function)


def tensors(**operands: Any) -> list[tf.Tensor]:
    """Operands of one dtype: that of the first tensor among them, as in TensorFlow's ops."""
    dtype = next((value.dtype for value in operands.values() if tf.is_tensor(value)), None)
    converted = []
    for name, value in operands.items():
        if isinstance(value, np.ma.MaskedArray) or (
            not tf.is_tensor(value) and hides_elements(value)
        ):
            raise TypeError(f"{name} has a mask, which a tensor cannot hold; fill it first")
        try:
            converted.append(tf.convert_to_tensor(value, dtype))
        except (TypeError, ValueError) as error:
            wanted = "a tensor" if dtype is None else f"a {dtype.name} tensor"
            raise TypeError(f"{name} cannot be converted to {wanted}: {error}") from error
        dtype = converted[0].dtype
    return converted


def _bitcast(tensor: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    with tf.device(_HOST):
        return tf.bitcast(tensor, dtype)


def view(tensor: tf.Tensor) -> Array:
    if tensor.dtype == tf.bfloat16:  # which the buffer protocol cannot describe
        return view(_bitcast(tensor, tf.uint16)).view(tf.bfloat16.as_numpy_dtype)
    return np.asarray(memoryview(tensor))


def filled(shape: Sequence[int], dtype: np.dtype[Any], fill: Callable[[Array], None]) -> tf.Tensor:
    """A tensor on the memory that `fill` wrote to. `convert_to_tensor` would copy it."""
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    array = memory[start : start + size].view(dtype).reshape(shape)
    fill(array)
    if dtype == tf.bfloat16.as_numpy_dtype:  # which NumPy's DLPack lacks
        return _bitcast(_from_dlpack(array.view(np.uint16).__dlpack__()), tf.bfloat16)
    return _from_dlpack(array.__dlpack__())


def copied(array: Array) -> tf.Tensor:
    with tf.device(_HOST):
        return tf.convert_to_tensor(array)
