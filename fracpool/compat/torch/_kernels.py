"""The kernels of the custom ops, on tensors, and the functions that give only their shapes.

Each op is told the memory format of its result, so that the shape function
and the kernel cannot disagree about strides.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..._check.memory import check_fits
from ..._check.values import REMEMBERED
from ..._containers.masks import Array
from ..._model.geometry import Boundaries, Shape
from ..._plan.scatter import Sending
from ..._plan.strides import Strided, dense_strides
from ..._run.call import Call, Layouts
from ..._run.pooling import Pooling
from ..._run.prepared import explaining, prepare_anew, prepared, remembered_call
from ..._run.scatter import Sender, sharing_threads
from ..._run.templates import prepare_call
from ..._run.threads import follow_for_tensors
from ._layers import Layer, are_channels_last, output_shape
from ._modes import internal
from ._poolings import (
    boundaries_of,
    checked_samples,
    divisor_of,
    integer_divisors,
    plane_groups,
    planes_of,
    pooling_of,
    unpooling_error,
)

follow_for_tensors(torch.get_num_threads)
_is_zero_tensor = internal("Tensor._is_zerotensor", lambda _: False)


@functools.cache
def element_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def memory_order(ndim: int, channels_last: bool) -> Shape:
    return (0, *range(2, ndim), 1) if channels_last else tuple(range(ndim))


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


def pooling_for(
    shape: Shape, x: torch.dtype, layer: Layer, with_indices: bool = False, backward: bool = False
) -> Pooling:
    element = element_of(x)
    dtype = np.dtype("float16" if element == "bfloat16" else element)
    pooling = pooling_of(shape, layer, dtype, element, backward)
    return pooling.with_indices if with_indices else pooling


class _Call(NamedTuple):
    call: Call
    strides: Shape  # of the result

    @property
    def nbytes(self) -> int:
        return self.call.nbytes


@functools.cache
def _layouts(ndim: int, channels_last: bool) -> Layouts:
    return Layouts(order=memory_order(ndim, channels_last))


def _prepare(
    pooling: Pooling, shape: Shape, strides: Shape, given: Any, rank: int, last: bool | None
) -> _Call:
    shape, size = tuple(shape), pooling.reduction.dtype.itemsize
    layouts = _layouts(
        len(shape), are_channels_last(shape, strides, rank) if last is None else last
    )
    call = prepare_call(pooling, shape, given, tuple([step * size for step in strides]), layouts)
    if not call.is_routine:
        check_fits(call.shape, size)
    return _Call(call, dense_strides(call.shape, layouts.order, 1))


def run(
    x: Tensor,
    pooling: Pooling,
    rank: int,
    last: bool | None = None,
    given: Any = None,
    boundaries: Boundaries = (),
) -> Any:
    """The result, with its indices if `pooling` gives them. By default it has the format of `x`."""
    if not (src := x.data_ptr()) or x.is_neg():
        x = readable(x)
        src = x.data_ptr()
    key = _prepare, pooling, x.shape, x.stride(), given, rank, last
    call, strides = (None if explaining() else remembered_call(key)) or prepare_anew(key)
    result = x.new_empty_strided(call.shape, strides)
    if call.has_indices:
        indices = x.new_empty_strided(call.shape, strides, dtype=torch.int64)
        call.run(boundaries, -src, 0, -result.data_ptr(), -indices.data_ptr())
        return result, indices
    if call.launch is None or call.launch(-src, 0, -result.data_ptr(), 0):
        call.run(boundaries, -src, 0, -result.data_ptr(), 0)
    return result


def samples_of(layer: Layer, shape: Shape, draw: Tensor) -> Array:
    # Through a copy: a tensor that NumPy has seen can no longer be resized.
    return checked_samples(layer, shape, draw.detach().to(torch.float64, copy=True).numpy())


def _fractional_max(
    x: Tensor, layer: Layer, samples: Tensor, with_indices: bool, last: bool
) -> Any:
    element, x = element_of(x.dtype), readable(x.detach())
    shape = output_shape(layer, x.shape, element)
    results = [empty(x, shape, last, dtype) for dtype in [x.dtype] + [torch.int64] * with_indices]
    if 0 not in shape:
        numbers = samples_of(layer, x.shape, samples)
        batch, *outputs = (t if t.dim() == layer.rank + 2 else t[None] for t in (x, *results))
        order = memory_order(batch.dim(), last)
        groups = plane_groups(batch.shape, last, batch.permute(order).is_contiguous())
        for group in groups:
            part, *targets = (t[group] if len(groups) > 1 else t for t in (batch, *outputs))
            source, planes = (
                part.permute(order).contiguous(),
                planes_of(layer, part.shape, element, last),
            )
            planes.find(numbers[group], *(-t.data_ptr() for t in (source, *targets)))
    return tuple(results) if with_indices else results[0]


def _cells(layer: Layer, shape: Shape, seeds: Tensor | None) -> Boundaries:
    return () if seeds is None else boundaries_of(layer, tuple(shape), seeds.tolist())


def _average(
    x: Tensor, draw: Tensor | None, layer: Layer, last: bool, shape: Shape | None
) -> Tensor:
    """Or its gradient, given the input's `shape`."""
    pooling, inputs = (
        pooling_for(x.shape, x.dtype, layer, False, shape is not None),
        shape or tuple(x.shape),
    )
    result: Tensor = run(x, pooling, layer.rank, last, shape, _cells(layer, inputs, draw))
    if x.dtype is torch.int64:
        return result.div_(
            torch.from_numpy(integer_divisors(layer, pooling, inputs)), rounding_mode="trunc"
        )
    return result.neg_() if divisor_of(layer) < 0 else result


