"""A `Layer` as a `Pool`, for arrays and tensors alike.

`element` names what an array holds. It is the array's dtype, except for a bfloat16
tensor, which stands as float16, NumPy having no such dtype.
"""

import functools
import math
from typing import Any

import numpy as np

from ..._check.layout import Layout
from ..._check.masks import Array
from ..._check.options import Divisor
from ..._check.reduction import maximum, mean, total
from ..._check.sequences import Gaps, cell_geometry, draw, even_gaps, pack
from ..._check.values import remembered
from ..._check.windows import RegularRule, Window, adaptive_geometry
from ..._model.geometry import CellEdges, Geometry, Shape
from ..._model.operations import Reduction
from ..._model.windows import Regular
from ..._plan.planewise import pool_planewise
from ..._plan.pool import Pool, Rule
from ._layers import KEEP, Layer, check_rank, output_shape, samples_shape


def memory_order(ndim: int, channels_last: bool) -> Shape:
    return (0, *range(2, ndim), 1) if channels_last else tuple(range(ndim))


def letters(rank: int, ndim: int) -> str:
    return ("NC" + "DHW"[-rank:])[-ndim:]


def divisor_of(layer: Layer) -> int:
    """Its `divisor_override`, or 0."""
    return layer.numbers[-1] if layer.kind == "avg" else 0


def _reduction(layer: Layer, dtype: np.dtype[Any], element: str) -> Reduction:
    divisor = abs(divisor_of(layer)) or Divisor.EXCLUDE_PADDING
    if layer.kind.endswith("max"):
        r = maximum(dtype)
    else:  # PyTorch truncates the mean of integers
        r = total(dtype) if element == "int64" else mean(dtype, divisor)
    # It also lets their sums wrap.
    return r._replace(source=element, sink=element, is_bounded=True)


def _forward_rule(layer: Layer, shape: Shape) -> Rule:
    rank, layout = layer.rank, Layout(letters(layer.rank, len(shape)))

    def adaptive(shape: Shape, _: None) -> Geometry:
        sizes = [
            shape[axis] if n == KEEP else n
            for axis, n in zip(layout.spatial, layer.numbers, strict=True)
        ]
        if 0 in sizes:
            return Geometry.of(
                shape, [None] * (len(shape) - rank) + [*map(Regular, shape[-rank:], sizes)]
            )
        return adaptive_geometry(shape, (*shape[:-rank], *sizes), layout.spatial)

    def cells(shape: Shape, _: None) -> Geometry:
        return cell_geometry(shape, layout.spatial, bool(layer.numbers[-1]), _gaps(layer, shape))

    if layer.kind.startswith("adaptive"):
        return adaptive
    if layer.kind in ("fractional_avg", "cell_max"):
        return cells
    ceil_mode, counts_padding = (*layer.numbers[4 * rank :], 0)[:2]
    taps, strides, pads, steps = map(layer.group, range(4))
    window = Window(taps, strides, pads, steps, ceil_mode=ceil_mode, data_format=layout)
    return RegularRule(shape, window, counts_padding=bool(counts_padding))


@remembered
def pool_of(shape: Shape, layer: Layer, dtype: np.dtype[Any], element: str) -> Pool:
    check_rank(layer.rank, shape)
    output_shape(layer, (2**62,) * len(shape), element)  # what is wrong at any size
    forward = _forward_rule(layer, shape)

    def rule(shape: Shape, _: None) -> Geometry:
        if 0 in shape or layer.rank == 3:  # PyTorch refuses more of these than the core does
            output_shape(layer, shape, element)
        try:
            return forward(shape, None)
        except ValueError:
            output_shape(layer, shape, element)  # in PyTorch's terms, if it can
            raise

    return Pool(rule, _reduction(layer, dtype, element))


def _gaps(layer: Layer, shape: Shape) -> Gaps:
    return even_gaps(shape[-layer.rank :], layer.group(0))


def edges_of(layer: Layer, shape: Shape, seeds: list[int]) -> CellEdges:
    """The cells that `seeds` give to an input of `shape`."""
    pair, pseudo_random = (seeds[0] % 2**64, seeds[1] % 2**64), bool(layer.numbers[layer.rank])
    return pack(draw(shape[-layer.rank :], _gaps(layer, shape), pseudo_random, pair))


def integer_divisors(layer: Layer, pool: Pool, shape: Shape) -> Array:
    """What the sums of int64 are divided by."""
    counts = [w.divisors() for w in pool.rule(shape, None).windows if w]
    return np.array(divisor_of(layer) or functools.reduce(np.multiply.outer, counts), np.int64)


def fractional_max(
    layer: Layer, x: Array, element: str, samples: Array, channels_last: bool, *results: Array,
    for_tensors: bool = False,
) -> None:  # fmt: skip
    """Fill the maxima and any indices, which are dense and not empty."""
    needed = samples_shape(layer.rank, x.shape)
    if samples.shape[1:] != needed[1:] or len(samples) < needed[0]:
        raise ValueError(f"_random_samples must have shape {needed}, got {samples.shape}")
    samples = samples[: needed[0]]
    if not (samples.min() >= 0 and samples.max() <= 1):
        raise ValueError(
            f"_random_samples must lie between 0 and 1, got {samples.min()} to {samples.max()}"
        )
    samples = samples[..., ::-1] if layer.rank == 2 else samples  # (W, H), but (D, H, W)
    batch, *targets = (a if a.ndim == layer.rank + 2 else a[None] for a in (x, *results))
    order = memory_order(batch.ndim, channels_last)
    pool_planewise(
        batch, element, layer.group(1), samples, order, *targets, for_tensors=for_tensors
    )


def unpooling_error(sizes: Shape, lowest: int, highest: int) -> ValueError:
    return ValueError(
        f"indices must lie between 0 and {math.prod(sizes) - 1} for an output of size {sizes}, "
        f"got {lowest} to {highest}; output_size may be needed"
    )
