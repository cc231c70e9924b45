"""Apply a pool to a packed array: its dtype, its missing data and its indices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._bridge.spec import Fractional, PoolSpec
from .._check.values import flag, integer, real, shown
from .._model.geometry import Shape
from ._layout import Packing
from ._primitive import Step

Options = tuple[tuple[str, Any], ...]
Cells = Sequence[jax.Array]


def missing_options(skip_nan: Any, nodata: Any, min_count: Any) -> Options:
    """Those that are not at their defaults, as plain values."""
    options: dict[str, Any] = {"skip_nan": True} if flag("skip_nan", skip_nan) else {}
    if nodata is not None:
        is_whole = isinstance(nodata, (int, np.integer, np.bool_))
        options["nodata"] = int(nodata) if is_whole else real("nodata", nodata)
    if (least := integer("min_count", min_count, 1, 2**62)) > 1:
        options["min_count"] = least
    return tuple(options.items())


def _varying_with(cells: Cells, x: jax.Array) -> jax.Array:
    """Under `shard_map`, cells that differ by device make a shared input's gradient a sum."""
    if not cells or jax.sharding.get_abstract_mesh().empty:
        return x
    # JAX learns that from any op that takes both. This one keeps all of `x`, so XLA drops it.
    start = sum(edges[0] for edges in cells)
    return jax.lax.dynamic_slice_in_dim(x, start, x.shape[1], axis=1)


def _check_now(pool: PoolSpec, x: jax.Array, cells: Cells, sizes: Shape, dtype: Any) -> None:
    """Have the native function check the options while tracing, and not from inside XLA."""
    options = dict(pool.options)
    has_no_hole = "nodata" not in options and not jnp.issubdtype(dtype, jnp.floating)
    # An empty batch will do, unless a window may be too short for a result that cannot say so.
    batch = int(has_no_hole and "min_count" in options and not cells)
    zeros, edges = np.zeros((batch, *x.shape[1:-1], 1), x.dtype), [np.arange(len(c)) for c in cells]
    pool.forward(zeros, edges, np.empty((batch, *sizes, 1), dtype))


def _forward(pool: PoolSpec, x: jax.Array, cells: Cells, dtype: Any) -> Step:
    sizes = pool.output_shape((1, *x.shape[1:-1], 1), cells)[1:-1]
    if pool.options:
        _check_now(pool, x, cells, sizes, dtype)
    return Step("forward", pool, sizes, np.dtype(dtype))


def extremes(
    pool: PoolSpec,
    packing: Packing,
    x: jax.Array,
    cells: Cells,
    missing: Options,
    indices: Any = False,
) -> Any:
    x = _varying_with(cells, packing.pack(x))
    step = _forward(replace(pool, options=missing), x, cells, x.dtype)
    if missing and isinstance(pool.windows, Fractional) and jnp.issubdtype(x.dtype, jnp.floating):
        return packing.unpack(_maxima_of_present(step, pool, x, *cells))
    values = packing.unpack(step(x, *cells))
    if not flag("return_indices", indices):
        return values
    winners = replace(step, name="winners", dtype=jax.dtypes.canonicalize_dtype(np.int64))
    return values, packing.unpack(winners(x))


def _result_dtype(kind: str, x: jax.Array, dtype: Any) -> Any:
    if dtype is None and not jnp.issubdtype(x.dtype, jnp.floating):
        dtype = np.float64 if kind == "avg" else np.uint64 if x.dtype.kind == "u" else np.int64
    try:
        return jax.dtypes.canonicalize_dtype(x.dtype if dtype is None else np.dtype(dtype))
    except TypeError as error:
        raise TypeError(f"dtype must be a dtype, got {shown(dtype)}") from error


def totals(
    pool: PoolSpec, packing: Packing, x: jax.Array, cells: Cells, missing: Options, dtype: Any
) -> jax.Array:
    """Sums or averages."""
    x = _varying_with(cells, packing.pack(x))
    result = _result_dtype(pool.kind, x, dtype)
    is_float = jnp.issubdtype(result, jnp.floating)
    if is_float and not missing:
        wide = jnp.promote_types(x.dtype, result)
        if wide.itemsize < 4 and wide != x.dtype:  # 16 bits would round the integers
            wide = np.dtype(np.float32)
        x = x.astype(wide)
        return packing.unpack(_forward(pool, x, cells, wide)(x, *cells).astype(result))
    typed = () if is_float and result == x.dtype else (("dtype", result),)
    step = _forward(replace(pool, options=pool.options + missing + typed), x, cells, result)
    if is_float and jnp.issubdtype(x.dtype, jnp.floating):
        return packing.unpack(_totals_of_present(step, pool, x, *cells))
    return packing.unpack(step(x, *cells))


def _presence(step: Step, x: jax.Array, cells: Cells) -> tuple[jax.Array, jax.Array]:
    """Which elements are present, and the pool of ones in their places, NaN if missing."""
    options = dict(step.pool.options)
    present = ~jnp.isnan(x) if options.get("skip_nan") else jnp.ones(x.shape, bool)
    if (nodata := options.pop("nodata", None)) is not None:
        present &= ~jnp.isnan(x) if nodata != nodata else x != np.array(nodata, x.dtype)
    options.pop("dtype", None)
    counting = replace(step.pool, options=tuple({**options, "skip_nan": True}.items()))
    ones = jnp.where(present, 1, jnp.nan).astype(jnp.promote_types(x.dtype, jnp.float32))
    return present, replace(step, pool=counting, dtype=ones.dtype)(ones, *cells)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _totals_of_present(step: Step, plain: PoolSpec, x: jax.Array, *cells: jax.Array) -> jax.Array:
    return step(x, *cells)


@_totals_of_present.defjvp
def _(step: Step, plain: PoolSpec, operands: Any, changes: Any) -> tuple[jax.Array, jax.Array]:
    x, *cells = operands
    present, of_ones = _presence(step, x, cells)
    pooled = replace(step, pool=plain, dtype=of_ones.dtype)
    # Leaving elements out changes only a window's divisor, by the same factor as for ones.
    with_zeros = pooled(present.astype(pooled.dtype), *cells)
    has_result = (with_zeros > 0) & ~jnp.isnan(of_ones)
    factor = jnp.where(has_result, of_ones / with_zeros, 0)
    change = pooled(jnp.where(present, changes[0], 0).astype(pooled.dtype), *cells) * factor
    change = jnp.where(has_result, change, 0)  # since a missing window's gradient is often NaN
    return _totals_of_present(step, plain, *operands), change.astype(step.dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _maxima_of_present(step: Step, plain: PoolSpec, x: jax.Array, *cells: jax.Array) -> jax.Array:
    """For fractional cells, whose winners the native function does not return."""
    return step(x, *cells)


@_maxima_of_present.defjvp
def _(step: Step, plain: PoolSpec, operands: Any, changes: Any) -> tuple[jax.Array, jax.Array]:
    x, *cells = operands
    present, of_ones = _presence(step, x, cells)
    # A present -inf is raised, so that it still beats the missing elements.
    ranked = jnp.where(present, jnp.maximum(x, jnp.finfo(x.dtype).min), -jnp.inf)
    change = replace(step, name="tangent", pool=plain)(changes[0], ranked, *cells)
    return _maxima_of_present(step, plain, *operands), jnp.where(jnp.isnan(of_ones), 0, change)
