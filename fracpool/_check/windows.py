"""From the caller's window arguments to a rule that gives the geometry of any shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._model.boundary import BOUNDARIES, Boundary
from .._model.geometry import Geometry, Shape
from .._model.operations import Reduction
from .._model.windows import Adaptive, Regular, Windows, ceil_div, make
from .layout import Layout, hashable_axis, layout_of
from .options import PoolingConvention
from .values import choice, entries, flag, integer, integers, is_sequence, member, shown

_PADDING_NAMES = ("VALID", "SAME", "SAME_LOWER")
# Longer adaptive windows of one length gain nothing from being known as evenly spaced.
EVEN_TAPS = 8
# A boundary may lengthen an axis so many times.
FILLED_LENGTHS = 5
# It may go further for windows of up to so many elements.
FILLED_ELEMENTS = 1 << 20


class _Pads(NamedTuple):
    before: int
    after: int


def _hashable_padding(padding: Any) -> Any:
    if isinstance(padding, str):
        return padding
    if not is_sequence(padding):
        return integer("padding", padding, 0)
    return tuple(integers("padding", pads, 0) for pads in entries("padding", padding))


def _pads_per_axis(layout: Layout, padding: Any) -> list[_Pads]:
    """Explicit padding as a pair for every axis."""
    pairs = []
    for pads in layout.per_axis("padding", padding, 0):
        pair = pads if isinstance(pads, tuple) else (pads, pads)
        if len(pair) != 2:
            raise ValueError(f"padding takes a (before, after) pair per axis, got {shown(padding)}")
        pairs.append(_Pads(*(integer("padding", pad, 0) for pad in pair)))
    return pairs


def _hashable_boundary(boundary: Any) -> Any:
    if not is_sequence(boundary):
        return choice("boundary", boundary, BOUNDARIES)
    names = entries("boundary", boundary)
    return tuple(None if name is None else choice("boundary", name, BOUNDARIES) for name in names)


def hashable_window(
    ksize: Any, strides: Any, padding: Any, dilation: Any, convention: Any, ceil_mode: Any,
    data_format: Any, axis: Any, boundary: Any,
) -> tuple[Any, ...]:  # fmt: skip
    """Check any sequences and make them tuples. To a cache, (2.0, 2.0) would equal (2, 2)."""
    return (
        ksize if type(ksize) is int else integers("ksize", ksize),
        strides if strides is None or type(strides) is int else integers("strides", strides),
        padding if type(padding) is int or type(padding) is str else _hashable_padding(padding),
        dilation if type(dilation) is int else integers("dilation", dilation),
        convention,
        ceil_mode,
        data_format,
        None if axis is None else hashable_axis(axis),
        None if boundary is None else _hashable_boundary(boundary),
    )


class RegularRule:
    """Evenly spaced windows, whose options are a `hashable_window`.

    It holds for every shape with as many axes as the one that it is checked on.
    """

    def __init__(
        self, shape: Shape, ksize: Any, strides: Any, padding: Any, dilation: Any,
        convention: Any, ceil_mode: Any, data_format: Any, listed: Any = None, boundary: Any = None,
        *, counts_padding: bool = False, name: str = "x",
    ) -> None:  # fmt: skip
        self.layout = layout = layout_of(shape, data_format, listed, name)
        self.boundary: Boundary = layout.per_axis("boundary", boundary, None)
        all_taps = all_strides = layout.per_axis("ksize", integers("ksize", ksize), 1)
        if strides is not None:
            all_strides = layout.per_axis("strides", integers("strides", strides), 1)
        all_dilations = layout.per_axis("dilation", integers("dilation", dilation), 1)

        is_full = member("convention", PoolingConvention, convention) is PoolingConvention.FULL
        self._ceil_mode = flag("ceil_mode", ceil_mode)
        if is_full and self._ceil_mode:
            raise ValueError("convention FULL and ceil_mode are two different ceilings; pick one")
        self._rounds_up, self._counts_padding = is_full or self._ceil_mode, counts_padding

        kind = padding.upper() if isinstance(padding, str) else ""
        if isinstance(padding, str) and kind not in _PADDING_NAMES:
            raise ValueError(
                "padding must be 'VALID', 'SAME', 'SAME_LOWER', an int, or an int or a "
                f"(before, after) pair per axis; got {shown(padding)}"
            )
        self._same, self._odd_before = kind.startswith("SAME"), kind == "SAME_LOWER"
        self._ksize, self._padding = ksize, padding
        self._axes: list[Shape] = []  # plain tuples, which are the quickest to unpack
        all_pads = _pads_per_axis(layout, 0 if kind else padding)
        for axis, (letter, taps, stride, step, pads) in enumerate(
            zip(layout.letters, all_taps, all_strides, all_dilations, all_pads, strict=True)
        ):
            if letter in "NC" and (taps, stride, *pads) == (1, 1, 0, 0):
                continue
            if letter == "N":
                raise ValueError(
                    f"ksize, strides and padding must leave the batch axis of {layout.letters} "
                    f"alone; got ksize {all_taps}, strides {all_strides} and padding "
                    f"{shown(padding)}"
                )
            step = step if taps > 1 else 1
            self._axes.append((axis, taps, stride, step, (taps - 1) * step + 1, *pads))

    def check_indexable(self) -> None:
        if any(self.boundary):
            raise ValueError("boundary does not work with return_indices; leave one of them out")
        if len(self._axes) > len(self.layout.spatial):
            raise ValueError(
                "return_indices gives positions within one spatial plane, so ksize, strides "
                f"and padding must leave the channels of {self.layout.letters} alone"
            )

    def __call__(self, shape: Shape, _: None = None) -> Geometry:
        out_shape = list(shape)
        windows: list[Windows | None] = [None] * len(shape)
        for axis, taps, stride, step, extent, before, after in self._axes:
            size = shape[axis]
            if self._same:
                outputs = -(-size // stride)
                pads = max((outputs - 1) * stride + extent - size, 0)
                before = (pads + self._odd_before) // 2
            else:
                pads = before + after
                outputs = (size + pads - extent + self._rounds_up * (stride - 1)) // stride + 1
                if self._ceil_mode and (outputs - 1) * stride >= size + before:
                    outputs -= 1
            if outputs < 1:
                raise ValueError(self._misfit(shape, axis, step))
            counted, room = (taps, size + pads) if self._counts_padding else (0, 0)
            out_shape[axis] = outputs
            windows[axis] = make(
                Regular, (size, outputs, taps, stride, step, before, counted, room)
            )
        return make(Geometry, (shape, tuple(out_shape), tuple(windows)))

    def _misfit(self, shape: Shape, axis: int, step: int) -> str:
        layout, dilated = self.layout, f" at dilation {step}" if step > 1 else ""
        return (
            f"ksize {self._ksize}{dilated} does not fit axis {layout.name(axis)} of size "
            f"{shape[axis]} with padding {shown(self._padding)}; the shape {shape} was "
            f"{layout.reading}. Is that the right {'axis' if layout.listed else 'data_format'}?"
        )


def adaptive_geometry(shape: Shape, out_shape: Shape, spatial: Shape) -> Geometry:
    windows: list[Windows | None] = [None] * len(shape)
    # Only if all axes divide, which hardly ever happens by chance to images of any size.
    are_even = not sum([shape[axis] % out_shape[axis] for axis in spatial])
    # An axis may also have by chance the one size that is asked of all.
    keeps = are_even or len({out_shape[axis] for axis in spatial}) > 1
    for axis in spatial:
        size, outputs = shape[axis], out_shape[axis]
        taps = ceil_div(size, outputs)
        if outputs == 1 or (keeps and outputs == size) or (are_even and taps <= EVEN_TAPS):
            windows[axis] = Regular(size, outputs, taps, taps)
        elif size * outputs < 2**62:
            shared = math.gcd(size, outputs)  # keeps the weights of an area small
            windows[axis] = Adaptive(size, outputs, size // shared, outputs // shared)
        else:
            raise ValueError(f"the windows from shape {shape} to {out_shape} cannot fit in memory")
    return Geometry(shape, out_shape, tuple(windows))


def check_fillable(geometry: Geometry, boundary: Boundary) -> None:
    shape, elements, is_far = geometry.shape, 1, False
    for w, mode in zip(geometry.windows, boundary, strict=False):
        if type(w) is not Regular:
            continue
        if mode and not w.size:
            raise ValueError(f"boundary has nothing to fill the padding with: x has shape {shape}")
        length = (w.outputs - 1) * w.stride + w.extent if mode else w.size
        if length > FILLED_LENGTHS * max(w.size, w.outputs):
            elements, is_far = elements * length, True
        else:
            elements *= min(w.extent, length)
    if is_far and elements > FILLED_ELEMENTS:
        raise ValueError(
            f"ksize, dilation and padding reach so far beyond the shape {shape} that boundary "
            f"would have to fill {elements:.3g} elements; make them smaller, or leave boundary out"
        )


def check_sayable(geometry: Geometry, r: Reduction) -> None:
    """Refuse windows that are too short, if the result has no way to call them missing."""
    if (
        r.least
        and r.is_mute
        and all(geometry.out_shape)
        and (fewest := geometry.fewest_taps) < r.least
    ):
        raise ValueError(
            f"a window has {fewest} elements, where min_count and any ddof ask for {r.least}, and "
            f"a result of dtype {r.dtype} cannot say that it is missing; give nodata or a mask"
        )


def check_gradient(geometry: Geometry, shape: Shape) -> None:
    if shape != geometry.out_shape:
        raise ValueError(
            f"grad has shape {shape}, but the pooled output has shape {geometry.out_shape}"
        )


def transposed_rule(
    forward: Callable[[Shape], Geometry], grad_shape: Shape, shape: Shape
) -> Geometry:
    """With `forward` bound, the rule of a gradient whose calls give the input's shape."""
    geometry = forward(shape)
    check_gradient(geometry, grad_shape)
    return geometry
