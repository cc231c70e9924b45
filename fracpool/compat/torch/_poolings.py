"""A `Layer` as the core's windows and operation, for arrays and tensors alike.

`element` names what an array holds. It is the array's dtype, except for a bfloat16
tensor, which stands as float16, NumPy having no such dtype.
"""

import functools
import math
from typing import Any

import numpy as np

from ..._check.layout import Layout
from ..._check.options import Divisor, PoolingConvention
from ..._check.reduction import maximum, mean, mean_gradient, total
from ..._check.sequences import Gaps, cell_geometry, draw, even_gaps, pack
from ..._check.values import remembered
from ..._check.windows import RegularRule, adaptive_geometry
from ..._containers.masks import Array
from ..._model.geometry import Boundaries, Geometry, Shape
from ..._model.operations import Reduction
from ..._model.windows import Regular
from ..._plan.template import Resizing
from ..._run.planewise import Planes
from ..._run.pooling import Pooling, Rule
from ..._run.slabs import SLAB_ELEMENTS
from ._layers import KEEP, Layer, check_rank, output_shape, samples_shape


def letters(rank: int, ndim: int) -> str:
    return ("NC" + "DHW"[-rank:])[-ndim:]


def divisor_of(layer: Layer) -> int:
    """Its `divisor_override`, or 0."""
    return layer.numbers[-1] if layer.kind == "avg" else 0


def _reduction(layer: Layer, dtype: np.dtype[Any], element: str, backward: bool) -> Reduction:
    divisor = abs(divisor_of(layer)) or Divisor.EXCLUDE_PADDING
    if layer.kind.endswith("max"):
        r = maximum(dtype)
    elif backward:
        r = mean_gradient(dtype, divisor)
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
    floor = PoolingConvention.VALID
    return RegularRule(
        shape,
        taps,
        strides,
        pads,
        steps,
        floor,
        ceil_mode,
        layout,
        counts_padding=bool(counts_padding),
    )


@remembered
def pooling_of(
    shape: Shape, layer: Layer, dtype: np.dtype[Any], element: str, backward: bool = False
) -> Pooling:
    """The call of a gradient gives the input's shape."""
    check_rank(layer.rank, shape)
    output_shape(layer, (2**62,) * len(shape), element)  # what is wrong at any size
    forward = _forward_rule(layer, shape)

    def rule(shape: Shape, input_shape: Shape | None) -> Geometry:
        shape = input_shape or shape
        if 0 in shape or layer.rank == 3:  # PyTorch refuses more of these than the core does
            output_shape(layer, shape, element)
        try:
            return forward(shape, None)
        except ValueError:
            output_shape(layer, shape, element)  # in PyTorch's terms, if it can
            raise

    resizing = Resizing(forward) if isinstance(forward, RegularRule) else None
    if layer.kind.startswith("adaptive"):
        spatial = tuple(range(len(shape) - layer.rank, len(shape)))
        resizing = Resizing(None, lambda shape, inputs: (inputs or shape) + layer.numbers, spatial)
    return Pooling(rule, _reduction(layer, dtype, element, backward), resizing)


def _gaps(layer: Layer, shape: Shape) -> Gaps:
    return even_gaps(shape[-layer.rank :], layer.group(0))


def boundaries_of(layer: Layer, shape: Shape, seeds: list[int]) -> Boundaries:
    """The cells that `seeds` give to an input of `shape`."""
    pair, pseudo_random = (seeds[0] % 2**64, seeds[1] % 2**64), bool(layer.numbers[layer.rank])
    return pack(draw(shape[-layer.rank :], _gaps(layer, shape), pseudo_random, pair))


def integer_divisors(layer: Layer, pooling: Pooling, shape: Shape) -> Array:
    """What the sums of int64 are divided by."""
    counts = [w.divisors() for w in pooling.rule(shape, None).windows if w]
    return np.array(divisor_of(layer) or functools.reduce(np.multiply.outer, counts), np.int64)


def planes_of(layer: Layer, shape: Shape, element: str, channels_last: bool) -> Planes:
    """A contiguous input of fractional max pooling, as its kernels see it."""
    channels, sizes = shape[1] if channels_last else 1, shape[-layer.rank :]
    images = math.prod(shape[: -layer.rank]) // channels
    return Planes(element, images, sizes, channels, layer.group(1), layer.group(0))


def checked_samples(layer: Layer, shape: Shape, samples: Array) -> Array:
    """As (images, channels, spatial axes), with those axes in the array's order."""
    needed = samples_shape(layer.rank, shape)
    if samples.shape[1:] != needed[1:] or len(samples) < needed[0]:
        raise ValueError(f"_random_samples must have shape {needed}, got {samples.shape}")
    samples = samples[: needed[0]]
    if not (samples.min() >= 0 and samples.max() <= 1):
        raise ValueError(
            f"_random_samples must lie between 0 and 1, got {samples.min()} to {samples.max()}"
        )
    return samples[..., ::-1] if layer.rank == 2 else samples  # (W, H), but (D, H, W)


def plane_groups(shape: Shape, channels_last: bool, is_dense: bool) -> list[tuple[slice, slice]]:
    """Parts of a batch that have contiguous results. Those of a view are copied one at a time."""
    (images, channels), plane, every = shape[:2], math.prod(shape[2:]), slice(None)
    planes = images * channels if is_dense else max(SLAB_ELEMENTS // plane, 1)
    if planes >= channels or channels_last:
        step = max(planes // channels, 1)
        return [(slice(lo, lo + step), every) for lo in range(0, images, step)]
    firsts = range(0, channels, planes)
    return [(slice(n, n + 1), slice(lo, lo + planes)) for n in range(images) for lo in firsts]


def unpooling_error(sizes: Shape, lowest: int, highest: int) -> ValueError:
    return ValueError(
        f"indices must lie between 0 and {math.prod(sizes) - 1} for an output of size {sizes}, "
        f"got {lowest} to {highest}; output_size may be needed"
    )
