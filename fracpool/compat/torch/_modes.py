"""Who may pool a tensor just now: our kernels directly, our ops, or only PyTorch."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)


def is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested and x.dtype in _DTYPES


def is_watched(x: Any) -> bool:
    """Whether a compiler, a tracer, a subclass or a batching transform must see the op."""
    return (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or torch._C._is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._are_functorch_transforms_active()
        or not torch._C._has_storage(x)
    )


def is_plain_eager(x: Any) -> bool:
    """Whether the kernels may run on `x` at once, with nothing but autograd to be told."""
    return (
        not is_watched(x)
        and x.is_cpu
        and is_dense(x)
        and forward_ad._current_level < 0
        and not torch._C._is_torch_function_mode_enabled()
    )


def is_leaving_python() -> bool:
    """Whether a graph is being recorded that must run without this package."""
    return torch.jit.is_tracing() or torch.compiler.is_exporting()


def needs_pytorch(x: Any) -> bool:
    """Whether this tensor, or stand-in for one, is beyond even our custom ops."""
    return (
        type(x) not in (Tensor, torch.nn.Parameter)  # a subclass knows only PyTorch's ops
        or not x.is_cpu
        or x.is_quantized
        or x.is_mkldnn
        or x.is_nested
        or forward_ad._current_level >= 0
        or torch._C._are_functorch_transforms_active()
        or is_leaving_python()
    )
