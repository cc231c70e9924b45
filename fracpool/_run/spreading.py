"""What the gradients of a maximum share: a result that is summed where its source lies."""

import functools
from typing import Any

import numpy as np

from .._check.memory import allocate
from .._containers.masks import Array, with_mask
from .._model.geometry import Shape
from .._plan.strides import Strided, keeping_together, memory_orders, undoing
from .prepared import reports
from .scatter import converted


@functools.lru_cache(maxsize=256)
def _order(shape: Shape, strides: Shape, itemsize: int, together: Shape) -> Shape:
    return keeping_together(memory_orders(Strided(shape, strides, itemsize))[1], together)


def order_for(x: Array, together: Shape) -> Shape:
    """The order of the axes for a result that follows `x`, and keeps some axes adjacent."""
    if x.flags.c_contiguous and together[-1] - together[0] < len(together):
        return tuple(range(x.ndim))
    return _order(x.shape, x.strides, x.itemsize, together)


def sums_for(out: Any, shape: Shape, dtype: np.dtype[Any], order: Shape) -> Array:
    """Where to sum a result of `shape`, as transposed by `order`: in `out`, if that has the dtype."""
    if out is not None and out.itemsize == dtype.itemsize:
        return np.asarray(out).transpose(order)
    return allocate(tuple([shape[axis] for axis in order]), dtype)


def deliver(sums: Array, dtype: np.dtype[Any], order: Shape, out: Any) -> Array:
    result = converted("the result", sums, dtype)
    result = result.transpose(undo) if (undo := undoing(order)) else result
    if out is not None and out.itemsize != sums.itemsize and reports.get() is None:
        np.asarray(out)[...] = result
    return with_mask(result, None, out)
