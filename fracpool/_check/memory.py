"""Refuse at once what cannot fit in memory."""

import math
import os
from itertools import chain
from typing import Any

import numpy as np

from .._cgroups import limits
from .._model.geometry import Shape
from ..kernels.switches import switches
from .masks import Array

# Below this, an allocation is simply tried.
SURELY_FITS = 1 << 28


def _memory_bytes() -> float:
    """The machine's, or a container's limit, which may be raised while the process runs."""
    try:
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return math.inf
    return min(chain([physical], *limits("memory.max"), *limits("memory.limit_in_bytes")))


def fits(size: int) -> bool:
    # Not left to the allocator, which may promise more than the machine has.
    return size <= (switches.memory or SURELY_FITS) or size <= (switches.memory or _memory_bytes())


def check_fits(shape: Shape, itemsize: int, what: str = "the output") -> None:
    if not fits(size := math.prod(shape) * itemsize):
        raise ValueError(_too_large(what, shape, size))


def _too_large(what: str, shape: Shape, size: int) -> str:
    return (
        f"{what}, of shape {shape}, needs {size / 2**30:.3g} GiB and cannot fit in memory; "
        "check ksize, strides, padding and any output size, or pool a Dask array"
    )


def allocate(shape: Shape, dtype: Any, what: str = "the output") -> Array:
    if math.prod(shape) * 8 > (switches.memory or SURELY_FITS):
        check_fits(shape, np.dtype(dtype).itemsize, what)
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        size = math.prod(shape) * np.dtype(dtype).itemsize
        raise ValueError(_too_large(what, shape, size)) from None
