"""Masked arrays, which kernels see as two plain ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def is_masked(x: Any) -> bool:
    # Asking `np.ma` imports it, so rule out the common cases first.
    is_subclass = type(x) is not np.ndarray and isinstance(x, np.ndarray)
    return is_subclass and isinstance(x, np.ma.MaskedArray)


def split_mask(x: Array) -> tuple[Array, Array | None]:
    return (np.asarray(np.ma.getdata(x)), np.ma.getmaskarray(x)) if is_masked(x) else (x, None)


def _fill_value(x: Any, dtype: np.dtype[Any]) -> Any:
    """That of `x`, unless it is only NumPy's default or `dtype` cannot hold it."""
    if not is_masked(x) or x is np.ma.masked:
        return None
    with np.errstate(all="ignore"):
        given, default = np.asarray(x.fill_value), np.asarray(np.ma.default_fill_value(x))
        if given.dtype.kind == "S" or given == default.astype(given.dtype):  # bfloat16's is text
            return None
        held = given.astype(dtype)
        if dtype.kind in "biu":
            return held if held.item() == given.item() else None
        return held if np.isfinite(held) == np.isfinite(given) else None


def masked_like(sources: Sequence[Any], data: Array, mask: Array) -> Array:
    """A masked array with the first fill value that was chosen for any of `sources`."""
    values = (_fill_value(source, data.dtype) for source in sources)
    return np.ma.MaskedArray(
        data, mask, fill_value=next((v for v in values if v is not None), None)
    )
