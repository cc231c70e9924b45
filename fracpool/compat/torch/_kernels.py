"""The kernels of the custom ops, on tensors, and the functions that give only their shapes.

Each op is told the memory format of its result, so that the shape function
and the kernel cannot disagree about strides.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..._check.arrays import Array
from ..._check.geometry import CACHED_GEOMETRIES, Shape
from . import _arrays as arrays
from ._layers import Layer, output_shape

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@functools.cache
def _element(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _strides(shape: Sequence[int], channels_last: bool) -> Shape:
    axes = range(len(shape))
    strides, stride = [0] * len(shape), 1
    for axis in reversed((0, *axes[2:], 1) if channels_last else axes):
        strides[axis] = stride
        stride *= torch.sym_max(shape[axis], 1)
    return tuple(strides)


_known_strides = functools.lru_cache(maxsize=CACHED_GEOMETRIES)(_strides)


def _empty(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: Any = None) -> Tensor:
    return like.new_empty_strided(shape, _strides(shape, channels_last), dtype=dtype)


def _array(x: Tensor, channels_last: bool) -> Array:
    """The tensor's own memory, if that is dense in the given format."""
    if channels_last:
        named = _CHANNELS_LAST.get(x.dim())  # quicker to ask about than to move an axis
        if not (
            x.is_contiguous(memory_format=named) if named else x.movedim(1, -1).is_contiguous()
        ):
            x = _empty(x, x.shape, True).copy_(x.detach())
    elif not x.is_contiguous():
        x = x.contiguous()
    if x.dtype is torch.bfloat16:
        x = x.resolve_neg().view(torch.int16)
    return x.numpy(force=True)


def _tensor(array: Array, dtype: torch.dtype, channels_last: bool) -> Tensor:
    result = torch.from_numpy(array)
    if result.dtype is not dtype:
        result = result.view(dtype)
    strides = _known_strides(array.shape, channels_last)
    if result.stride() == strides:
        return result
    dense = result.movedim(1, -1) if channels_last else result
    if dense.is_contiguous():  # only the strides of unit axes differ
        return result.new_empty(0).set_(result.untyped_storage(), 0, array.shape, strides)
    # An input with unit axes can be dense in both formats, and so cannot choose between them.
    return _empty(result, array.shape, channels_last).copy_(result)


def _numbers(draw: Tensor | None) -> Array | None:
    if draw is None:
        return None
    return (draw.float() if draw.dtype is torch.bfloat16 else draw).numpy(force=True)


def pool(
    x: Tensor, draw: Tensor | None, kind: str, rank: int, numbers: Sequence[int], last: bool
) -> Tensor:
    layer, dtype = Layer(kind, rank, tuple(numbers)), x.dtype
    result = arrays.run(layer, _array(x, last), _element(dtype), False, _numbers(draw))
    return _tensor(result, dtype, last)


def pool_with_indices(
    x: Tensor, draw: Tensor | None, kind: str, rank: int, numbers: Sequence[int], last: bool
) -> tuple[Tensor, Tensor]:
    layer, dtype = Layer(kind, rank, tuple(numbers)), x.dtype
    maxima, indices = arrays.run(layer, _array(x, last), _element(dtype), True, _numbers(draw))
    return _tensor(maxima, dtype, last), _tensor(indices, torch.int64, last)


def spread(
    grad: Tensor,
    draw: Tensor | None,
    kind: str,
    rank: int,
    numbers: Sequence[int],
    last: bool,
    shape: Sequence[int],
) -> Tensor:
    layer, dtype = Layer(kind, rank, tuple(numbers)), grad.dtype
    result = arrays.spread(layer, _array(grad, last), _element(dtype), tuple(shape), _numbers(draw))
    return _tensor(result, dtype, last)


def scatter(x: Tensor, indices: Tensor, sizes: Sequence[int], adds: bool, last: bool) -> Tensor:
    if adds and x.dtype is torch.bfloat16:
        return scatter(x.float(), indices, sizes, adds, last).bfloat16()
    result = arrays.scatter(_array(x, last), _array(indices, last), tuple(sizes), adds)
    return _tensor(result, x.dtype, last)


def fake_pool(x: Tensor, _: Any, kind: str, rank: int, numbers: Any, last: bool) -> Tensor:
    layer = Layer(kind, rank, tuple(numbers))
    return _empty(x, output_shape(layer, x.shape, _element(x.dtype)), last)


def fake_pool_with_indices(*args: Any) -> tuple[Tensor, Tensor]:
    maxima = fake_pool(*args)
    return maxima, _empty(maxima, maxima.shape, args[-1], torch.int64)


def fake_spread(grad: Tensor, *args: Any) -> Tensor:
    *_, last, shape = args
    return _empty(grad, shape, last)


def fake_scatter(x: Tensor, _: Tensor, sizes: Sequence[int], adds: bool, last: bool) -> Tensor:
    return _empty(x, (*x.shape[: -len(sizes)], *sizes), last)
