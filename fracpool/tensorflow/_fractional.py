"""Fractional pooling, over the cells that TensorFlow's own op draws."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from .._bridge.cells import ratios_of
from .._bridge.spec import Fractional, Kind, PoolSpec
from . import _cells
from ._kernels import Pooling, stock_forward
from ._placement import is_compiling, kernels_can_run


def cell_pool(kind: Kind, x: tf.Tensor, overlapping: Any) -> PoolSpec | None:
    """None for what our kernels leave to TensorFlow, such as its truncated integer averages."""
    if x.dtype not in (tf.float32, tf.float64) or x.shape.rank != 4 or 0 in x.shape.as_list():
        return None
    return (
        PoolSpec(kind, Fractional(overlapping), "NHWC") if isinstance(overlapping, bool) else None
    )


def over_cells(pooling: Pooling, x: tf.Tensor, cells: Sequence[tf.Tensor]) -> tf.Tensor:
    return pooling.forward(x, *cells) if kernels_can_run(x) else stock_forward(pooling, x, *cells)


def spatial_ratios(pooling_ratio: Any) -> tuple[float, ...] | None:
    """None for what TensorFlow is left to refuse."""
    try:
        given = ratios_of(pooling_ratio)
    except (TypeError, ValueError):
        return None
    ratios = given if isinstance(given, tuple) else (given,)
    return {1: ratios * 2, 2: ratios, 4: ratios[1:3]}.get(len(ratios))


def pooled(
    kind: Kind,
    x: tf.Tensor,
    pooling_ratio: Any,
    pseudo_random: bool,
    overlapping: bool,
    is_fixed: bool,
    stock: _cells.Stock,
) -> Any:
    """`stock` applies the caller's arguments to a tensor, with TensorFlow's op."""
    pool, ratios = cell_pool(kind, x, overlapping), spatial_ratios(pooling_ratio)
    if pool is None or ratios is None or not (kernels_can_run(x) or is_compiling()):
        return stock(x)
    return over_drawn_cells(Pooling(pool, ratios), x, pseudo_random, is_fixed, stock)


def over_drawn_cells(
    pooling: Pooling, x: tf.Tensor, pseudo_random: bool, is_fixed: bool, stock: _cells.Stock
) -> Any:
    drawn = _cells.drawn(x, stock, pooling.ratios, pseudo_random, is_fixed)
    return drawn._replace(output=over_cells(pooling, x, drawn[1:]))
