"""A checked call, ready to run on any array of its shape and dtype."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import empty, may_share_memory, ndarray  # by name, which a tiny call notices

from .._check.arrays import Array, is_plain, is_ready, memory_order, undoing
from .._check.geometry import Geometry, Shape
from .._check.reduction import Reduction
from .._plan.plan import Plan
from .exact import needs_checking, reduce_checked
from .reduce import after, reduce, reduce_with_indices
from .threads import NOTHING, launcher

KEPT_SHORTCUTS = 8

_NONE, _INT64 = id(NOTHING), np.dtype(np.int64)


class _Shortcut(NamedTuple):
    """All that a repeated call needs, for an array that kernels can read where it lies."""

    launch: Callable[[int, int, int, int], int]
    shape: Shape  # of the result, in the order of the input's memory
    dtype: np.dtype[Any]
    undo: Shape  # the transposition back from that order, unless it is the plain one
    plan: Plan  # kept alive for `launch`


class Pooling:
    """Sends each array to the code that can pool it, or spread it back if it is a gradient."""

    __slots__ = ("_indexing_shortcuts", "_shortcuts", "geometry", "reduction")

    def __init__(self, geometry: Geometry, r: Reduction) -> None:
        self.geometry, self.reduction = geometry, r
        # By the strides of the input.
        self._shortcuts: dict[Shape, _Shortcut] = {}
        self._indexing_shortcuts: dict[Shape, _Shortcut] = {}

    def run(self, x: Any, out: Any = None) -> Any:
        """`x` is a result of `as_input`."""
        if type(x) is not ndarray or not (shortcut := self._shortcuts.get(x.strides)):
            return self._run_afresh(x, out)
        launch, shape, dtype, undo, _ = shortcut
        if out is None:
            result = empty(shape, dtype)
            if not (alarm := launch(id(x), _NONE, id(result), _NONE)):
                return result.transpose(undo) if undo else result
            del result
        elif undo or not is_ready(out, shape, dtype) or may_share_memory(x, out):
            return reduce(x, self.geometry, self.reduction, out)
        elif not (alarm := launch(id(x), _NONE, id(out), _NONE)):
            return out
        return reduce(x, self.geometry, after(alarm, self.reduction), out)

    def _run_afresh(self, x: Any, out: Any) -> Any:
        r = self.reduction
        if not isinstance(x, ndarray):
            return self._run_lazily(x, "" if out is None else "out")
        if needs_checking(self.geometry, r):
            return reduce_checked(x, self.geometry, r, out)
        result = reduce(x, self.geometry, r, out)
        self._keep(self._shortcuts, x, r, result.shape)
        return result

    def run_with_indices(self, x: Any, out: Any = None) -> tuple[Array, Array]:
        ordinary = type(x) is ndarray and out is None
        if ordinary and (shortcut := self._indexing_shortcuts.get(x.strides)):
            launch, shape, dtype, undo, _ = shortcut
            result, indices = empty(shape, dtype), empty(shape, _INT64)
            if not (alarm := launch(id(x), _NONE, id(result), id(indices))):
                if undo:
                    return result.transpose(undo), indices.transpose(undo)
                return result, indices
            del result, indices
            return reduce_with_indices(x, self.geometry, after(alarm, self.reduction))

        if not isinstance(x, ndarray):
            return self._run_lazily(x, "return_indices")
        r = self.reduction._replace(indices="int64")
        results = reduce_with_indices(x, self.geometry, r, out)
        self._keep(self._indexing_shortcuts, x, r, self.geometry.out_shape)
        return results

    def _keep(self, kept: dict[Shape, _Shortcut], x: Array, r: Reduction, shape: Shape) -> None:
        if type(x) is not ndarray or len(kept) >= KEPT_SHORTCUTS:
            return
        order = memory_order(x, self.geometry.pooled_axes if r.indices else ())
        plan = self.geometry.transposed(order).plans.get(r)
        if plan and is_plain(x.transpose(order)):
            moved = tuple([shape[axis] for axis in order])
            kept[x.strides] = _Shortcut(launcher(plan), moved, r.dtype, undoing(order), plan)

    def _run_lazily(self, x: Any, eager_option: str) -> Any:
        if eager_option:
            raise ValueError(
                f"{eager_option} does not work with a Dask array, whose result is lazy; "
                "leave it out, or compute x first"
            )
        from .chunks import pool_lazily  # Dask is optional

        return pool_lazily(x, self.geometry, self.reduction)
