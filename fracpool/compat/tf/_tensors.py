"""Read TensorFlow's tensors as arrays."""

import sys
from typing import Any

import numpy as np

from ..._check.arrays import as_array
from ..._check.masks import Array, is_masked
from ..._check.reduction import dtype_name
from ..._model.geometry import Shape
from ..._model.operations import native


def tensor(name: str, value: Any, rank: int | None = None) -> Array:
    """An array, with TensorFlow's 32-bit dtypes for Python's own numbers."""
    array = value if type(value) is np.ndarray else _converted(name, value)
    if isinstance(value, (list, tuple)) and _holds_python_numbers(value):
        if array.dtype.kind == "f":
            array = array.astype(np.float32)
        elif array.dtype.kind == "i" and (array == array.astype(np.int32)).all():
            array = array.astype(np.int32)
    if rank is not None and array.ndim != rank:
        raise ValueError(f"{name} must have {rank} axes, got shape {array.shape}")
    return array


def _converted(name: str, value: Any) -> Array:
    if _is_watched(value):
        raise TypeError(
            f"a GradientTape is watching {name}, but fracpool.compat.tf returns arrays, through "
            "which no gradient flows; use fracpool.tensorflow, or pass tf.stop_gradient of it"
        )
    array = as_array(name, value)
    if is_masked(array):
        raise TypeError(
            f"{name} has a mask, which TensorFlow's ops would ignore; fill it, or call the "
            "functions of fracpool itself, which leave masked elements out"
        )
    return array


def _is_watched(value: Any) -> bool:
    record = sys.modules.get("tensorflow.python.eager.record")  # no public function tells this
    could_record = getattr(record, "could_possibly_record", None)
    is_recorded = getattr(record, "should_record_backprop", None)
    if could_record is None or is_recorded is None or not could_record():
        return False
    tensorflow = sys.modules["tensorflow"]
    parts = tensorflow.nest.flatten(value) if isinstance(value, (list, tuple)) else [value]
    tensors = [p for p in parts if tensorflow.is_tensor(p) or hasattr(p, "__tf_tensor__")]
    # Reading a variable is what makes a tape watch it.
    return bool(is_recorded(list(map(tensorflow.convert_to_tensor, tensors))))


def _holds_python_numbers(value: Any) -> bool:
    while isinstance(value, (list, tuple)) and value:
        value = value[0]
    return not hasattr(value, "dtype")


def check_dtype(name: str, dtype: np.dtype[Any], allowed: tuple[str, ...]) -> None:
    if dtype_name(name, dtype) not in allowed:
        raise TypeError(f"{name} has dtype {dtype}, but this op takes {', '.join(allowed)}")


def narrowed(name: str, sums: Array, dtype: np.dtype[Any]) -> Array:
    """Summed gradients in the op's own dtype. TensorFlow would let integers wrap round."""
    if dtype.kind in "iu" and sums.dtype != native(dtype):
        for extreme in (sums.min(initial=0).item(), sums.max(initial=0).item()):
            if not np.iinfo(dtype).min <= int(extreme) <= np.iinfo(dtype).max:
                raise ValueError(
                    f"{name} adds up to {extreme} at one element, which {dtype} cannot hold; "
                    "use a wider dtype"
                )
    return sums.astype(native(dtype), copy=False)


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
