"""Pooling to a given output size."""

from typing import Any

import jax
from jax.typing import ArrayLike, DTypeLike

from .._bridge.spec import Adaptive, Kind, PoolSpec
from .._check.layout import hashable_axis, layout_of
from .._check.values import integers
from .._check.windows import Window
from .._types import Sizes
from ._layout import Packing, as_array
from ._pooling import extremes, missing_options, totals


def _pool(
    kind: Kind, x: jax.Array, output_size: Any, data_format: Any, axis: Any
) -> tuple[PoolSpec, Packing]:
    layout = layout_of(x.shape, data_format, hashable_axis(axis))
    packing = Packing(x.shape, layout.spatial)
    shape = layout.resized("output_size", x.shape, integers("output_size", output_size, 0))
    sizes = tuple(shape[axis] for axis in packing.axes)
    if any(x.shape[axis] % shape[axis] for axis in packing.axes):
        return PoolSpec(kind, Adaptive(sizes), packing.data_format), packing
    # These are blocks, for which XLA has an op.
    block = tuple(x.shape[axis] // shape[axis] for axis in packing.axes)
    blocks = Window(block, block, ((0, 0),) * len(block), (1,) * len(block))
    return PoolSpec(kind, blocks, packing.data_format), packing


def adaptive_avg_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    data_format: str | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Average down, or up, to a given size, as `fracpool.adaptive_avg_pool` does."""
    array, missing = as_array(x), missing_options(skip_nan, nodata, min_count)
    return totals(*_pool("avg", array, output_size, data_format, axis), array, (), missing, dtype)


def adaptive_max_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    data_format: str | None = None,
    return_indices: bool = False,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
) -> Any:
    """Take the largest value in each window of `adaptive_avg_pool`."""
    array, missing = as_array(x), missing_options(skip_nan, nodata, min_count)
    pool, packing = _pool("max", array, output_size, data_format, axis)
    return extremes(pool, packing, array, (), missing, return_indices)
