"""Prepare a call from the template of an earlier one, which is many times as quick."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .._check.windows import check_sayable
from .._model.geometry import Geometry, Shape
from .._plan.problem import Problem
from .._plan.strides import undoing
from .._plan.template import Precedent, Resized, Resizing, Template, folding_of, template_of
from .call import Call, Layouts, prepare, routine_elements
from .passes import may_take_two_passes
from .prepared import explaining, remember, remembered_call
from .threads import launcher

if TYPE_CHECKING:
    from .pooling import Pooling

# For one set of options. Each costs a call that is like none of them two microseconds.
MOST_TEMPLATES = 4


class _Templates(NamedTuple):
    templates: tuple[Template, ...] = ()
    nbytes: int = 0


_NO_TEMPLATES = _Templates()


def _resized(template: Template, words: Shape, pooling: Pooling) -> Call | None:
    memory = template.measured(words)
    if memory is None:
        return None
    measures, rank, r = template.unpack(memory), template.rank, pooling.reduction
    like: Precedent | None = remembered_call((template, measures[2 * rank :]))
    if like is None:
        return None
    shape, in_memory, undo = measures[:rank], measures[rank : 2 * rank], template.undo
    if template.has_cells:
        return Call(
            shape, in_memory, undo, r.dtype, r.indices != "", True, Resized(template, words, like)
        )
    plan = template.shaped(memory, like)
    if plan is None:
        return None
    # With a launch, a call needs only the choice of its problem, and not the sizes.
    return Call(
        shape, in_memory, undo, r.dtype, r.indices != "", True, like.problem, launcher(plan), plan,
        len(memory),
    )  # fmt: skip


def _learn(
    key: Any, known: _Templates, words: Shape, problem: Problem, geometry: Geometry, order: Shape,
    resizing: Resizing,
) -> None:  # fmt: skip
    """Let later calls with this one's signature have its kernels."""
    folding = folding_of(problem, geometry, order, resizing)
    old = template = next((old for old in known.templates if old.folding == folding), None)
    if folding and not old and len(known.templates) < MOST_TEMPLATES:
        template = template_of(problem, geometry, folding, resizing, routine_elements())
    if not template or (memory := template.measured(words)) is None:
        return
    if not old:
        remember(key, _Templates((*known.templates, template)))
    signed = template, template.unpack(memory)[2 * len(order) :]
    if remembered_call(signed) is None:
        remember(signed, Precedent.of(problem))


def prepare_call(
    pooling: Pooling, shape: Shape, given: Any, strides: Shape, layouts: Layouts | None = None
) -> Call:
    resizing, key, words = pooling.resizing, (pooling, layouts), shape
    known: _Templates = _NO_TEMPLATES if explaining() else remembered_call(key, _NO_TEMPLATES)
    if resizing:
        words = (
            shape + strides + (resizing.stated(shape, given) if resizing.stated else given or shape)
        )
    for template in known.templates:
        if resized := _resized(template, words, pooling):
            return resized

    geometry, r = pooling.rule(shape, given), pooling.reduction
    if r.least == 1:  # otherwise it is checked on every call, with that call's cells
        check_sayable(geometry, r)
    call = prepare(geometry, r, strides, layouts)
    is_plain = not layouts or not (layouts.mask_strides or layouts.out_strides)
    # A template would keep larger arrays to one pass, which is slower and rounds differently.
    is_plain = is_plain and call.is_routine and not may_take_two_passes(geometry)
    if resizing and is_plain and isinstance(call.problem, Problem) and not explaining():
        order = undoing(call.undo) or tuple(range(len(shape)))
        _learn(key, known, words, call.problem, geometry, order, resizing)
    return call
