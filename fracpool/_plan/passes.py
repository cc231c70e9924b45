"""The calls that are quicker a region at a time than as one launch.

Kernels share work among overlapping windows only along their last two axes, so a long third gets
a second pass. And they list every row, which for very many short ones costs more than pooling them.
Regions of those are alike, and share a program. Huge dilated windows are pooled a phase at a time,
and the padded rims of a median apart from the sorting network that takes the rest.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from .._model.geometry import Geometry, Shape
from .._model.operations import Max, Mean, Reduction, Sum
from .._model.regions import Region, region_of, split
from .._model.strides import Strided, memory_orders
from .._model.windows import Regular, spans_axis
from .._run.cache import ENTRY_BYTES
from .._run.program import CLEAR, Arrays, ByRegions, Program
from ..kernels.cuts import cuts
from ..kernels.reduce.elements import is_float, size_of
from ..kernels.runtime.imports import Deferred
from .direct import Layouts, empty_program, plan_directly, pool_part

if TYPE_CHECKING:
    from . import halo, whole
else:
    halo = Deferred(".halo", __package__)
    whole = Deferred(".whole", __package__)

# If an element of a leading axis lies in so many windows, a second pass is the cheaper.
LEAST_OVERLAP = 8
SHORT_ROW = 64
# From so many results on, a sorting network repays pooling the rims apart.
RIMMED_RESULTS = 1 << 15
# Kernels would keep many times the span of so many dilated taps in scratch.
DILATED_TAPS = 1 << 14

_pool = partial(pool_part, plan_directly)


def _suits_two_passes(geometry: Geometry, r: Reduction) -> bool:
    windows = [w for w in geometry.windows if type(w) is Regular and w.taps > 1 and w.outputs > 1]
    if len(windows) < 3:
        return False
    overlaps = sorted(min(w.taps // w.stride, w.outputs) for w in windows)
    is_sum = type(r.operation) is Sum or (type(r.operation) is Mean and is_float(r.sink))
    splits = isinstance(r.operation, Max) or (is_sum and not (any(r.missing) or r.cval))
    is_plain = not any(w.counted_taps for w in windows) and all(w.shortest for w in windows)
    return splits and is_plain and overlaps[-3] >= LEAST_OVERLAP


def _reductions(r: Reduction) -> tuple[Reduction, Reduction]:
    if isinstance(r.operation, Max):
        return r, r
    carried = np.dtype(np.float64 if is_float(r.sink) else np.int64)
    is_divided_once = isinstance(r.operation, Mean) and r.operation.divisor
    first = r._replace(operation=Sum()) if is_divided_once else r
    return first.giving(carried), r._replace(source=carried.name, is_bounded=True)


def _pool_twice(r: Reduction, front: int, arrays: Arrays, region: Region) -> None:
    """The later axes first, so that the first of equal extremes still wins."""
    # The sums of integers are exact, and a mean of their means would round twice.
    mean, part, result = r.operation, region.geometry, arrays.result[region.outputs]
    is_divided_last = type(mean) is Mean and not is_float(r.source)
    sums = r._replace(operation=Sum()).giving(np.dtype(np.float64))
    first, second = _reductions(sums if is_divided_last else r)
    later = Geometry.of(part.shape, [None if a == front else w for a, w in enumerate(part.windows)])
    rest = Geometry.of(
        later.out_shape, [w if a == front else None for a, w in enumerate(part.windows)]
    )
    halfway = _pool(arrays.x[region.inputs], later, first)
    values = _pool(halfway, rest, second, None if is_divided_last else result)
    if isinstance(mean, Mean) and is_divided_last:
        with np.errstate(all="ignore"):
            np.divide(values, np.asarray(mean.divisors(part), float), out=result, casting="unsafe")


def _is_tall(geometry: Geometry, r: Reduction) -> bool:
    if math.prod(geometry.out_shape) <= 4 * cuts.region_rows or r.backward:
        return False
    *leading, last = geometry.pooled_axes
    rows = math.prod(geometry.out_shape[axis] for axis in leading)
    are_plain = all(type(w) is Regular and not w.counted_taps for w in geometry.windows if w)
    return (
        are_plain and math.prod(geometry.shape[last:]) <= SHORT_ROW and rows > 4 * cuts.region_rows
    )


def _pool_region(r: Reduction, arrays: Arrays, region: Region) -> None:
    source, target = region[:2] if r.backward else region[1::-1]
    pool_part(halo.plan_launch, arrays.x[source], region.geometry, r, arrays.result[target])


def _phases(geometry: Geometry) -> list[Region]:
    """Those of the last pooled axis, if its windows are huge and dilated."""
    w = geometry.windows[axis := geometry.pooled_axes[-1]]
    if type(w) is not Regular or w.pad_mode or w.counted_taps:
        return []
    if w.dilation == 1 or w.longest < DILATED_TAPS:
        return []
    regions, front = [], (slice(None),) * axis
    for first in range(min(w.phases, w.outputs)):
        outputs, inputs, part = w.phase(first)
        shape, windows = list(geometry.shape), list(geometry.windows)
        shape[axis], windows[axis] = part.size, part
        moved = Geometry.of(tuple(shape), windows)
        regions.append(Region((*front, outputs), (*front, inputs), (), moved))
    return regions


def _around_network(geometry: Geometry, r: Reduction) -> list[Region]:
    """The windows without padding and then each rim, if a network would take only the first."""
    if math.prod(geometry.out_shape) < RIMMED_RESULTS or r.operation.layers:
        return []
    if not (halo.suits_network(geometry, r) and halo.is_padded(geometry)):
        return []
    box, rims = [range(size) for size in geometry.out_shape], []
    for axis, w in enumerate(geometry.windows):
        if type(w) is Regular and not w.pad_mode:
            for rim in range(w.inner.start), range(w.inner.stop, w.outputs):
                rims.append([*box[:axis], rim, *box[axis + 1 :]])
            box[axis] = w.inner
    return [region_of(geometry, part) for part in (box, *rims) if all(part)] if all(box) else []


def _may_gain(geometry: Geometry) -> bool:
    """A quick test, for the sake of new shapes."""
    pooled = rows = 0
    for w in geometry.windows:
        if type(w) is Regular:
            if w.taps >= DILATED_TAPS or (rows > 4 * cuts.region_rows and w.size <= SHORT_ROW):
                return True
            pooled, rows = pooled + 1, (rows or 1) * w.outputs
    return pooled > 2


def _regions(geometry: Geometry, r: Reduction, strides: Shape) -> ByRegions | None:
    """For plain arrays, and results that are only values."""

    def step(regions: Iterable[Region], note: str, fill: Any = None) -> ByRegions:
        listed = list(regions)
        return ByRegions(lambda _: listed, fill or partial(_pool_region, r), note)

    if rims := r.operation.kind == "quantile" and _around_network(geometry, r):
        return step(rims, "the windows that reach into the padding are pooled apart")
    if halo.way_for(geometry, r):
        return None
    if not _may_gain(geometry):
        return None
    if phases := _phases(geometry):
        return step(phases, "the windows are long and dilated, and are pooled a phase at a time")
    if r.min_count or math.prod(geometry.shape) <= cuts.region_rows:
        return None
    source = geometry.out_shape if r.backward else geometry.shape
    order = memory_orders(Strided(source, strides, size_of(r.source)))[1]
    if len(strides) > 2 and _suits_two_passes(geometry, r):
        front = next(a for a in order if (w := geometry.windows[a]) and w.longest > 1)
        note = "a leading axis has long windows, and is pooled in a second pass, a region at a time"
        regions = split(geometry, order, cuts.pass_elements, 3)
        return step(regions, note, partial(_pool_twice, r, front))
    if _is_tall(geometry, r):
        most = 3 * cuts.region_rows * math.prod(geometry.shape[geometry.pooled_axes[-1] :])
        note = "there are very many short rows, which are pooled a region at a time"
        return step(split(geometry, order, most), note)
    return None


def plan_passes(geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts) -> Program:
    is_large = math.prod(geometry.shape) >= cuts.searched_elements
    is_large = is_large and any(map(spans_axis, geometry.windows))
    if is_large and (program := whole.plan_whole_axes(geometry, r, strides, layouts)):
        return program
    if not (r.footprint or r.operation.kind != "states" or _may_gain(geometry)):
        return plan_directly(geometry, r, strides, layouts)
    is_plain = not (r.indices or r.missing.masked or layouts.order)
    if is_plain and (step := _regions(geometry, r, strides)):
        program = empty_program(geometry, r, strides, layouts)
        # A gradient's phases may leave inputs out.
        program.steps = [CLEAR, step] if r.backward else [step]
        program.nbytes = len([*step.regions(())]) * ENTRY_BYTES
        return program
    return halo.plan_launch(geometry, r, strides, layouts)
