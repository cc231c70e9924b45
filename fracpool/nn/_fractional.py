"""Fractional average pooling, which PyTorch lacks."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from .._check.values import flag, integer, real, shown
from .._types import Ratios, Sizes
from ..compat.torch import _tensors as tensors
from ..compat.torch._layers import Layer, check_rank, one_each, per_axis
from ..compat.torch._modes import is_dense, is_leaving_python, needs_pytorch
from ._cell_counts import cell_counts
from ._checkpoints import unrepeatable
from ._portable import average_cells
from ._series import fresh_seed, signed, take_step


class FractionalAvgPool2d(nn.Module):
    """Average over a random grid of cells, as `fracpool.fractional_avg_pool` does.

    Training call number i, counted from 0 in the buffer ``step``, uses the cells of
    ``(seed, seed2 + i)``. Evaluation always uses those that `fracpool.fractional_avg_pool`
    gives for ``(seed, seed2)`` with ``deterministic=True``. A call that activation
    checkpointing repeats gets the cells it had before. On other devices, under
    ``torch.func`` and in traced or exported graphs, PyTorch's own ops give the same cells.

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
        If both are 0, each module trains on a series of its own. That follows from the
        state of PyTorch's generator when the module is made, and does not advance it.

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
        self._fixed_seeds = signed(self.seed), signed(self.seed2)
        self._first_seeds = self._fixed_seeds if seed or seed2 else (fresh_seed(), 1)
        self.register_buffer("step", torch.zeros((), dtype=torch.int64))

    def _next_seeds(self) -> Tensor:
        if self.deterministic or not self.training:
            pair = [torch.full((), seed, device="cpu") for seed in self._fixed_seeds]
            return torch.stack(pair)
        seed, seed2 = self._first_seeds
        if torch.compiler.is_dynamo_compiling():
            # An assignment makes the compiler leave a checkpoint around this call to eager mode.
            # A compiled one would take the step again, from a counter that has moved on.
            self.step = self.step
        step = take_step(self.step, seed)
        return torch.stack([torch.full_like(step, seed), step + seed2])

    def _record_as_leaf(self, input: torch.fx.Proxy) -> Any:
        """One node of an fx graph, which thus keeps following the size, the mode and `step`."""
        tracer: Any = input.tracer
        path = tracer.path_of_module(self)
        if not path:  # a graph cannot call its own root, so it calls a twin with the same buffer
            path = "layer"
            vars(self).pop(path, None)
            vars(self)[path] = copy.copy(self)
        elif self._forward_hooks or self._forward_pre_hooks:  # the graph holds these already
            return tracer.create_proxy("get_attr", path, (), {}).forward(input)
        return tracer.create_proxy("call_module", path, (input,), {})

    def _checked_counts(self, input: Tensor) -> tuple[Any, ...]:
        if not is_dense(input) or not input.is_floating_point():
            raise TypeError(
                f"input must be a dense, unnested tensor with a floating-point dtype; "
                f"got {input.dtype} with layout {input.layout}"
            )
        check_rank(2, input.shape)
        return cell_counts(input.shape[-2:], self.pooling_ratio, self.output_size)

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, torch.fx.Proxy):
            return self._record_as_leaf(input)
        if not isinstance(input, Tensor):
            raise TypeError(f"input must be a tensor, got {shown(input)}")
        counts, seeds = self._checked_counts(input), self._next_seeds()
        if needs_pytorch(input):
            means = average_cells(input, counts, seeds, self.pseudo_random, self.overlapping)
            is_counted = self.training and not self.deterministic
            return unrepeatable(means, self.step) if is_counted and is_leaving_python() else means
        layer = Layer(
            "fractional_avg", 2, (*counts, int(self.pseudo_random), int(self.overlapping))
        )
        return tensors.pool(layer, input, False, seeds)

    def extra_repr(self) -> str:
        names = "pooling_ratio output_size pseudo_random overlapping deterministic seed seed2"
        return ", ".join(f"{n}={getattr(self, n)}" for n in names.split() if getattr(self, n))
