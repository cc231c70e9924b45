"""A pooling call that is prepared for arrays of given shapes and strides."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._check.memory import SURELY_FITS, check_fits, fits
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.operations import Reduction
from .._model.windows import Adaptive, Cells, make
from .._plan.access import VIEWS, Arrays, Reading
from .._plan.arithmetic import may_wrap
from .._plan.plan import Plan
from .._plan.problem import Problem, problem_of
from .._plan.strides import (
    Strided,
    are_contiguous,
    dense_strides,
    for_positions,
    keeping_together,
    memory_orders,
    undoing,
)
from .._plan.template import Resized
from ..kernels.reduce.elements import size_of
from ..kernels.switches import switches
from .passes import Blockwise, blockwise_way
from .prepared import Launch, Report, explaining, prepare_anew, remembered_call, report
from .threads import launcher, workers_for


class _Shaped(NamedTuple):
    launch: Launch | None  # or None if it needs pieces
    plan: Plan | None  # kept alive for `launch`, like the cells
    cells: Boundaries

    @property
    def nbytes(self) -> int:
        return (len(self.plan.memory) if self.plan else 0) + sum(map(len, self.cells))


def _shaped(problem: Problem | Resized, cells: Boundaries) -> _Shaped:
    plan = problem.shaped(cells)
    return make(_Shaped, (plan and launcher(plan), plan, cells))


@dataclass(slots=True)
class Call:
    """It is never changed once `prepare` has returned it."""

    shape: Shape  # of the result
    memory_shape: Shape  # the same, with the axes in their order in memory
    undo: Shape  # the transposition from there to `shape`, unless that is the plain one
    dtype: np.dtype[Any]
    has_indices: bool
    is_routine: bool  # the kernels can do it, and the result is sure to fit in memory
    problem: Problem | Resized | None = (
        None  # None if the result is empty, may wrap, or needs `out`
    )
    launch: Launch | None = None  # or None if it must be shaped when it runs
    plan: Plan | None = None  # kept alive for `launch`
    nbytes: int = 0
    may_wrap: bool = False
    blockwise: Blockwise | None = None
    counts_apart: bool = False  # the kernels leave `min_count` to a second pass

    def run(self, cells: Boundaries, src: int, src2: int, dst: int, dst2: int) -> None:
        """Fill the result. The arrays come as handles."""
        problem, launch = self.problem, self.launch
        if problem is None:
            return
        if launch is None:
            if explaining():
                return report(_report(problem, cells))
            key = _shaped, problem, cells
            shaped: _Shaped = remembered_call(key) or prepare_anew(key)
            launch = shaped.launch or partial(_launch_in_pieces, problem, cells)
        while alarm := launch(src, src2, dst, dst2):
            problem.choice.link(alarm)


def _launch_in_pieces(problem: Problem | Resized, cells: Boundaries, *handles: int) -> int:
    assert isinstance(problem, Problem)  # the other always fits
    for piece in problem.pieces():
        plan = problem.shaped_piece(cells, piece)
        if alarm := launcher(plan)(*handles):
            return alarm
    return 0


def _report(problem: Problem | Resized, cells: Boundaries) -> Report:
    assert isinstance(problem, Problem)  # `explain` takes no templates
    choice, access, notes, pieces = problem.choice, problem.access, [], 1
    plan = problem.shaped(cells, problem.record(recipe=choice.draft()))
    if plan is None:
        first, *others = problem.pieces()
        plan, pieces = problem.shaped_piece(cells, first, choice.draft()), 1 + len(others)
    if access and access.reading is not Reading.IN_PLACE:
        notes.append(f"the input is a view, and is {access.reading.value}")
    if access and access.is_staged:
        notes.append("the result is not contiguous, and is copied out of scratch a tile at a time")
    codes = [*choice.codes, VIEWS] if access and access.copies else choice.codes
    return Report(
        codes, plan.tasks * pieces, workers_for(plan.tasks, plan.work), plan.scratch_bytes, notes
    )


class Layouts(NamedTuple):
    """What is given of a call's arrays, beside the strides of its source."""

    mask_strides: Shape | None = None
    out_strides: Shape | None = None
    order: Shape = ()  # in which the kernels are to take the axes, and the results to lie


