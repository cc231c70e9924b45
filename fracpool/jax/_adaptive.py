"""Pooling to a given output size."""

from typing import Any

import jax
from jax.typing import ArrayLike

from .._bridge.pool import Adaptive, Kind, Pool
from .._check.values import integers
from .._types import Sizes
from ._layout import Packing, as_array, layout_of
from ._pooling import extremes, totals


def _pool(
    kind: Kind, x: jax.Array, output_size: Any, data_format: Any, axis: Any
) -> tuple[Pool, Packing]:
    layout = layout_of(x.shape, data_format, axis)
    packing = Packing(x.shape, layout.spatial)
    sizes = layout.output_sizes(x.shape, integers("output_size", output_size, 0))
    return Pool(kind, Adaptive(packing.in_order(sizes)), packing.data_format), packing


def adaptive_avg_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    data_format: str | None = None,
    axis: Sizes | None = None,
) -> jax.Array:
    """Average down, or up, to a given size, as `fracpool.adaptive_avg_pool` does."""
    array = as_array(x)
    return totals(*_pool("avg", array, output_size, data_format, axis), array, (), (), None)


def adaptive_max_pool(
    x: ArrayLike,
    output_size: Sizes,
    *,
    data_format: str | None = None,
    return_indices: bool = False,
    axis: Sizes | None = None,
) -> Any:
    """Take the largest value in each window of `adaptive_avg_pool`."""
    array = as_array(x)
    pool, packing = _pool("max", array, output_size, data_format, axis)
    return extremes(pool, packing, array, (), (), return_indices)
