"""The calls that are quicker a block at a time than as one launch.

Kernels share work among overlapping windows only along their last two axes, so a long third gets
a second pass. And they list every row, which for very many short ones costs more than pooling them.
Blocks of those are alike, and share a plan.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._containers.masks import Array
from .._model.geometry import Geometry
from .._model.operations import Max, Mean, Reduction, Sum
from .._model.windows import Regular
from ..kernels.reduce.elements import is_float
from ..kernels.switches import switches
from .prepared import CALL_BYTES, explaining, prepared, report
from .scarce import Pool
from .slabs import Slab, halved, memory_order, part_of

# If an element of a leading axis lies in so many windows, a second pass is the cheaper.
LEAST_OVERLAP = 8
# The inputs of a block, as far as its windows allow.
BLOCK_ELEMENTS = 1 << 21
# The most rows in a block, if they are no longer than the second.
BLOCK_ROWS, SHORT_ROW = 1 << 15, 64


def may_take_two_passes(geometry: Geometry) -> bool:
    """Whether these windows would on a large enough array."""
    regular = (w for w in geometry.windows if type(w) is Regular)
    return sum(w.taps // w.stride >= LEAST_OVERLAP for w in regular) >= 3


def _suits_two_passes(geometry: Geometry, r: Reduction) -> bool:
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


def _divisors(mean: Any, geometry: Geometry) -> Any:
    if mean.divisor or mean.includes_padding:
        return float(mean.divisor or geometry.window_size)
    return geometry.divisors()


def _pool_twice(x: Array, geometry: Geometry, r: Reduction, pool: Pool, result: Array) -> None:
    """The later axes first, so that the first of equal extremes still wins."""
    report("a leading axis has long windows, and is pooled in a second pass, a block at a time")
    # The sums of integers are exact, and a mean of their means would round twice.
    mean, pooled = r.operation, geometry.pooled_axes
    is_divided_last = type(mean) is Mean and not is_float(r.source)
    sums = r._replace(operation=Sum(), sink="float64", dtype=np.dtype(np.float64))
    first, second = _reductions(sums if is_divided_last else r)
    front = next(a for a in memory_order(x) if a in pooled and geometry.windows[a].longest > 1)  # type: ignore[union-attr]
    for box in halved(geometry, list(map(range, geometry.out_shape)), BLOCK_ELEMENTS):
        source, target, part = part_of(geometry, box)
        later = Geometry.of(
            part.shape, [None if a == front else w for a, w in enumerate(part.windows)]
        )
        rest = Geometry.of(
            later.out_shape, [w if a == front else None for a, w in enumerate(part.windows)]
        )
        out = None if is_divided_last else result[target]
        values = pool(pool(x[source], later, first), rest, second, out)
        if is_divided_last and not explaining():
            with np.errstate(all="ignore"):
                np.divide(values, _divisors(mean, part), out=result[target], casting="unsafe")


def _is_tall(geometry: Geometry, r: Reduction) -> bool:
    if math.prod(geometry.out_shape) <= 4 * BLOCK_ROWS or r.indices or r.missing.masked or r.least:
        return False
    *leading, last = geometry.pooled_axes
    rows = math.prod(geometry.out_shape[axis] for axis in leading)
    are_plain = all(type(w) is Regular and not w.counted_taps for w in geometry.windows if w)
    is_short = math.prod(geometry.shape[last:]) <= SHORT_ROW
    return are_plain and is_short and rows > 4 * BLOCK_ROWS and not r.operation.backward


class _Blocks(NamedTuple):
    slabs: list[Slab]
    nbytes: int


def _blocks(geometry: Geometry) -> _Blocks:
    most = 3 * BLOCK_ROWS * math.prod(geometry.shape[geometry.pooled_axes[-1] :])
    boxes = halved(geometry, list(map(range, geometry.out_shape)), most)
    slabs = [part_of(geometry, box) for box in boxes]
    return _Blocks(slabs, len(slabs) * CALL_BYTES)


def _pool_blocks(x: Array, geometry: Geometry, r: Reduction, pool: Pool, result: Array) -> None:
    report("there are very many short rows, which are pooled a block at a time")
    r = r._replace(is_block=True)
    for source, target, part in prepared(_blocks, geometry).slabs:
        pool(x[source], part, r, result[target])


# Fills a result, given the array, its geometry, the reduction and the way to pool a block.
Blockwise = Callable[[Array, Geometry, Reduction, Pool, Array], None]


def blockwise_way(geometry: Geometry, r: Reduction) -> Blockwise | None:
    if math.prod(geometry.shape) * switches.shrink <= BLOCK_ROWS or r.is_block:
        return None
    if _suits_two_passes(geometry, r):
        return _pool_twice
    return _pool_blocks if _is_tall(geometry, r) else None
