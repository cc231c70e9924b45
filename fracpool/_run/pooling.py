"""A checked call, ready for any array of its rank and dtype."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy import empty, ndarray  # by name, which a tiny call notices

from .._check.memory import allocate
from .._check.out import check_out, check_out_mask
from .._check.values import REMEMBERED
from .._containers.masks import Array, is_masked, split_mask, with_mask
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.operations import Reduction
from .call import Call, prepare
from .exact import reduce_exactly
from .prepared import prepared, reports
from .threads import on_this_thread

# From the shape of the array at hand, and whatever else a call gives, to its windows.
Rule = Callable[[Shape, Any], Geometry]


def _prepare(pooling: "Pooling", shape: Shape, given: Any, *strides: Any) -> Call:
    return prepare(pooling.rule(shape, given), pooling.reduction, *strides)


@dataclass(frozen=True, eq=False)
class Pooling:
    rule: Rule
    reduction: Reduction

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
        if type(x) is ndarray and out is None:
            call: Call = prepared(_prepare, self, x.shape, given, x.strides)
            if call.is_routine and not self.reduction.indices:
                result = empty(call.memory_shape, self.reduction.dtype)
                if not call.launch or call.launch(id(x), 0, id(result), 0):
                    call.run(boundaries, id(x), 0, id(result), 0)
                return result.transpose(call.undo) if call.undo else result
        elif not isinstance(x, ndarray):
            return self._run_lazily(x, out, self.rule(x.shape, given).with_boundaries(boundaries))
        elif is_masked(x):
            return self._masked._run_fully(x, out, given, boundaries)
        return self._run_fully(x, out, given, boundaries)

    def _run_fully(self, x: Array, out: Any, given: Any, boundaries: Boundaries) -> Any:
        r, (data, mask) = self.reduction, split_mask(x)
        key = (
            _prepare,
            self,
            data.shape,
            given,
            data.strides,
            *([] if mask is None else [mask.strides]),
        )
        call: Call = prepared(*key)
        if out is not None:
            check_out(out, call.shape, r.dtype, **{r.operation.operand: data})
            check_out_mask(out, x)
        if call.problem is None and 0 not in call.shape:
            return reduce_exactly(x, call.geometry.with_boundaries(boundaries), r, out, pool_over)

        def new(dtype: Any) -> Array:
            array = (empty if call.is_routine else allocate)(call.memory_shape, dtype)
            return array.transpose(call.undo) if call.undo else array

        second = new(r.indices or bool) if r.indices or mask is not None else None
        result = new(r.dtype) if out is None else np.asarray(out)
        if out is not None and (call.undo or not result.flags.c_contiguous):
            call = prepared(*key[:5], None if mask is None else mask.strides, result.strides)
        handles = (0 if array is None else id(array) for array in (data, mask, result, second))
        call.run(boundaries, *handles)
        if not result.dtype.isnative and reports.get() is None:
            result.byteswap(inplace=True)
        if second is None or not r.indices:
            return with_mask(result, second, out)
        return with_mask(result, None if mask is None else second < 0, out), second

    def _run_lazily(self, x: Any, out: Any, geometry: Geometry) -> Any:
        if self.reduction.indices or out is not None:
            raise ValueError(
                f"{'return_indices' if self.reduction.indices else 'out'} does not work with a "
                "Dask array, whose result is lazy; leave it out, or compute x first"
            )
        from .._containers.dask import pool_lazily  # Dask is optional

        return pool_lazily(x, geometry, self.reduction, _pool_chunk)


def _given_geometry(_: Shape, geometry: Geometry) -> Geometry:
    return geometry


@functools.lru_cache(maxsize=REMEMBERED)
def pooling_for(r: Reduction) -> Pooling:
    """One whose calls give their whole geometry."""
    return Pooling(_given_geometry, r)


def pool_over(x: Array, geometry: Geometry, r: Reduction) -> Any:
    """For windows that were not made by a rule, but cut from others."""
    return pooling_for(r).run(x, None, *geometry.apart())


def _pool_chunk(x: Array, geometry: Geometry, r: Reduction) -> Any:
    with on_this_thread():  # Dask fills the cores
        return pool_over(x, geometry, r._replace(swapped=not x.dtype.isnative))
