"""ONNX's pooling operators as of opset 22: inputs by position, attributes by keyword.

Arrays have axes N, C, then any number of spatial ones. Only `reference_ops` needs ONNX.
"""

import math
from collections.abc import Callable
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from ..._check.arrays import as_plain
from ..._check.reduction import Describe, maximum, mean, norm
from ..._check.values import flag, integer
from ..._model.geometry import Shape
from ..._plan.unpool import send_to_indices
from ..._types import Array, Indices, Sizes
from ._arguments import FLOATS, attribute, global_pool, tensor, window_of, window_pool

__all__ = [
    "AveragePool",
    "GlobalAveragePool",
    "GlobalLpPool",
    "GlobalMaxPool",
    "LpPool",
    "MaxPool",
    "MaxUnpool",
    "reference_ops",
]

_MAX_POOL_DTYPES = (*FLOATS, "int8", "uint8")


def _whole_tensor_indices(positions: Indices, shape: Shape, column_major: bool) -> Indices:
    """Turn row-major positions in a plane into ONNX's indices. -1, for no winner, stays."""
    missing = positions < 0 if positions.min(initial=0) < 0 else None
    sizes = shape[2:]
    if column_major:
        rest, positions = positions, np.zeros_like(positions)
        for size in reversed(sizes):
            rest, coordinate = np.divmod(rest, size)
            positions = positions * size + coordinate
    planes = np.arange(shape[0] * shape[1], dtype=np.int64) * math.prod(sizes)
    positions += planes.reshape(shape[:2] + (1,) * len(sizes))
    if missing is not None:
        positions[missing] = -1
    return positions


@overload
def MaxPool(
    X: ArrayLike, *, return_indices: Literal[False] = False, **attributes: Any
) -> Array: ...
@overload
def MaxPool(
    X: ArrayLike, *, return_indices: Literal[True], **attributes: Any
) -> tuple[Array, Indices]: ...
@overload
def MaxPool(
    X: ArrayLike, *, return_indices: bool, **attributes: Any
) -> Array | tuple[Array, Indices]: ...
def MaxPool(  # type: ignore[misc]
    X: ArrayLike,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    storage_order: int = 0,
    strides: Sizes | None = None,
    return_indices: bool = False,
) -> Any:
    """Take the largest value in each window.

    Parameters
    ----------
    X : array_like
        Floats, int8 or uint8.
    kernel_shape : sequence of int
        The window's size on each spatial axis.
    auto_pad : {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}, optional
        Any but "NOTSET" overrides `pads` and `ceil_mode`.
    ceil_mode : {0, 1}, optional
        1 keeps a last window that does not fit, if it starts before the trailing padding.
    dilations, strides : sequence of int, optional
        One per spatial axis; 1 by default.
    pads : sequence of int, optional
        The padding before each spatial axis, then after each; 0 by default.
    storage_order : {0, 1}, optional
        Count the spatial part of an index in row-major or in column-major order.
    return_indices : bool, optional
        Also return the operator's second output.

    Returns
    -------
    Y : ndarray
        In the dtype of `X`.
    Indices : ndarray of int64
        If asked for: each winner's flat position in the whole of `X`.

    Examples
    --------
    >>> X = np.array([[[1.0, 5.0, 2.0], [7.0, 3.0, 4.0]]])
    >>> fp.compat.onnx.MaxPool(X, kernel_shape=[3], return_indices=True)[1].ravel()
    array([1, 3])
    """
    x, column_major = tensor(X, _MAX_POOL_DTYPES), flag("storage_order", storage_order)
    window = window_of(x, kernel_shape, strides, dilations, pads)
    pool = window_pool(x.shape, window, auto_pad, ceil_mode, False, maximum, x.dtype)
    if not flag("return_indices", return_indices):
        return pool.forward(x)
    maxima, positions = pool.with_indices.forward(x)
    return maxima, _whole_tensor_indices(positions, x.shape, column_major)