def _maximum(x: Tensor, draw: Tensor | None, layer: Layer, with_indices: bool, last: bool) -> Any:
    if draw is not None and layer.kind == "fractional_max":
        return _fractional_max(x, layer, draw, with_indices, last)
    pooling = pooling_for(x.shape, x.dtype, layer, with_indices)
    return run(x, pooling, layer.rank, last, None, _cells(layer, x.shape, draw))


def pool(
    x: Tensor, draw: Tensor | None, kind: str, rank: int, numbers: Sequence[int], last: bool
) -> Tensor:
    layer = Layer(kind, rank, tuple(numbers))
    return (
        _maximum(x, draw, layer, False, last)
        if kind.endswith("max")
        else _average(x, draw, layer, last, None)
    )


def pool_with_indices(
    x: Tensor, draw: Tensor | None, kind: str, rank: int, numbers: Sequence[int], last: bool
) -> tuple[Tensor, Tensor]:
    return _maximum(x, draw, Layer(kind, rank, tuple(numbers)), True, last)


def copies_shares(layer: Layer, shape: Sequence[int], last: bool) -> bool:
    """Whether an average's gradient is one pixel, which kernels would work out many times."""
    if not last:
        return False
    if layer.kind == "avg":
        return layer.group(0) == tuple(shape[-layer.rank :]) and not any(layer.group(2))
    return layer.kind == "adaptive_avg" and all(count == 1 for count in layer.numbers)


@functools.lru_cache(maxsize=REMEMBERED)
def _pooled_shape(layer: Layer, shape: Shape, dtype: torch.dtype) -> Shape:
    return pooling_for(shape, dtype, layer, False, True).rule((), shape).out_shape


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
    layer = Layer(kind, rank, tuple(numbers))
    if grad.shape != _pooled_shape(layer, tuple(shape), grad.dtype):
        raise ValueError(
            f"grad has shape {tuple(grad.shape)}, which is not that of the pooled {shape}"
        )
    if grad.is_floating_point() and copies_shares(layer, shape, last):
        shares = readable(grad) / (divisor_of(layer) or math.prod(shape[-rank:]))
        return empty(grad, shape, last).copy_(shares)
    return _average(grad, draw, layer, last, tuple(shape))


def _sender(
    dtype: torch.dtype,
    adds: bool,
    rank: int,
    last: bool,
    threads: int,
    source: Shape,
    target: Shape,
    *strides: Shape,
) -> Sender:
    order, first = memory_order(len(source), last), len(source) - rank - last
    layouts = zip(
        (source, source, target), strides, (dtype.itemsize, 8, dtype.itemsize), strict=True
    )
    values, indices, result = (
        Strided(shape, [step * size for step in steps], size).transposed(order)
        for shape, steps, size in layouts
    )
    job = Sending(element_of(dtype), "int64", adds)
    return Sender(job, (values, indices, result), range(first, first + rank), threads)


def scatter(x: Tensor, indices: Tensor, sizes: Sequence[int], adds: bool, last: bool) -> Tensor:
    if adds and x.dtype in (torch.float16, torch.bfloat16):
        return scatter(x.float(), indices, sizes, adds, last).to(x.dtype)
    if indices.shape != x.shape or indices.dtype is not torch.int64:
        raise ValueError(
            f"indices must be int64 of shape {tuple(x.shape)}, got {tuple(indices.shape)}"
        )
    result = empty(x, (*x.shape[: -len(sizes)], *sizes), last)
    if not x.numel() or not result.numel():
        return result.zero_()
    x, indices = readable(x), readable(indices)
    sender: Sender = prepared(
        _sender, x.dtype, adds, len(sizes), last, sharing_threads(), x.shape, result.shape,
        x.stride(), indices.stride(), result.stride(),
    )  # fmt: skip
    is_sent = sender.send(-x.data_ptr(), -indices.data_ptr(), -result.data_ptr())
    # Unlike a gradient, unpooling takes no -1.
    if not is_sent or (not adds and not explaining() and indices.min() < 0):
        raise unpooling_error(tuple(sizes), int(indices.min()), int(indices.max()))
    return result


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
