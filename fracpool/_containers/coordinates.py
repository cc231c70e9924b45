"""The coordinates of the windows, and their bounds."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import xarray as xr

from .._check.foreign import is_a, is_nullable, unwrapped
from .._model.windows import Ints
from .attributes import Kind, declared_fills, described, is_among, with_fill, without_summaries
from .dates import NOT_A_TIME, as_times, rounded_down
from .placement import Placement

# Takes an array, the name of each of its axes that is to be pooled, and options of the average.
Average = Callable[..., Any]
Placements = Mapping[Hashable, Placement]
# From positions on the old grid to those on the new one. It is linear, and takes lazy arrays.
Move = Callable[[Any], Any]

_EAST = ("degrees_east", "degree_east", "degrees_E", "degree_E", "degreesE", "degreeE")


def _along(axis: int, ndim: int, values: Any) -> Any:
    return values.reshape(-1, *[1] * (ndim - 1 - axis))


def _at(data: Any, axis: int, places: Ints, parts: int) -> Any:
    """Interpolate at ``places / parts``. Beyond an end, the grid goes on by its last step."""
    end = data.shape[axis] - 1
    below = (places // parts).clip(0, end)
    rest = _along(axis, data.ndim, places - below * parts)
    if not rest.any():
        return np.take(data, below, axis)
    data = data if data.dtype.kind in "mM" else data.astype(np.float64)
    ahead = np.minimum(below + 1, end)
    step = np.take(data, ahead, axis) - np.take(data, np.maximum(ahead - 1, 0), axis)
    if step.dtype.kind == "m":  # exactly, and without overflow
        whole = step // parts
        return np.take(data, below, axis) + whole * rest + (step - whole * parts) * rest // parts
    return np.take(data, below, axis) + step * rest / parts


def _suits_coarsen(data: Any) -> bool:
    """On times it computes a lazy array, and overflows if they are centuries apart."""
    if data.dtype.kind not in "mM":
        return True
    if not isinstance(data, np.ndarray) or not (known := data[~np.isnat(data)]).size:
        return False
    return int(known.max().astype(np.int64)) - int(known.min().astype(np.int64)) < 2**63


def _means(data: Any, variable: xr.Variable, placements: Placements, average: Average) -> Any:
    """`data` stands for `variable`, and is averaged along the dimensions of `placements`."""
    blocks = {dim: p.block for dim, p in placements.items()}
    if all(blocks.values()) and variable.dtype != object and _suits_coarsen(data):
        # xarray aligns by exact equality, and only its own sums give its last bits.
        used = {dim: slice(p.block * p.windows.outputs) for dim, p in placements.items()}
        whole = xr.Variable(variable.dims, data).isel(used)
        edges = {dim: "pad" if whole.sizes[dim] % size else "trim" for dim, size in blocks.items()}
        return whole.coarsen(blocks, "mean", edges).data
    dims = [dim if dim in placements else None for dim in variable.dims]
    if data.dtype.kind in "mM":
        exactly = partial(average, dims=dims, nodata=NOT_A_TIME, dtype=np.int64)
        return rounded_down(exactly, data.astype(np.int64)).astype(data.dtype)
    return average(data.astype(np.float64), dims, skip_nan=True)


def _centres(variable: xr.Variable, placements: Placements, average: Average, data: Any) -> Any:
    kept = {dim: p.kept for dim, p in placements.items() if p.kept}
    moved = {dim: p for dim, p in placements.items() if dim not in kept}
    data = data[tuple(kept.get(dim, slice(None)) for dim in variable.dims)]
    if plain := {dim: p for dim, p in moved.items() if not p.is_off_elements.any()}:
        data = _means(data, variable, plain, average)
    for axis, dim in enumerate(variable.dims):
        if dim in moved and dim not in plain:
            p = moved[dim]
            data = np.where(
                _along(axis, data.ndim, p.is_off_elements),
                _at(data, axis, p.centres, 2 * p.parts),
                _means(data, variable, {dim: p}, average),
            )
    return data


def _short_way_round(move: Move, degrees: Any) -> Any:
    """Move longitudes, some of which may lie on either side of the seam of their range."""
    plain, degrees = move(degrees), degrees.astype(np.float64)
    jumps = [(abs(np.diff(degrees, axis=axis)) > 180).any() for axis in range(degrees.ndim)]
    crosses = reduce(np.logical_or, jumps)
    if isinstance(degrees, np.ndarray) and not crosses:
        return plain
    seam = np.where((degrees > 180).any(), 0, -180)
    # The share of each window that lies after the seam, and so is a turn too low.
    share = move((degrees < seam + 180) + 0 * degrees)
    is_near = move(np.cos(np.radians(degrees - seam))) > 0
    straddles = crosses & is_near & (abs(share - np.rint(share)) > 1e-9)
    return np.where(straddles, (plain + 360 * share - seam) % 360 + seam, plain)


def _moved(variable: xr.Variable, move: Move, units: Any) -> xr.Variable | None:
    """Apply `move` to numbers or times. None if the variable holds other labels."""
    if found := as_times(variable):
        return described(found[1](move(found[0])), variable, Kind.AVERAGE)
    if is_nullable(variable.dtype):
        numbers = variable.data.to_numpy(float, na_value=np.nan)
        variable = xr.Variable(variable.dims, numbers, variable.attrs)
    if not (isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "biuf"):
        return None
    given, attrs = variable.data, variable.attrs
    data = unwrapped(given)
    data = data.astype(np.float64) if data.dtype == bool else data
    if fills := [fill for fill in declared_fills(attrs, data.dtype) if not np.isnan(fill)]:
        data = np.where(is_among(data, fills), np.nan, data)
    values = _short_way_round(move, data) if units in _EAST else move(data)
    values = values.astype(data.dtype) if data.dtype.kind == "f" else values
    result = described(values, variable, Kind.AVERAGE)
    if is_a(given, "pint", "Quantity"):
        result.data = type(given)(result.data, given.units)
    if fills:
        result.attrs = with_fill(result.attrs, values.dtype.type(np.nan))
    return result


def middle_labels(variable: xr.Variable, placements: Placements) -> xr.Variable:
    if not placements:
        return variable
    middles = {dim: p.kept or p.middles for dim, p in placements.items()}
    chosen = variable.to_base_variable().isel(middles)
    chosen.attrs = without_summaries(chosen.attrs)
    return chosen


def pooled_coordinate(
    variable: xr.Variable, placements: Placements, average: Average
) -> xr.Variable:
    """`placements` are those of its pooled dimensions."""
    move = partial(_centres, variable, placements, average)
    result = _moved(variable, move, str(variable.attrs.get("units")))
    return middle_labels(variable, placements) if result is None else result


def _are_ahead(edges: Any, axis: int, vertex: int) -> Any:
    """Which vertices of a cell face the next cell along `axis`. Files order them as they please."""
    lead = (np.s_[:],) * axis
    cells, nexts = edges[(*lead, np.s_[:-1])], edges[(*lead, np.s_[1:])]
    if edges.shape[vertex] == 2:
        first, second = (np.take(cells, [each], vertex) for each in (0, 1))
        is_in_order = (second >= first) == (np.take(nexts, [0], vertex) >= first)
        is_second = 2 * is_in_order.sum() >= is_in_order.size
        return is_second == _along(vertex, edges.ndim, np.array([False, True]))

    def gap(these: Any, those: Any) -> Any:
        return np.minimum(*(abs(these - np.roll(those, turn, vertex)) for turn in (1, -1)))

    others = tuple(each for each in range(edges.ndim) if each != vertex)
    ahead, behind = gap(cells, nexts), gap(nexts, cells)
    return (ahead < behind).sum(others, keepdims=True) > (ahead > behind).sum(others, keepdims=True)


def outer_edges(
    bounds: xr.Variable, coordinate: xr.Variable, placements: Placements
) -> xr.Variable | None:
    """The bounds of the windows. None unless those of the cells are intervals or quadrilaterals."""
    others = [dim for dim in bounds.dims if dim not in (*coordinate.dims, *placements)]
    vertices = [dim for dim in others if bounds.sizes[dim] == 2**coordinate.ndim <= 4]
    # Files that were joined along time repeat their other bounds along it.
    repeats = {dim: p for dim, p in placements.items() if dim not in coordinate.dims}
    bounds = middle_labels(bounds, repeats)
    if len(repeats) == len(placements):
        return bounds
    if not vertices:
        return None
    axes = {bounds.dims.index(dim): p for dim, p in placements.items() if dim not in repeats}
    cells = found[0] if (found := as_times(bounds)) else unwrapped(bounds)
    ahead = {axis: _are_ahead(cells, axis, bounds.dims.index(vertices[-1])) for axis in axes}

    def move(edges: Any) -> Any:
        for axis, p in axes.items():
            first, last = p.spans
            edges = np.where(
                ahead[axis], _at(edges, axis, last, p.parts), _at(edges, axis, first, p.parts)
            )
            if (is_empty := (first > last) & (p.parts == 1)).any():
                nowhere = np.array("NaT", edges.dtype) if edges.dtype.kind in "mM" else np.nan
                edges = np.where(_along(axis, edges.ndim, is_empty), nowhere, edges)
        return edges

    return _moved(bounds, move, str(coordinate.attrs.get("units")))
