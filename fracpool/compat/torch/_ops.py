"""The ops of the ``fracpool`` namespace, their gradients, and the quickest way to call each."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _kernels as kernels
from . import _places as places
from ._layers import Layer
from ._modes import is_watched, may_have_tangents


def is_tracked(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def _define(
    name: str, schema: str, kernel: Callable[..., Any], fake: Any, keep: Any, gradient: Any
) -> Callable[..., Any]:
    """Register a custom op. The dispatcher is slow, so only what is watched goes through it."""
    # Not `custom_op`, whose first call imports the whole compiler.
    full_name = f"fracpool::{name}"
    torch.library.define(full_name, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(full_name, "cpu", kernel)
    torch.library.register_fake(full_name, fake)
    torch.library.register_autograd(full_name, gradient, setup_context=keep)
    op = getattr(torch.ops.fracpool, name)

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = kernel(*inputs)
        keep(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(gradient)}
    eager: Any = type(full_name, (torch.autograd.Function,), methods)

    def call(x: Tensor, *others: Any) -> Any:
        if may_have_tangents():  # only a backward pass comes here then, and is linear
            primal, change = forward_ad.unpack_dual(x)
            if change is not None:
                return forward_ad.make_dual(call(primal, *others), call(change, *others))
        if is_watched(x):
            return op(x, *others)
        return eager.apply(x, *others) if is_tracked(x) else kernel(x, *others)

    return call


def _keep(ctx: Any, inputs: Any, saved: Tensor | None) -> None:
    """The layer, the input's shape, the draw and one more tensor."""
    x, draw, *ctx.layer = inputs[:6]
    ctx.shape = x.shape
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(draw, saved)


def _keep_layer(ctx: Any, inputs: Any, output: Any) -> None:
    x, _, kind, *_ = inputs
    _keep(ctx, inputs, x if kind.endswith("max") else None)


def _keep_winners(ctx: Any, inputs: Any, output: Any) -> None:
    x, _, _, rank, _, ctx.last = inputs
    ctx.sizes = x.shape[-rank:]
    ctx.set_materialize_grads(False)  # or the indices get a tensor of zeros
    ctx.save_for_backward(output[1])


def _keep_given_places(ctx: Any, inputs: Any, output: Any) -> None:
    _keep(ctx, inputs, inputs[-1])


def _keep_places(ctx: Any, inputs: Any, output: Any) -> None:
    _keep(ctx, inputs, output[1])


def _keep_indices(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.rank = len(inputs[2])
    ctx.save_for_backward(inputs[1])


def _pool_gradient(ctx: Any, grad: Tensor | None) -> Any:
    if grad is None:
        return (None,) * 6
    draw, x = ctx.saved_tensors
    if x is None:
        return spread(grad, draw, *ctx.layer, ctx.shape), *[None] * 5
    # A maximum in a graph that was recorded without gradients: its winners were not kept.
    _, rank, _, last = ctx.layer
    _, indices = pool_with_indices(x.detach(), draw, *ctx.layer)
    return scatter(grad, indices, ctx.shape[-rank:], True, last), *[None] * 5


def _spread_gradient(ctx: Any, grad: Tensor | None) -> Any:
    # An average and its gradient are linear, and each is the other's gradient.
    return None if grad is None else pool(grad, ctx.saved_tensors[0], *ctx.layer), *[None] * 6


def _winners_gradient(ctx: Any, grad: Tensor | None, _: Any) -> Any:
    if grad is not None:
        grad = scatter(grad, *ctx.saved_tensors, ctx.sizes, True, ctx.last)
    return grad, *[None] * 5


def _places_gradient(ctx: Any, grad: Tensor | None, _: Any) -> Any:
    draw, found = ctx.saved_tensors
    return None if grad is None else gather(grad, draw, *ctx.layer, ctx.shape, found), *[None] * 5


def _at_indices(x: Tensor, indices: Tensor, rank: int) -> Tensor:
    # Not `flatten`, which the vectorized Hessian cannot batch.
    planes = x.reshape(*x.shape[:-rank], math.prod(x.shape[-rank:]))
    taken = planes.gather(-1, indices.flatten(-rank).clamp(min=0))
    return taken.view(indices.shape).masked_fill(indices < 0, 0)


def _scatter_gradient(ctx: Any, grad: Tensor) -> Any:
    return _at_indices(grad, ctx.saved_tensors[0], ctx.rank), *[None] * 4


def _indices_of(found: Tensor, layer: Layer, shape: Any) -> Tensor:
    """From the winners' places in their windows to their positions in their planes."""
    rank, taps, indices = layer.rank, layer.group(0), torch.zeros_like(found, dtype=torch.int64)
    for axis in range(-rank, 0):
        windows = torch.arange(found.shape[axis], device="cpu").view(-1, *[1] * (-axis - 1))
        tap = found // math.prod(taps[rank + axis + 1 :]) % taps[axis]
        indices = (
            indices * shape[axis] + windows * layer.group(1)[axis] - layer.group(2)[axis] + tap
        )
    return indices


def _gather_gradient(ctx: Any, grad: Tensor | None) -> Any:
    if grad is not None:
        kind, rank, numbers, _ = ctx.layer
        indices = _indices_of(ctx.saved_tensors[1], Layer(kind, rank, tuple(numbers)), grad.shape)
        grad = _at_indices(grad, indices, rank)
    return grad, *[None] * 7


_LAYER = "Tensor x, Tensor? draw, str kind, int rank, SymInt[] numbers, bool channels_last"

pool = _define(
    "pool", f"({_LAYER}) -> Tensor", kernels.pool, kernels.fake_pool, _keep_layer, _pool_gradient
)
pool_with_indices = _define(
    "pool_with_indices",
    f"({_LAYER}) -> (Tensor, Tensor)",
    kernels.pool_with_indices,
    partial(kernels.fake_pool_with_winners, torch.int64),
    _keep_winners,
    _winners_gradient,
)
spread = _define(
    "spread",
    f"({_LAYER}, SymInt[] shape) -> Tensor",
    kernels.spread,
    kernels.fake_spread,
    _keep_layer,
    _spread_gradient,
)
scatter = _define(
    "scatter",
    "(Tensor x, Tensor indices, SymInt[] sizes, bool adds, bool channels_last) -> Tensor",
    kernels.scatter,
    kernels.fake_scatter,
    _keep_indices,
    _scatter_gradient,
)
pool_with_places = _define(
    "_pool_with_places",
    f"({_LAYER}) -> (Tensor, Tensor)",
    places.pool_with_places,
    partial(kernels.fake_pool_with_winners, torch.uint8),
    _keep_places,
    _places_gradient,
)
gather = _define(
    "_gather",
    f"({_LAYER}, SymInt[] shape, Tensor places) -> Tensor",
    places.gather,
    places.fake_gather,
    _keep_given_places,
    _gather_gradient,
)
