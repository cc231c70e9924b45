"""Tell which axes of an array are pooled, and bring them to the one layout of our primitive."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._bridge.pool import Shape
from .._check.values import integers, shown
from .._containers.foreign import hides_elements

_DEFAULT_FORMATS = {1: "W", 2: "HW", 4: "NHWC", 5: "NDHWC"}


def as_array(x: Any) -> jax.Array:
    if isinstance(x, np.ma.MaskedArray) or (not isinstance(x, jax.Array) and hides_elements(x)):
        raise TypeError("x has a mask, which a JAX array cannot hold; fill it and give nodata")
    try:
        array = jnp.asarray(x)
    except (TypeError, ValueError) as error:
        raise TypeError(f"x cannot be read as an array: {error}") from error
    is_float = array.dtype in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)
    if not is_float and array.dtype.kind not in "biu":
        raise TypeError(f"x must hold bools, integers or floats of 16 bits or more: {array.dtype}")
    return array


class Layout(NamedTuple):
    """`spatial` is in the order of the caller's sizes. `letters` is None if `axis` was given."""

    rank: int
    spatial: Shape
    letters: str | None

    def per_axis(self, name: str, value: Any, neutral: Any) -> dict[int, Any]:
        """A tuple's entries by axis, less the neutral ones of other axes. Else one for all."""
        if not isinstance(value, tuple):
            return dict.fromkeys(self.spatial, value)
        if len(value) == len(self.spatial):
            return dict(zip(self.spatial, value, strict=True))
        if self.letters is None or len(value) != self.rank:
            raise ValueError(
                f"{name} must have an entry for each of the pooled axes {self.spatial}, "
                f"got {shown(value)}"
            )
        sizes = {a: size for a, size in enumerate(value) if a in self.spatial or size != neutral}
        if any(self.letters[axis] == "N" for axis in sizes):
            raise ValueError(f"{name} must leave the batch axis alone, got {shown(value)}")
        return sizes

    def output_sizes(self, shape: Shape, output_size: int | Shape) -> dict[int, int]:
        """Given a whole shape, its other axes must be those of `shape`."""
        given = output_size
        if isinstance(given, tuple) and len(given) == self.rank and self.letters is not None:
            if any(given[a] != shape[a] for a in range(self.rank) if a not in self.spatial):
                raise ValueError(f"output_size {given} must keep N and C of the shape {shape}")
            given = tuple(given[axis] for axis in self.spatial)
        sizes = self.per_axis("output_size", given, None)
        if min(sizes.values()) < 1:
            raise ValueError(f"output_size must be at least 1, got {output_size}")
        return sizes


def layout_of(shape: Shape, data_format: Any, axis: Any) -> Layout:
    rank = len(shape)
    if axis is not None:
        if data_format is not None:
            raise ValueError("give axis or data_format, not both")
        given = integers("axis", axis, -rank)
        listed = given if isinstance(given, tuple) else (given,)
        if not listed or max(listed) >= rank or len({a % rank for a in listed}) != len(listed):
            raise ValueError(f"axis must name distinct axes of shape {shape}, got {shown(axis)}")
        return Layout(rank, tuple(a % rank for a in listed), None)
    if data_format is None and rank not in _DEFAULT_FORMATS:
        raise ValueError(f"x has shape {shape}, which needs a data_format or an axis")
    letters = _DEFAULT_FORMATS[rank] if data_format is None else data_format
    if not isinstance(letters, str):
        raise TypeError(f"data_format must be a string, got {shown(data_format)}")
    letters = letters.upper()
    spatial = tuple(axis for axis, letter in enumerate(letters) if letter in "DHW")
    if not (spatial and len(letters) == len(set(letters) & set("NCDHW")) == rank):
        raise ValueError(
            f"data_format must have one of N, C, D, H and W for each axis of shape {shape}, "
            f"none twice and at least one of the last three; got {shown(data_format)}"
        )
    return Layout(rank, spatial, letters)


class Packing:
    """To and from (batch, *pooled axes, channels). It moves no data if the axes are adjacent."""

    def __init__(self, shape: Shape, axes: Sequence[int]) -> None:
        self.axes = sorted(axes)
        if len(self.axes) > 3:
            raise ValueError(f"at most 3 axes are pooled at once, but ksize or axis names {axes}")
        if any(shape[axis] == 0 for axis in self.axes):
            raise ValueError(f"x must not be empty on a pooled axis, got shape {shape}")
        first = self.axes[0]
        self.data_format = f"N{'DHW'[-len(self.axes) :]}C"
        self._adjacent = range(first, first + len(self.axes))
        self._before = shape[:first]
        self._after = tuple(n for a, n in enumerate(shape) if a > first and a not in self.axes)

    def pack(self, x: jax.Array) -> jax.Array:
        pooled = [x.shape[axis] for axis in self.axes]
        moved = jnp.moveaxis(x, self.axes, self._adjacent)
        return moved.reshape(math.prod(self._before), *pooled, math.prod(self._after))

    def unpack(self, y: jax.Array) -> jax.Array:
        split = y.reshape(*self._before, *y.shape[1:-1], *self._after)
        return jnp.moveaxis(split, self._adjacent, self.axes)

    def in_order(self, by_axis: dict[int, Any], neutral: Any = None) -> tuple[Any, ...]:
        return tuple(by_axis.get(axis, neutral) for axis in self.axes)
