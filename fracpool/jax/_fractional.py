"""Fractional pooling, over cells that are drawn from a key."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from .._bridge.cells import even_widths, random_boundaries
from .._bridge.spec import Fractional, Kind, PoolSpec
from .._check.layout import Layout, hashable_axis, layout_of
from .._check.sequences import even_gaps, sizes_for_ratio
from .._check.values import flag, integers, is_sequence, shown
from .._model.geometry import Shape
from .._types import Ratios, Sizes
from ._layout import Packing, as_array
from ._pooling import Options, extremes, missing_options, totals

# By axis: the boundaries, and a bound on the distance between neighbouring ones.
Cuts = dict[int, tuple[jax.Array, int]]


def _counts(layout: Layout, shape: Shape, pooling_ratio: Any, output_size: Any) -> dict[int, int]:
    if pooling_ratio is None:
        resized = layout.resized("output_size", shape, integers("output_size", output_size, 0))
        counts = layout.spatial_sizes(resized)
        even_gaps(layout.spatial_sizes(shape), counts)  # refuses more cells than elements
    else:
        counts = sizes_for_ratio(layout, shape, pooling_ratio)
    return dict(zip(layout.spatial, counts, strict=True))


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
    output_size: Any, sequences: Any, data_format: Any, axis: Any, missing: Options,
    dtype: Any = None,
) -> tuple[jax.Array, ...]:  # fmt: skip
    if (pooling_ratio is None) + (output_size is None) + (sequences is None) != 2:
        raise ValueError("give exactly one of pooling_ratio, output_size and sequences")
    layout = layout_of(x.shape, data_format, hashable_axis(axis))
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
    pool = PoolSpec(kind, Fractional(flag("overlapping", overlapping), widest), packing.data_format)
    if pool.selects:
        output = extremes(pool, packing, x, cells, missing)
    else:
        output = totals(pool, packing, x, cells, missing, dtype)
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
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    dtype: DTypeLike | None = None,
) -> tuple[jax.Array, ...]:
    """Average over random cells, and give their boundaries, as `fracpool.fractional_avg_pool` does.

    The cells depend on `key` alone, on every device. It is not needed with `sequences`.
    """
    array, missing = as_array(x), missing_options(skip_nan, nodata, min_count)
    cells = pooling_ratio, key, pseudo_random, overlapping, output_size, sequences
    return _pooled("avg", array, *cells, data_format, axis, missing, dtype)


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
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
) -> tuple[jax.Array, ...]:
    """Take the largest value in each cell of `fractional_avg_pool`, and give the boundaries."""
    array, missing = as_array(x), missing_options(skip_nan, nodata, min_count)
    cells = pooling_ratio, key, pseudo_random, overlapping, output_size, sequences
    return _pooled("max", array, *cells, data_format, axis, missing)
