"""Fractional pooling, over the cells that TensorFlow's own op draws."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .._bridge.cells import even_widths, random_boundaries, ratios_of
from .._bridge.pool import Fractional, Kind, Pool
from . import _stock
from ._kernels import Pooling
from ._placement import is_compiling, kernels_can_run


def cell_pool(kind: Kind, x: tf.Tensor, overlapping: Any) -> Pool | None:
    """None for what our kernels leave to TensorFlow, such as its truncated integer averages."""
    if x.dtype not in (tf.float32, tf.float64) or x.shape.rank != 4 or 0 in x.shape.as_list():
        return None
    return Pool(kind, Fractional(overlapping), "NHWC") if isinstance(overlapping, bool) else None


def over_cells(
    pool: Pool, x: tf.Tensor, cells: Sequence[tf.Tensor], ratios: Sequence[float]
) -> tf.Tensor:
    def stock(x: tf.Tensor, *cells: tf.Tensor) -> tf.Tensor:
        return _stock.fractional(pool, x, cells, ratios)

    return Pooling(pool, stock).forward(x, *cells) if kernels_can_run(x) else stock(x, *cells)


def _drawn_on_a_plane(x: tf.Tensor, stock: Callable[[tf.Tensor], Any]) -> Any:
    """On one plane the op is cheap, and its checks, seeds and determinism are TensorFlow's."""
    if tf.executing_eagerly():
        return stock(tf.zeros((1, *x.shape[1:3], 1)))
    # The plane comes from `x`, or the graph optimizer would fold the cells into constants.
    drawn = stock(tf.stop_gradient(x)[:1, :, :, :1])
    # The op declares its boundaries one too short, and the optimizer trusts that. `unique`
    # changes no value, but has no declared length.
    cells = [tf.unique(boundaries).y for boundaries in drawn[1:]]
    for boundaries, count in zip(cells, drawn.output.shape[1:3], strict=True):
        boundaries.set_shape([None if count is None else count + 1])
    return type(drawn)(drawn.output, *cells)


def seeded_cells(
    images: tf.Tensor, ratios: Sequence[float], pseudo_random: bool, seeds: tuple[int, int]
) -> list[tf.Tensor]:
    """The boundaries for NHWC images of any float dtype, whose size only the run will tell."""
    _check_size_for_xla(images)

    def stock(plane: tf.Tensor) -> Any:
        return tf.raw_ops.FractionalMaxPool(
            value=tf.cast(plane, tf.float32),
            pooling_ratio=[1, *ratios, 1],
            pseudo_random=pseudo_random,
            deterministic=True,
            seed=seeds[0],
            seed2=seeds[1],
        )

    return list(_drawn_on_a_plane(images, stock)[1:])


def _check_size_for_xla(x: tf.Tensor) -> None:
    if is_compiling() and not x.shape[1:3].is_fully_defined():
        raise ValueError(
            "fractional pooling needs a known height and width under jit_compile=True, got shape "
            f"{x.shape}; put them in the input's signature, or do without jit_compile"
        )


def _drawn_for_xla(
    x: tf.Tensor, stock: Callable[[tf.Tensor], Any], pseudo_random: bool, is_fixed: bool
) -> Any:
    """XLA has no fractional op. Fixed cells become constants, and others are drawn in the graph."""
    _check_size_for_xla(x)
    with tf.init_scope():
        drawn = stock(tf.zeros((1, *x.shape[1:3], 1)))
    cells = [boundaries.numpy() for boundaries in drawn[1:]]
    if not is_fixed:
        widths = [even_widths(boundaries[-1], len(boundaries) - 1) for boundaries in cells]
        cells = [
            random_boundaries(_stock.xp, each, tf.random.uniform(each.shape), pseudo_random)
            for each in widths
        ]
    return type(drawn)(None, *(tf.cast(boundaries, tf.int64) for boundaries in cells))


def pooled(
    kind: Kind,
    x: tf.Tensor,
    pooling_ratio: Any,
    pseudo_random: bool,
    overlapping: bool,
    is_fixed: bool,
    stock: Callable[[tf.Tensor], Any],
) -> Any:
    """`stock` applies the caller's arguments to a tensor, with TensorFlow's op."""
    pool = cell_pool(kind, x, overlapping)
    if pool is None:
        return stock(x)
    if is_compiling():
        drawn = _drawn_for_xla(x, stock, pseudo_random, is_fixed)
    elif kernels_can_run(x):
        drawn = _drawn_on_a_plane(x, stock)
    else:
        return stock(x)
    given = ratios_of(pooling_ratio)
    ratios = given if isinstance(given, tuple) else (given,)
    ratios = ratios[1:3] if len(ratios) == 4 else (ratios[0], ratios[-1])
    return drawn._replace(output=over_cells(pool, x, drawn[1:], ratios))
