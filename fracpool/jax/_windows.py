"""From the native window arguments to explicit windows, whose padding says it all."""

from typing import Any

import jax
import jax.numpy as jnp

import fracpool

from .._bridge.pool import Regular
from .._check.values import entries, integers, is_sequence, shown
from ._layout import Layout, Packing, layout_of

_PAD_MODES = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}


def _pair(value: Any) -> tuple[int, ...]:
    given = integers("padding", value, 0)
    pair = given if isinstance(given, tuple) else (given, given)
    if len(pair) != 2:
        raise ValueError(f"padding takes a number or a (before, after) pair, got {shown(value)}")
    return pair


def _paddings(layout: Layout, padding: Any) -> dict[int, Any]:
    if isinstance(padding, str):
        return {}
    if not is_sequence(padding):
        return dict.fromkeys(layout.spatial, _pair(padding))
    return layout.per_axis("padding", tuple(map(_pair, entries("padding", padding))), (0, 0))


def _pad_modes(layout: Layout, boundary: Any) -> dict[int, str]:
    given = tuple(entries("boundary", boundary)) if is_sequence(boundary) else boundary
    names = layout.per_axis("boundary", given, None)
    if not all(name is None or name in list(_PAD_MODES) for name in names.values()):
        raise ValueError(f"boundary must be None or in {list(_PAD_MODES)}, got {shown(boundary)}")
    return {axis: _PAD_MODES[name] for axis, name in names.items() if name is not None}


def _padding_of_axis(
    size: int, extent: int, stride: int, count: int, padding: Any
) -> tuple[int, int]:
    """The padding with which exactly `count` windows fit."""
    reach = (count - 1) * stride + extent - size
    if not isinstance(padding, str):
        before = padding[0]
    elif padding.upper() == "VALID":
        before = 0
    else:
        before = (max(reach, 0) + (padding.upper() == "SAME_LOWER")) // 2
    return before, max(reach - before, 0)


def explicit_windows(
    x: jax.Array, ksize: Any, strides: Any, padding: Any, dilation: Any, convention: Any,
    ceil_mode: Any, data_format: Any, axis: Any, boundary: Any, indices: bool = False,
) -> tuple[Regular, Packing, jax.Array]:  # fmt: skip
    """The array comes back extended by its `boundary`."""
    layout = layout_of(x.shape, data_format, axis)
    taps = layout.per_axis("ksize", integers("ksize", ksize), 1)
    steps = taps if strides is None else layout.per_axis("strides", integers("strides", strides), 1)
    gaps = layout.per_axis("dilation", integers("dilation", dilation), 1)
    pads, modes = _paddings(layout, padding), _pad_modes(layout, boundary)
    packing = Packing(x.shape, list({*taps, *steps, *pads}))
    if indices and (modes or len(packing.axes) != len(layout.spatial)):
        raise ValueError("return_indices goes with neither a boundary nor windows over channels")
    taps_of, steps_of, gaps_of = (packing.in_order(sizes, 1) for sizes in (taps, steps, gaps))
    counts = fracpool.output_shape(
        [x.shape[axis] for axis in packing.axes],
        taps_of,
        steps_of,
        padding if isinstance(padding, str) else packing.in_order(pads, (0, 0)),
        dilation=gaps_of,
        convention=convention,
        ceil_mode=ceil_mode,
        data_format=packing.data_format[1:-1],
    )
    explicit = []
    for number, axis in enumerate(packing.axes):
        given = padding if isinstance(padding, str) else pads.get(axis, (0, 0))
        extent = (taps_of[number] - 1) * gaps_of[number] + 1
        before, after = _padding_of_axis(
            x.shape[axis], extent, steps_of[number], counts[number], given
        )
        if axis in modes:  # what a last window reaches beyond the padding stays no value
            is_same = isinstance(given, str) and given.upper() != "VALID"
            filled = after if is_same else min(after, pads.get(axis, (0, 0))[1])
            widths = [(before, filled) if other == axis else (0, 0) for other in range(x.ndim)]
            x, before, after = jnp.pad(x, widths, modes[axis]), 0, after - filled
        explicit.append((before, after))
    return Regular(taps_of, steps_of, tuple(explicit), gaps_of), packing, x
