"""The one way from the public functions to whatever pools their input."""

import functools
import math
import sys
from typing import Any

import numpy as np

from ..._check.values import flag, real, shown
from . import _arrays
from ._layers import adaptive_layer, avg_layer, fractional_max_layer, max_layer, unpool_layer

# In these, `backend` is the module `_arrays` or `_tensors`.


def _max_pool(backend: Any, rank: int, x: Any, *options: Any) -> Any:
    return backend.pool(max_layer(rank, *options[:-1]), x, flag("return_indices", options[-1]))


def _avg_pool(backend: Any, rank: int, x: Any, *options: Any) -> Any:
    return backend.pool(avg_layer(rank, *options), x)


def _adaptive_max_pool(backend: Any, rank: int, x: Any, size: Any, return_indices: Any) -> Any:
    layer = adaptive_layer("adaptive_max", rank, size)
    return backend.pool(layer, x, flag("return_indices", return_indices))


def _adaptive_avg_pool(backend: Any, rank: int, x: Any, size: Any) -> Any:
    return backend.pool(adaptive_layer("adaptive_avg", rank, size), x)


def _lp_pool(backend: Any, rank: int, x: Any, *options: Any) -> Any:
    norm_type, kernel_size, stride, ceil_mode = options
    p = norm_type if type(norm_type) in (int, float) else real("norm_type", norm_type)
    if not abs(p) > 0:
        raise ValueError(f"norm_type must be a number other than 0, got {shown(norm_type)}")
    if abs(p) == math.inf:
        layer = max_layer(rank, kernel_size, stride, 0, 1, ceil_mode)
        return backend.pool(layer, abs(x)) if p > 0 else -backend.pool(layer, -abs(x))
    layer = avg_layer(rank, kernel_size, stride, 0, ceil_mode, True)
    return backend.power_mean(layer, x, p, math.prod(layer.group(0)))


def _max_unpool(backend: Any, rank: int, x: Any, indices: Any, *window: Any) -> Any:
    return backend.unpool(unpool_layer(rank, x.shape, *window), x, indices)


def _fractional_max_pool(backend: Any, rank: int, x: Any, *options: Any) -> Any:
    *sizes, return_indices, samples = options
    layer = fractional_max_layer(rank, x.shape, *sizes)
    with_indices = flag("return_indices", return_indices)
    return backend.pool(layer, x, with_indices, backend.samples_for(x, rank, samples))


_FAMILIES: dict[str, Any] = {
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_max_pool": _adaptive_max_pool,
    "adaptive_avg_pool": _adaptive_avg_pool,
    "lp_pool": _lp_pool,
    "max_unpool": _max_unpool,
    "fractional_max_pool": _fractional_max_pool,
}


@functools.cache
def _short_way() -> Any:
    """An import statement would cost a small call a fifth of its time."""
    from ._eager import pool

    return pool


def route(family: str, rank: int, input: Any, options: tuple[Any, ...]) -> Any:
    """Call the function ``{family}{rank}d``. `options` are all its other arguments, in order."""
    # Whoever holds a tensor has imported PyTorch already.
    torch = None if type(input) is np.ndarray else sys.modules.get("torch")
    if torch is not None and type(input) is torch.Tensor:
        if not torch.compiler.is_compiling():
            result = _short_way()(family, rank, input, options)
            if result is not None:
                return result
    elif torch is None or not isinstance(input, (torch.Tensor, torch.fx.Proxy)):
        return _FAMILIES[family](_arrays, rank, _arrays.operand("input", input), *options)
    from . import _fallback, _modes, _tensors

    if _modes.needs_pytorch(input) or _fallback.compiles_better(family, rank, input, options):
        return _fallback.pool(family, rank, input, options)
    return _FAMILIES[family](_tensors, rank, _tensors.operand("input", input), *options)
