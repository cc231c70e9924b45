"""Keep what places a raster on the map true of its new grid."""

import contextlib
import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from .attributes import Metadata, without
from .placement import Placement

_MAPPING = ("GeoTransform", "grid_mapping_name", "crs_wkt", "spatial_ref")
# What a dimension may be called, or its `axis` or `standard_name` be.
_X = {"x", "lon", "longitude", "grid_longitude", "projection_x_coordinate"}
_Y = {"y", "lat", "latitude", "grid_latitude", "projection_y_coordinate"}
# These may be words, and so cannot be brought up to date.
_RESOLUTIONS = (
    "resolution", "spatial_resolution", "geospatial_lat_resolution", "geospatial_lon_resolution",
)  # fmt: skip
_PLACING = ("GeoTransform", "transform", "res", "gcps", "rpcs", *_RESOLUTIONS)
# Where the terms of a matrix, row by row, stand in GDAL's list, and GDAL's in the matrix.
_FROM_GDAL, _TO_GDAL = [1, 2, 0, 4, 5, 3], [2, 0, 1, 5, 3, 4]


def is_grid_mapping(variable: xr.Variable) -> bool:
    return variable.ndim < 2 and any(key in variable.attrs for key in _MAPPING)


def _numbers(value: Any, *counts: int) -> Any:
    """Those of an attribute, or None if it does not hold so many."""
    with contextlib.suppress(TypeError, ValueError):
        words = value.strip("()[] ").replace(",", " ").split() if isinstance(value, str) else value
        numbers = np.array(words, np.float64).ravel()
        return numbers if numbers.size in counts and np.isfinite(numbers).all() else None
    return None


def _matrix(attrs: Metadata, key: str) -> Any:
    """From (column, row, 1) at a pixel's corner to (x, y), if that attribute tells."""
    if (terms := _numbers(attrs.get(key), 6, 9)) is None:
        return None
    return (terms[_FROM_GDAL] if key == "GeoTransform" else terms[:6]).reshape(2, 3)


class Raster:
    """The two dimensions of an object that run across the map. Either may be None."""

    def __init__(self, data: list[xr.Variable], coords: Mapping[Hashable, xr.Variable]) -> None:
        variables = [*data, *coords.values()]
        dims = max((variable.dims for variable in variables), key=len)

        def called(names: set[str]) -> Hashable:
            for dim in (dim for variable in variables for dim in variable.dims):
                attrs = coords[dim].attrs if dim in coords else {}
                said = dim, attrs.get("axis"), attrs.get("standard_name")
                if any(str(name).lower() in names for name in said):
                    return dim
            return None

        self.dims = called(_X), called(_Y)
        is_guess = self.dims == (None, None) and len(dims) > 1
        if is_guess:
            self.dims = dims[-1], dims[-2]
        self._labels = {
            dim: coords[dim].to_numpy().astype(np.float64)
            for dim in self.dims
            if dim in coords and coords[dim].dims == (dim,) and coords[dim].dtype.kind in "iuf"
        }
        found = (_matrix(v.attrs, key) for v in variables for key in ("GeoTransform", "transform"))
        self._first_matrix = next((matrix for matrix in found if matrix is not None), None)
        has_mapping = any(
            is_grid_mapping(v) or "grid_mapping" in v.attrs | v.encoding for v in variables
        )
        # Series at stations have a grid mapping too, but no two axes with numbers for labels.
        is_plane = not is_guess or len(self._labels) == 2
        self._is_mapped = self._first_matrix is not None or (has_mapping and is_plane)

    def maps(self, dim: Hashable) -> bool:
        return self._is_mapped and dim in self.dims

    def lone_pixel(self, dim: Hashable) -> float:
        """Its size, if a dimension has only one label, which cannot tell that. Otherwise 0."""
        if self._first_matrix is None or len(self._labels.get(dim, ())) != 1:
            return 0
        return float(self._first_matrix.diagonal()[self.dims.index(dim)])

    def _refreshed(self, matrix: Any) -> Any:
        """A slice or a flip leaves the attribute behind, so labels that disagree with it win."""
        for row, dim in enumerate(self.dims):
            if dim in self._labels and not (matrix[0, 1] or matrix[1, 0]):
                labels, step = self._labels[dim], matrix[row, row]
                said = matrix[row, 2] + step * np.array([0.5, labels.size - 0.5])
                if abs(labels[[0, -1]] - said).max() > abs(step) / 100:
                    step = (labels[-1] - labels[0]) / (labels.size - 1) if labels.size > 1 else step
                    matrix[row, [row, 2]] = step, labels[0] - step / 2
        return matrix

    def followed(self, attrs: Metadata, placements: Mapping[Hashable, Placement]) -> dict[Any, Any]:
        """`attrs`, as they are on the new grid."""
        if not any(key in attrs for key in _PLACING):
            return dict(attrs)
        grids = [placements[dim].grid if dim in placements else (0, 1) for dim in self.dims]
        if grids == [(0, 1), (0, 1)]:
            return dict(attrs)
        (left, width), (top, height) = grids
        result = without(attrs, "rpcs", *(() if width == height == 1 else (*_RESOLUTIONS, "res")))
        if (sizes := _numbers(attrs.get("res"), 1, 2)) is not None:
            new = tuple((sizes * [width, height]).tolist())
            result["res"] = new[0] if sizes.size == 1 and width == height else new
        for key in "GeoTransform", "transform":
            if (matrix := _matrix(attrs, key)) is None:
                continue
            to_old = [[width, 0, left], [0, height, top], [0, 0, 1]]
            terms = (self._refreshed(matrix) @ to_old).ravel()
            if key == "GeoTransform":
                result[key] = " ".join(map(str, terms[_TO_GDAL].tolist()))
            elif hasattr(attrs[key], "to_gdal"):  # an Affine
                result[key] = type(attrs[key])(*terms.tolist())
            else:
                result[key] = (*terms.tolist(), 0.0, 0.0, 1.0)[: _numbers(attrs[key], 6, 9).size]
        if isinstance(attrs.get("gcps"), str):  # rioxarray's ground control points
            points = json.loads(attrs["gcps"])
            for at in (point["properties"] for point in points["features"]):
                at["col"], at["row"] = (at["col"] - left) / width, (at["row"] - top) / height
            result["gcps"] = json.dumps(points)
        return result
