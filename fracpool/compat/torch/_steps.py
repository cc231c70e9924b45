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
from ..._plan.pool import Pool
from . import _kernels as kernels
from . import _ops as ops
from ._layers import Layer, are_channels_last
from ._modes import is_plain_eager
from ._places import placing_for


class Step(NamedTuple):
    """Both backward passes take the gradient, and any places that the forward one gave."""

    apply: Callable[[Tensor, "Step"], Tensor] | None = None  # or None if the ops must do it all
    forward: Any = None
    backward: Any = None
    op: Any = None


class _Stepping(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, step: Step) -> Any:
        ctx.step, result = step, step.forward(x)
        ctx.set_materialize_grads(False)
        if type(result) is not tuple:
            return result
        ctx.save_for_backward(result[1])
        return result[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Any:
        if grad is None:
            return None, None
        is_plain = is_plain_eager(grad) and not grad.requires_grad
        return (ctx.step.backward if is_plain else ctx.step.op)(grad, *ctx.saved_tensors), None


def _applied(name: str) -> Any:
    """The compiled `apply`, under the name that profilers show.

    It skips the Python of `Function.apply`, which serves only transforms. Those never come here.
    """
    named: Any = type(f"fracpool::{name}", (_Stepping,), {})
    return super(torch.autograd.Function, named).apply


_maximum, _average = _applied("_pool_with_places"), _applied("pool")


def settle(layer: Layer, pool: Pool, dtype: torch.dtype, shape: Shape, strides: Shape) -> Step:
    shape, rank, last = tuple(shape), layer.rank, are_channels_last(shape, strides, layer.rank)

    def op(grad: Tensor, *places: Tensor) -> Tensor:
        return (ops.gather if places else ops.spread)(grad, None, *layer, last, shape, *places)

    if layer.kind.endswith("avg") and 0 not in shape:
        forward = partial(kernels.run, pool, kernels.ordering(rank), None, ())
        backward = partial(
            kernels.run, pool.transposed, kernels.ordering(rank, last), (shape, None), ()
        )
        copies = kernels.copies_shares(layer, shape, last)
        return Step(_average, forward, op if copies else backward, op)
    placing = placing_for(layer, dtype, shape, strides, last)
    return Step(_maximum, placing.find, placing.gather, op) if placing else Step()