def _orders(arrays: list[Strided], geometry: Geometry, r: Reduction) -> tuple[Shape, Shape]:
    """The order in which kernels take the axes, and that of the result in memory."""
    order, result_order = memory_orders(arrays[0])
    if r.missing.masked:  # the second result is never staged
        order = result_order
    if not r.keeps_order:
        return order, result_order
    pooled = geometry.pooled_axes
    order = for_positions(keeping_together(result_order, pooled), pooled[-1], arrays)
    return order, order


def _arranged(
    call: Call, geometry: Geometry, x: Strided, r: Reduction, given: Layouts
) -> tuple[Geometry, Arrays | None]:
    """Lay the call's result out. Give its geometry and any views, in the kernels' order."""
    shape, size = call.shape, r.dtype.itemsize
    masks = [Strided(x.shape, given.mask_strides, 1)] if given.mask_strides else []
    outs = [Strided(shape, given.out_strides, size)] if given.out_strides else []
    order, result_order = (
        (given.order,) * 2 if given.order else _orders([x, *masks, *outs], geometry, r)
    )
    call.undo, src = undoing(result_order), x.transposed(order)
    if call.undo:
        call.memory_shape = tuple([shape[axis] for axis in result_order])
    moved = geometry.transposed(order) if undoing(order) else geometry
    if order == result_order and not (
        src.contiguous_from() or given.mask_strides or given.out_strides
    ):
        return moved, None
    if x.span() < math.prod(x.shape) * x.itemsize:
        check_fits(tuple(x.shape), x.itemsize, f"{r.operation.operand} without its broadcasting")
    result = Strided(shape, given.out_strides or dense_strides(shape, result_order, size), size)
    arrays = Arrays(src, masks[0].transposed(order) if masks else None, result.transposed(order))
    return moved, arrays if any(array.contiguous_from() for array in arrays if array) else None


def routine_elements() -> int:
    """The most in a result that is allocated without a check."""
    return (switches.memory or SURELY_FITS) // 8


def prepare(geometry: Geometry, r: Reduction, strides: Shape, given: Layouts | None = None) -> Call:
    """Without the strides of an `out`, the call tells how to lay out its result."""
    source, shape, _ = geometry
    if r.operation.backward:
        source, shape = shape, source
    elements, itemsize, arrays = math.prod(shape), size_of(r.source), None
    if r.by_area and not any(type(w) is Adaptive and w.whole_outputs > 1 for w in geometry.windows):
        r = r._replace(by_area=False)  # every tap is covered whole
    wraps = r.dtype.kind in "biu" and elements > 0 and may_wrap(r, geometry.weight(r.by_area))
    # An extreme may meet a tap twice, and an area counts only parts of some.
    counts_apart = r.least > 1 and (r.selects or r.by_area)
    blockwise = (
        None if wraps or not elements or (given and given.order) else blockwise_way(geometry, r)
    )
    is_checked = wraps or bool(blockwise) or counts_apart or (r.least > 1 and r.is_mute)
    is_routine = not is_checked and elements <= routine_elements()
    call = Call(shape, shape, (), r.dtype, bool(r.indices), is_routine)
    if counts_apart:
        call.counts_apart, r = True, r._replace(least=0, missing=r.missing._replace(few=False))
    if given or r.keeps_order or not are_contiguous(source, strides, itemsize):
        geometry, arrays = _arranged(
            call, geometry, Strided(source, strides, itemsize), r, given or Layouts()
        )
    if wraps or blockwise or not elements:
        call.may_wrap, call.blockwise = wraps, blockwise
        return call
    has_room = is_routine or (given and (given.out_strides or given.order))
    if not (has_room or fits(elements * r.dtype.itemsize)):
        return call  # so that it is refused before anything is compiled
    runs = not explaining()
    call.problem = problem_of(geometry, r, arrays, runs)
    if is_routine and runs and Cells not in map(type, geometry.windows):
        plan = call.problem.shaped()
        if plan:
            call.launch, call.plan, call.nbytes = launcher(plan), plan, len(plan.memory)
    return call
