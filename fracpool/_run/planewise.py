"""PyTorch's fractional max pooling: windows of one size, placed by a sample per plane and axis."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._containers.masks import Array
from .._model.geometry import Shape
from .._model.windows import ceil_div, round_up
from .._plan.plan import Plan
from ..kernels.indices.planewise import planewise_channels, planewise_rows
from ..kernels.reduce.contest import Contest
from ..kernels.reduce.elements import decoded, size_of
from ..kernels.reduce.operations import Extreme
from ..kernels.reduce.reducer import Reducer
from ..kernels.runtime.jit import Code
from ..kernels.target import CACHE_LINE, VECTOR_BYTES
from .prepared import Report, explaining, report
from .threads import launcher, workers_for

# The windows that networks use, and so worth a kernel each.
UNROLLED = ((2, 2), (3, 3))


def _rounded(values: Array, element: str) -> Array:
    """Round float32 values to a 16-bit `element`, which NumPy computes slowly or not at all."""
    if element == "float16":
        return values.astype(np.float16).astype(np.float32)
    if element == "bfloat16":
        bits = values.view(np.uint32)
        return ((bits + ((bits >> 16) & 1) + 0x7FFF) & 0xFFFF_0000).view(np.float32)
    return values


def _place_windows(starts: Array, samples: Array, last: int, element: str) -> None:
    """Fill (outputs, planes) with starts in [0, last], rounding each operation to `element`."""
    starts[-1] = last
    gaps = len(starts) - 1
    if not gaps:
        return
    with np.errstate(all="ignore"):
        room, count = _rounded(np.array([[last], [gaps]], samples.dtype), element)
        pace = _rounded(room / count, element)
        outputs = _rounded(np.arange(gaps, dtype=samples.dtype), element)[:, None]
        starts[:-1] = _rounded(_rounded(outputs + samples, element) * pace, element)
        starts[:-1] -= starts[0].copy()
    # The kernels trust the table, and rounding alone can push a window off the plane.
    np.clip(starts, 0, last, out=starts)


class Planes(NamedTuple):
    """A contiguous array as (images, *sizes, channels), and its windows. It is not empty."""

    element: str
    images: int
    sizes: Shape
    channels: int
    taps: Shape
    outputs: Shape


@functools.cache
def _code(element: str, position: str, with_indices: bool, square: int | None) -> Code:
    """`square` is None for several channels."""
    dtype, maximum = decoded(element), Extreme(True, -math.inf, keeps_nan=True)
    r = Reducer(maximum, element, dtype, element, VECTOR_BYTES // size_of(dtype), companion="int64")
    contest = Contest(r, position, gives_positions=with_indices)
    return planewise_channels(contest) if square is None else planewise_rows(contest, square)


def _starts(planes: Planes, samples: Array, position: str) -> Array:
    element, images, sizes, channels, taps, outputs = planes
    samples = _rounded(
        samples.reshape(-1, len(sizes)).T.astype(
            np.float64 if element == "float64" else np.float32
        ),
        element,
    )
    row = 3 - len(sizes)  # a 2-D plane has one output along D, which starts at 0
    table = np.zeros((row + sum(outputs), images * channels), position)
    for size, count, window, axis_samples in zip(sizes, outputs, taps, samples, strict=True):
        _place_windows(table[row : row + count], axis_samples, size - window, element)
        row += count
    return table


def planewise_max(planes: Planes, samples: Array, src: int, maxima: int, indices: int = 0) -> None:
    """Fill the maxima and, unless their handle is 0, their positions in their planes.

    `samples` has a number for each spatial axis of each plane.
    """
    element, images, sizes, channels, taps, outputs = planes
    position, lanes = (
        "int32" if math.prod(sizes) < 2**31 else "int64",
        VECTOR_BYTES // size_of(decoded(element)),
    )
    square = None if channels > 1 else taps[0] if taps in UNROLLED else 0
    code, unit = _code(element, position, bool(indices), square), (1,) * (3 - len(sizes))
    # Two words per row of the table, and room to load a vector from the last.
    scratch = round_up(16 * (sum(unit + outputs) + lanes), CACHE_LINE)
    per_output = (math.prod(taps) + 1) * size_of(element) + 8 * bool(indices)
    header = (
        images * ceil_div(channels, lanes),
        images * channels * math.prod(outputs) * per_output,
        scratch,
    )
    record = np.array(
        [0, *header, images, channels, *unit, *sizes, *unit, *outputs, *unit, *taps], np.int64
    )
    plan = Plan(record.ctypes.data, *header, record)
    if explaining():
        report(Report([code], plan.tasks, workers_for(plan.tasks, plan.work), scratch, []))
        return
    record[0], table = code.address, _starts(planes, samples, position)
    launcher(plan)(src, id(table), maxima, indices)
