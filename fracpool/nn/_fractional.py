"""Pooling over a random grid of cells, which PyTorch lacks."""

import copy
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from .._check.values import flag, integer, real, shown
from .._types import Ratios, Sizes
from ..compat.torch import _tensors as tensors
from ..compat.torch._layers import Layer, check_rank, one_each, per_axis
from ..compat.torch._modes import is_dense, needs_pytorch
from ._cell_counts import cell_counts
from ._portable import average_cells, cell_ends, max_cells
from ._series import can_count, draw_seeds, has_memory_budget, signed, take_step


class _CellPool(nn.Module):
    """Chooses the cells. A subclass says what becomes of each."""

    _kind: ClassVar[str]  # of the kernels' `Layer`
    _portable: ClassVar[Callable[[Tensor, Tensor, Tensor, bool], Tensor]]
    step: Tensor
    always_random = False  # which older pickles lack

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
        always_random: bool = False,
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
        self.always_random = flag("always_random", always_random)
        if self.deterministic and self.always_random:
            raise ValueError("deterministic fixes the cells, so always_random must be False")
        self.seed = integer("seed", seed, None, None)
        self.seed2 = integer("seed2", seed2, None, None)
        self._fixed_seeds = signed(self.seed), signed(self.seed2)
        self.register_buffer("step", torch.zeros((), dtype=torch.int64))

    def reset_parameters(self) -> None:
        """Go back to the start of the series."""
        self.step.zero_()

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        # `Module.type` casts integer buffers too, and a float would stop counting.
        step = self.step
        super()._apply(*args, **kwargs)
        if self.step.dtype != torch.int64:
            self.step = step.to(self.step.device, torch.int64)
        return self

    def _next_seeds(self) -> Tensor:
        seed, seed2 = self._fixed_seeds
        if self.deterministic or not (self.training or self.always_random):
            return torch.stack([torch.full((), number, device="cpu") for number in (seed, seed2)])
        if not (self.seed or self.seed2) or not can_count():
            return draw_seeds()
        if torch.compiler.is_dynamo_compiling():
            # An assignment makes the compiler leave a checkpoint around this call to eager mode.
            # A compiled one would take the step again, from a counter that has moved on.
            # Under a budget the backward pass needs the old counter, so a copy moves on.
            self.step = self.step.clone() if has_memory_budget() else self.step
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
            ends = cell_ends(input.shape[-2:], counts, seeds, self.pseudo_random)
            rows, columns = (axis.to(input.device) for axis in ends)
            return type(self)._portable(input, rows, columns, self.overlapping)
        layer = Layer(self._kind, 2, (*counts, int(self.pseudo_random), int(self.overlapping)))
        return tensors.pool(layer, input, False, seeds)

    def extra_repr(self) -> str:
        names = "pooling_ratio", "output_size", "pseudo_random", "overlapping", "deterministic"
        given = {name: getattr(self, name) for name in (*names, "seed", "seed2", "always_random")}
        return ", ".join(f"{name}={value}" for name, value in given.items() if value)


class FractionalAvgPool2d(_CellPool):
    """Average over a random grid of cells, as `fracpool.fractional_avg_pool` does.

    Each training call gets new cells, and one that activation checkpointing repeats gets
    those it had before. Evaluation uses the cells that `fracpool.fractional_avg_pool` gives
    for ``(seed, seed2)`` with ``deterministic=True``. On other devices, under ``torch.func``
    and in traced or exported graphs, PyTorch's own ops do the pooling.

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
        If both are 0, new cells come from PyTorch's generator, as dropout's masks do, and so
        do all in a traced or exported graph. Otherwise call number i, counted from 0 in the
        buffer ``step``, uses the cells of ``(seed, seed2 + i)``.
    always_random : bool, optional
        Take new cells in evaluation too, so that several passes can be averaged.

    Examples
    --------
    >>> import torch
    >>> from fracpool.nn import FractionalAvgPool2d
    >>> FractionalAvgPool2d(1.5, seed=7)(torch.ones(8, 3, 12, 9)).shape
    torch.Size([8, 3, 8, 6])
    """

    _kind, _portable = "fractional_avg", average_cells


class FractionalCellMaxPool2d(_CellPool):
    """The maximum over a random grid of cells: the layer of Graham's "Fractional Max-Pooling".

    It has the arguments and the cells of `FractionalAvgPool2d`, and the values of
    `fracpool.fractional_max_pool`. PyTorch's ``FractionalMaxPool2d`` differs: it moves a window
    of one size, in another way for each plane.

    Examples
    --------
    >>> import torch
    >>> from fracpool.nn import FractionalCellMaxPool2d
    >>> FractionalCellMaxPool2d(2**0.5, overlapping=True)(torch.ones(8, 3, 12, 9)).shape
    torch.Size([8, 3, 8, 6])
    """

    _kind, _portable = "cell_max", max_cells
