"""A pool made of TensorFlow's own ops, which can be saved, compiled and differentiated."""

import math
from collections.abc import Sequence
from types import SimpleNamespace

import tensorflow as tf

from .._bridge import primitives
from .._bridge.spec import Fractional, PoolSpec
from .._check.windows import Window

# Taken now, because `patch()` replaces them.
nn = SimpleNamespace(**{name: getattr(tf.nn, name) for name in dir(tf.nn) if "pool" in name})

# TensorFlow's functions under the NumPy names that the shared code uses.
xp = SimpleNamespace(
    argsort=tf.argsort,
    cast=tf.cast,
    concatenate=tf.concat,
    cumsum=tf.cumsum,
    minimum=tf.minimum,
    ones_like=tf.ones_like,
    reshape=tf.reshape,
    take=tf.gather,
    where=tf.where,
    zeros_like=tf.zeros_like,
)


def regular(pool: PoolSpec, x: tf.Tensor) -> tf.Tensor:
    windows, rank = pool.windows, len(pool.data_format)
    assert isinstance(windows, Window)
    channels_first = pool.data_format[1] == "C"  # which TensorFlow refuses on a CPU
    if channels_first:
        x = tf.transpose(x, [0, *range(2, rank), 1])
    if max(windows.dilation) > 1:
        y = nn.pool(x, windows.ksize, pool.kind.upper(), dilations=windows.dilation)
    else:
        padding = windows.padding
        if not isinstance(padding, str):  # with which the op has no second derivative
            lowest = -math.inf if x.dtype.is_floating else x.dtype.min
            pairs, padding = [(0, 0), *padding, (0, 0)], "VALID"
            x = tf.pad(x, pairs, constant_values=tf.constant(lowest, x.dtype))
        function = nn.max_pool if pool.selects else nn.avg_pool
        y = function(x, windows.ksize, windows.strides, padding)
    return tf.transpose(y, [0, rank - 1, *range(1, rank - 1)]) if channels_first else y


def widest_cell(size: int | None, boundaries: tf.Tensor, ratio: float) -> int:
    """A bound, known while tracing, on the width of the cells that `ratio` gives."""
    if size is None or boundaries.shape[0] is None:
        return math.ceil(2 * ratio)  # since size < (cells + 1) * ratio
    return math.ceil(size / (boundaries.shape[0] - 1))


def fractional(
    pool: PoolSpec, x: tf.Tensor, cells: Sequence[tf.Tensor], ratios: Sequence[float]
) -> tf.Tensor:
    """TensorFlow's op cannot be given its cells, so this gathers each tap."""
    assert isinstance(pool.windows, Fractional)
    spans = {}
    for axis, boundaries, ratio in zip(pool.axes, cells, ratios, strict=True):
        size = tf.shape(x, boundaries.dtype)[axis]
        widest = widest_cell(x.shape[axis], boundaries, ratio)
        spans[axis] = primitives.cells(xp, boundaries, size, widest, pool.windows.overlapping)
    if pool.selects:
        return primitives.at_winners(xp, x, x, spans)
    wide = tf.cast(x, tf.float32) if x.dtype.size < 4 else x
    return tf.cast(primitives.averages(xp, wide, spans), x.dtype)


def over_any_cells(pool: PoolSpec, x: tf.Tensor, cells: Sequence[tf.Tensor]) -> tf.Tensor:
    """For a caller's own cells, whose width is known only when the graph runs."""
    assert isinstance(pool.windows, Fractional)
    # The last axis goes first, so that ties are settled in row-major order.
    for axis, boundaries in reversed([*zip(pool.axes, cells, strict=True)]):
        size = tf.shape(x, boundaries.dtype)[axis]
        first, last, *_ = primitives.cells(xp, boundaries, size, 0, pool.windows.overlapping)
        positions = first[:, None] + tf.range(tf.reduce_max(last - first) + 1)
        taps = tf.gather(x, tf.minimum(positions, last[:, None]), axis=axis)
        later_axes = x.shape.rank - axis - 1
        if pool.selects:
            winners = tf.argmax(taps, axis + 1)
            counted = tf.one_hot(winners, tf.shape(positions)[1], True, False, axis + 1)
        else:
            counted = (positions <= last[:, None])[(..., *[None] * later_axes)]
        count = tf.reduce_sum(tf.cast(counted, x.dtype), -1 - later_axes)
        x = tf.reduce_sum(tf.where(counted, taps, 0), -1 - later_axes) / count
    return x
