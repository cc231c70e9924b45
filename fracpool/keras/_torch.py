"""A fractional pool on our kernels for Keras's PyTorch backend, differentiable to any order."""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._bridge.spec import PoolSpec
from .._types import Array
from ..compat.torch._modes import is_plain_eager

# PyTorch's functions under the names that the shared code uses. Keras's `take` has no ONNX form.
xp = SimpleNamespace(
    cast=lambda x, dtype: x.to(dtype),
    minimum=lambda a, b: torch.clamp(a, max=b),
    reshape=torch.reshape,
    take=lambda x, indices, axis: x.index_select(axis, indices),
    where=torch.where,
)


def kernels_can_run(x: Tensor) -> bool:
    is_float = x.dtype in (torch.float16, torch.float32, torch.float64)  # NumPy has no bfloat16
    return is_plain_eager(x) and is_float


def _view(tensor: Tensor) -> Array:
    # Through an alias, because `numpy()` forbids resizing a tensor ever after.
    return torch.from_dlpack(tensor.detach().resolve_neg()).numpy()


def _filled(like: Tensor, shape: tuple[int, ...], fill: Any, *arrays: Any) -> Tensor:
    result = like.new_empty(shape)
    fill(*arrays, _view(result))
    return result


class Forward(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, pool: PoolSpec, x: Tensor, *cells: Tensor) -> Tensor:
        edges = list(map(_view, cells))
        context.save_for_backward(x if pool.selects else None)
        context.fixed = pool, tuple(x.shape), edges
        return _filled(x, pool.output_shape(tuple(x.shape), edges), pool.forward, _view(x), edges)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        sent = _Linear.apply(grads[0], *context.saved_tensors, context.fixed, True)
        return None, sent, None, None


class _Linear(torch.autograd.Function):
    """The pool's backward pass or its tangent. Each is the other's gradient."""

    @staticmethod
    def forward(
        context: Any, array: Tensor, x: Tensor | None, fixed: Any, is_backward: bool
    ) -> Tensor:
        context.save_for_backward(x)
        context.fixed, context.is_backward = fixed, is_backward
        pool, shape, edges = fixed
        arrays = None if x is None else _view(x), _view(array), edges
        if is_backward:
            return _filled(array, shape, pool.backward, *arrays)
        return _filled(array, pool.output_shape(shape, edges), pool.tangent, *arrays)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        other = not context.is_backward
        return (
            _Linear.apply(grads[0], *context.saved_tensors, context.fixed, other),
            None,
            None,
            None,
        )
