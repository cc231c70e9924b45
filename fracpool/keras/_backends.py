"""Pool over given cells on Keras's backend, which alone is imported."""

import inspect
import math
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import FrameType
from typing import Any

import keras

from .._bridge import primitives
from .._bridge.spec import Fractional, PoolSpec


def over_cells(pool: PoolSpec, x: Any, cells: Sequence[Any], ratios: Sequence[float]) -> Any:
    backend = keras.config.backend()
    if backend == "tensorflow":
        from ..tensorflow import _fractional, _kernels

        return _fractional.over_cells(_kernels.Pooling(pool, tuple(ratios)), x, cells)

    assert isinstance(pool.windows, Fractional)
    pairs = zip(pool.axes, cells, strict=True)
    widest = tuple(math.ceil(int(x.shape[axis]) / (len(edges) - 1)) for axis, edges in pairs)
    windows = replace(pool.windows, widest=widest)
    if backend == "jax" and not _is_called_by("jax2onnx"):  # which knows only JAX's primitives
        from ..jax import _layout, _pooling

        packing = _layout.Packing(x.shape, pool.axes)
        packed = PoolSpec(pool.kind, windows, packing.data_format)
        if pool.selects:
            return _pooling.extremes(packed, packing, x, cells, ())
        return _pooling.totals(packed, packing, x, cells, (), None)
    if backend == "torch":
        from . import _torch

        if _torch.kernels_can_run(x):
            return _torch.Forward.apply(pool, x, *cells)
        return _from_gathers(_torch.xp, pool, windows, x, cells)
    return _from_gathers(keras.ops, pool, windows, x, cells)


def _callers() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))


def _is_called_by(package: str) -> bool:
    return package in sys.modules and any(
        frame.f_globals.get("__name__", "").startswith(f"{package}.") for frame in _callers()
    )


def is_recomputing() -> bool:
    """Whether a backward pass is repeating this call. JAX itself refuses to, given a seed state."""
    backend = keras.config.backend()
    if backend == "tensorflow":  # where `tf.recompute_grad` leaves no other trace
        return any(frame.f_code.co_name == "inner_recompute_grad" for frame in _callers())
    if backend != "torch":
        return False
    import torch
    from torch.utils.module_tracker import ModuleTracker

    return not torch.compiler.is_compiling() and ModuleTracker().is_bw


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep ``torch.compile`` from following a call into Numba."""
    # Not `is_compiling`: after a graph break that is false, yet calls are still followed.
    if keras.config.backend() != "torch" or "torch._dynamo" not in sys.modules:
        return function
    import torch

    return torch.compiler.disable(function)


def _from_gathers(
    xp: Any, pool: PoolSpec, windows: Fractional, x: Any, cells: Sequence[Any]
) -> Any:
    spans = {
        axis: primitives.cells(xp, edges, int(x.shape[axis]), widest, windows.overlapping)
        for axis, edges, widest in zip(pool.axes, cells, windows.widest, strict=True)
    }
    if pool.selects:
        return primitives.at_winners(xp, x, x, spans)
    wide = keras.ops.cast(x, keras.backend.result_type(x.dtype, "float32"))
    return keras.ops.cast(primitives.averages(xp, wide, spans), x.dtype)
