"""Prepare a call from the template of an earlier one, which is several times as quick."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from .._check.windows import check_sayable
from .._model.geometry import Shape
from .._plan.strides import undoing
from .._plan.template import Template, template_of
from .call import Call, Layouts, prepare, routine_elements
from .passes import may_take_two_passes
from .prepared import explaining, remember, remembered_call
from .threads import launcher

if TYPE_CHECKING:
    from .pooling import Pooling

# For one set of options. Each costs a call that is like none of them a microsecond.
MOST_TEMPLATES = 6


class _Templates(NamedTuple):
    templates: tuple[tuple[Template, Shape], ...] = ()  # each with the `undo` of its calls
    nbytes: int = 0


_NO_TEMPLATES = _Templates()


def prepare_call(
    pooling: Pooling, shape: Shape, given: Any, strides: Shape, layouts: Layouts | None = None
) -> Call:
    r, key = pooling.reduction, (pooling, layouts)
    known: _Templates = _NO_TEMPLATES if explaining() else remembered_call(key, _NO_TEMPLATES)
    for template, undo in known.templates:
        if resized := template.resized(shape, strides, given or shape):
            plan, out_shape, memory_shape = resized
            size, problem = len(plan.memory), template.problem
            return Call(
                out_shape,
                memory_shape,
                undo,
                r.dtype,
                bool(r.indices),
                True,
                problem,
                launcher(plan),
                plan,
                size,
            )

    geometry = pooling.rule(shape, given)
    if r.least == 1:  # otherwise it is checked on every call, with that call's cells
        check_sayable(geometry, r)
    call = prepare(geometry, r, strides, layouts)
    rule, has_room = pooling.periodic_rule, len(known.templates) < MOST_TEMPLATES
    is_plain = not layouts or not (layouts.mask_strides or layouts.out_strides)
    # A template would keep larger arrays to one pass, which is slower and rounds differently.
    is_plain = is_plain and not may_take_two_passes(geometry)
    if rule and has_room and is_plain and call.problem and call.launch:
        order = undoing(call.undo) or tuple(range(len(shape)))
        if new := template_of(call.problem, geometry, order, rule, routine_elements()):
            remember(key, _Templates((*known.templates, (new, call.undo))))
    return call
