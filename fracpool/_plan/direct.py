"""The program of a pooling pass that is one launch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._check.masks import Array, is_masked
from .._check.memory import SURELY_FITS, check_fits, fits
from .._model.geometry import Geometry, Shape
from .._model.operations import Reduction
from .._model.strides import (
    Strided,
    are_contiguous,
    for_positions,
    keeping_together,
    memory_orders,
)
from .._model.windows import Adaptive, make
from .._run.cache import cached
from .._run.program import Arrays, Buffer, Kernels, Program
from ..kernels.reduce.elements import size_of
from ..kernels.switches import switches
from .schedule import Scheduled

_PLAIN_ORDERS = [tuple(range(rank)) for rank in range(65)]
_NAMES = Kernels._field_defaults["names"]


class Layouts(NamedTuple):
    """What is given of a call's arrays, beside the strides of its source."""

    mask: Shape = ()  # its strides
    out: tuple[Shape, Shape] = ((), ())  # its shape, which is not checked yet, and its strides
    order: Shape = ()  # in which the kernels are to take the axes, and the results to lie

    @classmethod
    def of(cls, mask: Array | None, out: Any) -> "Layouts":
        given = (out.shape, out.strides) if isinstance(out, np.ndarray) else ((), ())
        return make(cls, (() if mask is None else mask.strides, given, ()))

    def out_strides(self, shape: Shape) -> Shape:
        return self.out[1] if self.out[0] == shape else ()


PLAIN = Layouts()
# From a pass's windows, its operation, the strides of its source, and the rest, to its program.
Planner = Callable[[Geometry, Reduction, Shape, Layouts], Program]


def _orders(geometry: Geometry, r: Reduction, arrays: list[Strided]) -> tuple[Shape, Shape]:
    """The order in which kernels take the axes, and that of the result in memory."""
    order, result_order = memory_orders(arrays[0])
    if not r.keeps_order:
        return result_order if r.missing.masked else order, result_order  # a mask is never staged
    pooled = geometry.pooled_axes
    order = for_positions(keeping_together(result_order, pooled), pooled[-1], arrays)
    return order, order


def plan_directly(geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts) -> Program:
    source, shape, windows = geometry
    if r.backward:
        source, shape = shape, source
    if r.by_area and not any(type(w) is Adaptive and w.whole_outputs > 1 for w in windows):
        r = r._replace(by_area=False)  # every tap is covered whole
    order, result = layouts.order or _PLAIN_ORDERS[len(shape)], make(Buffer, (shape, r.dtype, ()))
    itemsize, dst = size_of(r.source), layouts.out_strides(shape) if layouts is not PLAIN else ()
    if layouts is not PLAIN or r.keeps_order or not are_contiguous(source, strides, itemsize):
        x, result_order = Strided(source, strides, itemsize), order
        if not layouts.order:
            others = (source, layouts.mask, 1), (shape, dst, r.dtype.itemsize)
            arrays = [x, *(Strided(*other) for other in others if other[1])]
            order, result_order = _orders(geometry, r, arrays)
        if not fits(math.prod(source) * itemsize) and x.repeats_elements():
            check_fits(
                source, itemsize, f"{'grad' if r.backward else 'x'} without its broadcasting"
            )
        result = Buffer.of(shape, result_order, r.dtype)
        dst = dst or (result.strides if order != result_order else ())

    program = Program(shape, r.dtype, result, (), True)
    if r.indices or r.gives_mask:
        program.second = "indices" if r.indices else "mask"
        program.temporaries = [("second", result._replace(dtype=np.dtype(r.indices or bool)))]
    if elements := math.prod(shape):
        is_small = elements * 8 <= (switches.memory or SURELY_FITS)
        if not (is_small or layouts.out_strides(shape)):
            check_fits(shape, r.dtype.itemsize)
        launch = Scheduled(geometry, r, order, strides, layouts.mask, dst)
        program.steps, program.nbytes = [make(Kernels, (launch, _NAMES, ()))], launch.nbytes
        program.launch = launch if is_small else None
    return program


def pool_part(
    plan: Planner, x: Array, geometry: Geometry, r: Reduction, out: Any = None, out_mask: Any = None
) -> Array:
    """For a step of another program: a pass over windows that were cut from others."""
    geometry, cells = geometry.apart()
    arrays, r = Arrays(x, cells), r.reading(x.dtype, is_masked(x))
    program: Program = cached(plan, geometry, r, x.strides, Layouts.of(arrays.mask, out))
    values = program.fill(arrays, out)
    if out_mask is not None:
        out_mask[...] = arrays.second
    return values


def empty_program(geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts) -> Program:
    """One without steps as yet, whose result lies in memory as its source does."""
    source, shape = geometry[1::-1] if r.backward else geometry[:2]
    order = memory_orders(Strided(source, strides, size_of(r.source)))[1]
    if layers := len(r.operation.layers):
        shape, order = (layers, *shape), (0, *(axis + 1 for axis in order))
    result = Buffer.of(shape, order, r.dtype)
    checked = result if layouts.out_strides(shape) else result.checked()
    program = Program(shape, r.dtype, checked, (), True)
    if r.gives_mask:
        program.second, program.temporaries = "mask", [("second", result.of_bools())]
    return program
