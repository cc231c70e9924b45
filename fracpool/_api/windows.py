"""From the arguments of a call to its `Pool`."""

from functools import partial
from typing import Any

from numpy import empty, ndarray

from .._check.arrays import as_input
from .._check.footprint import check_span, footprint_of, on_all_axes
from .._check.layout import layout_of
from .._check.reduction import Describe, with_cval
from .._check.values import integers, is_constant, remembered, signed_zeros, typed_cache
from .._check.windows import RegularRule, Window, adaptive_geometry, check_unspaced, hashable_window
from .._containers.lazy import pool_any
from .._model.footprint import Footprint
from .._model.geometry import Geometry, Shape
from .._model.operations import Mean, Reduction
from .._plan.pool import Pool
from .._run.cache import current_cache
from .._run.program import Program
from ..kernels.runtime.objects import fingerprint as fingerprint_of
from .cells import cell_pool

_ZERO = 0  # to test by identity, which is quick, and which 0.0 and False fail
_FIELDS = len(Window._fields)


def _checked(
    shape: Shape, name: str, dtype: Any, *arguments: Any, size_name: str = "ksize"
) -> Pool:
    """The arguments are those of a `Window`, a `Describe`, and its own after the dtype."""
    r = arguments[_FIELDS](dtype, *arguments[_FIELDS + 1 :])
    rule = RegularRule(shape, Window(*arguments[:_FIELDS]), name, size_name=size_name)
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


@remembered
def _shaped_pool(
    shape: Shape, dtype: Any, footprint: Footprint | None, cval: Any, *arguments: Any
) -> Pool:
    """As `_checked`, with any footprint and constant."""
    window = Window(*arguments[:_FIELDS])
    if footprint:
        laid = on_all_axes(footprint, layout := layout_of(shape, window.data_format, window.axis))
        strides = 1 if window.strides is None else window.strides
        window = window._replace(ksize=layout.spatial_sizes(laid.shape), strides=strides)
    size_name = "footprint of shape" if footprint else "ksize"
    pool = _checked(shape, "x", dtype, *window, *arguments[_FIELDS:], size_name=size_name)
    fills = "constant" in str(window.boundary).lower()
    r = with_cval(pool.reduction, dtype, cval) if fills else pool.reduction
    if footprint and r.indices:
        raise ValueError("footprint does not work with return_indices; leave one of them out")
    if footprint and 0 in footprint.flags:
        return Pool(lambda *given: check_span(pool.rule(*given)), r._replace(footprint=laid))
    return Pool(pool.rule, r)


def _unpadded(dtype: Any, describe: Describe, *options: Any) -> Reduction:
    r = describe(dtype, *options)
    return r._replace(operation=Mean(r.operation.divisor)) if type(r.operation) is Mean else r


def _pool_any_windows(
    x: Any, window: Window, out: Any, operation: tuple[Any, ...], footprint: Any, output_size: Any,
    sequences: Any, cval: Any,
) -> Any:  # fmt: skip
    kinds = {"ksize": window.ksize, "footprint": footprint, "output_size": output_size}
    given = [
        name for name, value in (kinds | {"sequences": sequences}).items() if value is not None
    ]
    if len(given) != 1:
        raise (ValueError if given else TypeError)(
            "give exactly one of ksize, footprint, output_size and sequences; "
            f"got {' and '.join(given) or 'none'}"
        )
    window = Window(*hashable_window(1 if window.ksize is None else window.ksize, *window[1:]))
    if output_size is None and sequences is None:
        taps = None if footprint is None else footprint_of(footprint)
        return pool_any(_shaped_pool(x.shape, x.dtype, taps, cval, *window, *operation), x, out)
    check_unspaced(window, given[0])
    layout, options = (
        (x.shape, "x", window.data_format, window.axis),
        (_unpadded, x.dtype, *operation),
    )
    if sequences is None:
        sizes = integers("output_size", output_size, 0)
        return pool_any(adaptive_pool(*layout, *options), x, out, sizes)
    pool, rule = cell_pool(*layout, False, *options)
    edges, gaps = rule.given(x.shape, sequences)
    return pool_any(pool, x, out, gaps, edges)


def _remember(fingerprint: bytes, options: Any, x: Any, program: Program) -> None:
    """Keep what the call needs if it is one launch, or else that it has no such shortcut."""
    start, (shape, dtype, undo) = program.launch and program.launch.start, program.result
    is_plain = start and not (undo or program.second) and is_constant(options)
    repeat = (shape, dtype, start, (options, x.dtype, program)) if is_plain else ()
    current_cache().keep(fingerprint, repeat, program.nbytes if is_plain else 0)


def pool_windows(
    x: Any, window: tuple[Any, ...], others: tuple[Any, ...], out: Any, operation: tuple[Any, ...]
) -> Any:
    """`regular_pool` and its forward pass. A call that recurs does little but allocate and launch.

    `others` are the footprint, output size, sequences and cval. `operation` is a `Describe`, and
    its arguments after the dtype.
    """
    fingerprint, given = None, (window, others, operation)
    if type(x) is ndarray and out is None:
        fingerprint, cache = fingerprint_of()(x, given), current_cache()
        if repeat := cache.get(fingerprint):
            shape, dtype, start, _ = repeat
            if not start(id(x), 0, id(result := empty(shape, dtype)), 0):
                return result
    ksize, strides, padding, dilation, _, _, _, axis, boundary = window
    footprint, output_size, sequences, cval = others
    if (
        not (type(x) is ndarray and footprint is output_size is sequences is None and cval is _ZERO)
        or ksize is None
    ):
        return _pool_any_windows(as_input(x), Window(*window), out, operation, *others)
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
    result = (pool or _checked(x.shape, "x", *key[1:])).forward(x, out)
    if fingerprint and repeat is None:
        program = cache.get((Pool.plan, pool, x.shape, None, x.strides))
        if program and cache.recurs(fingerprint, given):
            _remember(fingerprint, given, x, program)
    return result


@remembered
def adaptive_pool(
    shape: Shape, name: str, data_format: Any, axis: Any, describe: Describe, *options: Any
) -> Pool:
    """A call on `x` gives its output size, and any other the whole shape of the output."""
    r, layout = describe(*options), layout_of(shape, data_format, axis, name)
    resized = partial(layout.resized, "output_size") if name == "x" else layout.resized_to
    spatial = layout.spatial

    def rule(shape: Shape, sizes: Any) -> Geometry:
        return adaptive_geometry(shape, resized(shape, sizes), spatial)

    return Pool(rule, r)
