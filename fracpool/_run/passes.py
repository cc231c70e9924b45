"""Pool long windows over three or more axes in two passes.

Kernels share work among overlapping windows only along their last two axes.
"""

import numpy as np

from .._containers.masks import Array
from .._model.geometry import Geometry
from .._model.operations import Max, Mean, Reduction, Sum
from .._model.windows import Regular
from ..kernels.reduce.elements import is_float
from .prepared import report
from .scarce import Pool
from .slabs import halved, memory_order, part_of

# If an element of a leading axis lies in so many windows, a second pass is the cheaper.
LEAST_OVERLAP = 8
# The inputs of a block, as far as its windows allow.
BLOCK_ELEMENTS = 1 << 21


def suits_two_passes(geometry: Geometry, r: Reduction) -> bool:
    windows = [w for w in geometry.windows if type(w) is Regular and w.taps > 1 and w.outputs > 1]
    if len(windows) < 3 or r.indices or r.least or r.missing.masked:
        return False
    overlaps = sorted(min(w.taps // w.stride, w.outputs) for w in windows)
    is_sum = type(r.operation) is Sum or (type(r.operation) is Mean and is_float(r.sink))
    splits = isinstance(r.operation, Max) or (is_sum and not any(r.missing))
    is_plain = not any(w.counted_taps for w in windows) and all(w.shortest for w in windows)
    return splits and is_plain and overlaps[-3] >= LEAST_OVERLAP


def _reductions(r: Reduction) -> tuple[Reduction, Reduction]:
    if isinstance(r.operation, Max):
        return r, r._replace(swapped=False)
    carried = np.dtype(np.float64 if is_float(r.sink) else np.int64)
    is_divided_once = isinstance(r.operation, Mean) and r.operation.divisor
    first = r._replace(operation=Sum()) if is_divided_once else r
    return (
        first._replace(sink=carried.name, dtype=carried),
        r._replace(source=carried.name, swapped=False, is_bounded=True),
    )


def pool_twice(x: Array, geometry: Geometry, r: Reduction, pool: Pool, result: Array) -> None:
    """The later axes first, so that the first of equal extremes still wins."""
    report("a leading axis has long windows, and is pooled in a second pass, a block at a time")
    (first, second), pooled = _reductions(r), geometry.pooled_axes
    front = next(a for a in memory_order(x) if a in pooled and geometry.windows[a].longest > 1)  # type: ignore[union-attr]
    for box in halved(geometry, list(map(range, geometry.out_shape)), BLOCK_ELEMENTS):
        source, target, part = part_of(geometry, box)
        later = Geometry.of(
            part.shape, [None if a == front else w for a, w in enumerate(part.windows)]
        )
        rest = Geometry.of(
            later.out_shape, [w if a == front else None for a, w in enumerate(part.windows)]
        )
        pool(pool(x[source], later, first), rest, second, result[target])
