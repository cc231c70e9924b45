"""Autograd on the short way.

The kernels push Python's own memory out of the cache, so that each call of a function costs a
step several microseconds. What can be is therefore settled once for each shape. A backward pass
that is watched, or itself differentiated, goes through the ops.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._model.geometry import Shape
from ..._run.pooling import Pooling
from ..._run.prepared import explaining
from . import _kernels as kernels
from . import _ops as ops
from . import _places as places
from ._layers import Layer, are_channels_last
from ._modes import is_plain_eager


class Step(NamedTuple):
    apply: Callable[[Tensor, "Step"], Tensor]
    forward: Callable[[Tensor], Any]
    backward: Callable[..., Tensor] | None  # of the gradient and what was saved; None for the op's
    arguments: tuple[Any, ...]  # for that op: the layer, the memory format and the input's shape


def _keep(ctx: Any, step: Step) -> None:
    ctx.arguments, ctx.quick_backward = step.arguments, step.backward
    ctx.set_materialize_grads(False)


def _is_quick(ctx: Any, grad: Tensor) -> bool:
    is_plain = is_plain_eager(grad) and not (grad.requires_grad or explaining())
    return is_plain and ctx.quick_backward is not None


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, step: Step) -> Any:
        maxima, found = step.forward(x)
        _keep(ctx, step)
        ctx.save_for_backward(found)
        return maxima

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None
        (found,) = ctx.saved_tensors
        if _is_quick(ctx, grad):
            return ctx.quick_backward(grad, found), None
        return ops.gather(grad, None, *ctx.arguments, found), None


class _Average(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, step: Step) -> Any:
        _keep(ctx, step)
        return step.forward(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None
        if _is_quick(ctx, grad):
            return ctx.quick_backward(grad), None
        return ops.spread(grad, None, *ctx.arguments), None


def _applied(name: str, function: Any) -> Any:
    """The function's compiled `apply`, under the name that profilers show.

    It skips the Python of `Function.apply`, which serves only transforms. Those never come here.
    """
    named: Any = type(f"fracpool::{name}", (function,), {})
    return super(torch.autograd.Function, named).apply


_maximum, _average = _applied("_pool_with_places", _Maximum), _applied("pool", _Average)


class Settled(NamedTuple):
    """A `Step` as `prepared` keeps it."""

    step: Step | None = None  # or None if the ops must do it all
    nbytes: int = 0


def settle(
    layer: Layer, pooling: Pooling, dtype: torch.dtype, shape: Shape, strides: Shape
) -> Settled:
    shape, last = tuple(shape), are_channels_last(shape, strides, layer.rank)
    arguments, rank = (*layer, last, shape), layer.rank
    if 0 in shape:
        return Settled()
    if layer.kind.endswith("avg"):
        spreading = kernels.pooling_for(shape, dtype, layer, False, True)
        forward = partial(kernels.run, pooling=pooling, rank=rank)
        backward = partial(kernels.run, pooling=spreading, rank=rank, last=last, given=shape)
        copies = kernels.copies_shares(layer, shape, last)
        return Settled(Step(_average, forward, None if copies else backward, arguments))
    if places.suit(layer, dtype, shape, strides, last):
        placing = places.placing_for(shape, dtype, layer, last)
        return Settled(Step(_maximum, placing.find, placing.gather, arguments))
    return Settled()
