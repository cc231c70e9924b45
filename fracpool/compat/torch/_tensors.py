"""Run a `Layer` on tensors."""

from typing import Any

import torch
from torch import Tensor

from ..._check.values import shown
from . import _ops as ops
from ._layers import Layer, are_channels_last, check_indices, output_shape, samples_shape
from ._modes import is_dense
from ._places import placing_for


def operand(name: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, because input is one; got {shown(x)}")
    if not x.is_cpu:
        raise ValueError(f"{name} is on device {x.device}, but input is on the CPU; use .cpu()")
    if not is_dense(x):
        raise TypeError(
            f"{name} must be a dense, unnested tensor of floats, signed integers or uint8; "
            f"got {x.dtype} with layout {x.layout}"
        )
    return x


def is_channels_last(x: Tensor, rank: int) -> bool:
    return are_channels_last(x.shape, x.stride(), rank)


def pool(layer: Layer, x: Tensor, with_indices: bool = False, draw: Tensor | None = None) -> Any:
    last = is_channels_last(x, layer.rank)
    args = x, draw, layer.kind, layer.rank, layer.numbers, last
    if with_indices:
        return ops.pool_with_indices(*args)
    if ops.is_tracked(x) and layer.kind.endswith("max"):
        # The compiler would tie its code to the sizes that the choice looks at.
        can_choose = not torch.compiler.is_compiling()
        is_placed = can_choose and placing_for(layer, x.dtype, x.shape, x.stride(), last)
        return (ops.pool_with_places if is_placed else ops.pool_with_indices)(*args)[0]
    return ops.pool(*args)


def samples_for(x: Tensor, rank: int, given: Any) -> Tensor:
    if not x.is_floating_point():
        raise TypeError(f"input must have a floating-point dtype, got {x.dtype}")
    if given is None:  # the draw that PyTorch makes, so that a seeded run stays as it was
        return torch.rand(samples_shape(rank, x.shape), dtype=x.dtype, device=x.device)
    samples = operand("_random_samples", given)
    if samples.dtype != x.dtype:
        raise TypeError(f"_random_samples must have input's dtype {x.dtype}, got {samples.dtype}")
    return samples.detach()


def unpool(layer: Layer, x: Tensor, indices: Any) -> Tensor:
    indices = operand("indices", indices)
    output_shape(layer, x.shape, str(x.dtype).removeprefix("torch."))
    check_indices(x.shape, indices.shape, str(indices.dtype).removeprefix("torch."))
    return ops.scatter(x, indices, layer.numbers, False, is_channels_last(x, layer.rank))


def power_mean(layer: Layer, x: Tensor, p: float, count: int) -> Tensor:
    """``(count * mean(x ** p)) ** (1 / p)``."""
    if p < 0 and isinstance(p, int) and not x.is_floating_point():
        raise ValueError(f"norm_type must be positive or a float for integer input, got {p}")
    means = pool(layer, x.pow(p))
    if means.requires_grad:  # the root is infinitely steep at 0; such a window gets no gradient
        means = torch.where(means == 0, 0, means)
    return (means * count).pow(1 / p)
