"""A pool made of JAX's own ops, for other devices, for export, and where ours are no faster."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .. import Divisor
from .._bridge import primitives
from .._bridge.primitives import Spans
from .._bridge.spec import Adaptive, Fractional, PoolSpec
from .._check.values import member
from .._check.windows import Window

Cells = Sequence[jax.Array]

# There, XLA's `reduce_window` on the CPU may skip a NaN in taking a maximum or a minimum.
XLA_SKIPS_NAN = (0, 7) <= jax.__version_info__ < (0, 12, 1)
MOST_SLICES = 16

_xp = SimpleNamespace(
    cast=jnp.astype, minimum=jnp.minimum, reshape=jnp.reshape, take=jnp.take, where=jnp.where
)


def unsupported_options(pool: PoolSpec) -> list[str]:
    return [name for name, _ in pool.options if name != "divisor"]


def _check_options(pool: PoolSpec) -> None:
    if names := unsupported_options(pool):
        raise NotImplementedError(
            f"pooling with {', '.join(names)}, or into integers, runs only on a CPU and cannot be "
            "exported; put the array on the CPU, or pool floats without those options"
        )


def _regular_spans(windows: Window, number: int, size: int) -> Spans:
    taps, step = windows.ksize[number], windows.dilation[number]
    before, after = map(int, windows.padding[number])
    starts = np.arange(-before, size + after - (taps - 1) * step, windows.strides[number])
    first = np.where(starts < 0, starts % step, starts)
    last = starts + np.minimum(taps - 1, (size - 1 - starts) // step) * step
    return Spans(first, last, taps, step)  # `last` is below `first` if there is only padding


def _spans(pool: PoolSpec, shape: Sequence[int], cells: Cells) -> dict[int, Spans]:
    windows, spans = pool.windows, {}
    for number, axis in enumerate(pool.axes):
        size = shape[axis]
        if isinstance(windows, Fractional):
            widest = windows.widest[number]
            spans[axis] = primitives.cells(jnp, cells[number], size, widest, windows.overlapping)
        elif isinstance(windows, Adaptive):
            count = windows.output_size[number]
            edges = np.arange(count + 1) * size
            first, last = edges[:-1] // count, (edges[1:] - 1) // count
            spans[axis] = Spans(first, last, int((last - first).max()) + 1)
        else:
            spans[axis] = _regular_spans(windows, number, size)
    return spans


def _at_winners(
    pool: PoolSpec, x: jax.Array, payload: jax.Array, cells: Cells, none: int
) -> jax.Array:
    spans = _spans(pool, x.shape, cells)
    picked = primitives.at_winners(jnp, x, payload, spans, pool.kind == "max")
    for axis, along in spans.items():
        has_element = (along.first <= along.last).reshape(-1, *[1] * (x.ndim - axis - 1))
        picked = jnp.where(has_element, picked, none)
    return picked


def _reduce_window(windows: Window, x: jax.Array, start: Any, function: Any) -> jax.Array:
    taps, strides, dilation = (
        (1, *sizes, 1) for sizes in (windows.ksize, windows.strides, windows.dilation)
    )
    padding: Any = ((0, 0), *windows.padding, (0, 0))
    start = np.array(start, x.dtype)
    return jax.lax.reduce_window(x, start, function, taps, strides, padding, None, dilation)


def _extremes_with_nan(windows: Window, x: jax.Array, start: float, function: Any) -> jax.Array:
    if math.prod(windows.ksize) > MOST_SLICES:
        # The fault is in a fast path for the plain reducers, which this one does not take.
        beats = jax.lax.gt if function is jax.lax.max else jax.lax.lt
        return _reduce_window(
            windows, x, start, lambda a, b: jax.lax.select(beats(a, b) | (a != a), a, b)
        )
    padding: Any = ((0, 0), *windows.padding, (0, 0))
    padded = jnp.pad(x, padding, constant_values=start)
    by_axis = [
        [slice(tap * step, size - (taps - 1 - tap) * step, stride) for tap in range(taps)]
        for size, taps, stride, step in zip(
            padded.shape[1:-1], windows.ksize, windows.strides, windows.dilation, strict=True
        )
    ]
    return reduce(function, (_sliced(padded, tap) for tap in itertools.product(*by_axis)))


def _sliced(x: jax.Array, parts: Sequence[slice]) -> jax.Array:
    for axis, part in enumerate(parts, 1):  # `x[parts]` may be a gather
        x = jax.lax.slice_in_dim(x, part.start, part.stop, part.step, axis)
    return x


def _extremes(windows: Window, x: jax.Array, largest: bool) -> jax.Array:
    if jnp.issubdtype(x.dtype, jnp.integer):
        lowest, highest = jnp.iinfo(x.dtype).min, jnp.iinfo(x.dtype).max
    else:
        lowest, highest = (False, True) if x.dtype == bool else (-math.inf, math.inf)  # type: ignore[assignment]
    start, function = (lowest, jax.lax.max) if largest else (highest, jax.lax.min)
    plain = partial(_reduce_window, windows, start=start, function=function)
    if XLA_SKIPS_NAN and jnp.issubdtype(x.dtype, jnp.floating):
        with_nan = partial(_extremes_with_nan, windows, start=start, function=function)
        return jax.lax.platform_dependent(x, cpu=with_nan, default=plain)
    return plain(x)


def _sums(pool: PoolSpec, windows: Window, x: jax.Array) -> jax.Array:
    sums = _reduce_window(windows, x, 0, jax.lax.add)
    divisor = dict(pool.options).get("divisor", 1 if pool.kind == "sum" else "EXCLUDE_PADDING")
    if isinstance(divisor, int):
        return sums / divisor
    is_padded = np.any(windows.padding)
    if not is_padded or member("divisor", Divisor, divisor) is Divisor.INCLUDE_PADDING:
        return sums / math.prod(windows.ksize)
    ones = jnp.ones((1, *x.shape[1:-1], 1), x.dtype)
    return sums / jnp.maximum(_reduce_window(windows, ones, 0, jax.lax.add), 1)


def forward(pool: PoolSpec, x: jax.Array, cells: Cells) -> jax.Array:
    _check_options(pool)
    windows = pool.windows
    if pool.selects:
        if isinstance(windows, Window):
            return _extremes(windows, x, pool.kind == "max")
        return primitives.at_winners(jnp, x, x, _spans(pool, x.shape, cells))
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    if isinstance(windows, Window):
        return _sums(pool, windows, wide).astype(x.dtype)
    return primitives.averages(_xp, wide, _spans(pool, x.shape, cells)).astype(x.dtype)


def winners(pool: PoolSpec, x: jax.Array) -> jax.Array:
    _check_options(pool)
    positions = jnp.arange(math.prod(x.shape[1:-1])).reshape(1, *x.shape[1:-1], 1)
    return _at_winners(pool, x, jnp.broadcast_to(positions, x.shape), (), -1)


def tangent(pool: PoolSpec, x: jax.Array | None, cells: Cells, change: jax.Array) -> jax.Array:
    if x is None:
        return forward(pool, change, cells)
    _check_options(pool)
    return _at_winners(pool, x, change, cells, 0)
