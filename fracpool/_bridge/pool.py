"""One pooling operation as a value, with its forward pass and derivatives on NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import fracpool

from .._types import Array
from . import primitives

Kind = Literal["max", "min", "avg", "sum"]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Regular:
    """Evenly spaced windows, with an entry per spatial axis."""

    ksize: Shape
    strides: Shape
    padding: str | tuple[tuple[int, int], ...]
    dilation: Shape


@dataclass(frozen=True)
class Adaptive:
    output_size: Shape


@dataclass(frozen=True)
class Fractional:
    """The cells' boundaries change from call to call, so they travel apart, as `cells`."""

    overlapping: bool
    widest: Shape = ()  # on each axis, for a graph that must know how many taps to gather


@dataclass(frozen=True)
class Pool:
    """Every letter of `data_format` but N and C is a pooled axis, and those are adjacent.

    `options` go to the native function.
    """

    kind: Kind
    windows: Regular | Adaptive | Fractional
    data_format: str
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def selects(self) -> bool:
        """Whether the derivatives depend on the input's values, and not only on its shape."""
        return self.kind in ("max", "min")

    @property
    def axes(self) -> Shape:
        return tuple(axis for axis, letter in enumerate(self.data_format) if letter not in "NC")

    def output_shape(self, shape: Shape, cells: Sequence[Any]) -> Shape:
        if isinstance(self.windows, Regular):
            return fracpool.output_shape(shape, **self._geometry())
        if isinstance(self.windows, Adaptive):
            return self.resized(shape, self.windows.output_size)
        return self.resized(shape, [len(boundaries) - 1 for boundaries in cells])

    def resized(self, shape: Sequence[Any], spatial: Sequence[Any]) -> tuple[Any, ...]:
        return (*shape[: self.axes[0]], *spatial, *shape[self.axes[-1] + 1 :])

    def forward(self, x: Array, cells: Sequence[Array], out: Array) -> None:
        if isinstance(self.windows, Fractional):
            self._native(x, sequences=cells, out=out)
        else:
            self._native(x, out=out)

    def winners(self, x: Array) -> Array:
        """Each extreme's position in its plane, or -1. Not for fractional cells."""
        return self._native(x, return_indices=True)[1]

    def backward(self, x: Array | None, grad: Array, cells: Sequence[Array], out: Array) -> None:
        """Fill `out` with the input's gradient. `x` is needed only if the pool `selects`."""
        layout: dict[str, Any] = {"axis": self.axes, "out": out}
        geometry = {**self._geometry(), **layout, **dict(self.options)}
        if x is None:
            if isinstance(self.windows, Fractional):
                fracpool.fractional_avg_pool_grad(out.shape, grad, *cells, **geometry)
            elif isinstance(self.windows, Adaptive):
                fracpool.adaptive_avg_pool_grad(out.shape, grad, **layout)
            elif self.kind == "sum":
                fracpool.avg_pool_grad(out.shape, grad, divisor=1, **geometry)
            else:
                fracpool.avg_pool_grad(out.shape, grad, **geometry)
        elif isinstance(self.windows, Fractional):
            fracpool.fractional_max_pool_grad(x, grad, *cells, **geometry)
        elif isinstance(self.windows, Regular) and self.kind == "max" and not self.options:
            fracpool.max_pool_grad(x, grad, **geometry)
        else:
            fracpool.max_pool_grad_from_indices(out.shape, grad, self.winners(x), **layout)

    def tangent(self, x: Array | None, change: Array, cells: Sequence[Array], out: Array) -> None:
        """Fill `out` with the output's change for a change of the input: `backward`, transposed."""
        if x is None:
            self.forward(change, cells, out)
        elif isinstance(self.windows, Fractional):
            spans = {}
            for axis, boundaries in zip(self.axes, cells, strict=True):
                widest = int(np.diff(boundaries).max())
                overlapping = self.windows.overlapping
                spans[axis] = primitives.cells(np, boundaries, x.shape[axis], widest, overlapping)
            out[...] = primitives.at_winners(np, x, change, spans)
        elif out.size:
            winners = self._by_plane(self.winners(x))
            picked = np.take_along_axis(self._by_plane(change), winners, self.axes[0])
            picked[winners < 0] = 0
            out[...] = picked.reshape(out.shape)

    def _by_plane(self, array: Array) -> Array:
        return array.reshape(self.resized(array.shape, [-1]))

    def _geometry(self) -> dict[str, Any]:
        if isinstance(self.windows, Fractional):
            return {"overlapping": self.windows.overlapping, "axis": self.axes}
        return {**vars(self.windows), "axis": self.axes}

    def _native(self, x: Array, **arguments: Any) -> Any:
        prefix = {Regular: "", Adaptive: "adaptive_", Fractional: "fractional_"}[type(self.windows)]
        function = getattr(fracpool, f"{prefix}{self.kind}_pool")
        return function(x, **self._geometry(), **dict(self.options), **arguments)
