"""Take in the caller's arrays."""

import math
from typing import Any

import numpy as np

from .foreign import is_dask, read, unwrapped
from .masks import Array, is_masked
from .reduction import dtype_name


def as_array(name: str, x: Any) -> Array:
    """A plain or a masked array of a supported dtype, without a copy if there is a way."""
    if type(x) is np.ndarray or is_masked(x):
        array = x
    elif is_dask(unwrapped(x)):
        raise TypeError(
            f"{name} is a Dask array, which only forward pooling takes; compute it first"
        )
    else:
        try:
            array = read(x)
        except MemoryError:
            raise ValueError(f"{name} does not fit in memory as an array") from None
        except Exception as error:  # whatever a foreign array raises
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} cannot be read as an array on the CPU: {error}") from error
    dtype_name(name, array.dtype)
    return array


def as_plain(name: str, x: Any) -> Array:
    """For an argument in which a mask can have no meaning."""
    array = as_array(name, x)
    if is_masked(array) and np.ma.is_masked(array):
        raise TypeError(
            f"{name} has a mask, and its masked elements cannot be left out here; fill it first"
        )
    return np.asarray(array)


def as_input(x: Any) -> Any:
    """As `as_array`, but a Dask array stays one."""
    if type(x) is np.ndarray:
        return x
    if is_masked(x) or not is_dask(unwrapped(x)):
        return as_array("x", x)
    x = unwrapped(x)
    if any(map(math.isnan, x.shape)):
        raise ValueError(
            f"x has unknown chunk sizes, shape {x.shape}; call x.compute_chunk_sizes()"
        )
    return x


def as_present(present: Any, shape: tuple[int, ...]) -> Array:
    """A masked element is not present."""
    array = as_array("present", present)
    if array.dtype != bool:
        raise TypeError(f"present must hold bool, not {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"present has shape {array.shape}, but input_shape is {shape}")
    return np.ma.filled(array, False) if is_masked(array) else array


def as_gradient(grad: Any, name: str = "grad") -> Array:
    """A masked gradient is no gradient."""
    array = as_array(name, grad)
    return array if type(array) is np.ndarray else np.ma.filled(array, 0)
