"""Take in the caller's arrays."""

import math
import sys
from typing import Any

import numpy as np

from .._containers.masks import Array, is_masked
from .reduction import dtype_name


def is_dask(x: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(x, module.Array)


def _unlabelled(x: Any) -> Any:
    """The array inside an xarray object: converting the whole would compute a Dask array."""
    module = sys.modules.get("xarray")
    return x.data if module and isinstance(x, (module.DataArray, module.Variable)) else x


def as_array(name: str, x: Any) -> Array:
    """A plain or a masked array of a supported dtype, without a copy if there is a way."""
    if type(x) is np.ndarray or is_masked(x):
        array = x
    elif is_dask(_unlabelled(x)):
        raise TypeError(
            f"{name} is a Dask array, which only forward pooling takes; compute it first"
        )
    else:
        try:
            by_dlpack = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
            array = np.from_dlpack(x) if by_dlpack else np.asarray(x)
        except MemoryError:
            raise ValueError(f"{name} does not fit in memory as an array") from None
        except Exception as error:  # whatever a foreign array raises
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} cannot be read as an array on the CPU: {error}") from error
    dtype_name(name, array.dtype)
    return array


def as_input(x: Any) -> Any:
    """As `as_array`, but a Dask array stays one."""
    if type(x) is np.ndarray:
        return x
    x = _unlabelled(x)
    if not is_dask(x):
        return as_array("x", x)
    if any(map(math.isnan, x.shape)):
        raise ValueError(
            f"x has unknown chunk sizes, shape {x.shape}; call x.compute_chunk_sizes()"
        )
    return x


def as_gradient(grad: Any, name: str = "grad") -> Array:
    """A masked gradient is no gradient."""
    array = as_array(name, grad)
    return array if type(array) is np.ndarray else np.ma.filled(array, 0)
