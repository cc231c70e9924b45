"""The gradient of an average that left elements out."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from .._check.masks import Array
from .._check.reduction import reduction, total
from .._model.geometry import CellEdges, Geometry, Shape
from .._model.operations import Mean, Reduction
from .._model.regions import Region, split, whole_of
from .._run.program import CLEAR, Arrays, ByRegions, Program
from ..kernels.cuts import cuts
from .direct import Layouts, empty_program, pool_part
from .passes import plan_passes

# Neighbouring blocks both work on the windows between them, so each spans several.
BLOCK_WINDOWS = 4

_pool = partial(pool_part, plan_passes)


def by_blocks(program: Program, geometry: Geometry, fill: Any) -> Program:
    """Fill a gradient by regions. Each element is written once, so seams add no rounding."""

    def blocks(cells: CellEdges) -> Iterator[Region]:
        cut = program.result.order, cuts.block_elements, BLOCK_WINDOWS, whole_of(program.shape)
        return split(geometry.with_edges(cells), *cut)

    program.steps = [CLEAR, ByRegions(blocks, fill, "temporary arrays are made a region at a time")]
    return program


def _divisors(present: Array, geometry: Geometry, r: Reduction, dtype: np.dtype[Any]) -> Array:
    """Those of the forward pass, but 1 where it had nothing to divide."""
    mean = r.operation
    assert isinstance(mean, Mean)
    if mean.divisor:
        return np.array(mean.divisor, dtype)
    counts = _pool(present, geometry, total(present.dtype, dtype)._replace(by_area=r.by_area))
    if mean.includes_padding:
        counts += float(geometry.window_size) - geometry.divisors()
    return np.maximum(counts, 1, out=counts)


def _fill(r: Reduction, spread: Reduction, arrays: Arrays, block: Region) -> None:
    present, working, own = arrays.present, np.dtype(spread.source), arrays.result[block.own]
    divisors = _divisors(present[block.inputs], block.geometry, r, working)
    with np.errstate(all="ignore"):
        shares = arrays.x[block.outputs].astype(working, copy=False) / divisors
    if block.own == block.inputs:
        _pool(shares, block.geometry, spread, own)
    else:
        own[...] = _pool(shares, block.geometry, spread)[block.inner]
    bits = own.view(f"u{own.itemsize}")  # as integers, since infinity times 0 is NaN
    np.multiply(bits, present[block.own], out=bits)


def plan_masked_mean_grad(
    geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts
) -> Program:
    """It takes the gradient as `x`, and `present`."""
    working = np.dtype(np.float64 if r.dtype.itemsize == 8 else np.float32)
    spread = reduction(Mean(1), working, r.dtype)._replace(by_area=r.by_area, backward=True)
    return by_blocks(
        empty_program(geometry, r, strides, layouts), geometry, partial(_fill, r, spread)
    )
