"""The gradient of a maximum without saved indices: find the winners again, and add to them."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from .._check.arrays import as_gradient
from .._check.memory import allocate
from .._check.out import check_out
from .._check.reduction import dtype_name, maximum
from .._check.values import remembered
from .._check.windows import check_gradient
from .._containers.masks import Array, split_mask
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.operations import Reduction, Sum
from .._plan.scatter import Sending
from .._plan.strides import Strided, dense_strides, for_positions
from ..kernels.reduce.elements import size_of
from .call import Call, Layouts, prepare
from .placed_gradient import gathered_gradient
from .pooling import Rule
from .prepared import prepared
from .scatter import Sender, converted, sharing_threads, summable
from .spreading import Sums, check_no_wrap, strides_to_sum_in

# Winners per thread between finding them and using them: they should still be in its cache.
SLAB_WINNERS = 1 << 16


class _Slab(NamedTuple):
    """Some of the planes."""

    find: Call
    sender: Sender


class _Call(NamedTuple):
    sums: Sums
    slabs: list[_Slab]  # one for each, or none if the result is empty
    pitches: list[int]  # the bytes from one slab to the next in each array
    winners: int  # in a slab
    index_dtype: str
    nbytes: int


@functools.cache
def _dtypes(grad: np.dtype[Any]) -> tuple[np.dtype[Any], np.dtype[Any]]:
    """That of the result, and that of its sums."""
    dtype = Sum().result_dtype(grad)
    return dtype, summable(dtype)


@remembered
def _maximum(_: Shape, dtype: np.dtype[Any], skip_nan: Any, nodata: Any) -> Reduction:
    return maximum(dtype, skip_nan, nodata)


def _winners_only(r: Reduction, few_positions: bool, masked: bool) -> Reduction:
    indices, missing = "int32" if few_positions else "int64", r.missing._replace(masked=masked)
    return r._replace(indices=indices, values=False, missing=missing)


def _slab(
    geometry: Geometry, r: Reduction, job: Sending, arrays: list[Strided], threads: int
) -> _Slab:
    """The arrays are the result, the gradient, the input, and any mask."""
    result, grad, x, *mask = arrays
    pooled, plain, size = geometry.pooled_axes, tuple(range(len(x.shape))), size_of(r.indices)
    order, end = for_positions(plain, pooled[-1], arrays[2:]), pooled[-1] + 1
    find = prepare(
        geometry,
        r,
        tuple(x.strides),
        Layouts(tuple(mask[0].strides) if mask else None, None, order),
    )
    winners = Strided(grad.shape, dense_strides(grad.shape, order, size), size)
    return _Slab(find, Sender(job, (grad, winners, result), range(pooled[0], end), threads))


def _planes(x: Strided, merged: int, count: int) -> Strided:
    """So many planes, in the place of some leading axes."""
    pitch = next((x.strides[axis] for axis in reversed(range(merged)) if x.shape[axis] > 1), 0)
    return Strided([count, *x.shape[merged:]], [pitch, *x.strides[merged:]], x.itemsize)


def _prepare(
    rule: Rule, given: Any, skipping: Reduction | None, shape: Shape, dtype: np.dtype[Any],
    grad_shape: Shape, grad_dtype: np.dtype[Any], threads: int, out_strides: Shape | None,
    *strides: Shape,
) -> _Call:  # fmt: skip
    """`strides` are those of the gradient, the input, and any mask."""
    geometry, working = rule(shape, given), _dtypes(grad_dtype)[1]
    check_gradient(geometry, grad_shape)
    sizes = working.itemsize, dtype.itemsize, 1
    sources = list(map(Strided, (grad_shape, shape, shape), strides, sizes))
    sums = Sums.following(sources[1], geometry.pooled_axes, shape, working, out_strides)
    if 0 in shape:
        return _Call(sums, [], [], 0, "int32", 0)
    geometry, arrays = (
        geometry.transposed(sums.order),
        [sums.array, *(x.transposed(sums.order) for x in sources)],
    )
    pooled, winners = geometry.pooled_axes, math.prod(grad_shape)
    r = _winners_only(
        skipping or maximum(dtype),
        math.prod(geometry.shape[pooled[0] : pooled[-1] + 1]) < 2**31,
        len(strides) > 2,
    )
    job = Sending(dtype_name("grad", working), r.indices, True, not grad_dtype.isnative)
    if not pooled[0] or winners <= threads * SLAB_WINNERS:
        slab = _slab(geometry, r, job, arrays, threads)
        return _Call(sums, [slab], [], winners, r.indices, slab.find.nbytes + slab.sender.nbytes)

    merged = 1 if any(x.contiguous_from() for x in arrays) else pooled[0]
    planes = math.prod(geometry.shape[:merged])
    step = min(threads * max(1, SLAB_WINNERS * planes // winners), planes)
    slabs: list[_Slab] = []
    nbytes = 0
    for count, times in ((step, planes // step), (planes % step, planes % step > 0)):
        if times:
            part = Geometry.of(
                (count, *geometry.shape[merged:]), (None, *geometry.windows[merged:])
            )
            slab = _slab(part, r, job, [_planes(x, merged, count) for x in arrays], threads)
            slabs, nbytes = slabs + [slab] * times, nbytes + slab.find.nbytes + slab.sender.nbytes
    pitches = [_planes(x, merged, step).strides[0] * step for x in arrays]
    return _Call(sums, slabs, pitches, winners // planes * step, r.indices, nbytes + 8 * len(slabs))


def send_to_winners(
    x: Array, grad: Any, rule: Rule, out: Any, given: Any = None, boundaries: Boundaries = (),
    skip_nan: Any = False, nodata: Any = None,
) -> Array:  # fmt: skip
    skips = skip_nan is not False or nodata is not None
    skipping = _maximum((), x.dtype, skip_nan, nodata) if skips else None
    grad = as_gradient(grad)
    if skipping is None and type(x) is np.ndarray and grad.dtype == x.dtype:
        result = gathered_gradient(x, grad, rule, out, given, boundaries)
        if result is not None:
            return result
    if grad.dtype.kind in "iu":
        check_no_wrap(grad, lambda grad: _send(x, grad, rule, None, given, boundaries, skipping))
    return _send(x, grad, rule, out, given, boundaries, skipping)


def _send(
    x: Array, grad: Array, rule: Rule, out: Any, given: Any, boundaries: Boundaries,
    skipping: Reduction | None,
) -> Array:  # fmt: skip
    data, mask = split_mask(x)
    dtype, working = _dtypes(grad.dtype)
    if out is not None:
        check_out(out, data.shape, dtype, x=data, grad=grad)
    sources = [converted("grad", grad, working), data] + ([] if mask is None else [mask])
    layouts = strides_to_sum_in(out, working), *[array.strides for array in sources]
    kinds = data.shape, data.dtype, grad.shape, sources[0].dtype
    call: _Call = prepared(_prepare, rule, given, skipping, *kinds, sharing_threads(), *layouts)
    arrays, winners = [call.sums.start(out), *sources], allocate((call.winners,), call.index_dtype)
    # Slabs are reached by address, and the handle of one has its sign flipped.
    handles = [-array.ctypes.data for array in arrays] if call.pitches else [*map(id, arrays)]
    for find, sender in call.slabs:
        find.run(boundaries, handles[2], 0 if mask is None else handles[3], 0, id(winners))
        sender.send(handles[1], id(winners), handles[0])
        handles = [handle - pitch for handle, pitch in zip(handles, call.pitches, strict=False)]
    return call.sums.deliver(arrays[0], dtype, out)
