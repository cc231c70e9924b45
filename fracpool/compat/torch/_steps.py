"""Autograd on the short way.

The kernels push Python's own memory out of the cache, so that each call of a function costs a
step several microseconds. What can be is therefore settled once for each shape. A backward pass
that is watched, or itself differentiated, goes through the ops.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..._model.geometry import Shape
from ..._run.pooling import Pooling
from . import _kernels as kernels
from . import _ops as ops
from . import _places as places
from ._layers import Layer, are_channels_last
from ._modes import is_plain_eager


class Step(NamedTuple):
    apply: Callable[[Tensor, "Step"], Tensor] | None = None  # or None if the ops must do it
    arguments: tuple[Any, ...] = ()  # for the op of the backward pass: the layer, format and shape
    forward: Any = None
    backward: Any = None
    nbytes: int = 0


class _Maximum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, step: Step) -> Tensor:
        maxima, found = step.forward(x)
        ctx.arguments, ctx.quickly = step.arguments, step.backward
        ctx.save_for_backward(found)
        return maxima

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (found,) = ctx.saved_tensors
        if is_plain_eager(grad) and not grad.requires_grad and type(found) is Tensor:
            return ctx.quickly(grad, found), None
        return ops.gather(grad, None, *ctx.arguments[:-1], found, ctx.arguments[-1]), None


class _Average(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, step: Step) -> Any:
        ctx.arguments, ctx.quickly = step.arguments, step.backward
        return kernels.run(x, *step.forward)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if is_plain_eager(grad) and not grad.requires_grad and ctx.quickly:
            return kernels.run(grad, *ctx.quickly), None
        return ops.spread(grad, None, *ctx.arguments), None


# Less the Python around `apply`, which is for the transforms that never take the short way.
_maximum = super(torch.autograd.Function, _Maximum).apply
_average = super(torch.autograd.Function, _Average).apply


def step_for(
    layer: Layer, pooling: Pooling, dtype: torch.dtype, shape: Shape, strides: Shape
) -> Step:
    shape, last = tuple(shape), are_channels_last(shape, strides, layer.rank)
    if 0 in shape:
        return Step()
    if layer.kind.endswith("avg"):
        backward = kernels.pooling_for(shape, dtype, layer, False, True), layer.rank, last, shape
        copies = kernels.copies_shares(layer, shape, last)
        return Step(
            _average, (*layer, last, shape), (pooling, layer.rank), () if copies else backward
        )
    if places.suit(layer, dtype, shape, strides, last):
        placing = places.Placing(shape, dtype, layer, last)
        return Step(_maximum, (*layer, last, shape), placing.find, placing.gather)
    return Step()
