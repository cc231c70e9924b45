"""Send values to the indices that the caller gives: a maximum's gradient, and unpooling."""

import math
from typing import Any

import numpy as np

from .._check.arrays import as_array
from .._check.layout import Layout, hashable_axis, layout_of
from .._check.masks import Array, split_mask
from .._check.values import remembered
from .._model.geometry import Shape
from .._model.operations import Sum, native
from .._run.cache import current_cache
from .._run.program import Arrays, Program
from .direct import PLAIN, Layouts
from .scatter import Operand, check_no_wrap, plan_sending, sharing_threads

_layout = remembered(layout_of)


def _plan(
    layout: Layout,
    adds: bool,
    shape: Shape,
    values: Any,
    indices: Any,
    layouts: Layouts,
    threads: int,
) -> Program:
    values, indices = Operand(*values), Operand(*indices)
    name, shape_name = ("grad", "input_shape") if adds else ("values", "output_shape")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must hold integers, not {indices.dtype}")
    if indices.shape != values.shape:
        raise ValueError(f"indices has shape {indices.shape}, but {name} has shape {values.shape}")
    others = [axis for axis in range(len(values.shape)) if axis not in layout.spatial]
    if len(shape) != len(values.shape) or any(shape[a] != values.shape[a] for a in others):
        raise ValueError(
            f"{shape_name} {shape} must have the batch and channels of {name}, "
            f"whose shape {values.shape} was {layout.reading}"
        )
    dtype = Sum().result_dtype(values.dtype) if adds else native(values.dtype)
    spatial = tuple(sorted(layout.spatial))
    return plan_sending(name, spatial, dtype, adds, shape, values, indices, layouts, threads)


def _check_range(indices: Array, positions: int) -> None:
    for extreme in (int(indices.min()), int(indices.max())) if indices.size else ():
        if not -1 <= extreme < positions:
            raise ValueError(
                f"indices holds {extreme}, but a plane has positions 0 to {positions - 1}"
                ", and -1 for none; are the shape and data_format those of the forward pass?"
            )


def _send(values: Array, raw: Array, shape: Shape, layout: Layout, adds: bool, out: Any) -> Array:
    indices, mask = (raw, None) if type(raw) is np.ndarray else split_mask(raw)
    if mask is not None and indices.dtype.kind in "iu":
        indices = np.where(mask, -1, indices.astype(np.int64))
    key = (
        _plan, layout, adds, shape, (values.shape, values.strides, values.dtype),
        (indices.shape, indices.strides, indices.dtype),
        PLAIN if out is None else Layouts.of(None, out), sharing_threads(),
    )  # fmt: skip
    cache = current_cache()
    program: Program = cache.get(key) or cache.fill(key)
    # The kernel checks them too, but only after it has begun to write, and takes 2**64 - 1 for -1.
    if out is not None or raw.dtype.kind == "u" or not program.steps:
        _check_range(
            np.ma.compressed(raw) if mask is not None else raw,
            math.prod(layout.spatial_sizes(shape)),
        )
    try:
        if program.launch and out is None:
            result = program.result.allocate()
            program.launch_at(0, (), id(values), id(indices), id(result), 0)
            return result
        inputs = {"grad" if adds else "values": values, "indices": np.asarray(raw)}
        return program.execute(Arrays(values).having("winners", indices), out, **inputs)
    except IndexError:
        _check_range(indices, math.prod(layout.spatial_sizes(shape)))
        raise


def send_to_indices(
    values: Array, indices: Any, shape: Shape, data_format: Any, out: Any, adds: bool,
    axis: Any = None,
) -> Array:  # fmt: skip
    """Add or assign `values` at per-plane `indices` in zeros of `shape`."""
    if type(indices) is not np.ndarray or axis is not None:
        indices, axis = as_array("indices", indices), hashable_axis(axis)
    layout = _layout(values.shape, data_format, axis, "grad" if adds else "values")
    if adds and values.dtype.kind in "iu":
        check_no_wrap(values, lambda grad: _send(grad, indices, shape, layout, adds, None))
    return _send(values, indices, shape, layout, adds, out)
