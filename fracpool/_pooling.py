"""A checked call, ready to run on any array of its shape and dtype."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._checks import flag
from ._exact import needs_checking, reduce_checked
from ._geometry import Geometry
from ._reduction import Reduction
from ._run import reduce, reduce_with_indices
from ._threads import runner


class Pooling:
    """Sends each array to the code that can pool it, or spread it back if it is a gradient."""

    __slots__ = ("_again", "_shape", "geometry", "reduction")

    def __init__(self, geometry: Geometry, r: Reduction) -> None:
        self.geometry, self.reduction = geometry, r
        self._shape = geometry.shape if r.backward else geometry.out_shape
        self._again: Callable[[Any, Any], int] | None = None

    def run(self, x: Any, out: Any = None, return_indices: Any = False) -> Any:
        """`x` is a result of `as_input`."""
        again, r = self._again, self.reduction
        ordinary = type(x) is np.ndarray and out is None and return_indices is False
        if again and ordinary and x.flags.c_contiguous:  # a repeated call needs none of the rest
            result = np.empty(self._shape, r.dtype)
            if not again(x, result):
                return result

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
        if x.dtype.isnative and (plan := self.geometry.plans.get(r)):
            self._again = runner(plan)
        return result

    def _run_lazily(self, x: Any, eager_option: str) -> Any:
        if eager_option:
            raise ValueError(
                f"{eager_option} does not work with a Dask array, whose result is lazy; "
                "leave it out, or compute x first"
            )
        from ._dask import pool_lazily  # Dask is optional

        return pool_lazily(x, self.geometry, self.reduction)
