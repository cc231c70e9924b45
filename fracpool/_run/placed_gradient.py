"""The gradient of a maximum by way of `places`, for the arrays that those suit."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._check.out import check_out
from .._check.reduction import dtype_name
from .._check.windows import check_gradient
from .._containers.masks import Array
from .._model.geometry import Shape
from .._model.operations import native
from .._plan.strides import Strided, are_contiguous, memory_orders, undoing
from ..kernels.reduce.elements import is_float
from .call import routine_elements
from .places import Grid, Pass, repays_placing
from .pooling import Rule
from .prepared import prepared

# All the places are kept between the passes.
MOST_PLACES = 32 << 20


class _Call(NamedTuple):
    passes: tuple[Pass, ...] = ()  # none if the call must go another way
    memory_shape: Shape = ()
    undo: Shape = ()
    nbytes: int = 0


@functools.cache
def _element(dtype: np.dtype[Any]) -> str:
    """The name of a native float's, which NumPy is slow to tell."""
    return name if dtype.isnative and is_float(name := dtype_name("x", dtype)) else ""


def _prepare(
    rule: Rule, dtype: np.dtype[Any], shape: Shape, strides: Shape, pooled: Shape,
    grad_strides: Shape, out_strides: Shape | None,
) -> _Call:  # fmt: skip
    element, size, elements = _element(dtype), dtype.itemsize, math.prod(shape)
    if not element or math.prod(pooled) > MOST_PLACES or elements > routine_elements():
        return _Call()
    geometry, undo = rule(shape, None), tuple[int, ...]()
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
    grid, (shape, pooled, _) = Grid.of(geometry, element), geometry
    if not (
        grid
        and grid.is_placeable
        and repays_placing(elements, grid.windows[-1].size, grid.channels)
        and are_contiguous(pooled, grad_strides, size)
        and (out_strides is None or are_contiguous(shape, out_strides, size))
    ):
        return _Call()
    return _Call((grid.finding(False), grid.gathering()), shape, undo)


def gathered_gradient(x: Array, grad: Array, rule: Rule, out: Any) -> Array | None:
    """Or None. `x` and `grad` are plain arrays of one dtype."""
    if not (
        out is None or (type(out) is np.ndarray and out.dtype == x.dtype and out.shape == x.shape)
    ):
        return None
    layouts = x.shape, x.strides, grad.shape, grad.strides, None if out is None else out.strides
    passes, shape, undo, _ = prepared(_prepare, rule, x.dtype, *layouts)
    if not passes:
        return None
    if out is not None:
        check_out(out, x.shape, x.dtype, x=x, grad=grad)
    result = np.empty(shape, native(x.dtype)) if out is None else out
    places = np.empty(grad.size, np.uint8)
    passes[0].launch(id(x), 0, 0, id(places))
    passes[1].launch(id(grad), id(places), id(result), 0)
    return result.transpose(undo) if undo and out is None else result
