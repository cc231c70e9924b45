"""Masked arrays, which kernels see as two plain ones."""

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


def with_mask(result: Array, mask: Array | None, out: Any) -> Array:
    """What the caller gets. `result` is already in `out`, if there is one."""
    if out is None:
        return result if mask is None else np.ma.MaskedArray(result, mask)
    if is_masked(out):
        out.mask = False if mask is None else mask
    return out
