"""What a graph keeps of a pooling operation, which then gives the `Pool` for each array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from .._api.cells import cell_pool
from .._api.windows import adaptive_pool, regular_pool
from .._check import reduction
from .._check.windows import Window
from .._model.geometry import CellEdges, Shape
from .._plan.pool import Pool
from .._plan.unpool import send_to_indices
from .._types import Array

Kind = Literal["max", "min", "avg", "sum"]

_BOOL = np.dtype(bool)
_MISSING = {"skip_nan": False, "nodata": None, "min_count": 1}
# For each kind: what describes it, and the defaults of that function's options.
_KINDS: dict[Kind, tuple[reduction.Describe, dict[str, Any]]] = {
    "max": (reduction.maximum, _MISSING),
    "min": (reduction.minimum, _MISSING),
    "avg": (reduction.mean, {"divisor": "EXCLUDE_PADDING", "dtype": None, **_MISSING}),
    "sum": (reduction.total, {"dtype": None, **_MISSING}),
}


@dataclass(frozen=True)
class Adaptive:
    output_size: Shape


@dataclass(frozen=True)
class Fractional:
    """The cells' boundaries change from call to call, so they travel apart, as `cells`."""

    overlapping: bool
    widest: Shape = ()  # on each axis, for a graph that must know how many taps to gather


@dataclass(frozen=True)
class PoolSpec:
    """Every letter of `data_format` but N and C is a pooled axis, and those are adjacent.

    A `Window` has an entry for each of them. `options` are those of the native function.
    """

    kind: Kind
    windows: Window | Adaptive | Fractional
    data_format: str
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def selects(self) -> bool:
        """Whether the derivatives depend on the input's values, and not only on its shape."""
        return self.kind in ("max", "min")

    @property
    def axes(self) -> Shape:
        return tuple(axis for axis, letter in enumerate(self.data_format) if letter not in "NC")

    def resized(self, shape: Sequence[Any], spatial: Sequence[Any]) -> tuple[Any, ...]:
        return (*shape[: self.axes[0]], *spatial, *shape[self.axes[-1] + 1 :])

    def _pool(self, shape: Shape, dtype: Any, cells: Sequence[Any]) -> tuple[Pool, Any, CellEdges]:
        """With what its passes are to be given."""
        windows, (describe, defaults) = self.windows, _KINDS[self.kind]
        options = describe, dtype, *(defaults | dict(self.options)).values()
        if isinstance(windows, Window):
            return regular_pool(shape, "x", windows._replace(axis=self.axes), *options), None, ()
        if isinstance(windows, Adaptive):
            return adaptive_pool(shape, "x", None, self.axes, *options), windows.output_size, ()
        pool, rule = cell_pool(shape, "x", None, self.axes, windows.overlapping, *options)
        edges, gaps = rule.given(shape, tuple(cells))
        return pool, gaps, edges

    def output_shape(self, shape: Shape, cells: Sequence[Any]) -> Shape:
        if isinstance(self.windows, Fractional):  # whose values may not be known yet
            return self.resized(shape, [len(boundaries) - 1 for boundaries in cells])
        pool, given, _ = PoolSpec("max", self.windows, self.data_format)._pool(shape, _BOOL, ())
        return pool.rule(tuple(shape), given).out_shape

    def forward(self, x: Array, cells: Sequence[Array], out: Array) -> None:
        pool, *given = self._pool(x.shape, x.dtype, cells)
        pool.forward(x, out, *given)

    def winners(self, x: Array) -> Array:
        """Each extreme's position in its plane, or -1. Not for fractional cells."""
        pool, *given = self._pool(x.shape, x.dtype, ())
        return pool.with_indices.forward(x, None, *given)[1]

    def backward(self, x: Array | None, grad: Array, cells: Sequence[Array], out: Array) -> None:
        """Fill `out` with the input's gradient. `x` is needed only if the pool `selects`."""
        pool, *given = self._pool(out.shape, (grad if x is None else x).dtype, cells)
        if x is None:
            pool.spread(out.shape, grad, out, *given)
        elif pool.reduction.min_count and not cells:  # which only a forward pass heeds
            send_to_indices(grad, self.winners(x), out.shape, None, out, True, self.axes)
        else:
            pool.backward(x, grad, out, *given)

    def tangent(self, x: Array | None, change: Array, cells: Sequence[Array], out: Array) -> None:
        """Fill `out` with the output's change for a change of the input: `backward`, transposed."""
        if x is None:
            return self.forward(change, cells, out)
        pool, *given = self._pool(x.shape, x.dtype, cells)
        out[...] = pool.tangent(x, change, *given)
