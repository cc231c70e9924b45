"""Draw fractional cells with TensorFlow's own op, so that the checks and seeds are its own.

`stock` applies the caller's arguments to a tensor. It is given one plane, on which it is cheap.
"""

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


def _fresh_on_one_axis(size: int, ratio: float, pseudo_random: bool) -> tf.Tensor:
    """Unseeded axes are independent, so a line of each will do for the plane."""
    # Random, or the graph optimizer would fold the cells into constants, or merge two draws.
    # Op determinism wants it seeded, but its values have no bearing on the cells.
    line = tf.raw_ops.RandomUniform(shape=(1, size, 1, 1), dtype=tf.float32, seed=1)
    drawn = tf.raw_ops.FractionalMaxPool(
        value=line, pooling_ratio=[1, ratio, 1, 1], pseudo_random=pseudo_random
    )
    return _with_true_length(drawn.row_pooling_sequence, drawn.output.shape[1])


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
        return _in_graph(tf.cast(tf.stop_gradient(x)[:1, :, :, :1], tf.float32), stock)
    if is_fixed and not is_compiling():
        return _in_graph(tf.zeros((1, *sizes, 1)), stock)

    with tf.init_scope():
        example = stock(tf.zeros((1, *sizes, 1)))
    if is_fixed:  # XLA has no fractional op
        cells = [boundaries.numpy() for boundaries in example[1:]]
    elif is_compiling():
        cells = [
            random_boundaries(_stock.xp, widths, tf.random.uniform(widths.shape), pseudo_random)
            for widths in map(even_widths, sizes, example.output.shape[1:3])
        ]
    else:
        pairs = zip(sizes, ratios, strict=True)
        cells = [_fresh_on_one_axis(size, ratio, pseudo_random) for size, ratio in pairs]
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
