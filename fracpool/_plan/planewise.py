"""PyTorch's fractional max pooling, whose windows differ from plane to plane."""

import functools
import math

import numpy as np

from .._check.masks import Array
from .._model.geometry import Geometry, Shape
from .._model.operations import native
from .._model.regions import split, whole_of
from .._model.strides import data_address
from .._run.cache import cached
from .._run.launch import PlainLaunch
from ..kernels.cuts import cuts
from ..kernels.families.winners.planewise.maxima import planewise_channels, planewise_rows
from ..kernels.reduce.contest import Contest
from ..kernels.reduce.elements import lanes_of, size_of
from ..kernels.runtime.jit import Code
from ..kernels.target import CACHE_LINE
from ..kernels.vector import ceil_div, round_up

# The windows that networks use, and so worth a kernel each.
UNROLLED = ((2, 2), (3, 3))


@functools.cache
def _code(element: str, position: str, indices: bool, square: int | None) -> Code:
    """`square` is None for several channels."""
    contest = Contest.for_maxima(element, "int64", position)._replace(gives_positions=indices)
    return planewise_channels(contest) if square is None else planewise_rows(contest, square)


def _plan(element: str, shape: Shape, taps: Shape, outputs: Shape, indices: bool) -> PlainLaunch:
    """For a contiguous array of (images, *sizes, channels)."""
    (images, *sizes, channels), lanes = shape, lanes_of(element)
    position = "int32" if math.prod(sizes) < 2**31 else "int64"
    square = None if channels > 1 else taps[0] if taps in UNROLLED else 0
    # Two words for each window of each axis, or a vector of words for those along W.
    scratch = 8 * ((lanes + 2) * outputs[-1] if channels > 1 else 2 * (sum(outputs) + lanes))
    work = images * channels * math.prod(outputs) * (math.prod(taps) + 2) * size_of(element)
    words = [images * ceil_div(channels, lanes), work, round_up(scratch, CACHE_LINE)]
    words += images, channels, len(sizes), *(1, 1, 1) * (3 - len(sizes))
    for axis in zip(sizes, outputs, taps, strict=True):
        words += axis
    return PlainLaunch(_code(element, position, indices, square), words)


def pool_planewise(
    x: Array, element: str, taps: Shape, samples: Array, order: Shape, *results: Array,
    for_tensors: bool = False,
) -> None:  # fmt: skip
    """Fill the maxima and any indices, which are dense in `order` and not empty.

    The axes are (N, C, *sizes). `samples` holds a float64 for each size of each plane.
    """
    is_last, groups = order[1] != 1, [whole_of(x.shape[:2])]
    if not (x.transpose(order).flags.c_contiguous and x.dtype.isnative):  # copy a part at a time
        planes, batch = cuts.region_elements // x[0, 0].size, Geometry.of(x.shape[:2], [None] * 2)
        groups = [region.outputs for region in split(batch, (0, 1)[: 2 - is_last], planes)]
    for group in groups:
        part = x[group]
        source = np.ascontiguousarray(part.transpose(order), native(x.dtype))
        shape = source.shape if is_last else (len(part) * part.shape[1], *part.shape[2:], 1)
        launch = cached(_plan, element, shape, taps, results[0].shape[2:], len(results) == 2)
        arrays = source, np.ascontiguousarray(samples[group]), *(r[group] for r in results)
        src, src2, dst, dst2, *_ = *map(id, arrays), 0
        # By its address, a source counts as a tensor, and follows its framework's threads.
        launch.run((), -data_address(src) if for_tensors else src, src2, dst, dst2)
