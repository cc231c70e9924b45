"""The calls for which our functions give just what PyTorch's would, errors and strides too."""

import functools
import inspect
from typing import Any

import torch
from torch import Tensor

from ..compat import torch as functional
from ..compat.torch._modes import is_plain_eager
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


def suits_kernels(name: str, x: Tensor, args: tuple[Any, ...]) -> bool:
    if not is_plain_eager(x) or not x.is_floating_point():
        return False
    if "unpool" in name and torch.are_deterministic_algorithms_enabled():
        return False  # PyTorch has its own say on that
    if x.itemsize == 2 and name not in _TAKE_HALVES:
        return False
    if is_channels_last(x, int(name[-2])):
        if name not in _KEEP_CHANNELS_LAST:
            return False
    elif not x.is_contiguous():
        return False
    given = zip(_parameters(name), args, strict=True)
    return all(_is_usual(name, parameter, value) for parameter, value in given)
