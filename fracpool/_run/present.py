"""The gradient of an average that left elements out."""

from typing import Any

import numpy as np

from .._check.arrays import as_array
from .._check.reduction import reduction, total
from .._containers.masks import Array, is_masked
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.operations import Mean, MeanGradient, Reduction
from .blocks import blocks, cleared
from .pooling import Pooling, pool_over, pooling_for
from .results import with_mask
from .slabs import memory_order


def _checked(present: Any, shape: Shape) -> Array:
    array = as_array("present", present)
    if array.dtype != bool:
        raise TypeError(f"present must hold bool, not {array.dtype}")
    if array.shape != shape:
        raise ValueError(f"present has shape {array.shape}, but input_shape is {shape}")
    return np.ma.filled(array, False) if is_masked(array) else array


def _divisors(present: Array, geometry: Geometry, r: Reduction, dtype: np.dtype[Any]) -> Array:
    """Those of the forward pass, but 1 where it had nothing to divide."""
    mean = r.operation
    assert isinstance(mean, Mean)
    if mean.divisor:
        return np.array(mean.divisor, dtype)
    counts = pool_over(present, geometry, total(present.dtype, dtype)._replace(by_area=r.by_area))
    if mean.includes_padding:
        counts += float(geometry.window_size) - geometry.divisors()
    return np.maximum(counts, 1, out=counts)


def spread_over_present(
    pooling: Pooling, grad: Array, present: Any, out: Any, given: Any, boundaries: Boundaries = ()
) -> Array:
    """What ``pooling.run`` would give for an average's gradient, if only `present` counted."""
    r, geometry = pooling.reduction, pooling.rule(grad.shape, given).with_boundaries(boundaries)
    present, order = _checked(present, geometry.shape), memory_order(grad)
    result = cleared(geometry.shape, r.dtype, order, out, grad=grad, present=present)
    working = np.dtype(np.float64 if r.dtype.itemsize == 8 else np.float32)
    spread = pooling_for(
        reduction(MeanGradient(1), working, r.dtype)._replace(by_area=r.by_area)
    ).run
    for block in blocks(geometry, order):
        divisors = _divisors(present[block.source], block.geometry, r, working)
        with np.errstate(all="ignore"):
            shares = grad[block.pooled].astype(working, copy=False) / divisors
        own = result[block.own]
        if block.own == block.source:
            spread(shares, own, *block.geometry.apart())
        else:
            own[...] = spread(shares, None, *block.geometry.apart())[block.inner]
        # As integers, since infinity times 0 is NaN.
        bits = own.view(f"u{own.itemsize}")
        np.multiply(bits, present[block.own], out=bits)
    return with_mask(result, None, out)
