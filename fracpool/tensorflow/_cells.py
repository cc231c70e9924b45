"""Draw fractional cells with TensorFlow's own op, so that the checks and seeds are its own.

`stock` applies the caller's arguments to a tensor. It is given one plane, on which it is cheap.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from .._bridge.cells import even_widths, random_boundaries
from . import _stock
from ._placement import is_compiling

Stock = Callable[[tf.Tensor], Any]


def _with_true_length(boundaries: tf.Tensor, count: int | None) -> tf.Tensor:
    # The op declares its boundaries one too short, and the graph optimizer trusts that.
    # `unique` changes no value, but has no declared length.
    result = tf.unique(boundaries).y
    result.set_shape([None if count is None else count + 1])
    return result


def _in_graph(plane: tf.Tensor, stock: Stock) -> Any:
    output, *cells = drawn = stock(plane)
    return type(drawn)(output, *map(_with_true_length, cells, output.shape[1:3]))


def _plane(x: tf.Tensor, height: int | None = None, width: int | None = None) -> tf.Tensor:
    """Made of `x`, so that the optimizer folds or merges draws only where it would the op."""
    return tf.cast(tf.stop_gradient(x)[:1, :height, :width, :1], tf.float32)


def drawn(
    x: tf.Tensor, stock: Stock, ratios: Sequence[float], pseudo_random: bool, is_fixed: bool
) -> Any:
    """The op's named tuple for NHWC images, with an `output` that is to be replaced."""
    sizes = x.shape[1:3]
    if tf.executing_eagerly():
        return stock(tf.zeros((1, *sizes, 1)))
    if not sizes.is_fully_defined():
        if is_compiling():
            raise ValueError(
                "fractional pooling needs a known height and width under jit_compile=True, got "
                f"shape {x.shape}; put them in the input's signature, or do without jit_compile"
            )
        return _in_graph(_plane(x), stock)
    if not is_compiling():
        if is_fixed:
            return _in_graph(tf.zeros((1, *sizes, 1)), stock)
        # Unseeded axes are independent, so a strip along each will do for the plane.
        height, width = map(math.ceil, ratios)
        columns = _in_graph(_plane(x, height=height), stock).col_pooling_sequence
        return _in_graph(_plane(x, width=width), stock)._replace(col_pooling_sequence=columns)

    with tf.init_scope():  # XLA has no fractional op
        example = stock(tf.zeros((1, *sizes, 1)))
    if is_fixed:
        cells = [boundaries.numpy() for boundaries in example[1:]]
    else:
        cells = [
            random_boundaries(_stock.xp, widths, tf.random.uniform(widths.shape), pseudo_random)
            for widths in map(even_widths, sizes, example.output.shape[1:3])
        ]
    return type(example)(None, *(tf.cast(boundaries, tf.int64) for boundaries in cells))


def seeded(
    images: tf.Tensor, ratios: Sequence[float], pseudo_random: bool, seeds: tuple[int, int]
) -> list[tf.Tensor]:
    """The boundaries of `fracpool.pooling_sequences`, for images whose size may be unknown."""

    def stock(plane: tf.Tensor) -> Any:
        return tf.raw_ops.FractionalMaxPool(
            value=plane,
            pooling_ratio=[1, *ratios, 1],
            pseudo_random=pseudo_random,
            deterministic=True,
            seed=seeds[0],
            seed2=seeds[1],
        )

    return list(drawn(images, stock, ratios, pseudo_random, True)[1:])
