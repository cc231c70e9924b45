"""Hand a call to PyTorch's own function, in a form that it takes.

Our functions accept a little more than PyTorch's, and a call that runs eagerly must also export.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..._check.values import flag
from ._modes import internal, is_symbolic

# In the order of our signatures, which is PyTorch's.
_PARAMETERS = {
    "max_pool": ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices"),
    "avg_pool": ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor"),
    "adaptive_max_pool": ("output_size", "return_indices"),
    "adaptive_avg_pool": ("output_size",),
    "lp_pool": ("norm_type", "kernel_size", "stride", "ceil_mode"),
    "max_unpool": ("indices", "kernel_size", "stride", "padding", "output_size"),
    "fractional_max_pool": ("kernel_size", "output_size", "ratio", "return_indices", "samples"),
}
_FLAGS = ("ceil_mode", "count_include_pad", "return_indices")
_HALVES = (torch.float16, torch.bfloat16)


def compiles_better(family: str, rank: int, x: Tensor, options: tuple[Any, ...]) -> bool:
    """Whether the compiler is at work, and had better get PyTorch's op.

    It fuses that with its neighbours, in a layout of its choice, but copies both ways around
    ours. Only windows that follow a dynamic size need ours: PyTorch's compile for every size.
    """
    if not torch.compiler.is_compiling():
        return False
    if family in ("adaptive_avg_pool", "max_unpool"):  # which take symbols
        return True
    sizes = [n for given in options for n in (given if isinstance(given, Sequence) else [given])]
    if family == "fractional_max_pool" and options[1] is None:  # a ratio gives the output size
        sizes += x.shape[-rank:]
    return not any(is_symbolic(size) for size in sizes if isinstance(size, int))


def _plain(name: str, value: Any, rank: int) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        value = value.tolist()
    if isinstance(value, range):
        value = list(value)
    if name in _FLAGS and isinstance(value, int):
        return flag(name, value)
    if name == "ratio" and isinstance(value, (int, float)):
        return (value,) * rank
    if name in ("kernel_size", "stride", "padding") and isinstance(value, (tuple, list)):
        return value[0] if len(value) == 1 else value or None
    return value


def _traced_unpool(rank: int, x: Tensor, indices: Tensor, output_size: Any, **window: Any) -> Any:
    """PyTorch's function fails in a trace, when it checks the sizes. Its op does not."""
    kernel, stride, pad = (v if isinstance(v, Sequence) else [v] * rank for v in window.values())
    if output_size is None:
        sizes = [(x.shape[i - rank] - 1) * stride[i] + kernel[i] - 2 * pad[i] for i in range(rank)]
    else:
        sizes = list(output_size)[-rank:] if isinstance(output_size, Sequence) else [output_size]
    ops = internal("_C._nn", torch.ops.aten)  # the public ones would record the sizes as constants
    if rank == 1:
        return ops.max_unpool2d(x.unsqueeze(-1), indices.unsqueeze(-1), [*sizes, 1]).squeeze(-1)
    if rank == 2:
        return ops.max_unpool2d(x, indices, sizes)
    return ops.max_unpool3d(x, indices, sizes, stride, pad)


def pool(family: str, rank: int, input: Any, options: tuple[Any, ...]) -> Any:
    names = _PARAMETERS[family][: len(options)]
    given = {name: _plain(name, value, rank) for name, value in zip(names, options, strict=True)}
    if "stride" in given and given["stride"] is None:
        given["stride"] = given["kernel_size"]
    if family == "max_unpool" and torch.jit.is_tracing():
        return _traced_unpool(rank, input, **given)
    function = getattr(torch.nn.functional, f"{family}{rank}d")
    if isinstance(input, Tensor) and input.is_cpu and not input.is_quantized:
        if family in ("avg_pool", "lp_pool") and rank == 3 and input.dtype in _HALVES:
            return function(input.float(), *given.values()).to(input.dtype)
        if family == "max_pool" and rank == 1 and not input.is_floating_point():
            both = function(input, *list(given.values())[:-1], True)  # only this takes integers
            return both if given["return_indices"] else both[0]
    return function(input, *given.values())
