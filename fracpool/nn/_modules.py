"""PyTorch's pooling layers, on fracpool's kernels.

Each is a subclass of its namesake, with no state of its own. Compiled code, and input that
the kernels cannot take, such as a tensor on a GPU, go to PyTorch's own op.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ..compat import torch as functional
from ..compat.torch._modes import is_dense, needs_pytorch
from ._captum import share_rule


def _is_ours(x: Any) -> bool:
    # The compiler fuses PyTorch's op with its neighbours, but would copy both ways around ours.
    return not torch.compiler.is_compiling() and not needs_pytorch(x) and is_dense(x)


class _Replacement(nn.Module):
    def __repr__(self) -> str:
        # The class's name is PyTorch's, so a printed model would not show what was replaced.
        return ("fracpool.nn." if type(self).__module__ == __name__ else "") + super().__repr__()

    def apply(self, fn: Callable[[nn.Module], None]) -> Any:
        # Captum visits layers this way, so it has been imported by now, and has not yet looked.
        if type(self).__module__ == __name__:
            share_rule(type(self), type(self).__bases__[-1])
        return super().apply(fn)


class Pool(_Replacement):
    """Calls a function with the attributes that PyTorch's constructor has set."""

    _function: ClassVar[Callable[..., Any]]
    _options: ClassVar[tuple[str, ...]]  # in the order of the function's parameters

    def forward(self, input: Tensor) -> Any:
        if not _is_ours(input):
            return super().forward(input)
        return type(self)._function(input, *[getattr(self, name) for name in self._options])


class Unpool(_Replacement):
    """As `Pool`, for the layers that also take indices."""

    _function: ClassVar[Callable[..., Any]]

    def forward(self, input: Tensor, indices: Tensor, output_size: list[int] | None = None) -> Any:
        if not _is_ours(input):
            return super().forward(input, indices, output_size)
        window = self.kernel_size, self.stride, self.padding
        return type(self)._function(input, indices, *window, output_size)


_MAX = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")
_AVG = ("kernel_size", "stride", "padding", "ceil_mode", "count_include_pad", "divisor_override")
_ADAPTIVE_MAX = ("output_size", "return_indices")
_ADAPTIVE_AVG = ("output_size",)
_LP = ("norm_type", "kernel_size", "stride", "ceil_mode")
_FRACTIONAL = ("kernel_size", "output_size", "output_ratio", "return_indices", "_random_samples")


class MaxPool1d(Pool, nn.MaxPool1d):
    """``torch.nn.MaxPool1d``, by `fracpool.compat.torch.max_pool1d`."""

    _function, _options = functional.max_pool1d, _MAX


class MaxPool2d(Pool, nn.MaxPool2d):
    """``torch.nn.MaxPool2d``, by `fracpool.compat.torch.max_pool2d`."""

    _function, _options = functional.max_pool2d, _MAX


class MaxPool3d(Pool, nn.MaxPool3d):
    """``torch.nn.MaxPool3d``, by `fracpool.compat.torch.max_pool3d`."""

    _function, _options = functional.max_pool3d, _MAX


class AvgPool1d(Pool, nn.AvgPool1d):
    """``torch.nn.AvgPool1d``, by `fracpool.compat.torch.avg_pool1d`."""

    _function, _options = functional.avg_pool1d, _AVG[:-1]


class AvgPool2d(Pool, nn.AvgPool2d):
    """``torch.nn.AvgPool2d``, by `fracpool.compat.torch.avg_pool2d`."""

    _function, _options = functional.avg_pool2d, _AVG


class AvgPool3d(Pool, nn.AvgPool3d):
    """``torch.nn.AvgPool3d``, by `fracpool.compat.torch.avg_pool3d`."""

    _function, _options = functional.avg_pool3d, _AVG


class AdaptiveMaxPool1d(Pool, nn.AdaptiveMaxPool1d):
    """``torch.nn.AdaptiveMaxPool1d``, by `fracpool.compat.torch.adaptive_max_pool1d`."""

    _function, _options = functional.adaptive_max_pool1d, _ADAPTIVE_MAX


class AdaptiveMaxPool2d(Pool, nn.AdaptiveMaxPool2d):
    """``torch.nn.AdaptiveMaxPool2d``, by `fracpool.compat.torch.adaptive_max_pool2d`."""

    _function, _options = functional.adaptive_max_pool2d, _ADAPTIVE_MAX


class AdaptiveMaxPool3d(Pool, nn.AdaptiveMaxPool3d):
    """``torch.nn.AdaptiveMaxPool3d``, by `fracpool.compat.torch.adaptive_max_pool3d`."""

    _function, _options = functional.adaptive_max_pool3d, _ADAPTIVE_MAX


class AdaptiveAvgPool1d(Pool, nn.AdaptiveAvgPool1d):
    """``torch.nn.AdaptiveAvgPool1d``, by `fracpool.compat.torch.adaptive_avg_pool1d`."""

    _function, _options = functional.adaptive_avg_pool1d, _ADAPTIVE_AVG


class AdaptiveAvgPool2d(Pool, nn.AdaptiveAvgPool2d):
    """``torch.nn.AdaptiveAvgPool2d``, by `fracpool.compat.torch.adaptive_avg_pool2d`."""

    _function, _options = functional.adaptive_avg_pool2d, _ADAPTIVE_AVG


class AdaptiveAvgPool3d(Pool, nn.AdaptiveAvgPool3d):
    """``torch.nn.AdaptiveAvgPool3d``, by `fracpool.compat.torch.adaptive_avg_pool3d`."""

    _function, _options = functional.adaptive_avg_pool3d, _ADAPTIVE_AVG


class LPPool1d(Pool, nn.LPPool1d):
    """``torch.nn.LPPool1d``, by `fracpool.compat.torch.lp_pool1d`."""

    _function, _options = functional.lp_pool1d, _LP


class LPPool2d(Pool, nn.LPPool2d):
    """``torch.nn.LPPool2d``, by `fracpool.compat.torch.lp_pool2d`."""

    _function, _options = functional.lp_pool2d, _LP


class LPPool3d(Pool, nn.LPPool3d):
    """``torch.nn.LPPool3d``, by `fracpool.compat.torch.lp_pool3d`."""

    _function, _options = functional.lp_pool3d, _LP


class FractionalMaxPool2d(Pool, nn.FractionalMaxPool2d):
    """``torch.nn.FractionalMaxPool2d``, by `fracpool.compat.torch.fractional_max_pool2d`."""

    _function, _options = functional.fractional_max_pool2d, _FRACTIONAL


class FractionalMaxPool3d(Pool, nn.FractionalMaxPool3d):
    """``torch.nn.FractionalMaxPool3d``, by `fracpool.compat.torch.fractional_max_pool3d`."""

    _function, _options = functional.fractional_max_pool3d, _FRACTIONAL


class MaxUnpool1d(Unpool, nn.MaxUnpool1d):
    """``torch.nn.MaxUnpool1d``, by `fracpool.compat.torch.max_unpool1d`."""

    _function = functional.max_unpool1d


class MaxUnpool2d(Unpool, nn.MaxUnpool2d):
    """``torch.nn.MaxUnpool2d``, by `fracpool.compat.torch.max_unpool2d`."""

    _function = functional.max_unpool2d


class MaxUnpool3d(Unpool, nn.MaxUnpool3d):
    """``torch.nn.MaxUnpool3d``, by `fracpool.compat.torch.max_unpool3d`."""

    _function = functional.max_unpool3d
