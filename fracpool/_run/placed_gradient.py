"""The gradient of a maximum by way of `places`, for the arrays that those suit."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._check.out import check_out
from .._check.reduction import dtype_name
from .._check.windows import check_gradient
from .._containers.masks import Array
from .._model.geometry import Boundaries, Shape
from .._model.operations import native
from .._plan.strides import Strided, are_contiguous, memory_orders, undoing
from ..kernels.reduce.elements import is_float
from .call import routine_elements
from .places import Passes, cell_table, passes_for
from .pooling import Rule
from .prepared import prepared

# All the places are kept between the passes.
MOST_PLACES = 32 << 20


class _Call(NamedTuple):
    passes: Passes | None = None  # or None if the call must go another way
    memory_shape: Shape = ()
    undo: Shape = ()
    sizes: Shape = ()  # of the pooled axes
    nbytes: int = 0


@functools.cache
def _element(dtype: np.dtype[Any]) -> str:
    """The name of a native float's, which NumPy is slow to tell."""
    return name if dtype.isnative and is_float(name := dtype_name("x", dtype)) else ""


def _prepare(
    rule: Rule, given: Any, dtype: np.dtype[Any], shape: Shape, strides: Shape, pooled: Shape,
    grad_strides: Shape, out_strides: Shape | None,
) -> _Call:  # fmt: skip
    element, size, elements = _element(dtype), dtype.itemsize, math.prod(shape)
    if not element or math.prod(pooled) > MOST_PLACES or elements > routine_elements():
        return _Call()
    geometry = rule(shape, given)
    undo: Shape = ()
    check_gradient(geometry, pooled)
    if not are_contiguous(shape, strides, size):
        order, axes = memory_orders(Strided(shape, strides, size))[1], geometry.pooled_axes
        if tuple([axis for axis in order if axis in axes]) != axes:  # ties would fall otherwise
            return _Call()
        strides, grad_strides, out_strides = (
            tuple([steps[axis] for axis in order])
            for steps in (strides, grad_strides, out_strides or strides)
        )
        geometry, undo = geometry.transposed(order), undoing(order)
        if not are_contiguous(geometry.shape, strides, size):
            return _Call()
    shape, pooled, _ = geometry
    if not are_contiguous(pooled, grad_strides, size):
        return _Call()
    if out_strides and not are_contiguous(shape, out_strides, size):
        return _Call()
    sizes = tuple([w.size for w in geometry.windows if w])
    return _Call(passes_for(geometry, element, False, True), shape, undo, sizes)


def gathered_gradient(
    x: Array, grad: Array, rule: Rule, out: Any, given: Any, boundaries: Boundaries
) -> Array | None:
    """Or None. `x` and `grad` are plain arrays of one dtype."""
    if not (
        out is None or (type(out) is np.ndarray and out.dtype == x.dtype and out.shape == x.shape)
    ):
        return None
    layouts = x.shape, x.strides, grad.shape, grad.strides, None if out is None else out.strides
    passes, shape, undo, sizes, _ = prepared(_prepare, rule, given, x.dtype, *layouts)
    if not passes:
        return None
    if out is not None:
        check_out(out, x.shape, x.dtype, x=x, grad=grad)
    result = np.empty(shape, native(x.dtype)) if out is None else out
    places = np.empty(grad.size, np.uint8)
    table = cell_table(boundaries, sizes) if boundaries else None
    cells = 0 if table is None else id(table)
    passes.find(id(x), cells, 0, id(places))
    passes.gather(id(grad), id(places), id(result), cells)
    return result.transpose(undo) if undo and out is None else result
