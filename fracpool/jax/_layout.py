"""Read an array, and bring its pooled axes to the one layout of our primitive."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._check.foreign import hides_elements
from .._model.geometry import Shape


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


class Packing:
    """To and from (batch, *pooled axes, channels). It moves no data if the axes are adjacent."""

    def __init__(self, shape: Shape, axes: Sequence[int]) -> None:
        self.axes = sorted(axes)
        if any(shape[axis] == 0 for axis in self.axes):
            raise ValueError(f"x must not be empty on a pooled axis, got shape {shape}")
        first = self.axes[0]
        self.data_format = f"N{'W' * len(self.axes)}C"
        self._adjacent = range(first, first + len(self.axes))
        self._before = shape[:first]
        self._after = tuple(n for a, n in enumerate(shape) if a > first and a not in self.axes)

    def pack(self, x: jax.Array) -> jax.Array:
        pooled = [x.shape[axis] for axis in self.axes]
        moved = jnp.moveaxis(x, self.axes, self._adjacent)
        # JAX follows an explicit sharding through a reshape only if that changes one side.
        batched = moved.reshape(math.prod(self._before), *pooled, *self._after)
        return batched.reshape(*batched.shape[: 1 + len(pooled)], math.prod(self._after))

    def unpack(self, y: jax.Array) -> jax.Array:
        split = y.reshape(*y.shape[:-1], *self._after)
        split = split.reshape(*self._before, *split.shape[1:])
        return jnp.moveaxis(split, self._adjacent, self.axes)

    def in_order(self, by_axis: dict[int, Any]) -> tuple[Any, ...]:
        return tuple(by_axis[axis] for axis in self.axes)
