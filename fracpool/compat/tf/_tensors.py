"""Read TensorFlow's tensors as arrays."""

import sys
import warnings
from typing import Any

import numpy as np

from ..._check.arrays import as_array
from ..._check.reduction import dtype_name
from ..._containers.masks import Array, is_masked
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
    array = as_array(name, value)
    if is_masked(array):
        raise TypeError(
            f"{name} has a mask, which TensorFlow's ops would ignore; fill it, or call the "
            "functions of fracpool itself, which leave masked elements out"
        )
    if _is_watched(value):
        warnings.warn(
            f"a GradientTape is watching {name}, but fracpool.compat.tf returns arrays, through "
            "which no gradient flows; use fracpool.tensorflow",
            stacklevel=_frames_to_caller(),
        )
    return array


def _is_watched(value: Any) -> bool:
    tensorflow = sys.modules.get("tensorflow")
    record = sys.modules.get("tensorflow.python.eager.record")  # no public function tells this
    if tensorflow is None or record is None or not record.could_possibly_record():
        return False
    if not tensorflow.is_tensor(value):
        return False
    # Reading a variable is what makes a tape watch it.
    return bool(record.should_record_backprop([tensorflow.convert_to_tensor(value)]))


def _frames_to_caller() -> int:
    """The `stacklevel` of the first frame outside this package."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("fracpool."):
        level, frame = level + 1, frame.f_back
    return level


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
