"""The kernels of the custom ops, on tensors, and the functions that give only their shapes.

Each op is told the memory format of its result, so that the shape function
and the kernel cannot disagree about strides.
"""

import contextlib
import functools
import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._check.masks import Array
from ..._model.geometry import CellEdges, Shape
from ..._plan.addressed import Ordering, follow_for_tensors, pass_at, scatter_at
from ..._plan.pool import Pool
from ._layers import Layer, are_channels_last, output_shape
from ._modes import internal
from ._pools import (
    divisor_of,
    edges_of,
    fractional_max,
    integer_divisors,
    memory_order,
    pool_of,
    unpooling_error,
)

follow_for_tensors(torch.get_num_threads)
_is_zero_tensor = internal("Tensor._is_zerotensor", lambda _: False)


@functools.cache
def element_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


@functools.cache
def _stand_in(dtype: torch.dtype) -> np.dtype[Any]:
    return np.dtype("float16" if dtype is torch.bfloat16 else element_of(dtype))


def empty(like: Tensor, shape: Sequence[int], channels_last: bool, dtype: Any = None) -> Tensor:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(memory_order(len(shape), channels_last)):
        strides[axis] = stride
        size = shape[axis]
        stride *= (size or 1) if type(size) is int else torch.sym_max(size, 1)
    return like.new_empty_strided(shape, strides, dtype=dtype)


def readable(x: Tensor) -> Tensor:
    """The tensor, with its values in its memory."""
    if x.data_ptr() or not x.numel():
        return x.resolve_neg() if x.is_neg() else x
    if _is_zero_tensor(x):
        return torch.zeros(x.shape, dtype=x.dtype, device="cpu")
    raise ValueError(f"input has shape {tuple(x.shape)}, but its storage was freed")


def pool_for(shape: Shape, dtype: torch.dtype, layer: Layer, with_indices: bool = False) -> Pool:
    core = pool_of(shape, layer, _stand_in(dtype), element_of(dtype))
    return core.with_indices if with_indices else core


@functools.cache
def ordering(rank: int, last: bool | None = None) -> Ordering:
    """By default, a result has the memory format of its source."""
    return lambda shape, strides: memory_order(
        len(shape), are_channels_last(shape, strides, rank) if last is None else last
    )


def run(pool: Pool, order: Ordering, given: Any, cells: CellEdges, x: Tensor) -> Any:
    """The result, with its indices if `pool` gives them."""
    if not (src := x.data_ptr()) or x.is_neg():
        x = readable(x)
        src = x.data_ptr()
    program = pass_at(pool, x.shape, given, x.stride(), order)
    result = x.new_empty_strided(program.shape, program.strides)
    if program.second:
        indices = x.new_empty_strided(program.shape, program.strides, dtype=torch.int64)
        if program.steps:
            program.launch_at(0, cells, -src, 0, -result.data_ptr(), -indices.data_ptr())
        return result, indices
    if program.steps:
        program.launch_at(0, cells, -src, 0, -result.data_ptr(), 0)
    return result


def _as_array(x: Tensor) -> Array:
    """Not by `numpy`, after which a tensor can no longer be resized."""
    dtype = _stand_in(x.dtype)
    strides = tuple([step * dtype.itemsize for step in x.stride()])
    layout = {"shape": tuple(x.shape), "strides": strides, "typestr": dtype.str, "version": 3}
    return np.asarray(
        SimpleNamespace(__array_interface__={"data": (x.data_ptr(), False), **layout})
    )


def _fractional_max(x: Tensor, layer: Layer, draw: Tensor, with_indices: bool, last: bool) -> Any:
    element, x = element_of(x.dtype), readable(x)
    shape = output_shape(layer, x.shape, element)
    results = [empty(x, shape, last, dtype) for dtype in [x.dtype] + [torch.int64] * with_indices]
    if 0 not in shape:
        samples = draw.detach().to(torch.float64, copy=True).numpy()
        fractional_max(
            layer, _as_array(x), element, samples, last, *map(_as_array, results), for_tensors=True
        )
    return tuple(results) if with_indices else results[0]


def _cells(layer: Layer, shape: Shape, seeds: Tensor | None) -> CellEdges:
    return () if seeds is None else edges_of(layer, tuple(shape), seeds.tolist())


