"""One pooling operation as a value: all that the public functions and the adapters run."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import empty, may_share_memory, ndarray  # by name, which a tiny call notices

from .._check.arrays import as_present
from .._check.masks import Array, is_masked
from .._check.memory import fits
from .._check.values import REMEMBERED
from .._check.windows import check_gradient
from .._model.geometry import CellEdges, Geometry, Shape
from .._model.operations import Mean, Norm, Reduction
from .._run.cache import cached, current_cache
from .._run.program import Arrays, Program
from ..kernels.runtime.imports import Deferred
from .direct import PLAIN, Layouts
from .forward import plan_forward

if TYPE_CHECKING:
    from . import masked_mean_grad, norm_grad, scatter, winners
else:
    masked_mean_grad = Deferred(".masked_mean_grad", __package__)
    norm_grad = Deferred(".norm_grad", __package__)
    scatter = Deferred(".scatter", __package__)
    winners = Deferred(".winners", __package__)

# From the input's shape, and whatever else a call gives, to its windows.
Rule = Callable[[Shape, Any], Geometry]

_INT64 = np.dtype(np.int64)


def _is_plain(out: Any, x: Array) -> bool:
    """Whether it may be just what would be allocated. A huge one is planned for, not refused."""
    is_plain = type(out) is ndarray and out.flags.carray and fits(out.nbytes)
    return is_plain and not may_share_memory(x, out)


@dataclass(frozen=True, eq=False)
class Pool:
    """It is checked, and ready for any array of its rank and dtype."""

    rule: Rule
    reduction: Reduction

    @classmethod
    @functools.lru_cache(maxsize=REMEMBERED)
    def given_windows(cls, reduction: Reduction) -> "Pool":
        """One whose calls give their whole geometry."""
        return cls(lambda _, geometry: geometry, reduction)

    @functools.cached_property
    def with_indices(self) -> "Pool":
        """Its `forward` also gives the flat position of each winner among the pooled axes."""
        return Pool(self.rule, self.reduction._replace(indices="int64"))

    @functools.cached_property
    def masked(self) -> "Pool":
        r = self.reduction
        return Pool(self.rule, r._replace(missing=r.missing._replace(masked=True)))

    @functools.cached_property
    def transposed(self) -> "Pool":
        """For a sum or a mean. It spreads a gradient, given (the input's shape, the rest)."""

        def rule(grad_shape: Shape, given: tuple[Shape, Any]) -> Geometry:
            return check_gradient(self.rule(*given), grad_shape)

        r = self.reduction
        mean = r.operation if isinstance(r.operation, Mean) else Mean(1)
        return Pool(rule, r._replace(operation=mean, backward=True))

    def plan(self, shape: Shape, given: Any, strides: Shape, layouts: Layouts = PLAIN) -> Program:
        return plan_forward(self.rule(shape, given), self.reduction, strides, layouts)

    def _forward_fully(self, x: Array, out: Any, given: Any, cells: CellEdges) -> Any:
        arrays = Arrays(x, cells)
        layouts, pool = Layouts.of(arrays.mask, out), self if arrays.mask is None else self.masked
        program = cached(Pool.plan, pool, x.shape, given, x.strides, layouts)
        return program.execute(
            arrays, out, **{"grad" if self.reduction.backward else "x": arrays.x}
        )

    def forward(self, x: Array, out: Any = None, given: Any = None, cells: CellEdges = ()) -> Any:
        if type(x) is not ndarray or not (out is None or _is_plain(out, x)):
            return self._forward_fully(x, out, given, cells)
        key, cache = (Pool.plan, self, x.shape, given, x.strides), current_cache()
        program = cache.get(key) or cache.fill(key)
        shape, dtype, undo = program.result
        is_other = out is not None and (
            program.second or program.result != (out.shape, out.dtype, ())
        )
        if (launch := program.launch) is None or is_other:
            if out is None:
                return program.execute(Arrays(x, cells), None)
            return self._forward_fully(x, out, given, cells)
        # The rest is `execute` without what one launch does not need.
        result = empty(shape, dtype) if out is None else out
        if program.second:
            indices = empty(shape, _INT64)
            launch.run(cells, id(x), 0, id(result), id(indices))
            return (result.transpose(undo), indices.transpose(undo)) if undo else (result, indices)
        if launch.start is None or launch.start(id(x), 0, id(result), 0):
            launch.run(cells, id(x), 0, id(result), 0)
        return result.transpose(undo) if undo else result

    def _plan_backward(
        self, shape: Shape, given: Any, strides: Shape, grad: Any, layouts: Layouts, threads: int
    ) -> Program:
        geometry, grad = self.rule(shape, given), scatter.Operand(*grad)
        if isinstance(self.reduction.operation, Norm):
            return norm_grad.plan_norm_grad(geometry, self.reduction, strides, grad, layouts)
        return winners.plan_winners(geometry, self.reduction, strides, grad, layouts, threads)

    def _send(self, x: Array, out: Any, given: Any, cells: CellEdges, grad: Array) -> Array:
        arrays, pool, layouts = Arrays(x, cells).having("grad", grad), self, PLAIN
        if out is not None or arrays.mask is not None:
            pool, layouts = self.masked if is_masked(x) else self, Layouts.of(arrays.mask, out)
        key = Pool._plan_backward, pool, x.shape, given, x.strides
        program = cached(
            *key, (grad.shape, grad.strides, grad.dtype), layouts, scatter.sharing_threads()
        )
        return program.execute(arrays, out, x=arrays.x, grad=grad)

    def backward(
        self, x: Array, grad: Array, out: Any = None, given: Any = None, cells: CellEdges = ()
    ) -> Array:
        """The gradient of an extreme or a norm, which depends on the input's values."""
        if grad.dtype.kind in "iu" and not isinstance(self.reduction.operation, Norm):
            scatter.check_no_wrap(grad, functools.partial(self._send, x, None, given, cells))
        return self._send(x, out, given, cells, grad)

    def _plan_spread(self, shape: Shape, given: Any, strides: Shape, layouts: Layouts) -> Program:
        return masked_mean_grad.plan_masked_mean_grad(
            self.rule(shape, given), self.reduction, strides, layouts
        )

    def spread(
        self, shape: Shape, grad: Array, out: Any = None, given: Any = None, cells: CellEdges = (),
        present: Any = None,
    ) -> Array:  # fmt: skip
        """The gradient of a sum or a mean, of the elements that were `present`."""
        if present is None:
            return self.transposed.forward(grad, out, (shape, given), cells)
        present = as_present(present, shape)
        key = Pool._plan_spread, self.transposed, grad.shape, (shape, given), grad.strides
        program = cached(*key, Layouts.of(None, out))
        return program.execute(
            Arrays(grad, cells).having("present", present), out, grad=grad, present=present
        )

    def tangent(self, x: Array, change: Array, given: Any = None, cells: CellEdges = ()) -> Array:
        """How the extremes of `x` move if it changes. The pooled axes must be adjacent."""
        found = self.with_indices.forward(x, None, given, cells)[1]
        pooled = self.rule(x.shape, given).pooled_axes

        def by_plane(array: Array) -> Array:
            shape, first, stop = array.shape, pooled[0], pooled[-1] + 1
            return array.reshape(*shape[:first], math.prod(shape[first:stop]), *shape[stop:])

        picked = np.take_along_axis(by_plane(change), by_plane(found), pooled[0])
        picked = picked.reshape(found.shape)
        picked[found < 0] = 0
        return picked
