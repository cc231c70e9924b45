"""Who may pool a tensor just now: our kernels directly, our ops, or only PyTorch."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.jit import is_tracing
from torch.overrides import has_torch_function_unary

_DTYPES = (
    *(torch.float32, torch.float64, torch.float16, torch.bfloat16),
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
)


def internal(path: str, otherwise: Any = None) -> Any:
    """A private part of `torch` that has no public equal, or `otherwise` if it is gone."""
    try:
        return operator.attrgetter(path)(torch)
    except AttributeError:
        return otherwise


# Where PyTorch no longer answers, we assume what keeps a call from the kernels.
_dispatch_modes = internal("_C._len_torch_dispatch_stack", lambda: 1)
_is_transformed = internal("_C._are_functorch_transforms_active", lambda: True)
_has_storage = internal("_C._has_storage", lambda _: False)


def may_have_tangents() -> bool:
    """Whether forward-mode autograd is on."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def has_saved_tensor_hooks() -> bool:
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks("raises if there are any"):
            return False
    except RuntimeError:
        return True


def is_dense(x: Tensor) -> bool:
    return x.layout == torch.strided and not x.is_nested and x.dtype in _DTYPES


def is_watched(x: Any) -> bool:
    """Whether a compiler, a tracer, a subclass or a batching transform must see the op."""
    return (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or is_tracing()
        or _dispatch_modes() > 0
        or _is_transformed()
        or not _has_storage(x)
    )


def is_plain_eager(x: Any) -> bool:
    """Whether the kernels may run on `x` at once, with nothing but autograd to be told."""
    # This is `is_watched` and `is_dense` written out, as each call costs a small tensor's time.
    return (
        not torch.compiler.is_compiling()
        and type(x) is Tensor
        and not (is_tracing() or _dispatch_modes() or _is_transformed())
        and not (has_torch_function_unary(x) or may_have_tangents())
        and x.is_cpu
        and _has_storage(x)  # which no layout but the strided one has
        and not x.is_nested
        and x.dtype in _DTYPES
    )


def is_exporting() -> bool:
    """Before 2.7, PyTorch does not tell an export from a compilation."""
    return hasattr(torch.compiler, "is_exporting") and torch.compiler.is_exporting()


def is_leaving_python() -> bool:
    """Whether a graph is being recorded that must run without this package."""
    return is_tracing() or is_exporting()


def needs_pytorch(x: Any) -> bool:
    """Whether this tensor, or stand-in for one, is beyond even our custom ops."""
    return (
        type(x) not in (Tensor, torch.nn.Parameter)  # a subclass knows only PyTorch's ops
        or not x.is_cpu
        or x.is_quantized
        or x.is_mkldnn
        or x.is_nested
        or may_have_tangents()
        or _is_transformed()
        or is_leaving_python()
    )


def is_symbolic(size: Any) -> bool:
    """An older PyTorch cannot tell, and compiles for each size."""
    from torch.fx.experimental import symbolic_shapes  # here, because it loads SymPy

    can_tell = hasattr(symbolic_shapes, "has_static_value")
    return can_tell and not symbolic_shapes.has_static_value(size)
