"""Check the array that the caller gives for the result."""

from typing import Any

import numpy as np

from .._model.geometry import Shape
from .._model.operations import native
from .foreign import has_astropy_mask
from .masks import Array, is_masked
from .values import shown


def _overlaps(a: Array, b: Array) -> bool:
    if not np.may_share_memory(a, b):
        return False
    try:
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: Array) -> bool:
    # With the longest strides first, the bounds alone tell that an ordinary view does not.
    array = array.transpose(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
    parts = (array[(0,) * axis] for axis in range(array.ndim))
    return any(_overlaps(part[:1], part[1:]) for part in parts)


def check_out(out: Any, shape: Shape, dtype: np.dtype[Any], **inputs: Array) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, got {shown(out)}")
    if type(out) is not np.ndarray and has_astropy_mask(out):
        raise TypeError("out has a mask that is not numpy.ma's; pass a plain or a masked array")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if native(out.dtype) != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    if not out.flags.forc and _overlaps_itself(np.asarray(out)):
        raise ValueError(
            "out is a broadcast or strided view whose elements overlap; pass a real array"
        )
    for name, array in inputs.items():
        if _overlaps(out, array):
            raise ValueError(f"out overlaps {name} in memory; pass a separate array")


def check_out_mask(out: Array, x: Array) -> None:
    """If `x` has a mask, `out` needs one of its own."""
    if not is_masked(x):
        return
    if not is_masked(out):
        raise TypeError("out must be a masked array, because x is one")
    if _overlaps(np.asarray(np.ma.getmask(out)), np.ma.getmaskarray(x)):
        raise ValueError("out shares its mask with x; give it a mask of its own")
