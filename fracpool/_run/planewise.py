"""PyTorch's fractional max pooling: windows of one size, placed by a sample per plane and axis."""

import functools
import math

import numpy as np

from .._check.arrays import Array, allocate
from .._check.geometry import CACHED_GEOMETRIES, Shape
from .._check.windows import ceil_div, round_up
from .._plan.plan import Plan, Tables
from ..kernels.contest import Contest
from ..kernels.elements import decoded, size_of
from ..kernels.planewise import Planewise, across_channels, along_rows
from ..kernels.reducer import Reducer
from ..kernels.target import CACHE_LINE, VECTOR_BYTES
from .threads import NOTHING, execute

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


@functools.cache
def _contest(element: str, position: str, with_indices: bool) -> Contest:
    total = decoded(element)
    lanes = VECTOR_BYTES // size_of(total)
    r = Reducer("max", -math.inf, element, total, element, lanes, companion="int64", nan_wins=True)
    return Contest(r, position, gives_positions=with_indices)


@functools.lru_cache(maxsize=CACHED_GEOMETRIES)
def _plan(
    c: Contest, images: int, channels: int, sizes: Shape, outputs: Shape, taps: Shape
) -> Plan:
    if channels == 1:
        kernel = along_rows(c, taps[0] if taps in UNROLLED else 0)
    else:
        kernel = across_channels(c)
    unit = (1,) * (3 - len(sizes))
    # Two words per row of the table, and room to load a vector from the last.
    scratch = round_up(16 * (sum(unit + outputs) + c.r.lanes), CACHE_LINE)
    fields = images, channels, *unit, *sizes, *unit, *outputs, *unit, *taps, scratch
    tables, tasks = Tables(), images * ceil_div(channels, c.r.lanes)
    per_output = (math.prod(taps) + 1) * size_of(c.r.source) + 8 * c.gives_positions
    work = images * channels * math.prod(outputs) * per_output
    return Plan(tables.add(Planewise(kernel, *fields)), tasks, work, scratch, tables)


def planewise_max(
    x: Array, element: str, taps: Shape, outputs: Shape, samples: Array, with_indices: bool
) -> tuple[Array, Array]:
    """The maxima and, if asked for, their positions in their planes.

    `x` is (images, *spatial, channels), plain and not empty, and holds the bits of
    `element`s. `samples` is (images * channels, spatial axes), and holds numbers.
    """
    images, sizes, channels = x.shape[0], x.shape[1:-1], x.shape[-1]
    position = "int32" if math.prod(sizes) < 2**31 else "int64"
    samples = _rounded(
        samples.T.astype(np.float64 if element == "float64" else np.float32), element
    )
    row = 3 - len(sizes)  # a 2-D plane has one output along D, which starts at 0
    table = np.zeros((row + sum(outputs), images * channels), position)
    for size, count, window, axis_samples in zip(sizes, outputs, taps, samples, strict=True):
        _place_windows(table[row : row + count], axis_samples, size - window, element)
        row += count

    maxima = allocate((images, *outputs, channels), x.dtype)
    indices = allocate(maxima.shape, np.int64) if with_indices else NOTHING
    plan = _plan(_contest(element, position, with_indices), images, channels, sizes, outputs, taps)
    execute(plan, x, table, maxima, indices)
    return maxima, indices
