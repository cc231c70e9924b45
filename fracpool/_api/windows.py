"""From the arguments of a call with regular or adaptive windows to its `Pool`."""

from functools import partial
from typing import Any

from numpy import ndarray

from .._check.arrays import as_input
from .._check.layout import layout_of
from .._check.reduction import Describe
from .._check.values import remembered, signed_zeros, typed_cache
from .._check.windows import RegularRule, Window, adaptive_geometry, hashable_window
from .._containers.lazy import pool_any
from .._model.geometry import Geometry, Shape
from .._plan.pool import Pool

_FIELDS = len(Window._fields)


def _checked(shape: Shape, name: str, dtype: Any, *arguments: Any) -> Pool:
    """The arguments are those of a `Window`, a `Describe`, and its own after the dtype."""
    r = arguments[_FIELDS](dtype, *arguments[_FIELDS + 1 :])
    rule = RegularRule(shape, Window(*arguments[:_FIELDS]), name)
    if r.indices:
        rule.check_indexable()
    return Pool(rule, r)


_remembered = remembered(_checked)
_by_rank = typed_cache(lambda rank, *arguments: _checked((1,) * rank, "x", *arguments))


def regular_pool(
    shape: Shape, name: str, window: tuple[Any, ...], describe: Describe, dtype: Any, *options: Any
) -> Pool:
    """`name` is the argument that has this shape."""
    return _remembered(shape, name, dtype, *hashable_window(*window), describe, *options)


def pool_windows(x: Any, window: tuple[Any, ...], out: Any, operation: tuple[Any, ...]) -> Any:
    """`regular_pool` and its forward pass, written out for the sake of tiny calls.

    `operation` is a `Describe`, and its arguments after the dtype.
    """
    if type(x) is not ndarray:
        x = as_input(x)
        return pool_any(
            regular_pool(x.shape, "x", window, operation[0], x.dtype, *operation[1:]), x, out
        )
    ksize, strides, padding, dilation, _, _, _, axis, boundary = window
    if not (
        type(ksize) is type(dilation) is int
        and axis is None
        and (strides is None or type(strides) is int)
        and (type(padding) is str or type(padding) is int)
        and (boundary is None or type(boundary) is str)
    ):
        window = hashable_window(*window)
    key = (x.ndim, x.dtype) + window + operation  # noqa: RUF005
    try:
        pool = _by_rank(*key) or _by_rank(*signed_zeros(key))
    except (TypeError, ValueError):
        pool = None  # perhaps only that an argument cannot be hashed: let the checks name it
    return (pool or _checked(x.shape, "x", *key[1:])).forward(x, out)


@remembered
def adaptive_pool(
    shape: Shape, name: str, data_format: Any, axis: Any, describe: Describe, *options: Any
) -> Pool:
    """A call on `x` gives its output size, and any other the whole shape of the output."""
    r, layout = describe(*options), layout_of(shape, data_format, axis, name)
    resized = partial(layout.resized, "output_size") if name == "x" else layout.resized_to

    def rule(shape: Shape, sizes: Any) -> Geometry:
        return adaptive_geometry(shape, resized(shape, sizes), layout.spatial)

    return Pool(rule, r)
