"""The program of any forward pass, and of an average's gradient, which runs on the same kernels."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._check.windows import check_can_mark_missing
from .._model.geometry import CellEdges, Geometry, Shape
from .._model.operations import Reduction, from_bits
from .._model.regions import Region, split
from .._model.windows import Cells
from .._run.program import Arrays, ByRegions, InPython, Program
from ..kernels.cuts import cuts
from ..kernels.runtime.imports import Deferred
from .direct import Layouts, empty_program, pool_part
from .exact import plan_exactly
from .passes import plan_passes

if TYPE_CHECKING:
    from . import halo
else:
    halo = Deferred(".halo", __package__)


def _blank_scarce(r: Reduction, arrays: Arrays, region: Region) -> None:
    counts = pool_part(
        halo.plan_launch, arrays.masked_x[region.inputs], region.geometry, r.counting()
    )
    is_scarce = counts < r.min_count
    np.copyto(arrays.result[region.outputs], from_bits(r.fill, r.dtype), where=is_scarce)
    if arrays.second is not None:
        np.copyto(arrays.second[region.outputs], -1 if r.indices else True, where=is_scarce)


def _plan_with_count_pass(
    geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts
) -> Program:
    """An extreme may meet a tap twice, and an area counts only parts of some."""
    uncounted = r._replace(min_count=0, missing=r.missing._replace(few=False))
    program = halo.plan_launch(geometry, uncounted, strides, layouts)

    def regions(cells: CellEdges) -> Iterator[Region]:
        return split(geometry.with_edges(cells), program.result.order, cuts.region_elements)

    note = "the elements of each window are counted in a second pass"
    program.steps = [*program.steps, ByRegions(regions, partial(_blank_scarce, r), note)]
    program.launch = None
    return program


def _shares_sort(geometry: Geometry, r: Reduction) -> bool:
    is_small = len(r.operation.layers) * geometry.window_size <= cuts.layered_taps
    return is_small and bool(halo.way_for(geometry, r))


def _pool_layer(r: Reduction, arrays: Arrays, region: Region) -> None:
    layer = region.outputs[0].start
    single = r._replace(operation=r.operation.layer(layer))
    geometry = region.geometry.with_edges(arrays.cells)
    out_mask = arrays.second[layer] if r.gives_mask else None
    pool_part(plan_forward, arrays.masked_x, geometry, single, arrays.result[layer], out_mask)


def _plan_by_layers(geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts) -> Program:
    program = empty_program(geometry, r, strides, layouts)
    layers = [Region((slice(n, n + 1),), (), (), geometry) for n in range(program.shape[0])]
    note = "the windows are too sparse or too large to share a sort, so each quantile has a pass"
    program.steps = [ByRegions(lambda _: layers, partial(_pool_layer, r), note)]
    program.fills_out = r.dtype.kind == "f"  # a refusal spares it
    return program


def plan_forward(geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts) -> Program:
    plan = plan_passes
    if r.min_count > 1 and (r.operation.selects or r.by_area):
        plan = _plan_with_count_pass
    if r.dtype.kind in "biu" and r.may_wrap(geometry.weight(r.by_area)):
        plan = plan_exactly
    if r.operation.layers and (plan is plan_exactly or not _shares_sort(geometry, r)):
        plan = _plan_by_layers
    if not (r.min_count and r.cannot_mark_missing):
        return plan(geometry, r, strides, layouts)
    if Cells not in map(type, geometry.windows):
        check_can_mark_missing(geometry, r)
        return plan(geometry, r, strides, layouts)
    program = plan(geometry, r, strides, layouts)
    check = InPython(lambda a: check_can_mark_missing(geometry.with_edges(a.cells), r), "", True)
    program.steps, program.launch = [check, *program.steps], None
    return program
