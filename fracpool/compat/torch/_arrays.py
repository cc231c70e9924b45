"""Run a `Layer` on arrays whose axes are in PyTorch's order."""

import math
from typing import Any

import numpy as np

from ..._check.arrays import as_array
from ..._check.masks import Array, is_masked
from ..._check.memory import allocate
from ..._check.reduction import dtype_name
from ..._model.operations import native
from ..._model.strides import undoing
from ..._plan.unpool import send_to_indices
from ._layers import Layer, check_indices, output_shape, samples_shape
from ._pools import (
    divisor_of,
    fractional_max,
    integer_divisors,
    letters,
    memory_order,
    pool_of,
    unpooling_error,
)


def _fractional_max(
    layer: Layer, x: Array, element: str, samples: Array, with_indices: bool
) -> Any:
    shape, is_batch = output_shape(layer, x.shape, element), x.ndim == layer.rank + 2
    last = is_batch and x.transpose(memory_order(x.ndim, True)).flags.c_contiguous
    order, dtypes = memory_order(x.ndim, last), [native(x.dtype), np.int64][: 1 + with_indices]
    results = [allocate(tuple([shape[axis] for axis in order]), dtype) for dtype in dtypes]
    results = [result.transpose(undoing(order) or order) for result in results]
    if 0 not in shape:
        fractional_max(layer, x, element, samples, last, *results)
    return tuple(results) if with_indices else results[0]


# What the public functions call. `_tensors` has the same for tensors.


def operand(name: str, x: Any) -> Array:
    array = as_array(name, x)
    if is_masked(array):
        raise TypeError(f"{name} is a masked array; fill it, or use fracpool's own functions")
    return array


def pool(layer: Layer, x: Array, with_indices: bool = False, draw: Any = None) -> Any:
    element = dtype_name("input", x.dtype)
    if layer.kind == "fractional_max":
        return _fractional_max(layer, x, element, draw, with_indices)
    core = pool_of(x.shape, layer, x.dtype, element)
    result = (core.with_indices if with_indices else core).forward(x)
    if element == "int64" and layer.kind == "avg":
        divisors = integer_divisors(layer, core, x.shape)
        result -= np.fmod(result, divisors)
        result //= divisors
    elif divisor_of(layer) < 0:
        np.negative(result, out=result)
    return result


def samples_for(x: Array, rank: int, given: Any) -> Array:
    if given is None:
        return np.random.default_rng().random(samples_shape(rank, x.shape))
    return operand("_random_samples", given).astype(np.float64)


def unpool(layer: Layer, x: Array, indices: Any) -> Array:
    indices = operand("indices", indices)
    output_shape(layer, x.shape, dtype_name("input", x.dtype))
    check_indices(x.shape, indices.shape, dtype_name("indices", indices.dtype))
    # Unlike a gradient, unpooling takes no -1. As unsigned, that is too large too.
    if x.size and indices.view(indices.dtype.str.replace("i", "u")).max() >= math.prod(
        layer.numbers
    ):
        raise unpooling_error(layer.numbers, indices.min(), indices.max())
    shape = x.shape[: -layer.rank] + layer.numbers
    return send_to_indices(x, indices, shape, letters(layer.rank, x.ndim), None, False)


def power_mean(layer: Layer, x: Array, p: float, count: int) -> Array:
    """``(count * mean(x ** p)) ** (1 / p)``."""
    with np.errstate(all="ignore"):
        if x.dtype.kind in "iu" and not (isinstance(p, int) and p > 0):
            x = x.astype(np.float32)
        powers = x**p if x.dtype.kind in "biu" else (x**p).astype(x.dtype, copy=False)
        means = pool(layer, powers)
        dtype = np.dtype(np.float32) if means.dtype.kind == "i" else means.dtype
        return ((means.astype(dtype, copy=False) * count) ** (1 / p)).astype(dtype, copy=False)