def _pool(
    with_indices: bool, x: Tensor, draw: Tensor | None, kind: str, rank: int,
    numbers: Sequence[int], last: bool,
) -> Any:  # fmt: skip
    layer = Layer(kind, rank, tuple(numbers))
    if draw is not None and kind == "fractional_max":
        return _fractional_max(x, layer, draw, with_indices, last)
    core = pool_for(x.shape, x.dtype, layer, with_indices)
    result = run(core, ordering(rank, last), None, _cells(layer, x.shape, draw), x)
    if x.dtype is torch.int64 and kind == "avg":
        divisors = integer_divisors(layer, core, tuple(x.shape))
        return result.div_(torch.from_numpy(divisors), rounding_mode="trunc")
    return result.neg_() if divisor_of(layer) < 0 else result


pool, pool_with_indices = functools.partial(_pool, False), functools.partial(_pool, True)


def copies_shares(layer: Layer, shape: Sequence[int], last: bool) -> bool:
    """Whether an average's gradient is one pixel, which kernels would work out many times."""
    if not last:
        return False
    if layer.kind == "avg":
        return layer.group(0) == tuple(shape[-layer.rank :]) and not any(layer.group(2))
    return layer.kind == "adaptive_avg" and all(count == 1 for count in layer.numbers)


def spread(
    grad: Tensor,
    draw: Tensor | None,
    kind: str,
    rank: int,
    numbers: Sequence[int],
    last: bool,
    shape: Sequence[int],
) -> Tensor:
    if not grad.numel():
        return empty(grad, shape, last).zero_()
    if not grad.is_floating_point():
        raise TypeError(f"grad must have a floating-point dtype, got {grad.dtype}")
    layer, shape = Layer(kind, rank, tuple(numbers)), tuple(shape)
    if copies_shares(layer, shape, last) and grad.shape == (*shape[:-rank], *[1] * rank):
        shares = readable(grad) / (divisor_of(layer) or math.prod(shape[-rank:]))
        return empty(grad, shape, last).copy_(shares)
    core, cells = pool_for(shape, grad.dtype, layer).transposed, _cells(layer, shape, draw)
    result: Tensor = run(core, ordering(rank, last), (shape, None), cells, grad)
    return result.neg_() if divisor_of(layer) < 0 else result


def scatter(x: Tensor, indices: Tensor, sizes: Sequence[int], adds: bool, last: bool) -> Tensor:
    if adds and x.dtype in (torch.float16, torch.bfloat16):
        return scatter(x.float(), indices, sizes, adds, last).to(x.dtype)
    if indices.shape != x.shape or indices.dtype is not torch.int64:
        raise ValueError(
            f"indices must be int64 of shape {tuple(x.shape)}, got {tuple(indices.shape)}"
        )
    if not x.numel() or 0 in sizes:
        return fake_scatter(x, indices, sizes, adds, last).zero_()
    x, indices, order = readable(x), readable(indices), memory_order(x.ndim, last)
    layouts = x.shape, x.stride(), indices.stride()
    program = scatter_at(_stand_in(x.dtype), adds, tuple(sizes), order, *layouts)
    result = x.new_empty_strided(program.shape, program.strides)
    with contextlib.suppress(IndexError):
        if adds or indices.min() >= 0:  # unlike a gradient, unpooling takes no -1
            program.launch_at(0, (), -x.data_ptr(), -indices.data_ptr(), -result.data_ptr(), 0)
            return result
    raise unpooling_error(tuple(sizes), int(indices.min()), int(indices.max()))


def fake_pool(x: Tensor, _: Any, kind: str, rank: int, numbers: Any, last: bool) -> Tensor:
    layer = Layer(kind, rank, tuple(numbers))
    return empty(x, output_shape(layer, x.shape, element_of(x.dtype)), last)


def fake_pool_with_winners(dtype: torch.dtype, *args: Any) -> tuple[Tensor, Tensor]:
    maxima = fake_pool(*args)
    return maxima, empty(maxima, maxima.shape, args[-1], dtype)


def fake_spread(grad: Tensor, *args: Any) -> Tensor:
    *_, last, shape = args
    return empty(grad, shape, last)


def fake_scatter(x: Tensor, _: Tensor, sizes: Sequence[int], adds: bool, last: bool) -> Tensor:
    return empty(x, (*x.shape[: -len(sizes)], *sizes), last)
