"""The custom ops of the ``fracpool`` namespace: their kernels, shapes and gradients.

Each op is told the memory format of its result, so that the shape function
and the kernel cannot disagree about strides.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._check.arrays import Array
from .._check.geometry import CACHED_GEOMETRIES, Shape
from . import _torch_arrays as arrays
from ._torch_layers import Layer, output_shape

ops = torch.ops.fracpool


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
        if not x.movedim(1, -1).is_contiguous():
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


def _spread(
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


def _fake_pool(x: Tensor, _: Any, kind: str, rank: int, numbers: Any, last: bool) -> Tensor:
    layer = Layer(kind, rank, tuple(numbers))
    return _empty(x, output_shape(layer, x.shape, _element(x.dtype)), last)


def _fake_pool_with_indices(*args: Any) -> tuple[Tensor, Tensor]:
    maxima = _fake_pool(*args)
    return maxima, _empty(maxima, maxima.shape, args[-1], torch.int64)


def _fake_spread(grad: Tensor, *args: Any) -> Tensor:
    *_, last, shape = args
    return _empty(grad, shape, last)


def _fake_scatter(x: Tensor, _: Tensor, sizes: Sequence[int], adds: bool, last: bool) -> Tensor:
    return _empty(x, (*x.shape[: -len(sizes)], *sizes), last)


def _keep_layer(ctx: Any, inputs: Any, output: Any) -> None:
    x, draw, *ctx.layer = inputs[:6]
    ctx.shape = x.shape
    ctx.save_for_backward(draw, x if ctx.layer[0].endswith("max") else None)


def _keep_winners(ctx: Any, inputs: Any, output: Any) -> None:
    x, _, _, rank, _, ctx.last = inputs
    ctx.sizes = x.shape[-rank:]
    ctx.set_materialize_grads(False)  # or the indices get a tensor of zeros
    ctx.save_for_backward(output[1])


def _keep_indices(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.rank = len(inputs[2])
    ctx.save_for_backward(inputs[1])


def _pool_gradient(ctx: Any, grad: Tensor) -> Any:
    draw, x = ctx.saved_tensors
    if x is None:
        return ops.spread(grad, draw, *ctx.layer, ctx.shape), *[None] * 5
    # A maximum in a graph that was recorded without gradients: its winners were not kept.
    _, rank, _, last = ctx.layer
    _, indices = ops.pool_with_indices(x.detach(), draw, *ctx.layer)
    return ops.scatter(grad, indices, ctx.shape[-rank:], True, last), *[None] * 5


def _spread_gradient(ctx: Any, grad: Tensor) -> Any:
    # An average and its gradient are linear, and each is the other's gradient.
    return ops.pool(grad, ctx.saved_tensors[0], *ctx.layer), *[None] * 6


def _winners_gradient(ctx: Any, grad: Tensor | None, _: Any) -> Any:
    if grad is not None:
        grad = ops.scatter(grad, *ctx.saved_tensors, ctx.sizes, True, ctx.last)
    return grad, *[None] * 5


def _scatter_gradient(ctx: Any, grad: Tensor) -> Any:
    (indices,) = ctx.saved_tensors
    taken = grad.flatten(-ctx.rank).gather(-1, indices.flatten(-ctx.rank).clamp(min=0))
    return torch.where(indices >= 0, taken.view(indices.shape), 0), *[None] * 4


def _register(
    name: str, schema: str, kernel: Callable[..., Any], fake: Any, keep: Any, gradient: Any
) -> None:
    # Not `custom_op`, whose first call imports the whole compiler.
    name = f"fracpool::{name}"
    torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(name, "cpu", kernel)
    torch.library.register_fake(name, fake)
    torch.library.register_autograd(name, gradient, setup_context=keep)


_LAYER = "Tensor x, Tensor? draw, str kind, int rank, SymInt[] numbers, bool channels_last"

_register("pool", f"({_LAYER}) -> Tensor", pool, _fake_pool, _keep_layer, _pool_gradient)
_register(
    "pool_with_indices",
    f"({_LAYER}) -> (Tensor, Tensor)",
    pool_with_indices,
    _fake_pool_with_indices,
    _keep_winners,
    _winners_gradient,
)
_register(
    "spread",
    f"({_LAYER}, SymInt[] shape) -> Tensor",
    _spread,
    _fake_spread,
    _keep_layer,
    _spread_gradient,
)
_register(
    "scatter",
    "(Tensor x, Tensor indices, SymInt[] sizes, bool adds, bool channels_last) -> Tensor",
    scatter,
    _fake_scatter,
    _keep_indices,
    _scatter_gradient,
)
