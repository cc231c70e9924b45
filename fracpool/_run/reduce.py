"""Run a reduction on an array in memory."""

import numpy as np

from .._check.arrays import (
    Array,
    allocate,
    check_fits,
    check_out,
    check_out_mask,
    deliver,
    memory_order,
    plain,
    restored,
    split_mask,
    target_for,
)
from .._check.geometry import Geometry, Shape
from .._check.reduction import Care, Reduction
from .._check.windows import WINDOW_BYTES
from .._plan.plan import Plan
from .._plan.schedule import make_plan
from ..kernels.records import SAW_NEGATIVE_ZERO
from .slabs import slabs
from .threads import NOTHING, execute

# What a geometry may keep alive.
KEPT_PLANS = 16


def _checked_plan(geometry: Geometry, r: Reduction) -> Plan:
    # Only the last pooled axis shares tables between its windows; the others list them all.
    shape = geometry.shape if r.backward else geometry.out_shape
    listed = sum(shape[axis] for axis in geometry.pooled_axes[:-1])
    check_fits((listed,), WINDOW_BYTES, "the table of windows")
    try:
        return make_plan(geometry, r)
    except MemoryError:
        raise ValueError(
            f"the windows over the shape {geometry.shape} cannot fit in memory; "
            "check ksize, strides, dilation and padding"
        ) from None


def plan_for(geometry: Geometry, r: Reduction) -> Plan:
    plan: Plan | None = geometry.plans.get(r)
    if plan is None:
        plan = _checked_plan(geometry, r)
        if len(geometry.plans) >= KEPT_PLANS:
            geometry.plans.clear()
        if plan.is_worth_keeping:
            geometry.plans[r] = plan
    return plan


def after(alarm: int, r: Reduction) -> Reduction:
    """The same reduction, with the care that an alarm asks for."""
    hopeless = alarm & SAW_NEGATIVE_ZERO or r.care is Care.GUARDED
    return r._replace(care=Care.ORDERED if hopeless else Care.GUARDED)


def _fill(geometry: Geometry, r: Reduction, order: Shape, *arrays: Array) -> None:
    """Fill (result, its mask) from (x, its mask), with more care after each alarm."""
    while r.care is not Care.ORDERED:
        if not (alarm := execute(plan_for(geometry, r), *arrays)):
            return
        r = after(alarm, r)
    for slab in slabs(geometry):
        indices = slab.source, slab.source, slab.target, slab.target
        parts = (a if a is NOTHING else a[at] for a, at in zip(arrays, indices, strict=True))
        _fill_in_order(slab.geometry, r, order, *parts)


def _fill_in_order(geometry: Geometry, r: Reduction, order: Shape, *arrays: Array) -> None:
    """Pool the caller's last axis first, so that ties fall in row-major order."""
    x, mask, result, result_mask = arrays
    axes = sorted(geometry.pooled_axes, key=order.__getitem__, reverse=True)
    for axis in axes:
        if (step := geometry.parts.get((axis, order))) is None:
            windows = [w if i == axis else None for i, w in enumerate(geometry.windows)]
            step = geometry.parts[axis, order] = Geometry(x.shape, windows)
        pooled, pooled_mask = result, result_mask
        if axis != axes[-1]:
            pooled = allocate(step.out_shape, r.dtype)
            pooled_mask = allocate(step.out_shape, bool) if r.missing.masked else NOTHING
        execute(plan_for(step, r), x, mask, pooled, pooled_mask)
        x, mask, r = pooled, pooled_mask, r._replace(source=r.sink)


def _prepare(
    x: Array, shape: Shape, r: Reduction, out: Array | None, together: Shape = ()
) -> tuple[Array, Array, Reduction, Shape]:
    """Check `out`, and lay `x` and its mask out for the kernels, transposed by the last result."""
    data, mask = split_mask(x)
    if out is not None:
        check_out(out, shape, r.dtype, **{"grad" if r.backward else "x": data})
        check_out_mask(out, x)
    order = memory_order(data, together)
    if mask is None:
        return plain(data.transpose(order)), NOTHING, r, order
    masked = r._replace(missing=r.missing._replace(masked=True))
    return plain(data.transpose(order)), plain(mask.transpose(order)), masked, order


def reduce(x: Array, geometry: Geometry, r: Reduction, out: Array | None = None) -> Array:
    """Reduce every window of `x` or, if `r.backward`, spread `x` back over the windows."""
    shape = geometry.shape if r.backward else geometry.out_shape
    data, mask, r, order = _prepare(x, shape, r, out)
    result = target_for(out, shape, r.dtype, order)
    result_mask = allocate(result.shape, bool) if r.missing.masked else NOTHING
    if result.size:
        _fill(geometry.transposed(order), r, order, data, mask, result, result_mask)
    restored_mask = restored(result_mask, order) if r.missing.masked else None
    return deliver(restored(result, order), restored_mask, out)


def find_winners(geometry: Geometry, r: Reduction, *arrays: Array) -> None:
    """Fill (extremes, positions) from (x, its mask)."""
    if execute(plan_for(geometry, r), *arrays):
        execute(plan_for(geometry, r._replace(care=Care.GUARDED)), *arrays)


def reduce_with_indices(
    x: Array, geometry: Geometry, r: Reduction, out: Array | None = None
) -> tuple[Array, Array]:
    """The extremes, and their flat positions among the pooled axes."""
    shape = geometry.out_shape
    r = r._replace(indices="int64")
    data, mask, r, order = _prepare(x, shape, r, out, geometry.pooled_axes)
    indices = target_for(None, shape, np.int64, order)
    result = target_for(out, shape, r.dtype, order)
    if result.size:
        find_winners(geometry.transposed(order), r, data, mask, result, indices)
    indices = restored(indices, order)
    return deliver(restored(result, order), indices < 0 if r.missing.masked else None, out), indices
