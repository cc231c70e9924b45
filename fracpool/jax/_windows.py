"""From the native window arguments to explicit windows, whose padding says it all."""

from typing import Any

import jax
import jax.numpy as jnp

from .._bridge.pool import Regular
from .._check.windows import RegularRule, check_fillable, hashable_window
from .._model import windows as model
from ._layout import Packing

_PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


def explicit_windows(
    x: jax.Array, window: tuple[Any, ...], indices: bool = False
) -> tuple[Regular, Packing, jax.Array]:
    """The array comes back extended by its boundary."""
    rule = RegularRule(x.shape, *hashable_window(*window))
    if indices:
        rule.check_indexable()
    check_fillable(x.shape, rule.boundary)
    by_axis = {}
    for axis, w in enumerate(rule(x.shape).windows):
        if isinstance(w, model.Regular):
            pads = w.before, max((w.outputs - 1) * w.stride + w.extent - w.size - w.before, 0)
            if boundary := rule.boundary[axis]:
                widths = [pads if each == axis else (0, 0) for each in range(x.ndim)]
                x, pads = jnp.pad(x, widths, _PAD_MODES[boundary]), (0, 0)
            by_axis[axis] = w.taps, w.stride, pads, w.dilation
    windows = Regular(*zip(*by_axis.values(), strict=True))
    return windows, Packing(x.shape, list(by_axis)), x