def AveragePool(
    X: ArrayLike,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes | None = None,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Array:
    """Average each window of floats.

    Parameters
    ----------
    X, kernel_shape, auto_pad, ceil_mode, dilations, pads, strides
        As in `MaxPool`.
    count_include_pad : {0, 1}, optional
        1 counts padding in the divisor, but not what a `ceil_mode` window reaches beyond it.

    Returns
    -------
    ndarray
        In the dtype of `X`.

    Examples
    --------
    >>> fp.compat.onnx.AveragePool([[[4.0, 8.0]]], kernel_shape=[2], pads=[1, 0])
    array([[[4., 6.]]])
    """
    x, padded = tensor(X), flag("count_include_pad", count_include_pad)
    window = window_of(x, kernel_shape, strides, dilations, pads)
    return window_pool(x.shape, window, auto_pad, ceil_mode, padded, mean, x.dtype).forward(x)


def LpPool(
    X: ArrayLike,
    *,
    kernel_shape: Sizes,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes | None = None,
    p: int = 2,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Array:
    """Take ``sum(abs(X) ** p) ** (1 / p)`` over each window of floats, given as in `MaxPool`.

    Examples
    --------
    >>> fp.compat.onnx.LpPool([[[3.0, -4.0, 3.0]]], kernel_shape=[2])
    array([[[5., 5.]]])
    """
    x, exponent = tensor(X), integer("p", p)
    window = window_of(x, kernel_shape, strides, dilations, pads)
    return window_pool(
        x.shape, window, auto_pad, ceil_mode, False, norm, x.dtype, exponent
    ).forward(x)


def _pool_planes(x: Array, describe: Describe, *options: Any) -> Array:
    return global_pool(x.shape, describe, x.dtype, *options).forward(x)


def GlobalMaxPool(X: ArrayLike) -> Array:
    """Take the largest value of each plane, keeping the spatial axes with size 1.

    Examples
    --------
    >>> fp.compat.onnx.GlobalMaxPool([[[3.0, -4.0]]])
    array([[[3.]]])
    """
    return _pool_planes(tensor(X), maximum)


def GlobalAveragePool(X: ArrayLike) -> Array:
    """Average each plane, keeping the spatial axes with size 1.

    Examples
    --------
    >>> fp.compat.onnx.GlobalAveragePool([[[3.0, -4.0]]])
    array([[[-0.5]]])
    """
    return _pool_planes(tensor(X), mean)


def GlobalLpPool(X: ArrayLike, *, p: int = 2) -> Array:
    """Take the Lp norm of each plane, keeping the spatial axes with size 1.

    Examples
    --------
    >>> fp.compat.onnx.GlobalLpPool([[[3.0, -4.0]]], p=1)
    array([[[7.]]])
    """
    return _pool_planes(tensor(X), norm, integer("p", p))


def _unpooled_shape(x: Array, kernel_shape: Any, strides: Any, pads: Any, given: Any) -> Shape:
    taps, strides, _, pads = window_of(x, kernel_shape, strides, None, pads)
    if given is not None:
        shape = attribute("output_shape", given, x.ndim, 0)
        if shape[:2] != x.shape[:2]:
            raise ValueError(f"output_shape {shape} must keep N and C of X, of shape {x.shape}")
        return shape
    sizes = tuple(
        (size - 1) * strides[axis] + taps[axis] - pads[axis] - pads[axis + len(taps)]
        for axis, size in enumerate(x.shape[2:])
    )
    if min(sizes) < 1:
        raise ValueError(f"pads {pads} must leave an output, but give it the sizes {sizes}")
    return x.shape[:2] + sizes


def MaxUnpool(
    X: ArrayLike,
    I: ArrayLike,  # noqa: E741
    output_shape: Sizes | None = None,
    *,
    kernel_shape: Sizes,
    pads: Sizes | None = None,
    strides: Sizes | None = None,
) -> Array:
    """Put values at their indices in an array of zeros.

    Parameters
    ----------
    X : array_like
        Floats.
    I : array_like of int
        Shaped like `X`: flat row-major positions in the whole result.
    output_shape : sequence of int, optional
        The result's shape; by default the smallest that pools to that of `X`.
    kernel_shape, pads, strides
        Those of the `MaxPool` that is undone.

    Returns
    -------
    ndarray
        In the dtype of `X`.

    Examples
    --------
    >>> fp.compat.onnx.MaxUnpool([[[5.0, 7.0]]], [[[1, 2]]], kernel_shape=[2], strides=[2])
    array([[[0., 5., 7., 0.]]])
    """
    x, indices = tensor(X), as_plain("I", I)
    shape = _unpooled_shape(x, kernel_shape, strides, pads, output_shape)
    if indices.dtype.kind not in "iu":
        raise TypeError(f"I must hold integers, not {indices.dtype}")
    if indices.shape != x.shape:
        raise ValueError(f"I must have the shape of X, {x.shape}, got {indices.shape}")
    size = math.prod(shape)
    if indices.size and (indices.min() < 0 or int(indices.max()) >= size):
        raise ValueError(
            f"I must lie within 0 to {size - 1} for an output of shape {shape}, "
            f"got {indices.min()} to {indices.max()}"
        )
    return send_to_indices(x.ravel(), indices.ravel(), (size,), "W", None, False).reshape(shape)


def reference_ops() -> list[type]:
    """Make these operators available to ``ReferenceEvaluator(model, new_ops=reference_ops())``.

    Returns
    -------
    list of type
        A subclass of ``onnx.reference.op_run.OpRun`` per operator. ONNX must be installed.
    """
    from onnx.reference.op_run import OpRun

    def as_class(operator: Callable[..., Any]) -> type:
        def run(self: Any, *inputs: Any, **attributes: Any) -> tuple[Array, ...]:
            given = {name: value for name, value in attributes.items() if value is not None}
            if len(self.onnx_node.output) > 1:
                return operator(*inputs, **given, return_indices=True)
            return (operator(*inputs, **given),)

        return type(operator.__name__, (OpRun,), {"op_domain": "", "_run": run})

    operators: list[Callable[..., Any]] = [AveragePool, LpPool, MaxPool, MaxUnpool]
    operators += [GlobalAveragePool, GlobalLpPool, GlobalMaxPool]
    return [as_class(operator) for operator in operators]
