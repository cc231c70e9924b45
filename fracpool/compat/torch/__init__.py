"""The pooling functions of ``torch.nn.functional``, with its signatures and its answers.

Arrays give arrays, and need no PyTorch. CPU tensors give tensors, which keep
their memory format and work with autograd and ``torch.compile``. Input is
``(N, C, ...)``, or ``(C, ...)`` without a batch.
"""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._check.values import flag, real, shown
from ..._types import Ratios, Sizes
from . import _arrays
from ._layers import (
    Layer,
    adaptive_layer,
    avg_layer,
    fractional_max_layer,
    max_layer,
    unpool_layer,
)

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "fractional_max_pool2d",
    "fractional_max_pool3d",
    "lp_pool1d",
    "lp_pool2d",
    "lp_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

_OutputSize = Sizes | Sequence[int | None]


def _take(input: Any) -> tuple[Any, Any]:
    """The module that pools this kind of input, and the input as that module takes it."""
    # Whoever holds a tensor has imported PyTorch already.
    torch = None if type(input) is np.ndarray else sys.modules.get("torch")
    if torch is not None and isinstance(input, torch.Tensor):
        from . import _tensors

        return _tensors, _tensors.operand("input", input)
    return _arrays, _arrays.operand("input", input)


def _pool(layer: Layer, input: Any, return_indices: Any = False) -> Any:
    backend, x = _take(input)
    return backend.pool(layer, x, flag("return_indices", return_indices))


def _lp_pool(
    rank: int, input: Any, norm_type: Any, kernel_size: Any, stride: Any, ceil_mode: Any
) -> Any:
    backend, x = _take(input)
    p = norm_type if type(norm_type) in (int, float) else real("norm_type", norm_type)
    if not abs(p) > 0:
        raise ValueError(f"norm_type must be a number other than 0, got {shown(norm_type)}")
    if abs(p) == math.inf:
        layer = max_layer(rank, kernel_size, stride, 0, 1, ceil_mode)
        return backend.pool(layer, abs(x)) if p > 0 else -backend.pool(layer, -abs(x))
    layer = avg_layer(rank, kernel_size, stride, 0, ceil_mode, True)
    return backend.power_mean(layer, x, p, math.prod(layer.group(0)))


def _unpool(rank: int, input: Any, indices: Any, *window: Any) -> Any:
    backend, x = _take(input)
    return backend.unpool(unpool_layer(rank, x.shape, *window), x, indices)


def _fractional_pool(rank: int, input: Any, return_indices: Any, samples: Any, *sizes: Any) -> Any:
    backend, x = _take(input)
    layer = fractional_max_layer(rank, x.shape, *sizes)
    with_indices = flag("return_indices", return_indices)
    return backend.pool(layer, x, with_indices, backend.samples_for(x, rank, samples))


def max_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.max_pool1d(np.arange(4.0).reshape(1, 4), 2)
    array([[1., 3.]])
    """
    layer = max_layer(1, kernel_size, stride, padding, dilation, ceil_mode)
    return _pool(layer, input, return_indices)


def max_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Take the largest value in each window.

    Parameters
    ----------
    input : array_like or Tensor
        ``(N, C, H, W)`` or ``(C, H, W)``.
    kernel_size, stride, padding, dilation : int or sequence of int
        One number, or one per spatial axis. `stride` defaults to `kernel_size`, and
        `padding` is at most half of it.
    ceil_mode : bool, optional
        Keep a last window that does not fit, if it starts before the trailing padding.
    return_indices : bool, optional
        Also return each winner's row-major position in its plane, as int64.

    Examples
    --------
    >>> fp.compat.torch.max_pool2d(np.arange(8.0).reshape(1, 2, 4), 2)
    array([[[5., 7.]]])
    """
    layer = max_layer(2, kernel_size, stride, padding, dilation, ceil_mode)
    return _pool(layer, input, return_indices)


def max_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """As `max_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.max_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 2)
    array([[[[13., 15.]]]])
    """
    layer = max_layer(3, kernel_size, stride, padding, dilation, ceil_mode)
    return _pool(layer, input, return_indices)


def avg_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Any:
    """As `avg_pool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.avg_pool1d(np.arange(4.0).reshape(1, 4), 2)
    array([[0.5, 2.5]])
    """
    layer = avg_layer(1, kernel_size, stride, padding, ceil_mode, count_include_pad)
    return _pool(layer, input)


