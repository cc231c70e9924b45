"""The way in for calls that name dimensions. It does not import xarray, which is optional."""

from collections.abc import Callable, Mapping
from typing import Any

from .._check.foreign import is_a
from .named import SIZES, NamedOptions, sizes_name

Function = Callable[..., Any]


def _is_labelled(x: Any) -> bool:
    return any(is_a(x, "xarray", kind) for kind in ("DataArray", "Dataset", "Variable"))


def is_named(arguments: Mapping[str, Any]) -> bool:
    if _is_labelled(arguments.get("footprint")) and _is_labelled(arguments["x"]):
        return True
    return any(isinstance(arguments.get(name), Mapping) for name in SIZES)


def pool_by_name(
    function: Function, arguments: Mapping[str, Any], average: Function, statistic: str,
    *, by_area: bool = False,
) -> Any:  # fmt: skip
    """``function(**arguments)``, whose sizes are a mapping. `average` has the same windows."""
    x = arguments["x"]
    if not _is_labelled(x):
        raise TypeError(
            f"{sizes_name(arguments)} names dimensions, so x must be an xarray DataArray or "
            f"Dataset, not {type(x).__name__}; give sizes and axis for other arrays"
        )
    from .labelled import pooled_object

    options = NamedOptions(arguments, x.sizes)
    sequences = options.fix_cells(average) if "pooling_ratio" in arguments else []
    results = pooled_object(x, function, average, statistic, options, by_area)
    return (*results, *sequences) if sequences or options.return_indices else results[0]
