"""The pooling functions of ``torch.nn.functional``, with its signatures and its answers.

Arrays give arrays, and need no PyTorch. CPU tensors give tensors, which keep
their memory format and work with autograd. On a GPU, in an exported graph and
mostly under ``torch.compile``, PyTorch's own op runs instead of the kernels.
Input is ``(N, C, ...)``, or ``(C, ...)`` without a batch.
"""

from collections.abc import Sequence
from typing import Any

from ..._types import Ratios, Sizes
from ._route import route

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
    options = kernel_size, stride, padding, dilation, ceil_mode, return_indices
    return route("max_pool", 1, input, options)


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
    options = kernel_size, stride, padding, dilation, ceil_mode, return_indices
    return route("max_pool", 2, input, options)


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
    options = kernel_size, stride, padding, dilation, ceil_mode, return_indices
    return route("max_pool", 3, input, options)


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
    options = kernel_size, stride, padding, ceil_mode, count_include_pad
    return route("avg_pool", 1, input, options)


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
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return route("avg_pool", 2, input, options)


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
    options = kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    return route("avg_pool", 3, input, options)


def adaptive_max_pool1d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.adaptive_max_pool1d(np.arange(4.0).reshape(1, 4), 1)
    array([[3.]])
    """
    return route("adaptive_max_pool", 1, input, (output_size, return_indices))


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
    return route("adaptive_max_pool", 2, input, (output_size, return_indices))


def adaptive_max_pool3d(input: Any, output_size: _OutputSize, return_indices: bool = False) -> Any:
    """As `adaptive_max_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.adaptive_max_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 1)
    array([[[[15.]]]])
    """
    return route("adaptive_max_pool", 3, input, (output_size, return_indices))


def adaptive_avg_pool1d(input: Any, output_size: _OutputSize) -> Any:
    """As `adaptive_avg_pool2d`, over one spatial axis.

    Examples
    --------
    >>> fp.compat.torch.adaptive_avg_pool1d(np.arange(4.0).reshape(1, 4), 1)
    array([[1.5]])
    """
    return route("adaptive_avg_pool", 1, input, (output_size,))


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
    return route("adaptive_avg_pool", 2, input, (output_size,))


def adaptive_avg_pool3d(input: Any, output_size: _OutputSize) -> Any:
    """As `adaptive_avg_pool2d`, over three spatial axes.

    Examples
    --------
    >>> fp.compat.torch.adaptive_avg_pool3d(np.arange(16.0).reshape(1, 2, 2, 4), 1)
    array([[[[7.5]]]])
    """
    return route("adaptive_avg_pool", 3, input, (output_size,))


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
    return route("lp_pool", 1, input, (norm_type, kernel_size, stride, ceil_mode))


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
    return route("lp_pool", 2, input, (norm_type, kernel_size, stride, ceil_mode))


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
    return route("lp_pool", 3, input, (norm_type, kernel_size, stride, ceil_mode))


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
    return route("max_unpool", 1, input, (indices, kernel_size, stride, padding, output_size))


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
    return route("max_unpool", 2, input, (indices, kernel_size, stride, padding, output_size))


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
    return route("max_unpool", 3, input, (indices, kernel_size, stride, padding, output_size))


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
    options = kernel_size, output_size, output_ratio, return_indices, _random_samples
    return route("fractional_max_pool", 2, input, options)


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
    options = kernel_size, output_size, output_ratio, return_indices, _random_samples
    return route("fractional_max_pool", 3, input, options)
