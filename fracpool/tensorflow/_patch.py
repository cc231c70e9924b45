"""Put our kernels behind ``tf.nn``, for the calls where they are faster and give its results."""

import functools
import inspect
import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from .._bridge.spec import Kind, PoolSpec
from .._check.windows import Window
from .._patch import Patch
from . import _fractional, _private, _stock, nn
from ._kernels import Pooling, is_orderly
from ._placement import obstacle
from ._tensors import view
from ._windows import dilated_pool, window_pool

# The elements of input from which the way through Python, about 0.3 ms, was measured to pay.
# TensorFlow is slowest in the backward pass of a maximum. Its forward pass is slow only per pixel,
# so without a tape only images with few channels gain.
_MAXIMA, _CELLS, _OTHERS, _BESIDE_ONEDNN = 1 << 18, 1 << 20, 1 << 21, 1 << 22
_FEW_CHANNELS, _WITH_FEW_CHANNELS = 8, 1 << 19
_FEWEST_PLANES = 8  # since TensorFlow's op pools one of them, to draw the cells

_SMALL, _NO_TAPE = "too small to gain", "no tape"
_tally: Counter[str] = Counter()


def _is_worthwhile(name: str, x: tf.Tensor) -> bool:
    """An unknown size counts as 1, since even asking at run time would slow a small model."""
    sizes = [size or 1 for size in x.shape or (1,)]
    if name.startswith("fractional"):
        if sizes[0] * sizes[-1] < _FEWEST_PLANES:
            return False
        least = _CELLS
    elif _private.IsMklEnabled():
        return math.prod(sizes) >= _BESIDE_ONEDNN
    else:
        least = _MAXIMA if name.startswith("max") else _OTHERS
    elements = math.prod(sizes)
    if _is_narrow(x) and elements >= _WITH_FEW_CHANNELS:
        return True
    return elements >= least and _private.could_possibly_record()


def _is_narrow(x: tf.Tensor) -> bool:
    return bool(x.shape.rank) and (x.shape[-1] or 1) <= _FEW_CHANNELS


def _gains_without_a_tape(name: str, x: tf.Tensor) -> bool:
    """Never in a graph, which may be an input pipeline or on its way to a converter."""
    is_onednn = _private.IsMklEnabled() and not name.startswith("fractional")
    return tf.executing_eagerly() and _is_narrow(x) and not is_onednn


def _reason_to_leave(name: str, x: Any) -> str | None:
    if not _private.IS_COMPLETE:
        return obstacle(x)
    # The common refusals come first: `shape` alone takes a tenth of a small eager op's time.
    if type(x) is _private.EagerTensor:
        if _private.num_elements(x) < _MAXIMA:
            return _SMALL
        if _private.shape_tuple(x)[-1] > _FEW_CHANNELS and not _private.could_possibly_record():
            return _NO_TAPE
    elif not isinstance(x, (tf.Tensor, tf.Variable)):
        return "not a tensor"
    if not (_private.could_possibly_record() or _gains_without_a_tape(name, x)):
        return _NO_TAPE
    return obstacle(x) if _is_worthwhile(name, x) else _SMALL


def _pooling_of(function: str, x: tf.Tensor, given: dict[str, Any]) -> Pooling | str:
    """What the call asks for, or the reason to leave it."""
    if given["name"] is not None and not tf.executing_eagerly():
        return "a named op"
    if function == "max_pool_with_argmax":
        return "argmax"
    kind: Kind = "max" if "max" in function else "avg"
    arguments = list(given.values())[1:-1]
    ratios: tuple[float, ...] | None = ()
    if function.startswith("fractional"):
        pool = _fractional.cell_pool(kind, x, given["overlapping"])
        ratios = _fractional.spatial_ratios(given["pooling_ratio"])
    elif function == "pool":
        pool = dilated_pool(x, *arguments)
    else:
        rank = int(function[-2]) + 2 if function.endswith("d") else None
        pool = window_pool(kind, x, *arguments, rank=rank)
    if pool is None or ratios is None:
        return "unsupported arguments"
    # Our search for NaN uses up the small lead over oneDNN.
    if pool.selects and not ratios and _private.IsMklEnabled():
        return "oneDNN's maximum is as fast"
    if (reason := _departure(pool)) or not (pool.selects and tf.executing_eagerly()):
        return reason or Pooling(pool, ratios, is_strict=True)
    # The values are at hand, so one search serves both passes.
    return Pooling(pool, ratios) if is_orderly(pool, view(x)) else "NaN or -inf"


def _departure(pool: PoolSpec) -> str | None:
    """How the results or the errors of `fracpool.tensorflow` could differ from TensorFlow's."""
    if pool.data_format[-1] != "C":
        return "channels first"
    if pool.selects and len(pool.axes) == 3:  # whose tied taps each get the whole gradient
        return "a 3-D maximum"
    if isinstance(pool.windows, Window) and not isinstance(pool.windows.padding, str):
        return "explicit padding"
    return None


@functools.cache
def _replacement(name: str) -> Callable[..., Any]:
    stock, signature = getattr(_stock.nn, name), inspect.signature(getattr(nn, name))
    keyword = next(iter(signature.parameters))

    @functools.wraps(stock, updated=())
    def replacement(*args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if args else kwargs.get(keyword)
        if not (reason := _reason_to_leave(name, x)):
            call = signature.bind(*args, **kwargs)
            call.apply_defaults()
            x = tf.convert_to_tensor(x)
            if isinstance(pooling := _pooling_of(name, x, call.arguments), Pooling):
                _tally["kernels"] += 1
                return _pooled(pooling, x, stock, call)
            reason = pooling
        _tally[reason] += 1
        return stock(*args, **kwargs)

    # Under TensorFlow's public name, AutoGraph leaves it alone and pickle finds it.
    replacement.__module__, replacement.__qualname__ = tf.nn.__name__, name
    return replacement


def _pooled(
    pooling: Pooling, x: tf.Tensor, stock: Callable[..., Any], call: inspect.BoundArguments
) -> Any:
    if not pooling.ratios:
        return pooling.forward(x)
    pseudo_random, is_fixed = call.arguments["pseudo_random"], call.arguments["seed"] != 0
    return _fractional.over_drawn_cells(
        pooling, x, pseudo_random, is_fixed, lambda plane: stock(plane, *call.args[1:])
    )


def patch() -> Patch:
    """Make the pooling functions of ``tf.nn`` use our kernels where they pay, in this process.

    Keras's pooling layers call those functions. A graph keeps what it was traced with.

    Returns
    -------
    handle
        Has ``undo()``, and is a context manager that calls it. Its ``counts`` tell how many
        calls went to the ``"kernels"``, and why the others did not.
    """
    # Someone else's wrapper stays, since ours calls TensorFlow's own function.
    names = [n for n in nn.__all__ if getattr(tf.nn, n) in (getattr(_stock.nn, n), _replacement(n))]
    return Patch(tf.nn, {name: _replacement(name) for name in names}, _tally)
