"""From the caller's window arguments to a rule that gives the geometry of any shape."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._model.geometry import Geometry, Shape
from .._model.operations import Reduction
from .._model.windows import Adaptive, Regular, Windows, make
from ..kernels.schedule.padding import PAD_MODES
from ..kernels.vector import ceil_div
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


def _pad_mode(name: Any) -> Any:
    return None if name is None else choice("boundary", name, PAD_MODES)


def _hashable_boundary(boundary: Any) -> Any:
    if not is_sequence(boundary):
        return _pad_mode(boundary)
    return tuple(map(_pad_mode, entries("boundary", boundary)))


class Window(NamedTuple):
    """The caller's options for evenly spaced windows."""

    ksize: Any
    strides: Any = None
    padding: Any = 0
    dilation: Any = 1
    convention: Any = PoolingConvention.VALID
    ceil_mode: Any = False
    data_format: Any = None
    axis: Any = None
    boundary: Any = None


def hashable_window(
    ksize: Any, strides: Any, padding: Any, dilation: Any, convention: Any, ceil_mode: Any,
    data_format: Any, axis: Any, boundary: Any = None,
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


def check_unspaced(window: Window, name: str) -> None:
    """Refuse the options of evenly spaced windows, when `name` gives others."""
    is_given = {
        "strides": window.strides is not None,
        "padding": str(window.padding).upper() not in ("VALID", "0"),
        "dilation": window.dilation != 1,
        "convention": member("convention", PoolingConvention, window.convention),
        "ceil_mode": flag("ceil_mode", window.ceil_mode),
        "boundary": window.boundary is not None,
    }
    for option in filter(is_given.get, is_given):
        raise ValueError(f"{option} has no meaning with {name}, which places the windows itself")


class RegularRule:
    """Evenly spaced windows, whose options have been through `hashable_window`.

    It holds for every shape with as many axes as the one that it is checked on.
    """

    def __init__(
        self, shape: Shape, window: Window, name: str = "x", *, counts_padding: bool = False,
        size_name: str = "ksize",
    ) -> None:  # fmt: skip
        """`size_name` is what an error calls the window's size."""
        self._size_name = size_name
        ksize, strides, padding = window.ksize, window.strides, window.padding
        self.layout = layout = layout_of(shape, window.data_format, window.axis, name)
        modes = layout.per_axis("boundary", _hashable_boundary(window.boundary), None)
        all_taps = all_strides = layout.per_axis("ksize", integers("ksize", ksize), 1)
        if strides is not None:
            all_strides = layout.per_axis("strides", integers("strides", strides), 1)
        all_dilations = layout.per_axis("dilation", integers("dilation", window.dilation), 1)

        convention = member("convention", PoolingConvention, window.convention)
        is_full = convention is PoolingConvention.FULL
        self._ceil_mode = flag("ceil_mode", window.ceil_mode)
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
        self._ksize, self._padding, self._fills = ksize, padding, any(modes)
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
            mode = PAD_MODES.index(modes[axis]) + 1 if modes[axis] else 0
            self._axes.append((axis, taps, stride, step, (taps - 1) * step + 1, *pads, mode))

    def check_indexable(self) -> None:
        if self._fills:
            raise ValueError("boundary does not work with return_indices; leave one of them out")
        if len(self._axes) > len(self.layout.spatial):
            raise ValueError(
                "return_indices gives positions within one spatial plane, so ksize, strides "
                f"and padding must leave the channels of {self.layout.letters} alone"
            )

    def __call__(self, shape: Shape, _: None = None) -> Geometry:
        out_shape = list(shape)
        windows: list[Windows | None] = [None] * len(shape)
        for axis, taps, stride, step, extent, before, after, mode in self._axes:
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
                Regular, (size, outputs, taps, stride, step, before, counted, room, mode)
            )
        geometry = make(Geometry, (shape, tuple(out_shape), tuple(windows)))
        if self._fills:
            _check_fillable(geometry)
        return geometry

    def _misfit(self, shape: Shape, axis: int, step: int) -> str:
        layout, dilated = self.layout, f" at dilation {step}" if step > 1 else ""
        return (
            f"{self._size_name} {self._ksize}{dilated} does not fit axis {layout.name(axis)} of "
            f"size {shape[axis]} with padding {shown(self._padding)}; the shape {shape} was "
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
            windows[axis] = make(Regular, (size, outputs, taps, taps, 1, 0, 0, 0, 0))
        elif size * outputs < 2**62:
            shared = math.gcd(size, outputs)  # keeps the weights of an area small
            windows[axis] = make(Adaptive, (size, outputs, size // shared, outputs // shared, 0, 0))
        else:
            raise ValueError(f"the windows from shape {shape} to {out_shape} cannot fit in memory")
    return make(Geometry, (shape, out_shape, tuple(windows)))


def _check_fillable(geometry: Geometry) -> None:
    shape, elements, is_far = geometry.shape, 1, False
    for w in geometry.windows:
        if type(w) is not Regular:
            continue
        size, outputs, taps, stride, dilation, _, _, _, pad_mode = w
        if pad_mode and not size:
            raise ValueError(f"boundary has nothing to fill the padding with: x has shape {shape}")
        extent = (taps - 1) * dilation + 1
        length = (outputs - 1) * stride + extent if pad_mode else size
        if length > FILLED_LENGTHS * size and length > FILLED_LENGTHS * outputs:
            elements, is_far = elements * length, True
        else:
            elements *= extent if extent < length else length
    if is_far and elements > FILLED_ELEMENTS:
        raise ValueError(
            f"ksize, dilation and padding reach so far beyond the shape {shape} that boundary "
            f"would have to fill {elements:.3g} elements; make them smaller, or leave boundary out"
        )


def check_can_mark_missing(geometry: Geometry, r: Reduction) -> None:
    """Refuse windows that are too short, if the result has no way to call them missing."""
    is_at_risk = r.min_count and r.cannot_mark_missing and all(geometry.out_shape)
    if not is_at_risk:
        return
    fewest = r.footprint.real_taps(geometry, True).min() if r.footprint else geometry.fewest_taps
    if fewest < r.min_count:
        raise ValueError(
            f"a window has {fewest} elements, where min_count and any ddof ask for {r.min_count}, "
            f"and a result of dtype {r.dtype} cannot say that it is missing; give nodata or a mask"
        )


def check_gradient(geometry: Geometry, shape: Shape) -> Geometry:
    if shape != geometry.out_shape:
        raise ValueError(
            f"grad has shape {shape}, but the pooled output has shape {geometry.out_shape}"
        )
    return geometry
