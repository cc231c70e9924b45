"""Fractional pooling, over cells that are drawn from a key."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from .._bridge.cells import cell_count, even_widths, random_boundaries, ratios_of
from .._bridge.pool import Fractional, Kind, Pool, Shape
from .._check.values import flag, integers, is_sequence, shown
from .._types import Ratios, Sizes
from ._layout import Layout, Packing, as_array, layout_of
from ._pooling import extremes, totals

# By axis: the boundaries, and a bound on the distance between neighbouring ones.
Cuts = dict[int, tuple[jax.Array, int]]


def _counts(layout: Layout, shape: Shape, pooling_ratio: Any, output_size: Any) -> dict[int, int]:
    if pooling_ratio is None:
        counts = layout.output_sizes(shape, integers("output_size", output_size, 0))
        if any(count > shape[axis] for axis, count in counts.items()):
            raise ValueError(f"output_size {output_size} must not exceed the input's shape {shape}")
        return counts
    ratios = layout.per_axis("pooling_ratio", ratios_of(pooling_ratio), 1)
    if len(ratios) != len(layout.spatial):
        raise ValueError(f"pooling_ratio must be 1 on the channels, got {shown(pooling_ratio)}")
    return {axis: cell_count(shape[axis], ratio) for axis, ratio in ratios.items()}


def _drawn(shape: Shape, counts: dict[int, int], key: Any, pseudo_random: bool) -> Cuts:
    try:
        keys = jax.random.split(key, len(counts))
    except (TypeError, ValueError) as error:
        raise TypeError(f"key must be one key from jax.random, got {shown(key)}") from error
    cuts = {}
    for (axis, count), own_key in zip(counts.items(), keys, strict=True):
        widths, bits = even_widths(shape[axis], count), jax.random.bits(own_key, (count,), "uint32")
        boundaries = random_boundaries(jnp, widths, bits, pseudo_random)
        cuts[axis] = boundaries.astype(int), int(widths.max())
    return cuts


def _given(size: int, sequence: Any) -> tuple[jax.Array, int]:
    is_traced = isinstance(sequence, jax.core.Tracer)
    edges: Any = sequence if is_traced else np.asarray(sequence)
    if edges.ndim != 1 or not 2 <= edges.size <= size + 1 or edges.dtype.kind not in "iu":
        raise ValueError(
            f"sequences must each list 2 to {size + 1} integers, got {shown(sequence)}"
        )
    if is_traced:  # its values are checked when the kernel runs
        return edges.astype(int), size - edges.size + 2
    if edges[0] < 0 or edges[-1] > size or (edges[1:] <= edges[:-1]).any():
        raise ValueError(f"sequences must rise strictly within [0, {size}], got {shown(sequence)}")
    return jnp.asarray(edges, int), int(np.diff(edges).max())


def _pooled(
    kind: Kind, x: jax.Array, pooling_ratio: Any, key: Any, pseudo_random: Any, overlapping: Any,
    output_size: Any, sequences: Any, layout: Layout,
) -> tuple[jax.Array, ...]:  # fmt: skip
    if (pooling_ratio is None) + (output_size is None) + (sequences is None) != 2:
        raise ValueError("give exactly one of pooling_ratio, output_size and sequences")
    packing = Packing(x.shape, layout.spatial)
    if sequences is None:
        counts = _counts(layout, x.shape, pooling_ratio, output_size)
        cuts = _drawn(x.shape, counts, key, flag("pseudo_random", pseudo_random))
    elif is_sequence(sequences) and len(sequences) == len(layout.spatial):
        pairs = zip(layout.spatial, sequences, strict=True)
        cuts = {axis: _given(x.shape[axis], sequence) for axis, sequence in pairs}
    else:
        raise ValueError(f"sequences must hold an array per pooled axis, got {shown(sequences)}")
    cells, widest = zip(*packing.in_order(cuts), strict=True)
    pool = Pool(kind, Fractional(flag("overlapping", overlapping), widest), packing.data_format)
    if pool.selects:
        output = extremes(pool, packing, x, cells, ())
    else:
        output = totals(pool, packing, x, cells, (), None)
    return output, *(cuts[axis][0] for axis in layout.spatial)


def fractional_avg_pool(
    x: ArrayLike,
    pooling_ratio: Ratios | None = None,
    *,
    key: jax.Array | None = None,
    pseudo_random: bool = False,
    overlapping: bool = False,
    output_size: Sizes | None = None,
    sequences: Sequence[Any] | None = None,
    data_format: str | None = None,
    axis: Sizes | None = None,
) -> tuple[jax.Array, ...]:
    """Average over random cells, and give their boundaries, as `fracpool.fractional_avg_pool` does.

    The cells depend on `key` alone, on every device. It is not needed with `sequences`.
    """
    array = as_array(x)
    cells = pooling_ratio, key, pseudo_random, overlapping, output_size, sequences
    return _pooled("avg", array, *cells, layout_of(array.shape, data_format, axis))


def fractional_max_pool(
    x: ArrayLike,
    pooling_ratio: Ratios | None = None,
    *,
    key: jax.Array | None = None,
    pseudo_random: bool = False,
    overlapping: bool = False,
    output_size: Sizes | None = None,
    sequences: Sequence[Any] | None = None,
    data_format: str | None = None,
    axis: Sizes | None = None,
) -> tuple[jax.Array, ...]:
    """Take the largest value in each cell of `fractional_avg_pool`, and give the boundaries."""
    array = as_array(x)
    cells = pooling_ratio, key, pseudo_random, overlapping, output_size, sequences
    return _pooled("max", array, *cells, layout_of(array.shape, data_format, axis))
