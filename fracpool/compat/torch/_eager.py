"""The short way for a plain CPU tensor: from options to a kernel."""

from typing import Any

import torch
from torch import Tensor

from ..._check.values import flag, typed_cache
from ..._plan.addressed import Ordering, cached
from ..._plan.pool import Pool
from . import _kernels, _tensors
from ._layers import Layer, adaptive_layer, avg_layer, max_layer
from ._modes import is_plain_eager
from ._pools import divisor_of
from ._steps import settle

_SIZES = frozenset([int, type(None)])
_SIMPLE = _SIZES | {bool}
_FAMILIES = frozenset(["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"])


@typed_cache
def _checked(
    family: str, rank: int, ndim: int, dtype: torch.dtype, *options: Any
) -> tuple[Layer, Pool, Ordering] | None:
    """None where the result needs more work than the kernel's."""
    kind, with_indices = family.removesuffix("_pool"), False
    if kind.endswith("max"):
        options, with_indices = options[:-1], flag("return_indices", options[-1])
    if kind.startswith("adaptive"):
        layer = adaptive_layer(kind, rank, *options)
    else:
        layer = (max_layer if kind == "max" else avg_layer)(rank, *options)
    if divisor_of(layer) < 0 or (kind == "avg" and dtype is torch.int64):
        return None
    return (
        layer,
        _kernels.pool_for((1,) * ndim, dtype, layer, with_indices),
        _kernels.ordering(rank),
    )


def _are_exact(options: tuple[Any, ...]) -> bool:
    """Whether they can be a key. To a cache, (2.0, 2.0) would equal (2, 2)."""
    for option in options:
        is_sizes = type(option) is tuple and _SIZES.issuperset(map(type, option))
        if not is_sizes and type(option) not in _SIMPLE:
            return False
    return True


def pool(family: str, rank: int, x: Tensor, options: tuple[Any, ...]) -> Any:
    """The result, or None if the call must go the long way. That also explains any error."""
    if family not in _FAMILIES:
        return None
    if not ((_SIMPLE.issuperset(map(type, options)) or _are_exact(options)) and is_plain_eager(x)):
        return None
    try:
        checked = _checked(family, rank, x.ndim, x.dtype, *options)
    except (TypeError, ValueError):
        return None
    if checked is None:
        return None
    layer, core, order = checked
    if not (x.requires_grad and torch.is_grad_enabled()):
        return _kernels.run(core, order, None, (), x)
    if core.reduction.indices:
        return _tensors.pool(layer, x, True)
    step = cached(settle, layer, core, x.dtype, x.shape, x.stride())
    return step.apply(x, step) if step.apply else _tensors.pool(layer, x)
