"""Run a `Layer` on arrays whose axes are in PyTorch's order."""

import math
from typing import Any

import numpy as np

from ..._check.arrays import as_array
from ..._check.memory import allocate
from ..._check.reduction import dtype_name
from ..._containers.masks import Array, is_masked
from ..._model.operations import native
from ..._plan.strides import undoing
from ..._run.indices import send_to_indices
from ._layers import Layer, check_indices, output_shape, samples_shape
from ._poolings import (
    checked_samples,
    divisor_of,
    integer_divisors,
    letters,
    plane_groups,
    planes_of,
    pooling_of,
    unpooling_error,
)


def _fractional_max(
    layer: Layer, x: Array, element: str, samples: Array, with_indices: bool
) -> Any:
    shape, is_batch = output_shape(layer, x.shape, element), x.ndim == layer.rank + 2
    batch, pooled = (x, shape) if is_batch else (x[None], (1, *shape))
    order: tuple[int, ...] = (0, *range(2, batch.ndim), 1)
    channels_last = is_batch and batch.transpose(order).flags.c_contiguous
    order = order if channels_last else tuple(range(batch.ndim))
    dtypes = [native(x.dtype)] + [np.dtype(np.int64)] * with_indices
    results = [allocate(tuple([pooled[axis] for axis in order]), dtype) for dtype in dtypes]
    results = [result.transpose(undoing(order) or order) for result in results]
    if 0 not in shape:
        samples = checked_samples(layer, x.shape, samples)
        is_dense = batch.transpose(order).flags.c_contiguous and x.dtype.isnative
        for group in plane_groups(batch.shape, channels_last, is_dense):
            part, targets = batch[group], [result[group] for result in results]
            source = np.ascontiguousarray(part.transpose(order), dtypes[0])
            planes = planes_of(layer, part.shape, element, channels_last)
            planes.find(samples[group], id(source), *map(id, targets))
    results = results if is_batch else [result[0] for result in results]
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
    pooling = pooling_of(x.shape, layer, x.dtype, element)
    result = (pooling.with_indices if with_indices else pooling).run(x)
    if element == "int64" and layer.kind == "avg":
        divisors = integer_divisors(layer, pooling, x.shape)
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
