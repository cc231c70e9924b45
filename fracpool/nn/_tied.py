"""Keep the second derivative that PyTorch's pooling has: zeros, where ours would have none."""

from typing import Any

import torch
from torch import Tensor


class _Depending(torch.autograd.Function):
    """A gradient, as a function of an input that does not change it."""

    @staticmethod
    def forward(ctx: Any, grad: Tensor, x: Tensor) -> Tensor:
        return grad.clone()

    @staticmethod
    def backward(ctx: Any, change: Tensor) -> tuple[Tensor, Tensor]:
        return change, torch.zeros_like(change)


class Tied(torch.autograd.Function):
    """The input itself. Like PyTorch's pooling, it keeps that for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        ctx.set_materialize_grads(False)
        return x.detach()  # `x` itself would become a view, which may have other strides

    @staticmethod
    def backward(ctx: Any, grad: Tensor | None) -> Tensor | None:
        if grad is None or not torch.is_grad_enabled():
            return grad
        return _Depending.apply(grad, *ctx.saved_tensors)
