"""The short way for a plain CPU tensor: from options to a kernel."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function_unary

from ..._check.values import flag, typed_cache
from ..._plan.addressed import Ordering, cached, current_cache, pass_at
from ..._plan.pool import Pool
from ...kernels.runtime.objects import fingerprint
from . import _kernels, _tensors
from ._layers import Layer, adaptive_layer, avg_layer, max_layer
from ._modes import internal, is_plain_eager, may_have_tangents
from ._pools import divisor_of
from ._steps import settle

_SIZES = frozenset([int, type(None)])
_SIMPLE = _SIZES | {bool}
_FAMILIES = frozenset(["max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"])
_fingerprint, _NO_ARRAY = fingerprint(), np.empty(())
# The tensors with the same strides and options that get a shortcut.
MOST_REPEATS = 4
# As PyTorch's compiled code does: one call checks a tensor's layout and all that dispatches on it,
# such as a tracer or a mode, and another allocates. Each takes a fraction of the public way's time.
_Guards = internal("_C._dynamo.guards.TensorGuards")
_empty = internal("_C._dynamo.guards._empty_strided_cpu")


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


def _remember(key: bytes, options: Any, x: Tensor, core: Pool, order: Ordering) -> None:
    """Keep what a call on such a tensor needs, if it is one launch."""
    program, cache = pass_at(core, x.shape, None, x.stride(), order), current_cache()
    start = program.launch and program.launch.start
    if start and x.data_ptr() and not (program.second or x.is_neg()):
        is_alike = _Guards(x, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        repeat = is_alike, (program.shape, program.strides, x.dtype), start, (options, program)
        cache.keep(key, (*cache.get(key, ()), repeat), program.nbytes)


def pool(family: str, rank: int, x: Tensor, options: tuple[Any, ...]) -> Any:
    """The result, or None if the call must go the long way. That also explains any error."""
    if family not in _FAMILIES or has_torch_function_unary(x) or may_have_tangents():
        return None
    try:
        key, cache = _fingerprint(_NO_ARRAY, (family, rank, options, x.stride())), current_cache()
    except RuntimeError:  # it has no strides
        return None
    may_keep = True
    for is_alike, layout, start, _ in (repeats := cache.get(key, ())):
        if is_alike(x) and (src := x.data_ptr()):
            result = _empty(*layout)
            if not start(-src, 0, -result.data_ptr(), 0):
                return result
            may_keep = False  # it is known, and only its values need the long way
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
        result = _kernels.run(core, order, None, (), x)
        may_keep &= len(repeats) < MOST_REPEATS and not (x.requires_grad or core.reduction.indices)
        if may_keep and _Guards and _empty and cache.recurs((key, x.shape), options):
            _remember(key, options, x, core, order)
        return result
    if core.reduction.indices:
        return _tensors.pool(layer, x, True)
    step = cached(settle, layer, core, x.dtype, x.shape, x.stride())
    return step.apply(x, step) if step.apply else _tensors.pool(layer, x)
