"""Why our functions might not give just what PyTorch's would, errors and strides too."""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor

from ..compat import torch as functional
from ..compat.torch._modes import has_saved_tensor_hooks, is_plain_eager
from ..compat.torch._tensors import is_channels_last

# For the others, PyTorch may refuse 16-bit floats, or autocast may widen them.
_TAKE_HALVES = {
    f"{family}_pool{rank}d"
    for family in ("max", "avg", "adaptive_max", "adaptive_avg")
    for rank in (1, 2)
}
# The others' results may be contiguous although their input is channels-last.
_KEEP_CHANNELS_LAST = {
    *("max_pool2d", "avg_pool2d", "adaptive_max_pool2d", "adaptive_avg_pool2d"),
    *("max_unpool2d", "max_pool3d"),
}
_FLAGS = ("ceil_mode", "count_include_pad", "return_indices")


@functools.cache
def _parameters(name: str) -> tuple[str, ...]:
    return tuple(inspect.signature(getattr(functional, name)).parameters)[1:]


def _is_usual(name: str, parameter: str, value: Any) -> bool:
    """Whether this is a form of argument that both take; ours also take what PyTorch refuses."""
    kind = type(value)
    if value is None or parameter in _FLAGS:
        return value is None or kind is bool
    if parameter in ("indices", "_random_samples"):
        return is_plain_eager(value)
    rank, unpools = int(name[-2]), "unpool" in name
    is_unpooled_size = unpools and parameter == "output_size"
    if kind not in (tuple, list, torch.Size):
        return kind is int and parameter != "output_ratio" and not is_unpooled_size
    if parameter == "output_ratio":
        return all(type(ratio) is float for ratio in value)
    if not value:  # the default stride of the averages
        return not unpools
    has_all_axes = len(value) == rank or (is_unpooled_size and len(value) == rank + 2)
    return has_all_axes and all(type(size) is int or (size is None and rank > 1) for size in value)


def reason_to_leave(name: str, x: Tensor, args: tuple[Any, ...]) -> str | None:
    """Why the call must stay with PyTorch, or None if it suits the kernels."""
    if not x.is_cpu:
        return "another device"
    if not x.is_floating_point() or (x.itemsize == 2 and name not in _TAKE_HALVES):
        return "dtype"
    if not is_plain_eager(x):
        return "traced or transformed"
    # A checkpoint may repeat the call once the patch is gone, and PyTorch's op saves other tensors.
    if torch.is_grad_enabled() and has_saved_tensor_hooks():
        return "saved-tensor hooks"
    if "unpool" in name and torch.are_deterministic_algorithms_enabled():
        return "deterministic algorithms"  # PyTorch has its own say on that
    is_last = is_channels_last(x, int(name[-2]))
    if not (name in _KEEP_CHANNELS_LAST if is_last else x.is_contiguous()):
        return "memory layout"
    given = zip(_parameters(name), args, strict=True)
    return None if all(_is_usual(name, *argument) for argument in given) else "arguments"
