"""Read other libraries' arrays, and nested lists, without losing a mask on the way."""

import array
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .masks import Array, is_masked, masked_like

_PLAIN = frozenset([bool, int, float, np.ndarray, *np.sctypeDict.values()])
_FLAT = (str, bytes, bytearray, memoryview, range, array.array)


def is_a(x: Any, module: str, name: str) -> bool:
    """Nothing is imported: there can be no instance of a class that nobody has loaded."""
    return module in sys.modules and isinstance(x, getattr(sys.modules[module], name, ()))


def is_dask(x: Any) -> bool:
    """An array of either of Dask's backends, or of the dask-array package."""
    return hasattr(x, "__dask_graph__") and any(
        is_a(x, module, "Array") for module in ("dask.array", "dask.array.core", "dask_array")
    )


def has_astropy_mask(x: Any) -> bool:
    is_carrier = is_a(x, "astropy.utils.masked", "Masked") or is_a(x, "astropy.nddata", "NDData")
    return is_carrier and x.mask is not None


def unwrapped(x: Any) -> Any:
    """The array under labels and units. Converting the whole would compute it, or unmask it."""
    if is_a(x, "xarray", "DataArray") or is_a(x, "xarray", "Variable"):
        return unwrapped(x.data)
    if is_a(x, "pint", "Quantity"):
        return unwrapped(x.magnitude)
    return x.data if is_a(x, "astropy.nddata", "NDData") and x.mask is None else x


def _may_nest_masks(x: Any) -> bool:
    if not isinstance(x, Sequence) or isinstance(x, _FLAT) or hasattr(x, "__array__"):
        return False
    kinds = set(map(type, x)) - _PLAIN
    if kinds and kinds <= {list, tuple}:
        return any(map(_may_nest_masks, x))
    return bool(kinds)


def _stacked(members: Sequence[Any]) -> Array:
    # `masked` is a float64, and would turn its neighbours into one.
    hole = np.ma.MaskedArray(False, True)
    parts = [hole if member is np.ma.masked else _read(member) for member in members]
    data = np.asarray([np.asarray(part) for part in parts])
    if not any(map(is_masked, parts)):
        return data
    return masked_like(parts, data, np.asarray([np.ma.getmaskarray(part) for part in parts]))


def is_nullable(dtype: Any) -> bool:
    """Whether it is one of pandas' that hold numbers and NA. NumPy would read floats or objects."""
    is_pandas = is_a(dtype, "pandas.api.extensions", "ExtensionDtype")
    return is_pandas and getattr(dtype, "numpy_dtype", np.dtype(object)).kind in "biuf"


def _read(x: Any) -> Array:
    if _may_nest_masks(x):
        return _stacked(x)
    x = unwrapped(x)
    if is_a(x, "pandas", "DataFrame"):
        if any(map(is_nullable, x.dtypes)):
            return _stacked([column for _, column in x.items()]).T
    elif is_nullable(getattr(x, "dtype", None)) and hasattr(x, "isna"):
        dtype = x.dtype.numpy_dtype
        return np.ma.MaskedArray(x.to_numpy(dtype, na_value=dtype.type(0)), np.asarray(x.isna()))
    if has_astropy_mask(x):
        data = _read(x.data if is_a(x, "astropy.nddata", "NDData") else x.unmasked)
        return np.ma.MaskedArray(data, np.broadcast_to(np.asarray(x.mask, bool), data.shape))
    if hasattr(x, "__dask_graph__") and x.__dask_graph__() is not None:
        raise TypeError("it is lazy, or holds something that is; compute that first")
    if hasattr(x, "__dlpack__") and not hasattr(x, "__array__"):
        return np.from_dlpack(x)
    result = np.asanyarray(x)
    if has_astropy_mask(result):
        return _read(result)
    return result if is_masked(result) else np.asarray(result)


def read(x: Any) -> Array:
    """A masked array if any element is masked, and otherwise a plain one."""
    result = _read(x)
    return np.asarray(result) if is_masked(result) and not np.ma.is_masked(result) else result


def hides_elements(x: Any) -> bool:
    """For what a framework will convert, which may hold tensors that have no values yet."""
    if _may_nest_masks(x):
        return any(map(hides_elements, x))
    if is_dask(inner := unwrapped(x)):
        return is_masked(inner._meta)
    with contextlib.suppress(Exception):  # the framework takes it, or says why not
        return is_masked(read(x))
    return False
