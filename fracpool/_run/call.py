"""A pooling call that is prepared for arrays of given shapes and strides."""

import math
from typing import NamedTuple

from .._check.memory import SURELY_FITS, check_fits
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.operations import Reduction
from .._model.windows import Cells
from .._plan.access import VIEWS, Arrays, needs_views
from .._plan.arithmetic import may_wrap
from .._plan.plan import Plan
from .._plan.problem import Problem, problem_of
from .._plan.strides import Strided, dense_strides, keeping_together, memory_orders, undoing
from ..kernels.reduce.elements import size_of
from ..kernels.switches import switches
from .prepared import KEPT_PLAN_BYTES, Launch, Report, reports
from .threads import launcher, workers_for


class Call(NamedTuple):
    launch: Launch | None  # or None if it must be shaped when it runs
    memory_shape: Shape  # that of the result, with its axes in their order in memory
    undo: Shape  # the transposition from there to `shape`, unless that is the plain one
    is_routine: bool  # the kernels can do it, and the result is sure to fit in memory
    shape: Shape
    geometry: Geometry
    problem: Problem | None  # or None if there is nothing to launch, or the result may wrap
    plan: Plan | None  # kept alive for `launch`

    @property
    def nbytes(self) -> int:
        return self.plan.memory.nbytes if self.plan else 0

    def run(self, boundaries: Boundaries, src: int, src2: int, dst: int, dst2: int) -> None:
        """Fill the result. The arrays come as handles."""
        problem = self.problem
        if problem is None:
            return
        if self.launch:
            while alarm := self.launch(src, src2, dst, dst2):
                problem.choice.link(alarm)
        elif (listed := reports.get()) is not None:
            listed.append(_report(problem, boundaries))
        else:
            whole = problem.shaped(boundaries)
            for piece in [b""] if whole else problem.pieces():
                plan = whole or problem.shaped(boundaries, piece)
                assert plan
                while alarm := launcher(plan)(src, src2, dst, dst2):
                    problem.choice.link(alarm)


def _report(problem: Problem, boundaries: Boundaries) -> Report:
    choice, notes, pieces = problem.choice, [], 1
    plan = problem.shaped(boundaries, recipe=choice.draft())
    if plan is None:
        first, *others = problem.pieces()
        plan, pieces = problem.shaped(boundaries, first, choice.draft()), 1 + len(others)
        notes.append(f"its tables are made in {pieces} pieces")
    assert plan
    if problem.reading != "in place":
        notes.append(f"the input is a view, and is {problem.reading}")
    if problem.arrays and problem.arrays.dst.contiguous_from():
        notes.append("the result is not contiguous, and is copied out of scratch a tile at a time")
    has_views = problem.arrays and needs_views(problem.arrays, problem.reading)
    codes = choice.codes + [VIEWS] * bool(has_views)
    return Report(codes, plan.tasks * pieces, workers_for(plan), plan.scratch_bytes, notes)


def _are_apart(geometry: Geometry) -> bool:
    pooled = geometry.pooled_axes
    return pooled[-1] - pooled[0] >= len(pooled)


def _orders(x: Strided, geometry: Geometry, r: Reduction) -> tuple[Shape, Shape]:
    """The order in which kernels take the axes, and that of the result in memory."""
    order, result_order = memory_orders(x)
    if r.missing.masked:  # the second result is never staged
        order = result_order
    if not r.indices:
        return order, result_order
    pooled = geometry.pooled_axes
    order = keeping_together(result_order, pooled)
    end = order.index(pooled[-1]) + 1
    if len(order) - end > 1 and x.transposed(order).contiguous_from() > end:
        # Axes that follow the pooled ones must merge, or they would count in the positions.
        order = (*order[end:-1], *order[:end], order[-1])
    return order, order


def prepare(
    geometry: Geometry, r: Reduction, strides: Shape,
    mask_strides: Shape | None = None, out_strides: Shape | None = None, order: Shape = (),
) -> Call:  # fmt: skip
    """Without `out_strides`, the call tells how to lay out its result: in `order`, if given."""
    backward, itemsize = r.operation.backward, size_of(r.source)
    source, shape = geometry[1::-1] if backward else geometry[:2]
    x, memory_shape, undo, moved, arrays = (
        Strided(source, strides, itemsize),
        shape,
        (),
        geometry,
        None,
    )
    if order and not x.transposed(order).contiguous_from():
        moved = geometry.transposed(order) if undoing(order) else geometry
    elif (
        x.contiguous_from()
        or mask_strides
        or out_strides
        or order
        or (r.indices and _are_apart(geometry))
    ):
        if x.span() < math.prod(source) * itemsize:
            check_fits(source, itemsize, f"{r.operation.operand} without its broadcasting")
        order, result_order = (order, order) if order else _orders(x, geometry, r)
        memory_shape, undo = tuple([shape[axis] for axis in result_order]), undoing(result_order)
        size = r.dtype.itemsize
        result = Strided(shape, out_strides or dense_strides(shape, result_order, size), size)
        mask = Strided(source, mask_strides, 1).transposed(order) if mask_strides else None
        moved, arrays = (
            geometry.transposed(order),
            Arrays(x.transposed(order), mask, result.transposed(order)),
        )
        if not any([array.contiguous_from() for array in arrays if array]):
            arrays = None

    elements, problem, plan, launch = math.prod(shape), None, None, None
    is_routine, runs = elements * 8 <= (switches.memory or SURELY_FITS), reports.get() is None
    if r.dtype.kind in "biu" and elements and may_wrap(r, geometry.most_taps):
        is_routine = False
    elif elements:
        problem = problem_of(moved, r, arrays, runs)
        if is_routine and runs and Cells not in map(type, problem.folded.pooled):
            plan = problem.shaped()
    if plan and plan.memory.nbytes <= KEPT_PLAN_BYTES:
        launch = launcher(plan)
    return Call._make(
        (launch, memory_shape, undo, is_routine, shape, geometry, problem, launch and plan)
    )
