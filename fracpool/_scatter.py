"""Send values back to the winners of their windows."""

import functools
import math
from typing import Any

import numba
import numpy as np

from ._arrays import (
    Array,
    allocate,
    as_array,
    check_out,
    deliver,
    is_masked,
    memory_order,
    plain,
    restored,
    split_mask,
    target_for,
)
from ._checks import remembered
from ._geometry import CACHED_GEOMETRIES, Geometry, Shape, layout_of
from ._plan import Plan, address_of
from ._reduction import Reduction, native, reduction, sum_dtype
from ._run import find_winners
from ._threads import NOTHING, execute, get_num_threads
from ._windows import ceil_div
from .kernels.reducer import CACHE_LINE, Missing
from .kernels.scatter import GROUP, Scatter, scatter

# Sending one element takes about as long as moving this many bytes.
SCATTER_COST = 32
# How much of the output is cleared at a time: it should still be in the first cache when used.
CLEARED_BYTES = 2048
# Winners per thread between finding them and using them: they should still be in its cache.
SLAB_WINNERS = 1 << 16

_INT64 = np.dtype(np.int64)


@functools.lru_cache(maxsize=CACHED_GEOMETRIES)
def _scatter_plan(
    folded: Shape, targets: int, dtype: np.dtype[Any], index: str, adds: bool, threads: int
) -> Plan:
    planes, sources, channels = folded
    pixel_bytes, line = channels * dtype.itemsize, CACHE_LINE // dtype.itemsize
    planes_per_task = min(planes, max(1, CLEARED_BYTES // (max(sources, targets) * pixel_bytes)))
    # Planes cannot be split, as any source may go anywhere; channels can, by cache lines.
    parts = threads if planes < threads and planes_per_task == 1 else 1
    channels_per_task = min(channels, ceil_div(ceil_div(channels, parts), line) * line)

    pixels = sources * planes_per_task if planes_per_task > 1 else 1
    period = ceil_div(GROUP, max(pixels, 1) * channels) * max(pixels, 1) * channels
    pixel, channel = np.divmod(np.arange(period + GROUP), channels)
    plane = pixel // max(sources, 1) % planes_per_task
    bases = (plane * targets * channels + channel).astype(np.int64)

    kernel = scatter(
        dtype.name if adds else f"uint{8 * dtype.itemsize}",
        index,
        adds,
        planes_per_task == channels == 1,
    )
    ahead = ceil_div(CLEARED_BYTES, pixel_bytes)
    fields = planes, planes_per_task, sources, targets, ahead, channels, channels_per_task
    record = np.array(Scatter(kernel, *fields, address_of(bases), period), np.int64)
    tasks = ceil_div(planes, planes_per_task) * ceil_div(channels, channels_per_task)
    work = planes * (sources * channels * SCATTER_COST + targets * pixel_bytes)
    return Plan(address_of(record), tasks, work, 0, [record, bases])


@functools.lru_cache(maxsize=CACHED_GEOMETRIES)
def _fold(shape: Shape, first: int, count: int) -> Shape:
    """(planes, positions, channels), where `count` axes from `first` on hold the positions."""
    return tuple(
        map(math.prod, (shape[:first], shape[first : first + count], shape[first + count :]))
    )


def _threads_for(planes: int) -> int:
    return 1 if planes >= numba.config.NUMBA_NUM_THREADS else get_num_threads()


def _send(values: Array, indices: Array, result: Array, folded: Shape, adds: bool) -> int:
    targets = result.size // (folded[0] * folded[2])
    index = "int32" if indices.itemsize == 4 else "int64"
    plan = _scatter_plan(folded, targets, result.dtype, index, adds, _threads_for(folded[0]))
    return execute(plan, values, indices, result, NOTHING)


def _summable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which gradients of `dtype` are added."""
    return np.dtype("float32") if dtype.itemsize == 2 else dtype


def as_gradient(grad: Any, name: str = "grad") -> Array:
    """A masked gradient is no gradient."""
    array = as_array(name, grad)
    return np.ma.filled(array, 0) if is_masked(array) else array


def check_gradient(grad: Array, geometry: Geometry) -> None:
    if grad.shape != geometry.out_shape:
        raise ValueError(
            f"grad has shape {grad.shape}, but the pooled output has shape {geometry.out_shape}"
        )


def _refuse_indices(indices: Array, positions: int) -> None:
    for extreme in (int(indices.min()), int(indices.max())):
        if not -1 <= extreme < positions:
            raise ValueError(
                f"indices holds {extreme}, but a plane has positions 0 to {positions - 1}, "
                "and -1 for none; are the shape and data_format those of the forward pass?"
            )


def _is_ready(values: Array, indices: Array, dtype: np.dtype[Any], spatial: Shape) -> bool:
    """Whether the kernel can take both arrays as they are."""
    as_they_are = values.dtype == dtype == _summable(dtype) and indices.dtype == _INT64
    adjacent = spatial[-1] - spatial[0] < len(spatial)
    return as_they_are and adjacent and values.flags.c_contiguous and indices.flags.c_contiguous


@remembered(CACHED_GEOMETRIES)
def _plane_of(
    shape: Shape, pooled: Shape, data_format: Any, name: str, shape_name: str
) -> tuple[Shape, int]:
    """The spatial axes, and the positions in one plane of `shape`."""
    layout = layout_of(pooled, data_format)
    others = [axis for axis in range(len(pooled)) if axis not in layout.spatial]
    if len(shape) != len(pooled) or any(shape[axis] != pooled[axis] for axis in others):
        raise ValueError(
            f"{shape_name} {shape} must have the batch and channels of {name}, "
            f"whose shape {pooled} was read as {layout.letters}"
        )
    return layout.spatial, math.prod(shape[axis] for axis in layout.spatial)


def send_to_indices(
    values: Array, indices: Any, shape: Shape, data_format: Any, out: Any, adds: bool
) -> Array:
    """Add or assign `values` at per-plane `indices` in zeros of `shape`."""
    name, shape_name = ("grad", "input_shape") if adds else ("values", "output_shape")
    indices = as_array("indices", indices)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"indices must hold integers, not {indices.dtype}")
    if indices.shape != values.shape:
        raise ValueError(f"indices has shape {indices.shape}, but {name} has shape {values.shape}")
    spatial, positions = _plane_of(shape, values.shape, data_format, name, shape_name)
    if is_masked(indices):
        indices = np.where(np.ma.getmaskarray(indices), -1, indices.data.astype(np.int64))
    dtype = sum_dtype(values.dtype) if adds else native(values.dtype)
    if out is not None:
        check_out(out, shape, dtype, **{name: values, "indices": indices})

    # The kernel checks them too, but only after it has begun to write.
    if indices.size and (out is not None or indices.dtype == np.uint64 or not positions):
        _refuse_indices(indices, positions)
    if out is None and values.size and _is_ready(values, indices, dtype, spatial):
        result = allocate(shape, dtype)
        if not _send(values, indices, result, _fold(values.shape, spatial[0], len(spatial)), adds):
            return result

    working = _summable(dtype) if adds else dtype
    order = memory_order(values, spatial)
    result = target_for(out if working == dtype else None, shape, working, order)
    if result.size:
        moved = plain(values.transpose(order), working)
        narrow = indices.dtype == np.int32 and positions < 2**31
        where = plain(indices.transpose(order), np.int32 if narrow else np.int64)
        folded = _fold(moved.shape, order.index(spatial[0]), len(spatial))
        if _send(moved, where, result, folded, adds):
            _refuse_indices(indices, positions)
    return deliver(restored(result.astype(dtype, copy=False), order), None, out)


def _slab_geometry(geometry: Geometry, planes: int) -> Geometry:
    """The same windows over fewer planes, with the axes that are left alone merged."""
    if planes not in geometry.plans:
        first, last = geometry.pooled_axes[0], geometry.pooled_axes[-1] + 1
        shape = (planes, *geometry.shape[first:last], math.prod(geometry.shape[last:]))
        geometry.plans[planes] = Geometry(shape, (None, *geometry.windows[first:last], None))
    return geometry.plans[planes]


@functools.cache
def _winners_only(dtype: np.dtype[Any], few_positions: bool, masked: bool) -> Reduction:
    indices = "int32" if few_positions else "int64"
    return reduction("max", dtype)._replace(
        indices=indices, values=False, missing=Missing(masked=masked)
    )


def send_to_winners(x: Array, grad: Any, geometry: Geometry, out: Any) -> Array:
    """The gradient of a maximum: find the winners again, a slab at a time, and add to them."""
    grad = as_gradient(grad)
    check_gradient(grad, geometry)
    data, mask = split_mask(x)
    dtype = sum_dtype(grad.dtype)
    if out is not None:
        check_out(out, geometry.shape, dtype, x=data, grad=grad)
    working, pooled = _summable(dtype), geometry.pooled_axes
    order = memory_order(data, pooled)
    result = target_for(out if working == dtype else None, geometry.shape, working, order)
    if result.size:
        geometry, first = geometry.transposed(order), order.index(pooled[0])
        planes, positions, channels = _fold(geometry.shape, first, len(pooled))
        winners = _fold(geometry.out_shape, first, len(pooled))[1]
        r = _winners_only(data.dtype, positions < 2**31, mask is not None)

        def by_plane(array: Array, dtype: Any = None) -> Array:
            return plain(array.transpose(order), dtype).reshape(planes, -1)

        data, grad, rows = by_plane(data), by_plane(grad, working), result.reshape(planes, -1)
        mask = data if mask is None else by_plane(mask)
        slab = min(planes, get_num_threads() * max(1, SLAB_WINNERS // (winners * channels)))
        indices = allocate((slab, winners * channels), r.indices)
        for lo in range(0, planes, slab):
            part, count = slice(lo, lo + slab), min(slab, planes - lo)
            find_winners(
                _slab_geometry(geometry, count), r, data[part], mask[part], NOTHING, indices
            )
            _send(grad[part], indices, rows[part], (count, winners, channels), True)
    return deliver(restored(result.astype(dtype, copy=False), order), None, out)
