"""What the attributes and the encoding of a variable say of its values, before and after."""

import contextlib
import enum
import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from .._check.reduction import as_element, extreme_near, requested_dtype

Metadata = Mapping[Any, Any]


class Kind(enum.Enum):
    """How a result is related to the elements of its window."""

    ELEMENT = enum.auto()
    AVERAGE = enum.auto()  # it lies among them
    TOTAL = enum.auto()
    DEVIATION = enum.auto()
    VARIANCE = enum.auto()
    COUNT = enum.auto()


_FILLS = ("_FillValue", "missing_value", "nodata")
_SCALES, _OFFSETS = ("scale_factor", "scales"), ("add_offset", "offsets")
_PACKING = (*_SCALES, *_OFFSETS)
_STORAGE = (*_PACKING, "dtype", "rasterio_dtype", "_Unsigned")
_VALID = ("valid_range", "valid_min", "valid_max")
_FLAGS = ("flag_values", "flag_masks", "flag_meanings")
# What xarray moves to the encoding as it reads a file, though it says nothing of storage.
_DECODED = (
    "grid_mapping", "bounds", "climatology", "cell_measures", "formula_terms", "units", "calendar",
)  # fmt: skip


def without(metadata: Metadata, *keys: Hashable) -> dict[Any, Any]:
    return {key: value for key, value in metadata.items() if key not in keys}


def held(value: Any, dtype: Any) -> Any:
    """`value` in `dtype`, or None if that has no such number."""
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        given = np.asarray(float(value) if isinstance(value, (str, bytes)) else value).item()
        return as_element(given, requested_dtype("dtype", dtype), "")[()]
    return None


def is_among(data: Any, fills: list[Any]) -> Any:
    """Like `nodata`, a fill value of seven digits also stands for the end of a float's range."""
    extremes = (extreme_near(float(fill), data.dtype) for fill in fills)
    return np.isin(data, np.array([*fills, *filter(None, extremes)], data.dtype))


def declared_fills(attrs: Metadata, dtype: Any) -> list[Any]:
    """The values of `dtype` that stand for missing data. `missing_value` may list several."""
    fills = [held(each, dtype) for key in _FILLS if key in attrs for each in np.ravel(attrs[key])]
    return list({str(fill): fill for fill in fills if fill is not None}.values())


def with_fill(metadata: Metadata, fill: Any) -> dict[Any, Any]:
    """Whatever declared a fill value declares this one, or goes if there is none."""
    declared = {key: fill for key in _FILLS if key in metadata and fill is not None}
    return without(metadata, *_FILLS) | declared


def without_summaries(attrs: Metadata) -> dict[Any, Any]:
    """Those of the old values: CF's range, and GDAL's statistics."""
    return without(attrs, "actual_range", *(k for k in attrs if str(k).startswith("STATISTICS_")))


def _in_derived_unit(attrs: Metadata, kind: Kind) -> dict[Any, Any]:
    """For a result that is not on the scale of the values, whose zero may lie anywhere."""
    has_offset = any(np.any(attrs.get(key, 0)) for key in _OFFSETS)
    if kind is Kind.COUNT:
        unit = {"units": "1"} if "units" in attrs else {}
        return without(attrs, *_PACKING, "standard_name", "calendar") | unit
    if kind is Kind.TOTAL and has_offset:  # it would need the offset once for each element
        return without(attrs, *_PACKING, "units")
    result = without(attrs, "calendar", *(_OFFSETS if has_offset else ()))
    if kind is not Kind.TOTAL:
        power = 2 if kind is Kind.VARIANCE else 1
        result |= {key: np.abs(attrs[key]) ** power for key in _SCALES if key in attrs}
    if isinstance(unit_name := attrs.get("units"), str):
        result["units"] = unit_name = unit_name.partition(" since ")[0]
        if kind is Kind.VARIANCE and unit_name not in ("", "1"):
            result["units"] = f"{unit_name}^2" if unit_name.isalpha() else f"({unit_name})^2"
    return without(result, "standard_name") if kind is Kind.VARIANCE else result


def with_cell_method(attrs: Metadata, dims: Sequence[Hashable], method: str) -> dict[Any, Any]:
    """Add to CF's record of how the values were made, if there is one."""
    if not (method and isinstance(record := attrs.get("cell_methods"), str)):
        return without(attrs, "cell_methods")
    entry = " ".join([*(f"{dim}:" for dim in dims), method])
    is_repeat = method in ("mean", "sum", "maximum", "minimum") and re.search(
        rf"(^|\s){re.escape(entry)}$", record
    )
    return {**attrs, "cell_methods": record if is_repeat else f"{record} {entry}".strip()}


def _store_anew(result: xr.Variable, like: xr.Variable, kind: Kind) -> None:
    """Prepare a result for a file of its own dtype."""
    if was_packed := any(key in like.encoding for key in (*_PACKING, "_Unsigned")):
        result.attrs = without(result.attrs, *_VALID)  # which are in stored numbers
    if "units" in result.encoding:  # times, which may now fall between two whole ones
        result.encoding["dtype"] = np.dtype(np.float64)
    if not declared_fills(result.encoding, np.float64):
        return
    fills = declared_fills(result.encoding, result.encoding.get("dtype", result.dtype))
    fill = fills[0] if fills and kind is not Kind.COUNT else None
    result.encoding = with_fill(result.encoding, fill)
    if like.dtype.kind == "f" and result.dtype.kind in "iu":
        # In the encoding, it would tell rioxarray that these integers have NaN in its place.
        result.attrs |= {key: result.encoding.pop(key) for key in _FILLS if key in result.encoding}
    is_new = was_packed or kind is not Kind.ELEMENT
    if is_new and result.dtype.kind == "f" and fill is not None and np.isfinite(fill):
        # A result that equals the fill value would be read back as missing.
        beside = np.nextafter(fill, type(fill)(0 if fill else 1))
        result.data = np.where(result.data == fill, beside, result.data)


def described(
    values: Any, like: xr.Variable, kind: Kind, is_stored_alike: bool = False
) -> xr.Variable:
    """`values`, with all that is said of `like` and is still true."""
    lasting = (*_DECODED, *_FILLS, *(_STORAGE if is_stored_alike else ()))
    encoding = {key: value for key, value in like.encoding.items() if key in lasting}
    attrs = without(without_summaries(like.attrs), *(() if kind is Kind.ELEMENT else _FLAGS))
    if kind not in (Kind.ELEMENT, Kind.AVERAGE):
        attrs = _in_derived_unit(without(attrs, *_VALID), kind)
        encoding = without(encoding, "units", "calendar")
    if isinstance(values, np.ma.MaskedArray) and not np.ma.is_masked(values):
        values = values.data  # or xarray would make floats of its integers
    dims = ("quantile", *like.dims) if values.ndim > like.ndim else like.dims
    result = xr.Variable(dims, values, attrs, encoding)
    if not is_stored_alike:
        _store_anew(result, like, kind)
    return result
