"""Take an xarray object apart, pool each variable as its role asks, and put it together again."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from .._check.foreign import is_a
from .._check.values import is_sequence
from .attributes import without, without_summaries
from .coordinates import Average, Placements, middle_labels, outer_edges, pooled_coordinate
from .named import NamedOptions
from .placement import Placement
from .raster import Raster, is_grid_mapping
from .variables import pooled_variable

Variables = Mapping[Hashable, xr.Variable]

_TO_BOUNDS = ("bounds", "climatology")
# What says how often there is a time step.
_PACES = ("frequency", "time_coverage_resolution")


def _linked(variable: xr.Variable, *links: str) -> set[Hashable]:
    """The variables that it names. xarray may have moved the attributes to the encoding."""
    names = map((variable.attrs | variable.encoding).get, links)
    return {name for name in names if isinstance(name, str)}


def _among(placements: Placements, variable: xr.Variable) -> Placements:
    return {dim: p for dim, p in placements.items() if dim in variable.dims}


def _pooled_coordinates(
    x: Any, placements: Placements, raster: Raster, average: Average, bounds: Mapping[Hashable, Any]
) -> xr.Coordinates:
    """`bounds` are ready, and take the place of any coordinates of their names. None drops one."""
    # Slices keep the input's own labels and indexes, of whatever kind.
    kept = {dim: p.kept for dim, p in placements.items() if p.kept}
    coords = x.coords.to_dataset().isel(kept, missing_dims="ignore")
    for variable in coords.variables.values():
        if any(dim in kept and kept[dim].start for dim in variable.dims):
            variable.attrs = without_summaries(variable.attrs)

    moved = [dim for dim in placements if dim not in kept]
    # A MultiIndex's tuples cannot be averaged, but its levels are coordinates of their own.
    stacked = [dim for dim in moved if dim in x.xindexes and x.xindexes.is_multi(dim)]
    pooled = {
        name: pooled_coordinate(variable, _among(placements, variable), average)
        for name, variable in x.coords.variables.items()
        if set(moved).intersection(variable.dims) and name not in (*stacked, *bounds)
    }
    for dim in filter(pooled.__contains__, moved):
        if is_a(labels := pooled[dim].data, "pint", "Quantity"):  # which no plain index can hold
            pooled[dim].attrs["units"], pooled[dim].data = str(labels.units), labels.magnitude
        if pixel := raster.lone_pixel(dim):
            p = placements[dim]
            pooled[dim] = pooled[dim].copy(data=pooled[dim].data + pixel * p.centres / 2 / p.parts)
    pooled |= {name: v for name, v in bounds.items() if name in x.coords and v is not None}
    # Joined by hand: `assign_coords` would align them, which takes as long as a small pooling.
    old, new = coords.drop_dims(moved, errors="ignore"), xr.Coordinates(pooled)
    variables = without(old.variables, *bounds) | dict(new.variables)
    return xr.Coordinates(variables, {**old.xindexes, **new.xindexes})


def _assembled(like: Any, variables: Variables, coords: Any) -> Any:
    """An object whose metadata are its own."""
    if isinstance(like, xr.Dataset):
        return xr.Dataset(variables, coords).copy()
    variable = variables[like.name]
    result = xr.DataArray(variable, coords, variable.dims, like.name)
    result.encoding = variable.encoding
    return result


def _update_references(result: Any, raster: Raster, placements: Placements, lost: Any) -> None:
    """Mend what its variables say of the grid, and of bounds that are `lost`."""
    is_dataset = isinstance(result, xr.Dataset)
    own = [result.variables[name] for name in result.data_vars] if is_dataset else [result.variable]
    moved = {dim for dim, p in placements.items() if not p.kept}
    for variable in *own, *result.coords.variables.values():
        if moved.intersection(variable.dims):  # the areas that it names are pooled like any values
            variable.attrs = without(variable.attrs, "cell_measures")
            variable.encoding = without(variable.encoding, "cell_measures")
        if is_grid_mapping(variable) or _among(placements, variable):
            variable.attrs = raster.followed(variable.attrs, placements)
        if _linked(variable, *_TO_BOUNDS).intersection(lost):
            variable.attrs = without(variable.attrs, *_TO_BOUNDS)
            variable.encoding = without(variable.encoding, *_TO_BOUNDS)
    if any(dim in result.coords and result[dim].dtype.kind in "MO" for dim in moved):
        for holder in result, *own:
            holder.attrs = without(holder.attrs, *_PACES)


def pooled_object(
    x: Any, function: Callable[..., Any], average: Average, statistic: str, options: NamedOptions,
    by_area: bool,
) -> list[Any]:  # fmt: skip
    """The result, and then any indices."""
    if isinstance(x, xr.Variable):
        array = xr.DataArray(x.to_base_variable())
        array.encoding = x.encoding
        results = pooled_object(array, function, average, statistic, options, by_area)
        return [result.variable for result in results]
    is_dataset = isinstance(x, xr.Dataset)
    data = {name: x.variables[name] for name in x.data_vars} if is_dataset else {x.name: x.variable}
    named = x.variables if is_dataset else x.coords.variables
    owners = {
        name: owner
        for owner in named.values()
        for name in _linked(owner, *_TO_BOUNDS)
        if name in named and options.among(named[name].dims)
    }
    mappings = {name for variable in data.values() for name in _linked(variable, "grid_mapping")}
    labels = {*owners, *mappings} if is_dataset else set()
    pooled = {
        name: pooled_variable(function, statistic, options, name, variable)
        for name, variable in data.items()
        if options.among(variable.dims) and name not in labels
    }

    raster = Raster(list(data.values()), x.coords.variables)
    placements = {
        dim: Placement(options.windows(dim), by_area, options.has_boundary(dim), raster.maps(dim))
        for dim in options.dims
    }
    bounds = {
        name: outer_edges(named[name], owner, _among(placements, named[name]))
        for name, owner in owners.items()
    }
    lost = [name for name, edges in bounds.items() if edges is None]
    coords = _pooled_coordinates(x, placements, raster, partial(options.positions, average), bounds)

    ready = without(bounds, *lost) | {name: results[0] for name, results in pooled.items()}
    values = {
        name: ready[name] if name in ready else middle_labels(v, _among(placements, v))
        for name, v in data.items()
        if name in ready or name not in lost
    }
    if is_sequence(q := options.of([])["q"] if statistic == "quantile" else None):
        if "quantile" in x.dims:
            raise ValueError('q adds a dimension "quantile", which x has already; rename that')
        coords = coords.assign(quantile=np.array(q, float))
    results = [_assembled(x, values, coords)]
    if is_dataset:
        results[0].attrs = raster.followed(without_summaries(x.attrs), placements)
    if options.return_indices:
        results.append(_assembled(x, {name: both[1] for name, both in pooled.items()}, coords))
    for result in results:
        absent = [
            name for name in owners if name not in getattr(result, "variables", result.coords)
        ]
        _update_references(result, raster, placements, absent)
    return results
