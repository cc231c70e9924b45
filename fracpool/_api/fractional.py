"""Fractional pooling, with TensorFlow's cells."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy import ndarray

from .._check.arrays import as_array, as_gradient, as_input
from .._check.layout import hashable_axis
from .._check.reduction import maximum, plain_mean
from .._check.sequences import draw, even_gaps, seeds_of
from .._check.values import flag, integers, shape_of
from .._containers.lazy import pool_any
from .._containers.xarray import is_named, pool_by_name
from .._types import with_sequences
from .cells import cell_pool, forward_cells

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import ArrayLike, DTypeLike

    from .._types import (
        Array,
        ByName,
        Indices,
        Ratios,
        Sizes,
    )


@with_sequences
def fractional_avg_pool(
    x: Any,
    pooling_ratio: Ratios | ByName | None = None,
    *,
    pseudo_random: bool = False,
    overlapping: bool = False,
    deterministic: bool = False,
    seed: int = 0,
    seed2: int = 0,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
    dtype: DTypeLike | None = None,
) -> Any:
    """Average over a random grid of cells whose sizes differ by at most one.

    Exactly one of `pooling_ratio`, `output_size` and `sequences` is given.

    Parameters
    ----------
    x, data_format, axis, skip_nan, nodata, min_count, out
        As in `max_pool`.
    pooling_ratio : float or sequence of float, optional
        Input size over output size, at least 1: one number, one per spatial axis, or
        one per axis of `x` with 1 on N and C.
    pseudo_random : bool, optional
        Spread the larger cells evenly from a random phase, instead of shuffling them.
    overlapping : bool, optional
        Each cell also takes the first element of the next.
    deterministic : bool, optional
        Fix the cells even if both seeds are 0. Otherwise those draw afresh on every call.
    seed, seed2 : int, optional
        If either is not 0, the cells are TensorFlow's for this pair.
    output_size : int or sequence of int, optional
        The number of cells: one number, or one per spatial axis.
    sequences : sequence of array_like, optional
        The cells' boundaries on each spatial axis, rising strictly within [0, size].
    dtype : dtype, optional
        As in `avg_pool`.

    Returns
    -------
    output : ndarray
        By default in the dtype of a float `x`, and otherwise float64.
    *sequences : ndarray of int64
        The boundaries on each spatial axis, for the backward pass.

    Examples
    --------
    >>> fp.fractional_avg_pool([20, 5, 16, 3, 7], sequences=[[0, 2, 4]], overlapping=True)
    (array([13.66666667,  8.66666667]), array([0, 2, 4]))
    """
    if type(x) is not ndarray:
        if is_named(locals()):
            return pool_by_name(fractional_avg_pool, locals(), fractional_avg_pool, "mean")
        x = as_input(x)
    choice = pooling_ratio, output_size, sequences, pseudo_random, deterministic, seed, seed2
    options = plain_mean, x.dtype, dtype, skip_nan, nodata, min_count
    pool, rule = cell_pool(x.shape, "x", data_format, hashable_axis(axis), overlapping, *options)
    arrays, edges, gaps = forward_cells(rule.layout, x.shape, *choice)
    return pool_any(pool, x, out, gaps, edges), *arrays


@with_sequences
def fractional_max_pool(
    x: Any,
    pooling_ratio: Ratios | ByName | None = None,
    *,
    pseudo_random: bool = False,
    overlapping: bool = False,
    deterministic: bool = False,
    seed: int = 0,
    seed2: int = 0,
    output_size: Sizes | ByName | None = None,
    sequences: Sequence[Sizes] | ByName | None = None,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
    min_count: int = 1,
) -> Any:
    """Take the largest value in each cell, with the other arguments of `fractional_avg_pool`.

    Returns
    -------
    output : ndarray
        In the dtype of `x`.
    *sequences : ndarray of int64
        The boundaries on each spatial axis, for the backward pass.

    Examples
    --------
    >>> fp.fractional_max_pool(np.arange(10), 1.44, seed=1, seed2=2)
    (array([0, 2, 3, 5, 7, 9]), array([ 0,  1,  3,  4,  6,  8, 10]))
    """
    if type(x) is not ndarray:
        if is_named(locals()):
            return pool_by_name(fractional_max_pool, locals(), fractional_avg_pool, "maximum")
        x = as_input(x)
    choice = pooling_ratio, output_size, sequences, pseudo_random, deterministic, seed, seed2
    options = maximum, x.dtype, skip_nan, nodata, min_count
    pool, rule = cell_pool(x.shape, "x", data_format, hashable_axis(axis), overlapping, *options)
    arrays, edges, gaps = forward_cells(rule.layout, x.shape, *choice)
    return pool_any(pool, x, out, gaps, edges), *arrays


def fractional_avg_pool_grad(
    input_shape: Sizes,
    grad: ArrayLike,
    *sequences: Sizes,
    overlapping: bool = False,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    present: ArrayLike | None = None,
) -> Array:
    """Share each cell's gradient among its elements.

    Parameters
    ----------
    input_shape : sequence of int
        The shape of the forward pass's input.
    grad : array_like
        The gradient of its output.
    *sequences : array_like of int
        The boundaries that it returned.
    overlapping : bool, optional
        As it was given.
    data_format, axis
        As in `max_pool`.
    out : ndarray, optional
        Filled and returned.
    present : array_like of bool, optional
        In the input's shape: the elements that the forward pass did not leave out.
        The others get no gradient.

    Returns
    -------
    ndarray
        In the dtype of a float `grad`, and otherwise float64.

    Examples
    --------
    >>> fp.fractional_avg_pool_grad((5,), [12.0, 30.0], [0, 2, 5], overlapping=True)
    array([ 4.,  4., 14., 10., 10.])
    """
    shape, array = shape_of("input_shape", input_shape), as_gradient(grad)
    cells = data_format, hashable_axis(axis), overlapping
    pool, rule = cell_pool(shape, "input_shape", *cells, plain_mean, array.dtype)
    edges, gaps = rule.given(shape, sequences)
    return pool.spread(shape, array, out, gaps, edges, present)


def fractional_max_pool_grad(
    x: ArrayLike,
    grad: ArrayLike,
    *sequences: Sizes,
    overlapping: bool = False,
    data_format: str | None = None,
    out: Array | None = None,
    axis: Sizes | None = None,
    skip_nan: bool = False,
    nodata: float | None = None,
) -> Array:
    """Send each cell's gradient to the element that won it.

    Parameters
    ----------
    x : array_like
        The input of the forward pass.
    grad : array_like
        The gradient of its output.
    *sequences : array_like of int
        The boundaries that it returned.
    overlapping : bool, optional
        As it was given.
    data_format, axis
        As in `max_pool`.
    out : ndarray, optional
        Filled and returned.
    skip_nan, nodata
        As the forward pass had them. These elements, like masked ones, get no gradient.

    Returns
    -------
    ndarray
        In the shape of `x`, and the dtype that `numpy.sum` would give for `grad`.

    Examples
    --------
    >>> fp.fractional_max_pool_grad([20, 5, 16, 3, 7], [1.0, 2.0], [0, 2, 5])
    array([1., 0., 2., 0., 0.])
    """
    array = as_array("x", x)
    cells = data_format, hashable_axis(axis), overlapping
    pool, rule = cell_pool(array.shape, "x", *cells, maximum, array.dtype, skip_nan, nodata)
    edges, gaps = rule.given(array.shape, sequences)
    return pool.backward(array, as_gradient(grad), out, gaps, edges)


def pooling_sequences(
    input_size: Sizes,
    output_size: Sizes,
    *,
    pseudo_random: bool = False,
    seed: int = 0,
    seed2: int = 0,
) -> tuple[Indices, ...]:
    """Draw the boundaries of fractional pooling, without pooling.

    Parameters
    ----------
    input_size, output_size : int or sequence of int
        The spatial sizes before and after.
    pseudo_random, seed, seed2
        As in `fractional_avg_pool`.

    Returns
    -------
    tuple of ndarray
        One int64 array per axis, from 0 to its input size.

    Examples
    --------
    >>> fp.pooling_sequences((10, 13), (6, 7), seed=1, seed2=2)
    (array([ 0,  1,  3,  4,  6,  8, 10]), array([ 0,  1,  3,  5,  7,  9, 11, 13]))
    """
    sizes, outputs = shape_of("input_size", input_size), integers("output_size", output_size)
    outputs = (outputs,) * len(sizes) if isinstance(outputs, int) else outputs
    if len(outputs) != len(sizes):
        raise ValueError(f"output_size {outputs} must have an entry for each of input_size {sizes}")
    seeds = seeds_of(seed, seed2, deterministic=False)
    return tuple(
        draw(sizes, even_gaps(sizes, outputs), flag("pseudo_random", pseudo_random), seeds)
    )
