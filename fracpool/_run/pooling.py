"""A checked call, ready for any array of its rank and dtype."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import empty, may_share_memory, ndarray  # by name, which a tiny call notices

from .._check.memory import allocate
from .._check.out import check_out, check_out_mask
from .._check.values import REMEMBERED
from .._check.windows import check_sayable
from .._containers.masks import Array, is_masked, split_mask
from .._model.boundary import Boundary
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.operations import Reduction
from .._plan.template import Resizing
from .call import Call, Layouts
from .exact import reduce_exactly
from .prepared import explaining, prepare_anew, prepared, remembered_call
from .results import with_mask
from .scarce import blank_scarce
from .templates import prepare_call
from .threads import on_this_thread

# From the shape of the array at hand, and whatever else a call gives, to its windows.
Rule = Callable[[Shape, Any], Geometry]

_INT64 = np.dtype(np.int64)


def _is_ready(out: Any, x: Array, call: Call) -> bool:
    """Whether `out` is just what would be allocated."""
    if type(out) is not ndarray or out.shape != call.shape or out.dtype != call.dtype:
        return False
    return out.flags.carray and not (call.undo or call.has_indices or may_share_memory(x, out))


@dataclass(frozen=True, eq=False)
class Pooling:
    rule: Rule
    reduction: Reduction
    resizing: Resizing | None = None  # without which no call is shaped from a template

    @functools.cached_property
    def with_indices(self) -> "Pooling":
        """Its `run` also gives the flat position of each winner among the pooled axes."""
        return replace(self, reduction=self.reduction._replace(indices="int64"))

    @functools.cached_property
    def _masked(self) -> "Pooling":
        r = self.reduction
        return replace(self, reduction=r._replace(missing=r.missing._replace(masked=True)))

    def run(self, x: Any, out: Any = None, given: Any = None, boundaries: Boundaries = ()) -> Any:
        """Pool `x`, a result of `as_input`, or spread it back if it is a gradient."""
        if type(x) is not ndarray:
            if not isinstance(x, ndarray):
                return self._run_lazily(
                    x, out, self.rule(x.shape, given).with_boundaries(boundaries)
                )
            return (self._masked if is_masked(x) else self)._run_fully(x, out, given, boundaries)
        key = prepare_call, self, x.shape, given, x.strides
        call: Call = (None if explaining() else remembered_call(key)) or prepare_anew(key)
        if not (call.is_routine and (out is None or _is_ready(out, x, call))):
            return self._run_fully(x, out, given, boundaries)
        # The rest is `_run_fully` without the steps that this call does not need.
        result = empty(call.memory_shape, call.dtype) if out is None else out
        if call.has_indices:
            indices = empty(call.memory_shape, _INT64)
            call.run(boundaries, id(x), 0, id(result), id(indices))
            return (
                (result.transpose(call.undo), indices.transpose(call.undo))
                if call.undo
                else (result, indices)
            )
        if call.launch is None or call.launch(id(x), 0, id(result), 0):
            call.run(boundaries, id(x), 0, id(result), 0)
        return result.transpose(call.undo) if call.undo else result

    def _run_fully(self, x: Array, out: Any, given: Any, boundaries: Boundaries) -> Any:
        r, (data, mask) = self.reduction, split_mask(x)
        key, mask_strides = (
            (prepare_call, self, data.shape, given, data.strides),
            None if mask is None else mask.strides,
        )
        call: Call = prepared(*key, Layouts(mask_strides)) if mask_strides else prepared(*key)
        if out is not None:
            check_out(out, call.shape, r.dtype, **{r.operation.operand: data})
            check_out_mask(out, x if r.gives_mask else data)
        if call.may_wrap or call.blockwise or r.least > 1:
            geometry = self.rule(data.shape, given).with_boundaries(boundaries)
            check_sayable(geometry, r)
        if call.may_wrap:
            return reduce_exactly(x, geometry, r, out, pool_over)

        def new(dtype: Any) -> Array:
            array = (empty if call.is_routine else allocate)(call.memory_shape, dtype)
            return array.transpose(call.undo) if call.undo else array

        result = new(r.dtype) if out is None else np.asarray(out)
        if call.blockwise:
            call.blockwise(data, geometry, r, pool_over, result)
            return with_mask(result, None, out)
        if out is not None and (call.undo or not (call.problem and result.flags.c_contiguous)):
            call = prepared(*key, Layouts(mask_strides, result.strides))
        second = new(r.indices or bool) if r.indices or r.gives_mask else None
        handles = (0 if array is None else id(array) for array in (data, mask, result, second))
        call.run(boundaries, *handles)
        if not result.dtype.isnative and not explaining():
            result.byteswap(inplace=True)
        if call.counts_apart and not explaining():
            blank_scarce(x, geometry, r, pool_over, result, second)
        if second is None or not r.indices:
            return with_mask(result, second, out, x)
        return with_mask(result, None if mask is None else second < 0, out, x), second

    def _run_lazily(self, x: Any, out: Any, geometry: Geometry, boundary: Boundary = ()) -> Any:
        if self.reduction.indices or out is not None:
            raise ValueError(
                f"{'return_indices' if self.reduction.indices else 'out'} does not work with a "
                "Dask array, whose result is lazy; leave it out, or compute x first"
            )
        if not boundary:
            check_sayable(geometry, (self._masked if is_masked(x._meta) else self).reduction)
        from .._containers.dask import pool_lazily  # Dask is optional

        return pool_lazily(x, geometry, self.reduction, _pool_chunk, boundary)


def _given_geometry(_: Shape, geometry: Geometry) -> Geometry:
    return geometry


@functools.lru_cache(maxsize=REMEMBERED)
def pooling_for(r: Reduction) -> Pooling:
    """One whose calls give their whole geometry."""
    return Pooling(_given_geometry, r)


def pool_over(x: Array, geometry: Geometry, r: Reduction, out: Array | None = None) -> Any:
    """For windows that were not made by a rule, but cut from others."""
    return pooling_for(r).run(x, out, *geometry.apart())


def _pool_chunk(x: Array, geometry: Geometry, r: Reduction) -> Any:
    with on_this_thread():  # Dask fills the cores
        return pool_over(x, geometry, r._replace(swapped=not x.dtype.isnative))
