"""Pool an xarray object along named dimensions, a variable at a time."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from .foreign import is_a
from .named import NamedOptions, sizes_name

Function = Callable[..., Any]


def is_named(sizes: Any) -> bool:
    return isinstance(sizes, Mapping)


def _pooled_variable(
    function: Function, average: Function, options: NamedOptions, name: Hashable, variable: Any
) -> list[Any]:
    """Its result, and then any indices."""
    import xarray as xr  # optional, but loaded by now

    from .coordinates import averaged_times

    dims = variable.dims
    try:
        result = None
        if function is average:  # such as the bounds of a time axis
            result = averaged_times(variable, partial(options.positions, average))
        if result is None:
            result = function(variable.data, **options.of(dims))
    except (TypeError, ValueError) as error:
        whose = "x" if name is None else f"variable {name!r}"
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{error} ({whose} has dimensions {dims})") from error
    values, *others = result if isinstance(result, tuple) else (result,)
    indices = [xr.Variable(dims, others[0])] if options.return_indices else []
    return [xr.Variable(dims, values, variable.attrs), *indices]


def _pooled_coordinates(x: Any, options: NamedOptions, average: Function) -> Any:
    from .coordinates import pooled_coordinate

    # A MultiIndex's tuples cannot be averaged, but its levels are coordinates of their own.
    stacked = [dim for dim in options.dims if dim in x.xindexes and x.xindexes.is_multi(dim)]
    pooled = {
        name: pooled_coordinate(variable, dims, partial(options.positions, average))
        for name, variable in x.coords.variables.items()
        if (dims := options.among(variable.dims)) and name not in stacked
    }
    others = x.coords.to_dataset().drop_dims(options.dims, errors="ignore")
    return others.assign_coords(pooled).coords


def pool_by_name(function: Function, arguments: Mapping[str, Any], average: Function) -> Any:
    """``function(**arguments)``, whose sizes are a mapping. `average` has the same windows."""
    x = arguments["x"]
    if not any(is_a(x, "xarray", kind) for kind in ("DataArray", "Dataset", "Variable")):
        raise TypeError(
            f"{sizes_name(arguments)} names dimensions, so x must be an xarray DataArray or "
            f"Dataset, not {type(x).__name__}; give sizes and axis for other arrays"
        )
    import xarray as xr

    options = NamedOptions(arguments, x.sizes)
    sequences = options.fix_cells(average)
    pool = partial(_pooled_variable, function, average, options)
    if isinstance(x, xr.Variable):
        results = pool(None, x)
    elif isinstance(x, xr.DataArray):
        variables, coords = pool(x.name, x.variable), _pooled_coordinates(x, options, average)
        results = [xr.DataArray(v, coords, v.dims, x.name) for v in variables]
    else:
        given = {name: x.variables[name] for name in x.data_vars}
        pooled = {name: pool(name, v) for name, v in given.items() if options.among(v.dims)}
        coords = _pooled_coordinates(x, options, average)
        results = [xr.Dataset(given | {k: v[0] for k, v in pooled.items()}, coords, x.attrs)]
        if options.return_indices:
            results.append(xr.Dataset({k: v[1] for k, v in pooled.items()}, coords))
    return (*results, *sequences) if sequences or options.return_indices else results[0]
