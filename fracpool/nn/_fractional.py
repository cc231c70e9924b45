"""Fractional average pooling, which PyTorch lacks."""

import operator
import secrets

import torch
from torch import Tensor, nn

from .._check.geometry import Layout, Shape
from .._check.sequences import seeds_of, sizes_for_ratio
from .._check.values import flag, integer, real, shown
from .._types import Ratios, Sizes
from ..compat.torch import _tensors as tensors
from ..compat.torch._layers import Layer, check_rank, one_each, per_axis


def _signed(seed: int) -> int:
    """The same 64 bits, as a tensor can hold them."""
    return (seed + 2**63) % 2**64 - 2**63


@torch.compiler.assume_constant_result
def _sizes_for(ratios: tuple[float, ...], *sizes: int) -> Shape:
    return tuple(sizes_for_ratio(Layout("HW"), sizes, ratios))


class FractionalAvgPool2d(nn.Module):
    """Average over a random grid of cells, as `fracpool.fractional_avg_pool` does.

    Training call number i, counted from 0 in the buffer ``step``, uses the cells of
    ``(seed, seed2 + i)``. Evaluation always uses those that `fracpool.fractional_avg_pool`
    gives for ``(seed, seed2)`` with ``deterministic=True``. It runs only on the CPU.

    Parameters
    ----------
    pooling_ratio : float or pair of float, optional
        Input size over output size, at least 1.
    output_size : int or pair of int, optional
        Given instead of `pooling_ratio`.
    pseudo_random, overlapping : bool, optional
        As in `fracpool.fractional_avg_pool`.
    deterministic : bool, optional
        Train on the cells of evaluation too.
    seed, seed2 : int, optional
        If both are 0, each module trains on a series of its own. PyTorch's
        generator is never used.

    Examples
    --------
    >>> import torch
    >>> from fracpool.nn import FractionalAvgPool2d
    >>> FractionalAvgPool2d(1.5, seed=7)(torch.ones(8, 3, 12, 9)).shape
    torch.Size([8, 3, 8, 6])
    """

    step: Tensor

    def __init__(
        self,
        pooling_ratio: Ratios | None = None,
        *,
        output_size: Sizes | None = None,
        pseudo_random: bool = False,
        overlapping: bool = False,
        deterministic: bool = False,
        seed: int = 0,
        seed2: int = 0,
    ) -> None:
        super().__init__()
        if (pooling_ratio is None) == (output_size is None):
            raise ValueError("give exactly one of pooling_ratio and output_size")
        self.output_size = None if output_size is None else per_axis("output_size", output_size, 2)
        self.pooling_ratio = None
        if pooling_ratio is not None:
            ratios = one_each("pooling_ratio", pooling_ratio, 2)
            self.pooling_ratio = tuple(real("pooling_ratio", ratio) for ratio in ratios)
            if not all(ratio >= 1 for ratio in self.pooling_ratio):
                raise ValueError(f"pooling_ratio must be at least 1, got {shown(pooling_ratio)}")
        self.pseudo_random = flag("pseudo_random", pseudo_random)
        self.overlapping = flag("overlapping", overlapping)
        self.deterministic = flag("deterministic", deterministic)
        self.seed, self.seed2 = (
            integer("seed", seed, None, None),
            integer("seed2", seed2, None, None),
        )
        self._fixed_seeds = tuple(map(_signed, seeds_of(seed, seed2, True)))
        self._first_seeds = self._fixed_seeds if seed or seed2 else (secrets.randbits(63), 1)
        self.register_buffer("step", torch.zeros((), dtype=torch.int64))

    def _next_seeds(self) -> Tensor:
        if self.deterministic or not self.training:
            return torch.tensor(self._fixed_seeds, device="cpu")
        seeds = torch.tensor(self._first_seeds, device="cpu")
        seeds[1] += self.step
        self.step += 1
        return seeds

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise TypeError(f"input must be a tensor, got {shown(input)}")
        x = tensors.operand("input", input)
        check_rank(2, x.shape)
        sizes = self.output_size or _sizes_for(
            self.pooling_ratio, *map(operator.index, x.shape[-2:])
        )
        layer = Layer("fractional_avg", 2, (*sizes, int(self.pseudo_random), int(self.overlapping)))
        return tensors.pool(layer, x, False, self._next_seeds())

    def extra_repr(self) -> str:
        names = "pooling_ratio output_size pseudo_random overlapping deterministic seed seed2"
        return ", ".join(f"{n}={getattr(self, n)}" for n in names.split() if getattr(self, n))
