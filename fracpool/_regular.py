"""Pooling over evenly spaced windows."""

from typing import Any

from ._arrays import as_array, as_input
from ._checks import flag, shape_of
from ._forward import pool
from ._geometry import layout_of, window_geometry
from ._options import Divisor, Facade, PoolingConvention
from ._reduction import reduction
from ._run import reduce
from ._scatter import as_gradient, send_to_indices, send_to_winners

_VALID, _EXCLUDE, _PADDED = PoolingConvention.VALID, Divisor.EXCLUDE_PADDING, Facade.PADDED


def _check_indexable(geometry, data_format, return_indices):
    if flag("return_indices", return_indices):
        layout = layout_of(geometry.shape, data_format)
        if geometry.pooled_axes != layout.spatial:
            raise ValueError(
                "return_indices gives positions within one spatial plane, so ksize, strides "
                f"and padding must leave the channels of {layout.letters} alone"
            )


def max_pool(x, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None, skip_nan=False, nodata=None, return_indices=False, out=None):
    x = as_input(x)
    geometry = window_geometry(x.shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format)
    if return_indices is not False:
        _check_indexable(geometry, data_format, return_indices)
    return pool(x, geometry, reduction("max", x.dtype, None, None, skip_nan, nodata), out, return_indices)


def min_pool(x, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None, skip_nan=False, nodata=None, return_indices=False, out=None):
    x = as_input(x)
    geometry = window_geometry(x.shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format)
    if return_indices is not False:
        _check_indexable(geometry, data_format, return_indices)
    return pool(x, geometry, reduction("min", x.dtype, None, None, skip_nan, nodata), out, return_indices)


def avg_pool(x, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None, skip_nan=False, nodata=None, divisor=_EXCLUDE, dtype=None, out=None):
    x = as_input(x)
    geometry = window_geometry(x.shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format, divisor is _PADDED)
    return pool(x, geometry, reduction("mean", x.dtype, divisor, dtype, skip_nan, nodata), out)


def sum_pool(x, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None, skip_nan=False, nodata=None, dtype=None, out=None):
    x = as_input(x)
    geometry = window_geometry(x.shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format)
    return pool(x, geometry, reduction("sum", x.dtype, None, dtype, skip_nan, nodata), out)


def lp_pool(x, p, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None, out=None):
    x = as_input(x)
    geometry = window_geometry(x.shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format)
    return pool(x, geometry, reduction("norm", x.dtype, p), out)


def output_shape(input_shape, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None):
    shape = shape_of("input_shape", input_shape)
    return window_geometry(shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format).out_shape


def max_pool_grad(x, grad, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None, out=None):
    x = as_array("x", x)
    geometry = window_geometry(x.shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format)
    return send_to_winners(x, grad, geometry, out)


def max_pool_grad_from_indices(input_shape, grad, indices, *, data_format=None, out=None):
    shape = shape_of("input_shape", input_shape)
    return send_to_indices(as_gradient(grad), indices, shape, data_format, out, adds=True)


def max_unpool(values, indices, output_shape, *, data_format=None, out=None):
    shape = shape_of("output_shape", output_shape)
    return send_to_indices(as_gradient(values, name="values"), indices, shape, data_format, out, adds=False)


def avg_pool_grad(input_shape, grad, ksize, strides=None, padding="VALID", *, dilation=1, convention=_VALID, ceil_mode=False, data_format=None, divisor=_EXCLUDE, out=None):
    shape = shape_of("input_shape", input_shape)
    geometry = window_geometry(shape, ksize, strides, padding, dilation, convention, ceil_mode, data_format, divisor is _PADDED)
    grad = as_gradient(grad, geometry.out_shape)
    return reduce(grad, geometry, reduction("mean gradient", grad.dtype, divisor), out)
