"""The fractional pooling ops of ``tf.raw_ops``."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._api.cells import CellRule, cell_pool, forward_cells
from ..._api.fractional import (
    fractional_avg_pool,
    fractional_avg_pool_grad,
    fractional_max_pool,
    fractional_max_pool_grad,
)
from ..._check.reduction import total
from ..._check.sequences import Gaps
from ..._check.values import flag, integer, is_sequence, shown
from ..._model.geometry import CellEdges, Shape
from ..._model.operations import native
from ..._types import Array, Indices, Ratios, Sizes
from ._arguments import listed
from ._tensors import check_dtype, companion, narrowed, tensor

_DTYPES = ("float32", "float64", "int32", "int64")


def _images(name: str, value: Any) -> Array:
    x = tensor(name, value, 4)
    check_dtype(name, x.dtype, _DTYPES)
    return x


def _check_forward(x: Array, pooling_ratio: Any, deterministic: Any, seed: Any, seed2: Any) -> None:
    if not is_sequence(pooling_ratio):
        raise TypeError(f"pooling_ratio must be a list [1, rh, rw, 1], got {shown(pooling_ratio)}")
    if len(pooling_ratio) != 4:
        raise ValueError(f"pooling_ratio must be [1, rh, rw, 1], got {shown(pooling_ratio)}")
    if not x.size:
        raise ValueError(f"value must be at least 1 long on every axis, got shape {x.shape}")
    seeds = integer("seed", seed, None, None), integer("seed2", seed2, None, None)
    if not flag("deterministic", deterministic) and any(seeds):
        raise ValueError(f"seed {seed} and seed2 {seed2} must be 0 unless deterministic is True")


def _cell_sizes(rule: CellRule, shape: Shape, edges: CellEdges, gaps: Gaps) -> Array:
    """For integers, whose rounding is not the native one."""
    return rule(shape, gaps).with_edges(edges).divisors()


def FractionalAvgPool(
    value: ArrayLike,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    deterministic: bool = False,
    seed: int = 0,
    seed2: int = 0,
    name: str | None = None,
) -> tuple[Array, Indices, Indices]:
    """Average over random cells, and give their boundaries. Integers round toward zero.

    Examples
    --------
    >>> fp.compat.tf.raw_ops.FractionalAvgPool([[[[-1], [-2]]]], [1, 1, 2, 1])
    (array([[[[-1]]]], dtype=int32), array([0, 1]), array([0, 2]))
    """
    x = _images("value", value)
    _check_forward(x, pooling_ratio, deterministic, seed, seed2)
    if x.dtype.kind == "f":
        output, *sequences = fractional_avg_pool(
            x,
            pooling_ratio,
            pseudo_random=pseudo_random,
            overlapping=overlapping,
            deterministic=deterministic,
            seed=seed,
            seed2=seed2,
        )
        return output, sequences[0], sequences[1]
    choice = pooling_ratio, None, None, pseudo_random, deterministic, seed, seed2
    core, rule = cell_pool(x.shape, "value", "NHWC", None, overlapping, total, x.dtype)
    (rows, columns), edges, gaps = forward_cells(rule.layout, x.shape, *choice)
    sums, sizes = core.forward(x, None, gaps, edges), _cell_sizes(rule, x.shape, edges, gaps)
    return ((sums - np.fmod(sums, sizes)) // sizes).astype(native(x.dtype)), rows, columns


def FractionalMaxPool(
    value: ArrayLike,
    pooling_ratio: Ratios,
    pseudo_random: bool = False,
    overlapping: bool = False,
    deterministic: bool = False,
    seed: int = 0,
    seed2: int = 0,
    name: str | None = None,
) -> tuple[Array, Indices, Indices]:
    """Take the largest value in each random cell, and give the cells' boundaries.

    Examples
    --------
    >>> x, ops = np.zeros((1, 10, 13, 1)), fp.compat.tf.raw_ops
    >>> ops.FractionalMaxPool(x, [1, 1.44, 1.73, 1], deterministic=True, seed=1, seed2=2)[1]
    array([ 0,  1,  3,  4,  6,  8, 10])
    """
    x = _images("value", value)
    _check_forward(x, pooling_ratio, deterministic, seed, seed2)
    output, *sequences = fractional_max_pool(
        x,
        pooling_ratio,
        pseudo_random=pseudo_random,
        overlapping=overlapping,
        deterministic=deterministic,
        seed=seed,
        seed2=seed2,
    )
    return output, sequences[0], sequences[1]


def _pooled_shape(shape: Shape, rows: Array, columns: Array) -> Shape:
    return shape[0], len(rows) - 1, len(columns) - 1, shape[3]


def FractionalAvgPoolGrad(
    orig_input_tensor_shape: Sizes,
    out_backprop: ArrayLike,
    row_pooling_sequence: Sizes,
    col_pooling_sequence: Sizes,
    overlapping: bool = False,
    name: str | None = None,
) -> Array:
    """Share each cell's gradient among its elements. Integers round toward zero.

    Examples
    --------
    >>> fp.compat.tf.raw_ops.FractionalAvgPoolGrad([1, 1, 2, 1], [[[[5]]]], [0, 1], [0, 2]).ravel()
    array([2, 2], dtype=int32)
    """
    shape = listed("orig_input_tensor_shape", orig_input_tensor_shape, 4, 0)
    grad = _images("out_backprop", out_backprop)
    rows = tensor("row_pooling_sequence", row_pooling_sequence, 1)
    columns = tensor("col_pooling_sequence", col_pooling_sequence, 1)
    companion("out_backprop", grad, _pooled_shape(shape, rows, columns), grad.dtype)
    if grad.dtype.kind == "f":
        return fractional_avg_pool_grad(shape, grad, rows, columns, overlapping=overlapping)
    # Divide first: the kernels multiply by a reciprocal, and 49 * (1 / 49) would round to 0.
    core, rule = cell_pool(shape, "grad", "NHWC", None, overlapping, total, np.dtype(float))
    edges, gaps = rule.given(shape, (rows, columns))
    spread = core.spread(shape, grad / _cell_sizes(rule, shape, edges, gaps), None, gaps, edges)
    return narrowed("out_backprop", spread, grad.dtype)


def FractionalMaxPoolGrad(
    orig_input: ArrayLike,
    orig_output: ArrayLike,
    out_backprop: ArrayLike,
    row_pooling_sequence: Sizes,
    col_pooling_sequence: Sizes,
    overlapping: bool = False,
    name: str | None = None,
) -> Array:
    """Send each cell's gradient to its first maximum.

    Examples
    --------
    >>> x = np.array([3.0, 4.0]).reshape(1, 1, 2, 1)
    >>> ops = fp.compat.tf.raw_ops
    >>> ops.FractionalMaxPoolGrad(x, [[[[4.0]]]], [[[[9.0]]]], [0, 1], [0, 2]).ravel()
    array([0., 9.])
    """
    x = _images("orig_input", orig_input)
    rows = tensor("row_pooling_sequence", row_pooling_sequence, 1)
    columns = tensor("col_pooling_sequence", col_pooling_sequence, 1)
    shape = _pooled_shape(x.shape, rows, columns)
    companion("orig_output", orig_output, shape, x.dtype)
    grad = companion("out_backprop", out_backprop, shape, x.dtype)
    sent = fractional_max_pool_grad(x, grad, rows, columns, overlapping=overlapping)
    return narrowed("out_backprop", sent, x.dtype)
