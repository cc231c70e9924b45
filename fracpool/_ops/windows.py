"""The checks of a call with evenly spaced windows, remembered by its options."""

from functools import partial
from typing import Any

from .._check.reduction import Describe
from .._check.values import remembered, signed_zeros, typed_cache
from .._check.windows import RegularRule, hashable_window, transposed_rule
from .._model.geometry import Shape
from .._plan.template import Resizing
from .._run.pooling import Pooling
from .._run.rims import BoundedPooling

# The caller's ksize, strides, padding, dilation, convention, ceil_mode, data_format, axis and
# boundary, unchecked.
Window = tuple[Any, ...]

_rule = remembered(lambda shape, name, *window: RegularRule(shape, *window, name=name))
_PLAIN = frozenset([int, str, type(None)])  # what is not one of these may be a sequence


def regular_rule(shape: Shape, window: Window, name: str = "x") -> RegularRule:
    return _rule(shape, name, *hashable_window(*window))


def _checked(shape: Shape, describe: Describe, *arguments: Any) -> Pooling:
    """The arguments are a `Window`, and then those of `describe`."""
    r = describe(*arguments[9:])
    rule = RegularRule(shape, *arguments[:9], name=r.operation.shaped_by)
    if any(rule.boundary):
        return BoundedPooling(rule, r, Resizing(rule), rule.boundary)
    return Pooling(
        partial(transposed_rule, rule) if r.operation.backward else rule, r, Resizing(rule)
    )


_checked_before = typed_cache(lambda rank, *options: _checked((1,) * rank, *options))


def regular_pooling(shape: Shape, window: Window, describe: Describe, *options: Any) -> Pooling:
    """`remembered` would cost a tiny call a tenth of its time, so it is written out."""
    plain = type(window[0]) is type(window[3]) is int and window[7] is window[8] is None
    if not (plain and type(window[1]) in _PLAIN and type(window[2]) in _PLAIN):
        window = hashable_window(*window)
    try:
        key = (len(shape), describe) + window + options  # noqa: RUF005
        return _checked_before(*key) or _checked_before(*signed_zeros(key))  # type: ignore[return-value]
    except (TypeError, ValueError):
        pass  # perhaps only that an argument cannot be hashed: let the checks name it
    return _checked(shape, describe, *window, *options)


def with_indices(pooling: Pooling) -> Pooling:
    assert isinstance(pooling.rule, RegularRule)
    pooling.rule.check_indexable()
    return pooling.with_indices
