"""From the native window arguments to explicit windows, whose padding says it all."""

from typing import Any

import jax
import jax.numpy as jnp

from .._check.reduction import cval_of
from .._check.windows import RegularRule, Window, hashable_window
from .._model import windows as model
from ..kernels.schedule.padding import MIRROR, NEAREST, REFLECT, WRAP
from ._layout import Packing

_PAD_MODES = {REFLECT: "symmetric", MIRROR: "reflect", NEAREST: "edge", WRAP: "wrap"}


def _padded(x: jax.Array, widths: list[tuple[int, int]], mode: int, cval: Any) -> jax.Array:
    if mode in _PAD_MODES:
        return jnp.pad(x, widths, _PAD_MODES[mode])
    return jnp.pad(x, widths, constant_values=cval_of(cval, x.dtype))


def explicit_windows(
    x: jax.Array, window: tuple[Any, ...], cval: Any, indices: bool = False
) -> tuple[Window, Packing, jax.Array]:
    """The array comes back extended by its boundary."""
    rule = RegularRule(x.shape, Window(*hashable_window(*window)))
    if indices:
        rule.check_indexable()
    by_axis = {}
    for axis, w in enumerate(rule(x.shape).windows):
        if isinstance(w, model.Regular):
            pads = w.before, max((w.outputs - 1) * w.stride + w.extent - w.size - w.before, 0)
            if w.pad_mode:
                widths = [pads if each == axis else (0, 0) for each in range(x.ndim)]
                x, pads = _padded(x, widths, w.pad_mode, cval), (0, 0)
            by_axis[axis] = w.taps, w.stride, pads, w.dilation
    windows = Window(*zip(*by_axis.values(), strict=True))
    return windows, Packing(x.shape, list(by_axis)), x
