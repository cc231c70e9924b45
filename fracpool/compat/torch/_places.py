"""The kernels of a maximum whose autograd keeps a byte for each winner, and not an index."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._model.geometry import Shape
from ..._plan.strides import are_contiguous, dense_strides
from ..._run.places import LONGEST_ROW, can_place, passes_for, repays_placing
from ..._run.planewise import PLACED
from ..._run.prepared import prepared
from ._kernels import (
    element_of,
    empty,
    fake_spread,
    memory_order,
    pooling_for,
    readable,
    samples_of,
)
from ._layers import Layer, check_rank, output_shape
from ._poolings import planes_of


def suit(layer: Layer, dtype: torch.dtype, shape: Shape, strides: Shape, last: bool) -> bool:
    check_rank(layer.rank, shape)
    return (
        not torch.compiler.is_compiling()  # the tests below would tie the code to some sizes
        and _can_place(layer, dtype, shape, last)
        and _are_dense(shape, strides, last)
        and repays_placing(math.prod(shape), shape[-1], shape[1] if last else 1)
    )


def _can_place(layer: Layer, dtype: torch.dtype, shape: Shape, last: bool) -> bool:
    if layer.kind == "fractional_max":
        fits = layer.group(1) == PLACED and shape[-2] * shape[-1] < LONGEST_ROW
        # Sums of narrower floats would be rounded more than once where windows coincide.
        return fits and not last and dtype in (torch.float32, torch.float64)
    if layer.kind != "max" or max(layer.group(3)) > 1:
        return False
    return can_place(layer.group(0), layer.group(1), shape[-1], shape[1] if last else 1)


def _are_dense(shape: Shape, strides: Shape, last: bool) -> bool:
    if last:
        shape, strides = ((run[0], *run[2:], run[1]) for run in (shape, strides))
    return are_contiguous(shape, strides, 1)


class Placing(ABC):
    """Both passes, for inputs of one shape and memory format."""

    nbytes = 0

    def __init__(self, shape: Shape, pooled: Shape, last: bool) -> None:
        self._shape, self._pooled, self._last = shape, pooled, last
        order = memory_order(len(shape), last)
        self._strides = dense_strides(shape, order, 1)
        self._pooled_strides = dense_strides(pooled, order, 1)

    @abstractmethod
    def _find(self, draw: Any, x: int, maxima: int, places: int) -> None: ...

    @abstractmethod
    def _gather(self, draw: Any, grad: int, places: int, result: int) -> None: ...

    def _dense(self, x: Tensor) -> Tensor:
        x = readable(x)
        if _are_dense(x.shape, x.stride(), self._last):
            return x
        return empty(x, x.shape, self._last).copy_(x.detach())

    def find(self, x: Tensor, draw: Any = None) -> tuple[Tensor, Tensor]:
        if x.stride() != self._strides or x.is_neg() or not x.data_ptr():
            x = self._dense(x)
        maxima = x.new_empty_strided(self._pooled, self._pooled_strides)
        places = x.new_empty_strided(self._pooled, self._pooled_strides, dtype=torch.uint8)
        if 0 not in self._pooled:
            self._find(draw, -x.data_ptr(), -maxima.data_ptr(), -places.data_ptr())
        return maxima, places

    def gather(self, grad: Tensor, places: Tensor, draw: Any = None) -> Tensor:
        if not grad.shape == places.shape == self._pooled or places.dtype is not torch.uint8:
            raise ValueError(f"grad and its uint8 places must have shape {self._pooled}")
        if grad.stride() != self._pooled_strides or grad.is_neg() or not grad.data_ptr():
            grad = self._dense(grad)
        if places.stride() != self._pooled_strides or not places.data_ptr():
            places = self._dense(places)
        result = grad.new_empty_strided(self._shape, self._strides)
        if 0 in self._pooled:
            return result.zero_()
        self._gather(draw, -grad.data_ptr(), -places.data_ptr(), -result.data_ptr())
        return result


class _Regular(Placing):
    def __init__(self, shape: Shape, dtype: torch.dtype, layer: Layer, last: bool) -> None:
        geometry = pooling_for(shape, dtype, layer).rule(shape, None)
        super().__init__(shape, geometry.out_shape, last)
        in_memory = geometry.transposed(memory_order(len(shape), last)) if last else geometry
        passes = passes_for(in_memory, element_of(dtype), True)
        assert passes  # PyTorch's windows all hold some element
        self._passes = passes

    def _find(self, draw: Any, x: int, maxima: int, places: int) -> None:
        self._passes.find(x, 0, maxima, places)

    def _gather(self, draw: Any, grad: int, places: int, result: int) -> None:
        self._passes.gather(grad, places, result, 0)


class _Fractional(Placing):
    def __init__(self, shape: Shape, dtype: torch.dtype, layer: Layer, last: bool) -> None:
        super().__init__(shape, output_shape(layer, shape, element_of(dtype)), last)
        self._planes = planes_of(layer, shape, element_of(dtype), last)
        self._samples = partial(samples_of, layer, shape)

    def _find(self, draw: Any, x: int, maxima: int, places: int) -> None:
        self._planes.find(self._samples(draw), x, maxima, places, as_places=True)

    def _gather(self, draw: Any, grad: int, places: int, result: int) -> None:
        self._planes.gather(self._samples(draw), grad, places, result)


def placing_for(shape: Shape, dtype: torch.dtype, layer: Layer, last: bool) -> Placing:
    if not _can_place(layer, dtype, shape, last):
        raise ValueError(f"places cannot be kept for {layer} on shape {shape}")
    return (_Regular if layer.kind == "max" else _Fractional)(shape, dtype, layer, last)


def pool_with_places(
    x: Tensor, draw: Tensor | None, kind: str, rank: int, numbers: Any, last: bool
) -> tuple[Tensor, Tensor]:
    layer = Layer(kind, rank, tuple(numbers))
    placing: Placing = prepared(placing_for, tuple(x.shape), x.dtype, layer, last)
    return placing.find(x, draw)


def gather(
    grad: Tensor, draw: Tensor | None, kind: str, rank: int, numbers: Any, last: bool, shape: Any,
    places: Tensor,
) -> Tensor:  # fmt: skip
    layer = Layer(kind, rank, tuple(numbers))
    placing: Placing = prepared(placing_for, tuple(shape), grad.dtype, layer, last)
    return placing.gather(grad, places, draw)


def fake_gather(*args: Any) -> Tensor:
    return fake_spread(*args[:-1])
