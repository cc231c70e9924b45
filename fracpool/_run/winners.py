"""The gradient of a maximum without saved indices: find the winners again, and add to them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._check.arrays import (
    Array,
    allocate,
    as_gradient,
    check_out,
    deliver,
    memory_order,
    plain,
    restored,
    split_mask,
    target_for,
)
from .._check.geometry import Geometry
from .._check.reduction import Reduction, reduction, sum_dtype
from .._plan.scatter import Sending
from ..kernels.reducer import Missing
from .reduce import find_winners
from .scatter import Sender, narrowed, summable
from .threads import NOTHING, threads_at_hand

# Winners per thread between finding them and using them: they should still be in its cache.
SLAB_WINNERS = 1 << 16


class _Slab(NamedTuple):
    """Some of the planes, with the axes that are left alone merged."""

    geometry: Geometry
    sender: Sender


def _slab(whole: Geometry, planes: int, dtype: np.dtype[Any], index: str) -> _Slab:
    key = planes, dtype
    if (slab := whole.parts.get(key)) is None:
        first, last = whole.pooled_axes[0], whole.pooled_axes[-1] + 1
        shape = (planes, *whole.shape[first:last], math.prod(whole.shape[last:]))
        part = Geometry(shape, (None, *whole.windows[first:last], None))
        job = Sending(part.out_shape, shape, range(1, len(shape) - 1), dtype.name, index, adds=True)
        slab = whole.parts[key] = _Slab(part, Sender(job))
    return slab


@functools.cache
def _winners_only(dtype: np.dtype[Any], few_positions: bool, masked: bool) -> Reduction:
    indices, missing = "int32" if few_positions else "int64", Missing(masked=masked)
    return reduction("max", dtype)._replace(indices=indices, values=False, missing=missing)


def _fill(geometry: Geometry, x: Array, mask: Array | None, grad: Array, result: Array) -> None:
    first, last = geometry.pooled_axes[0], geometry.pooled_axes[-1] + 1
    planes, positions = math.prod(x.shape[:first]), math.prod(x.shape[first:last])
    r = _winners_only(x.dtype, positions < 2**31, mask is not None)
    arrays, winners = [x, x if mask is None else mask, grad, result], grad.size // planes
    most = min(planes, threads_at_hand() * max(1, SLAB_WINNERS // winners))
    indices = allocate((most, winners), r.indices)
    for lo in range(0, planes, most):
        part = arrays if most == planes else [a.reshape(planes, -1)[lo : lo + most] for a in arrays]
        slab = _slab(geometry, min(most, planes - lo), result.dtype, r.indices)
        find_winners(slab.geometry, r, part[0], part[1], NOTHING, indices)
        slab.sender.send(part[2], indices, part[3])


def send_to_winners(x: Array, grad: Any, geometry: Geometry, out: Any) -> Array:
    grad = as_gradient(grad)
    geometry.check_gradient(grad.shape)
    data, mask = split_mask(x)
    dtype = sum_dtype(grad.dtype)
    if out is not None:
        check_out(out, geometry.shape, dtype, x=data, grad=grad)
    working, order = summable(dtype), memory_order(data, geometry.pooled_axes)
    result = target_for(out if working == dtype else None, geometry.shape, working, order)
    if result.size:
        data, grad = plain(data.transpose(order)), plain(grad.transpose(order), working)
        mask = None if mask is None else plain(mask.transpose(order))
        _fill(geometry.transposed(order), data, mask, grad, result)
    return deliver(restored(narrowed(result, dtype), order), None, out)
