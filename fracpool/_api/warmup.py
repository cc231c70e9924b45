"""Compile the kernels of common calls ahead of their first use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._check.masks import Array
from .._check.reduction import requested_dtype
from .._check.values import entries, is_sequence
from .._threads.launcher import compile_driver
from ..kernels.reduce.elements import is_float
from .adaptive import adaptive_avg_pool, adaptive_avg_pool_grad
from .fractional import (
    fractional_avg_pool,
    fractional_avg_pool_grad,
    fractional_max_pool,
    fractional_max_pool_grad,
)
from .gradients import avg_pool_grad, max_pool_grad, max_pool_grad_from_indices
from .regular import avg_pool, max_pool

# Small arrays share a few general kernels, and large ones get a kernel for each window.
_ARRAYS = [
    ("NHWC", (1, 8, 8, 32)),
    ("NCHW", (1, 4, 8, 8)),
    ("NHWC", (1, 56, 56, 64)),
    *(("NCHW", (1, 64, size, size)) for size in (28, 56, 112)),  # small planes have their own
]
# As (ksize, strides, padding).
_WINDOWS = [(2, 2, 0), (3, 2, 1), (3, 1, 1)]
_RATIO = 1.44


def _dtype_of(given: Any) -> np.dtype[Any]:
    if given is None:  # to NumPy it would mean float64
        raise TypeError("dtypes must name NumPy dtypes, got None")
    if not (isinstance(given, str) and given == "bfloat16"):
        return requested_dtype("dtypes", given)
    try:
        import ml_dtypes  # NumPy knows the name only after this import
    except ImportError:
        raise ValueError("dtypes holds 'bfloat16', which needs the ml_dtypes package") from None
    return np.dtype(ml_dtypes.bfloat16)


def _forward(x: Array, layout: str) -> None:
    for window in _WINDOWS:
        max_pool(x, *window, data_format=layout)
        avg_pool(x, *window, data_format=layout)
    adaptive_avg_pool(x, 1, data_format=layout)
    fractional_max_pool(x, _RATIO, seed=1, data_format=layout)
    fractional_avg_pool(x, _RATIO, seed=1, data_format=layout)


def _backward(x: Array, layout: str) -> None:
    for window in _WINDOWS:
        grad, indices = max_pool(x, *window, data_format=layout, return_indices=True)
        max_pool_grad_from_indices(x.shape, grad, indices, data_format=layout)
        max_pool_grad(x, grad, *window, data_format=layout)
        avg_pool_grad(x.shape, grad, *window, data_format=layout)
    grad = adaptive_avg_pool(x, 1, data_format=layout)
    adaptive_avg_pool_grad(x.shape, grad, data_format=layout)
    grad, *sequences = fractional_max_pool(x, _RATIO, seed=1, data_format=layout)
    fractional_max_pool_grad(x, grad, *sequences, data_format=layout)
    fractional_avg_pool_grad(x.shape, grad, *sequences, data_format=layout)


def warmup(dtypes: DTypeLike | Sequence[DTypeLike] = ("float32",)) -> None:
    """Compile the kernels of common calls now, and store them in the disk cache.

    It covers 2-D max and average pooling with 2x2 windows at stride 2 and padded 3x3
    windows at strides 1 and 2, global average pooling, and fractional pooling at ratios
    below 2: on small and large feature maps, as NHWC and NCHW, and for float dtypes
    backward too. Other windows and options compile on first use.

    Parameters
    ----------
    dtypes : dtype or sequence of dtype, optional
        The dtypes of the arrays that will be pooled.

    Examples
    --------
    >>> fp.warmup([])  # only what all dtypes share
    """
    listed = entries("dtypes", dtypes) if is_sequence(dtypes) else [dtypes]
    checked = [_dtype_of(dtype) for dtype in listed]
    compile_driver()
    for dtype in checked:
        for layout, shape in _ARRAYS:
            x = np.ones(shape, dtype)
            _forward(x, layout)
            if is_float(dtype.name):
                _backward(x, layout)
