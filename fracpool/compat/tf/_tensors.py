"""Read TensorFlow's tensors as arrays."""

from typing import Any

import numpy as np

from ..._check.arrays import Array, as_array
from ..._check.geometry import Shape
from ..._check.reduction import dtype_name, native


def tensor(name: str, value: Any, rank: int | None = None) -> Array:
    """An array, with TensorFlow's 32-bit dtypes for Python's own numbers."""
    array = value if type(value) is np.ndarray else np.asarray(as_array(name, value))
    if isinstance(value, (list, tuple)) and _holds_python_numbers(value):
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        elif array.dtype.kind == "i" and (array == array.astype(np.int32)).all():
            array = array.astype(np.int32)
    if rank is not None and array.ndim != rank:
        raise ValueError(f"{name} must have {rank} axes, got shape {array.shape}")
    return array


def _holds_python_numbers(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return not hasattr(value, "dtype")


def check_dtype(name: str, dtype: np.dtype[Any], allowed: tuple[str, ...]) -> None:
    if dtype_name(name, dtype) not in allowed:
        raise TypeError(f"{name} has dtype {dtype}, but this op takes {', '.join(allowed)}")


def companion(name: str, value: Any, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A further input of a gradient op, whose shape and dtype the first one settles."""
    array = tensor(name, value)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    if isinstance(value, (list, tuple)) and np.can_cast(array.dtype, dtype, "same_kind"):
        return np.asarray(value, dtype)
    if native(array.dtype) != native(dtype):
        raise TypeError(f"{name} must have the input's dtype, {dtype}, got {array.dtype}")
    return array
