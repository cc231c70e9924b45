"""The kernels of a maximum whose autograd keeps a byte for each winner, and not an index."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..._model.geometry import Shape
from ..._model.strides import are_contiguous, dense_strides
from ..._plan.addressed import places_at, repays_placing
from ._kernels import empty, fake_spread, pool_for, readable
from ._layers import Layer
from ._pools import memory_order


def _are_dense(shape: Shape, strides: Shape, last: bool) -> bool:
    if last:
        shape, strides = ((run[0], *run[2:], run[1]) for run in (shape, strides))
    return are_contiguous(shape, strides, 1)


class Placing:
    """Both passes, for inputs of one shape and memory format."""

    def __init__(self, layer: Layer, dtype: torch.dtype, shape: Shape, last: bool) -> None:
        order = memory_order(len(shape), last)
        self._shape, self._strides, self._last = shape, dense_strides(shape, order, 1), last
        self.program = partial(places_at, pool_for(shape, dtype, layer), shape, order)

    def _dense(self, x: Tensor) -> Tensor:
        x = readable(x)
        if _are_dense(x.shape, x.stride(), self._last):
            return x
        return empty(x, x.shape, self._last).copy_(x.detach())

    def find(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.stride() != self._strides or x.is_neg() or not x.data_ptr():
            x = self._dense(x)
        program = self.program()
        maxima = x.new_empty_strided(program.shape, program.strides)
        places = x.new_empty_strided(program.shape, program.strides, dtype=torch.uint8)
        if 0 not in program.shape:
            program.launch_at(0, (), -x.data_ptr(), 0, -maxima.data_ptr(), -places.data_ptr())
        return maxima, places

    def gather(self, grad: Tensor, places: Tensor) -> Tensor:
        program = self.program()
        if not grad.shape == places.shape == program.shape or places.dtype is not torch.uint8:
            raise ValueError(f"grad and its uint8 places must have shape {program.shape}")
        if grad.stride() != program.strides or grad.is_neg() or not grad.data_ptr():
            grad = self._dense(grad)
        if places.stride() != program.strides or not places.data_ptr():
            places = self._dense(places)
        result = grad.new_empty_strided(self._shape, self._strides)
        if 0 in program.shape:
            return result.zero_()
        program.launch_at(1, (), -grad.data_ptr(), -places.data_ptr(), -result.data_ptr(), 0)
        return result


def placing_for(
    layer: Layer, dtype: torch.dtype, shape: Shape, strides: Shape, last: bool
) -> Placing | None:
    """None if indices suit this input better."""
    if layer.kind != "max" or len(shape) <= layer.rank or not _are_dense(shape, strides, last):
        return None
    if not repays_placing(math.prod(shape), shape[-1], shape[1] if last else 1):
        return None
    placing = Placing(layer, dtype, tuple(shape), last)
    return placing if placing.program().steps else None


def _placing(like: Tensor, shape: Any, kind: str, rank: int, numbers: Any, last: bool) -> Placing:
    layer = Layer(kind, rank, tuple(numbers))
    if (
        kind != "max"
        or not (placing := Placing(layer, like.dtype, tuple(shape), last)).program().steps
    ):
        raise ValueError(f"places cannot be kept for {layer} on shape {tuple(shape)}")
    return placing


def pool_with_places(x: Tensor, draw: None, *layer: Any) -> tuple[Tensor, Tensor]:
    return _placing(x, x.shape, *layer).find(x)


def gather(grad: Tensor, draw: None, *arguments: Any) -> Tensor:
    *layer, shape, places = arguments
    return _placing(grad, shape, *layer).gather(grad, places)


def fake_gather(*args: Any) -> Tensor:
    return fake_spread(*args[:-1])
