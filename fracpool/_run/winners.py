"""The gradient of a maximum without saved indices: find the winners again, and add to them."""

import functools
import math
from typing import Any

import numpy as np

from .._check.arrays import as_gradient
from .._check.memory import allocate
from .._check.out import check_out
from .._check.reduction import dtype_name, maximum
from .._check.windows import check_gradient
from .._containers.masks import Array, split_mask
from .._model.geometry import Boundaries, Geometry
from .._model.operations import Reduction, Sum
from ..kernels.reduce.reducer import Missing
from .call import Call, prepare
from .prepared import prepared
from .scatter import converted, send_arrays, summable
from .spreading import deliver, order_for, sums_for
from .threads import threads_at_hand

# Winners per thread between finding them and using them: they should still be in its cache.
SLAB_WINNERS = 1 << 16


@functools.cache
def _winners_only(dtype: np.dtype[Any], few_positions: bool, masked: bool) -> Reduction:
    indices, missing = "int32" if few_positions else "int64", Missing(masked=masked)
    return maximum(dtype)._replace(indices=indices, values=False, missing=missing)


def _prepare(geometry: Geometry, first: int, planes: int, r: Reduction, *strides: Any) -> Call:
    """For some planes, which stand in the place of the axes before `first`."""
    if first:
        geometry = Geometry.of((planes, *geometry.shape[first:]), (None, *geometry.windows[first:]))
    return prepare(geometry, r, *strides)


def _fill(geometry: Geometry, boundaries: Boundaries, arrays: list[Array]) -> None:
    """The arrays are the result, the gradient, the input, and any mask."""
    pooled, element = geometry.pooled_axes, dtype_name("grad", arrays[0].dtype)
    first, positions = pooled[0], math.prod(geometry.shape[pooled[0] : pooled[-1] + 1])
    r = _winners_only(arrays[2].dtype, positions < 2**31, len(arrays) > 3)
    size, most = arrays[1].size, threads_at_hand() * SLAB_WINNERS
    if size <= most:
        first = 0
    elif first > 1 and all([array.flags.c_contiguous for array in arrays]):
        arrays = [array.reshape(-1, *array.shape[first:]) for array in arrays]
    else:
        first = min(first, 1)
    planes, start = len(arrays[0]), pooled[0] - max(first - 1, 0)
    step = threads_at_hand() * max(1, SLAB_WINNERS * planes // size) if first else planes
    winners: Array | None = None
    for lo in range(0, planes, step):
        result, grad, x, *mask = [array[lo : lo + step] for array in arrays] if first else arrays
        strides = [array.strides for array in (x, *mask)]
        call: Call = prepared(_prepare, geometry, first, len(x), r, *strides)
        if winners is None or winners.shape != call.shape:
            winners = allocate(call.memory_shape, r.indices)
            winners = winners.transpose(call.undo) if call.undo else winners
        call.run(boundaries, id(x), id(mask[0]) if mask else 0, 0, id(winners))
        send_arrays(grad, winners, result, range(start, start + len(pooled)), element, True)


def send_to_winners(
    x: Array, grad: Any, geometry: Geometry, out: Any, boundaries: Boundaries = ()
) -> Array:
    grad = as_gradient(grad)
    check_gradient(geometry, grad.shape)
    (data, mask), dtype = split_mask(x), Sum().result_dtype(grad.dtype)
    if out is not None:
        check_out(out, geometry.shape, dtype, x=data, grad=grad)
    working, order = summable(dtype), order_for(data, geometry.pooled_axes)
    sums = sums_for(out, geometry.shape, working, order)
    if sums.size:
        arrays = [converted("grad", grad, working), data, *([] if mask is None else [mask])]
        if list(order) != sorted(order):
            geometry, arrays = geometry.transposed(order), [a.transpose(order) for a in arrays]
        _fill(geometry, boundaries, [sums, *arrays])
    return deliver(sums, dtype, order, out)