def avg_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """Average each window.

    Parameters
    ----------
    input, kernel_size, stride, padding, ceil_mode
        As in `max_pool2d`. Averages of int64 are truncated toward zero.
    count_include_pad : bool, optional
        Count the padding in the divisor, but not what a window reaches beyond it.
    divisor_override : int, optional
        Divide by this instead.

    Examples
    --------
    >>> fp.compat.torch.avg_pool2d(np.arange(8.0).reshape(1, 2, 4), 2)
    array([[[2.5, 4.5]]])
    """
    layer = avg_layer(
        2, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    return _pool(layer, input)


def avg_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    """As `avg_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.avg_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 2)
    array([[[[6.5, 8.5]]]])
    """
    layer = avg_layer(
        3, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )
    return _pool(layer, input)


def adaptive_max_pool1d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.adaptive_max_pool1d(np.arange(4.0).reshape(1, 4), 1)
    array([[3.]])
    """
    return _pool(adaptive_layer("adaptive_max", 1, output_size), input, return_indices)


def adaptive_max_pool2d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """Take maxima down, or up, to a given size.

    Parameters
    ----------
    input, return_indices
        As in `max_pool2d`.
    output_size : int or sequence
        As in `adaptive_avg_pool2d`.

    Examples
    --------
    >>> fp.compat.torch.adaptive_max_pool2d(np.arange(8.0).reshape(1, 2, 4), 1)
    array([[[7.]]])
    """
    return _pool(adaptive_layer("adaptive_max", 2, output_size), input, return_indices)


def adaptive_max_pool3d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.adaptive_max_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 1)
    array([[[[15.]]]])
    """
    return _pool(adaptive_layer("adaptive_max", 3, output_size), input, return_indices)


def adaptive_avg_pool1d(input: Any, output_size: _OutputSize) -> Any:
    """As `adaptive_avg_pool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.adaptive_avg_pool1d(np.arange(4.0).reshape(1, 4), 1)
    array([[1.5]])
    """
    return _pool(adaptive_layer("adaptive_avg", 1, output_size), input)


def adaptive_avg_pool2d(input: Any, output_size: _OutputSize) -> Any:
    """Average down, or up, to a given size.

    Parameters
    ----------
    input : array_like or Tensor
        ``(N, C, H, W)`` or ``(C, H, W)``.
    output_size : int or sequence
        One number, or one per spatial axis, where None keeps the input's size.

    Examples
    --------
    >>> fp.compat.torch.adaptive_avg_pool2d(np.arange(8.0).reshape(1, 2, 4), 1)
    array([[[3.5]]])
    """
    return _pool(adaptive_layer("adaptive_avg", 2, output_size), input)


def adaptive_avg_pool3d(input: Any, output_size: _OutputSize) -> Any:
    """As `adaptive_avg_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.adaptive_avg_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 1)
    array([[[[7.5]]]])
    """
    return _pool(adaptive_layer("adaptive_avg", 3, output_size), input)


def lp_pool1d(
    input: Any,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Any:
    """As `lp_pool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.lp_pool1d(np.arange(4.0).reshape(1, 4), 1, 2)
    array([[1., 5.]])
    """
    return _lp_pool(1, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool2d(
    input: Any,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Any:
    """Take ``sum(x ** p) ** (1 / p)`` of each window.

    Parameters
    ----------
    input, kernel_size, stride, ceil_mode
        As in `max_pool2d`. The sum of a partial window is scaled up to a whole one.
    norm_type : float
        The exponent p. No absolute value is taken, except that infinity and its
        negative give the largest and the smallest magnitude.

    Examples
    --------
    >>> fp.compat.torch.lp_pool2d(np.arange(8.0).reshape(1, 2, 4), 1, 2)
    array([[[10., 18.]]])
    """
    return _lp_pool(2, input, norm_type, kernel_size, stride, ceil_mode)


def lp_pool3d(
    input: Any,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Any:
    """As `lp_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.lp_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 1, 2)
    array([[[[52., 68.]]]])
    """
    return _lp_pool(3, input, norm_type, kernel_size, stride, ceil_mode)


def max_unpool1d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Any:
    """As `max_unpool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.max_unpool1d(np.array([[7.0]]), np.array([[1]]), 2)
    array([[0., 7.]])
    """
    return _unpool(1, input, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Any:
    """Put maxima back at their indices, among zeros.

    Parameters
    ----------
    input, indices : array_like or Tensor
        The two results of `max_pool2d`.
    kernel_size, stride, padding
        As they were given to it.
    output_size : sequence of int, optional
        The size of its input, which those leave open by less than a stride.

    Examples
    --------
    >>> fp.compat.torch.max_unpool2d(np.array([[[7.0]]]), np.array([[[1]]]), (1, 2))
    array([[[0., 7.]]])
    """
    return _unpool(2, input, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Any,
    indices: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    output_size: Sizes | None = None,
) -> Any:
    """As `max_unpool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.max_unpool3d(np.array([[[[7.0]]]]), np.array([[[[1]]]]), (1, 1, 2))
    array([[[[0., 7.]]]])
    """
    return _unpool(3, input, indices, kernel_size, stride, padding, output_size)


def fractional_max_pool2d(
    input: Any,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Any = None,
) -> Any:
    """Take maxima of windows placed at random in each plane.

    Parameters
    ----------
    input, kernel_size, return_indices
        As in `max_pool2d`.
    output_size : int or sequence of int, optional
    output_ratio : float or sequence of float, optional
        Output size over input size, if `output_size` is not given.
    _random_samples : array_like or Tensor, optional
        ``(N, C, 2)`` numbers in [0, 1) that place the windows along W and H; in 3-D,
        ``(N, C, 3)`` along D, H and W. By default PyTorch's generator draws them for
        a tensor, and a fresh one for an array.

    Examples
    --------
    >>> fp.compat.torch.fractional_max_pool2d(np.arange(8.0).reshape(1, 2, 4), (2, 2), (1, 1))
    array([[[7.]]])
    """
    sizes = kernel_size, output_size, output_ratio
    return _fractional_pool(2, input, return_indices, _random_samples, *sizes)


def fractional_max_pool3d(
    input: Any,
    kernel_size: Sizes,
    output_size: Sizes | None = None,
    output_ratio: Ratios | None = None,
    return_indices: bool = False,
    _random_samples: Any = None,
) -> Any:
    """As `fractional_max_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.fractional_max_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 1, 1)
    array([[[[15.]]]])
    """
    sizes = kernel_size, output_size, output_ratio
    return _fractional_pool(3, input, return_indices, _random_samples, *sizes)
