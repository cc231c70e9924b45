"""Run a `Layer` on arrays whose axes are in PyTorch's order.

`element` names what an array holds. It is the array's dtype, except that a
bfloat16 tensor comes as 16-bit integers, NumPy having no such dtype.
"""

import functools
import math
from typing import Any

import numpy as np

from ..._check.arrays import Array, allocate, as_array, check_fits, is_masked, plain, restored
from ..._check.geometry import CACHED_GEOMETRIES, Geometry, Shape, window_geometry
from ..._check.options import Divisor, PoolingConvention
from ..._check.reduction import dtype_name, reduction
from ..._check.sequences import draw as draw_sequences
from ..._check.windows import WINDOW_BYTES, adaptive, cells
from ..._plan.tables import outer_product
from ..._run.indices import send_to_indices
from ..._run.planewise import planewise_max
from ..._run.pooling import Pooling
from ._layers import Layer, check_indices, output_shape, samples_shape

_checked_shape = functools.lru_cache(maxsize=CACHED_GEOMETRIES)(output_shape)


def _letters(rank: int, ndim: int) -> str:
    return ("NC" + "DHW"[-rank:])[-ndim:]


def _pooling_over(
    geometry: Geometry, kind: str, dtype: np.dtype[Any], element: str, divisor: int = 0
) -> Pooling:
    parameter = divisor or Divisor.EXCLUDE_PADDING
    if element != "bfloat16":
        return Pooling(geometry, reduction(kind, dtype, parameter))
    half = reduction(kind, np.dtype(np.float16), parameter)
    return Pooling(geometry, half._replace(source=element, sink=element, dtype=dtype))


@functools.lru_cache(maxsize=CACHED_GEOMETRIES)
def _pooling(
    layer: Layer, shape: Shape, dtype: np.dtype[Any], element: str, backward: bool
) -> Pooling:
    """For evenly spaced and adaptive windows."""
    letters, divisor = _letters(layer.rank, len(shape)), 0
    if layer.kind.startswith("adaptive"):
        sizes = _checked_shape(layer, shape, element)[-layer.rank :]
        check_fits((sum(sizes),), WINDOW_BYTES, "the table of windows for output_size")
        windows = map(adaptive, shape[-layer.rank :], sizes)
        geometry = Geometry(shape, [None] * (len(shape) - layer.rank) + [*windows])
    else:
        ceil_mode, counts_padding, divisor = (*layer.numbers[4 * layer.rank :], 0, 0)[:3]
        window = layer.group(0), layer.group(1), layer.group(2), layer.group(3)
        geometry = window_geometry(
            shape, *window, PoolingConvention.VALID, ceil_mode, letters, bool(counts_padding)
        )
    if layer.kind.endswith("max"):
        return _pooling_over(geometry, "max", dtype, element)
    kind = "mean gradient" if backward else "sum" if element == "int64" else "mean"
    return _pooling_over(geometry, kind, dtype, element, abs(divisor))


def _cells_pooling(
    layer: Layer, shape: Shape, dtype: np.dtype[Any], element: str, backward: bool, seeds: Array
) -> Pooling:
    sizes, (pseudo_random, overlapping) = shape[-layer.rank :], layer.numbers[layer.rank :]
    seed, seed2 = seeds.view(np.uint64).tolist()
    sequences = draw_sequences(sizes, layer.group(0), bool(pseudo_random), (seed, seed2))
    windows = [cells(*axis, bool(overlapping)) for axis in zip(sizes, sequences, strict=True)]
    geometry = Geometry(shape, [None] * (len(shape) - layer.rank) + [*windows])
    return _pooling_over(geometry, "mean gradient" if backward else "mean", dtype, element)


def _truncated_mean(sums: Array, geometry: Geometry, divisor: int) -> Array:
    divisors: Any = divisor
    if not divisor:
        counts = [windows.divisors() for windows in geometry.windows if windows]
        divisors = outer_product(counts).astype(np.int64).reshape([len(c) for c in counts])
    sums -= np.fmod(sums, divisors)
    sums //= divisors
    return sums


def _average(
    layer: Layer, values: Array, element: str, shape: Shape, backward: bool, seeds: Any
) -> Array:
    if layer.kind == "fractional_avg":
        return _cells_pooling(layer, shape, values.dtype, element, backward, seeds).run(values)
    pooling = _pooling(layer, shape, values.dtype, element, backward)
    result: Array = pooling.run(values)
    divisor = layer.numbers[-1] if layer.kind == "avg" else 0
    if element == "int64":
        return _truncated_mean(result, pooling.geometry, divisor)
    if divisor < 0:  # by the sign bit, which serves bfloat16 too
        bits = result.view(f"u{result.itemsize}")
        bits ^= bits.dtype.type(1 << (8 * result.itemsize - 1))
    return result


