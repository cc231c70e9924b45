"""Pooling to a given output size."""

import functools
from typing import Any

from ._arrays import as_input, check_fits
from ._checks import integers, shape_of
from ._forward import pool
from ._geometry import CACHED_GEOMETRIES, Geometry, Shape, layout_of
from ._options import Divisor
from ._reduction import reduction
from ._run import reduce
from ._scatter import as_gradient
from ._windows import adaptive


@functools.lru_cache(maxsize=CACHED_GEOMETRIES)
def _adaptive_geometry(shape: Shape, out_shape: Shape, spatial: Shape) -> Geometry:
    check_fits((sum(out_shape[axis] for axis in spatial if shape[axis] % out_shape[axis]),), 64, "the table of windows")
    sizes = enumerate(zip(shape, out_shape, strict=True))
    return Geometry(shape, [adaptive(*pair) if axis in spatial else None for axis, pair in sizes])


def _geometry(shape: Shape, output_size: Any, data_format: Any, name: str = "output_size") -> Geometry:
    layout = layout_of(shape, data_format)
    out_shape = layout.resized(name, shape, integers(name, output_size, 0))
    return _adaptive_geometry(shape, out_shape, layout.spatial)


def adaptive_avg_pool(x, output_size, *, data_format=None, out=None):
    x = as_input(x)
    geometry = _geometry(x.shape, output_size, data_format)
    return pool(x, geometry, reduction("mean", x.dtype, Divisor.EXCLUDE_PADDING), out)


def adaptive_max_pool(x, output_size, *, data_format=None, return_indices=False, out=None):
    x = as_input(x)
    geometry = _geometry(x.shape, output_size, data_format)
    return pool(x, geometry, reduction("max", x.dtype), out, return_indices)


def adaptive_avg_pool_grad(input_shape, grad, *, data_format=None, out=None):
    shape, grad = shape_of("input_shape", input_shape), as_gradient(grad)
    if grad.ndim != len(shape):
        raise ValueError(f"grad has shape {grad.shape}, whose rank is not that of input_shape {shape}")
    geometry = _geometry(shape, grad.shape, data_format, "the shape of grad")
    return reduce(grad, geometry, reduction("mean gradient", grad.dtype, Divisor.EXCLUDE_PADDING), out)
