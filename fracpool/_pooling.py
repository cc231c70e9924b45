"""A checked call, ready to run on any array of its shape and dtype."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ._arrays import Array, is_plain, memory_order, restored
from ._checks import flag
from ._exact import needs_checking, reduce_checked
from ._geometry import Geometry, Shape
from ._reduction import Reduction
from ._run import reduce, reduce_with_indices
from ._threads import runner

KEPT_SHORTCUTS = 8


class _Shortcut(NamedTuple):
    """All that a repeated call needs, for an array that kernels can read where it lies."""

    fill: Callable[[Array, Array], int]
    shape: Shape  # of the result, in the order of the input's memory
    order: Shape  # that order, unless it is the plain one


class Pooling:
    """Sends each array to the code that can pool it, or spread it back if it is a gradient."""

    __slots__ = ("_shortcuts", "geometry", "reduction")

    def __init__(self, geometry: Geometry, r: Reduction) -> None:
        self.geometry, self.reduction = geometry, r
        self._shortcuts: dict[Shape, _Shortcut] = {}  # by the strides of the input

    def run(self, x: Any, out: Any = None, return_indices: Any = False) -> Any:
        """`x` is a result of `as_input`."""
        r = self.reduction
        ordinary = type(x) is np.ndarray and out is None and return_indices is False
        if ordinary and (shortcut := self._shortcuts.get(x.strides)):
            fill, shape, order = shortcut
            result = np.empty(shape, r.dtype)
            if not fill(x, result):
                return restored(result, order) if order else result

        with_indices = flag("return_indices", return_indices)
        if not isinstance(x, np.ndarray):
            return self._run_lazily(
                x, "return_indices" if with_indices else "" if out is None else "out"
            )
        if with_indices:
            return reduce_with_indices(x, self.geometry, r, out)
        if needs_checking(self.geometry, r):
            return reduce_checked(x, self.geometry, r, out)
        result = reduce(x, self.geometry, r, out)
        if ordinary:
            self._keep_shortcut(x, result.shape)
        return result

    def _keep_shortcut(self, x: Array, shape: Shape) -> None:
        order = memory_order(x)
        plan = self.geometry.transposed(order).plans.get(self.reduction)
        if plan and is_plain(x.transpose(order)) and len(self._shortcuts) < KEPT_SHORTCUTS:
            moved = tuple(shape[axis] for axis in order)
            shortcut = _Shortcut(runner(plan), moved, () if x.flags.c_contiguous else order)
            self._shortcuts[x.strides] = shortcut

    def _run_lazily(self, x: Any, eager_option: str) -> Any:
        if eager_option:
            raise ValueError(
                f"{eager_option} does not work with a Dask array, whose result is lazy; "
                "leave it out, or compute x first"
            )
        from ._dask import pool_lazily  # Dask is optional

        return pool_lazily(x, self.geometry, self.reduction)