def _fractional_max(
    layer: Layer, x: Array, element: str, samples: Array, with_indices: bool
) -> Any:
    rank, outputs = layer.rank, layer.group(0)
    needed = samples_shape(rank, x.shape)
    if samples.shape[1:] != needed[1:] or len(samples) < needed[0]:
        raise ValueError(f"_random_samples must have shape {needed}, got {samples.shape}")
    samples = samples[: needed[0]].reshape(-1, rank)
    if not (samples.min() >= 0 and samples.max() <= 1):
        raise ValueError(
            f"_random_samples must lie between 0 and 1, got {samples.min()} to {samples.max()}"
        )
    samples = samples[:, ::-1] if rank == 2 else samples  # (W, H), but (D, H, W)

    order = (0, *range(2, x.ndim), 1)
    channels_last = x.ndim == rank + 2 and x.transpose(order).flags.c_contiguous
    if channels_last:
        folded = plain(x.transpose(order))
    else:
        folded = plain(x).reshape(-1, *x.shape[-rank:], 1)
    maxima, indices = planewise_max(folded, element, layer.group(1), outputs, samples, with_indices)

    def unfolded(array: Array) -> Array:
        return restored(array, order) if channels_last else array.reshape(x.shape[:-rank] + outputs)

    return (unfolded(maxima), unfolded(indices)) if with_indices else unfolded(maxima)


def run(layer: Layer, x: Array, element: str, with_indices: bool, draw: Any = None) -> Any:
    """Pool `x`. `draw` is a fractional layer's samples or seeds."""
    shape = _checked_shape(layer, x.shape, element)
    if 0 in shape:
        result = np.empty(shape, x.dtype)
        return (result, np.empty(shape, np.int64)) if with_indices else result
    if layer.kind == "fractional_max":
        return _fractional_max(layer, x, element, draw, with_indices)
    if layer.kind.endswith("max"):
        pooling = _pooling(layer, x.shape, x.dtype, element, False)
        return pooling.run_with_indices(x) if with_indices else pooling.run(x)
    return _average(layer, x, element, x.shape, False, draw)


def spread(layer: Layer, grad: Array, element: str, shape: Shape, draw: Any) -> Array:
    """The gradient of an average whose input had `shape`."""
    if not grad.size:
        return np.zeros(shape, grad.dtype)
    return _average(layer, grad, element, shape, True, draw)


def scatter(values: Array, indices: Array, sizes: Shape, adds: bool) -> Array:
    """Add or assign `values` at `indices`, in zeroed planes of `sizes`."""
    shape, positions = values.shape[: -len(sizes)] + sizes, math.prod(sizes)
    if not values.size:
        return allocate(shape, values.dtype)
    # Unlike a gradient, unpooling takes no -1. As unsigned, that is too large too.
    if not adds and indices.view(indices.dtype.str.replace("i", "u")).max() >= positions:
        raise ValueError(
            f"indices must lie between 0 and {positions - 1} for an output of size {sizes}, "
            f"got {indices.min()} to {indices.max()}; output_size may be needed"
        )
    return send_to_indices(values, indices, shape, _letters(len(sizes), len(shape)), None, adds)


# What the public functions call. `_tensors` has the same for tensors.


def operand(name: str, x: Any) -> Array:
    if is_masked(x):
        raise TypeError(f"{name} is a masked array; fill it, or use fracpool's own functions")
    return as_array(name, x)


def pool(layer: Layer, x: Array, with_indices: bool = False, draw: Any = None) -> Any:
    return run(layer, x, dtype_name("input", x.dtype), with_indices, draw)


def samples_for(x: Array, rank: int, given: Any) -> Array:
    if given is None:
        return np.random.default_rng().random(samples_shape(rank, x.shape))
    return operand("_random_samples", given).astype(np.float64)


def unpool(layer: Layer, x: Array, indices: Any) -> Array:
    indices = operand("indices", indices)
    _checked_shape(layer, x.shape, dtype_name("input", x.dtype))
    check_indices(x.shape, indices.shape, dtype_name("indices", indices.dtype))
    return scatter(x, indices, layer.numbers, False)


def power_mean(layer: Layer, x: Array, p: float, count: int) -> Array:
    """``(count * mean(x ** p)) ** (1 / p)``."""
    with np.errstate(all="ignore"):
        if x.dtype.kind in "iu" and not (isinstance(p, int) and p > 0):
            x = x.astype(np.float32)
        powers = x**p if x.dtype.kind in "biu" else (x**p).astype(x.dtype, copy=False)
        means = pool(layer, powers)
        dtype = np.dtype(np.float32) if means.dtype.kind == "i" else means.dtype
        return ((means.astype(dtype, copy=False) * count) ** (1 / p)).astype(dtype, copy=False)
