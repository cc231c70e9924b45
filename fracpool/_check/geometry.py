"""From a shape and the caller's window arguments to the windows of every axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from .options import Facade, PoolingConvention, count_windows
from .values import entries, flag, integer, integers, is_sequence, member, remembered, shown
from .windows import Regular, Windows, ceil_div

Shape = tuple[int, ...]
_T = TypeVar("_T")

# Signatures whose geometry and plans are remembered.
CACHED_GEOMETRIES = 256

_DEFAULT_FORMATS = {1: "W", 2: "HW", 4: "NHWC", 5: "NDHWC"}
_PADDING_NAMES = ("VALID", "SAME", "SAME_LOWER")


class Geometry:
    """The windows of every axis, None where it is left alone, and the plans made for them."""

    __slots__ = ("_transposed", "out_shape", "parts", "plans", "pooled_axes", "shape", "windows")

    def __init__(self, shape: Shape, windows: Sequence[Windows | None]) -> None:
        self.shape, self.windows = shape, tuple(windows)
        self.out_shape = tuple(w.outputs if w else n for n, w in zip(shape, windows, strict=True))
        self.pooled_axes = tuple([axis for axis, w in enumerate(windows) if w])
        self.plans: dict[Any, Any] = {}  # by reduction
        self.parts: dict[Any, Any] = {}  # what was cut from it to be run piece by piece
        self._transposed: dict[Shape, Geometry] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Geometry, (self.shape, self.windows)  # plans hold this process's addresses

    @property
    def window_size(self) -> int:
        """The taps of a whole window, padding included."""
        return math.prod(w.taps for w in self.windows if isinstance(w, Regular))

    def check_gradient(self, shape: Shape) -> None:
        if shape != self.out_shape:
            raise ValueError(
                f"grad has shape {shape}, but the pooled output has shape {self.out_shape}"
            )

    def transposed(self, order: Shape) -> Geometry:
        if list(order) == sorted(order):
            return self
        if order not in self._transposed:
            shape = tuple(self.shape[axis] for axis in order)
            self._transposed[order] = Geometry(shape, [self.windows[axis] for axis in order])
        return self._transposed[order]


@functools.lru_cache(maxsize=CACHED_GEOMETRIES)
def _spatial_axes(letters: str) -> Shape:
    return tuple(axis for axis, letter in enumerate(letters) if letter not in "NC")


class Layout(NamedTuple):
    """The letter of each axis."""

    letters: str

    @property
    def spatial(self) -> Shape:
        return _spatial_axes(self.letters)

    def spatial_sizes(self, shape: Shape) -> Shape:
        return tuple([shape[axis] for axis in self.spatial])

    def per_axis(self, name: str, value: _T | tuple[_T, ...], neutral: _T) -> tuple[_T, ...]:
        """Spread one value, or one per spatial axis, over all axes."""
        spatial, ndim = self.spatial, len(self.letters)
        values = value if isinstance(value, tuple) else (value,) * len(spatial)
        if len(values) == ndim:
            return values
        if len(values) != len(spatial):
            counts = f"{len(spatial)} (one per spatial axis)"
            counts += f" or {ndim} (one per axis)" if ndim > len(spatial) else ""
            raise ValueError(
                f"{name} has {len(values)} entries, {shown(value)}, but data_format "
                f"{self.letters} takes one number, or {counts}"
            )
        given = dict(zip(spatial, values, strict=True))
        return tuple(given.get(axis, neutral) for axis in range(ndim))

    def resized(self, name: str, shape: Shape, sizes: int | Shape) -> Shape:
        """`shape` with new spatial sizes, given alone or as the whole output shape."""
        resized = list(shape)
        for axis, size in enumerate(self.per_axis(name, sizes, -1)):
            if axis not in self.spatial and size not in (-1, shape[axis]):
                raise ValueError(
                    f"{name} {sizes} must keep the batch and channels of the shape {shape}, "
                    f"which was read as {self.letters}"
                )
            if axis in self.spatial:
                if min(size, shape[axis]) < 1:
                    raise ValueError(
                        f"{name} {sizes} and the shape {shape}, read as {self.letters}, "
                        "must both be at least 1 on every spatial axis"
                    )
                resized[axis] = size
        return tuple(resized)


def layout_of(shape: Shape, data_format: Any) -> Layout:
    ndim = len(shape)
    if data_format is Facade.CHANNELS_FIRST and ndim > 2:
        return Layout("NC" + "DHW"[2 - ndim :].rjust(ndim - 2, "D"))
    if data_format is None and ndim in _DEFAULT_FORMATS:
        return Layout(_DEFAULT_FORMATS[ndim])
    if data_format is None and ndim == 3:
        raise ValueError(
            f"data_format is needed for the 3-D shape {shape}: 'HWC' or 'CHW' for an image, "
            "'DHW' for a volume, 'NHW' for a stack, 'NWC' or 'NCW' for signals"
        )
    if not 1 <= ndim <= 5:
        raise ValueError(f"x must have 1 to 5 axes for a data_format to name, got shape {shape}")
    if not isinstance(data_format, str):
        raise TypeError(f"data_format must be a string such as 'NHWC', got {shown(data_format)}")
    layout = Layout(data_format.upper())
    letters = set(layout.letters)
    if not letters <= set("NCDHW") or len(letters) != len(data_format) or not layout.spatial:
        raise ValueError(
            "data_format must name each axis with a different letter of N, C, D, H and W, "
            f"at least one of them D, H or W; got {shown(data_format)}"
        )
    if len(letters) != ndim:
        raise ValueError(
            f"data_format {data_format!r} names {len(letters)} axes, but shape {shape} has {ndim}"
        )
    return layout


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


def _same(size: int, extent: int, stride: int, name: str) -> tuple[int, _Pads]:
    outputs = ceil_div(size, stride)
    total = max((outputs - 1) * stride + extent - size, 0)
    before = total // 2 if name == "SAME" else total - total // 2
    return outputs, _Pads(before, total - before)


def hashable_window(
    ksize: Any, strides: Any, padding: Any, dilation: Any
) -> tuple[Any, Any, Any, Any]:
    """Check any sequences and make them tuples. To a cache, (2.0, 2.0) would equal (2, 2)."""
    return (
        ksize if type(ksize) is int else integers("ksize", ksize),
        strides if strides is None or type(strides) is int else integers("strides", strides),
        padding if type(padding) is int or type(padding) is str else _hashable_padding(padding),
        dilation if type(dilation) is int else integers("dilation", dilation),
    )


@remembered(CACHED_GEOMETRIES)
def window_geometry(
    shape: Shape,
    ksize: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    convention: Any,
    ceil_mode: Any,
    data_format: Any,
    counts_padding: bool = False,
) -> Geometry:
    """The geometry of evenly spaced windows, whose first four options are a `hashable_window`."""
    layout = layout_of(shape, data_format)
    all_taps = layout.per_axis("ksize", integers("ksize", ksize), 1)
    all_strides = all_taps
    if strides is not None:
        all_strides = layout.per_axis("strides", integers("strides", strides), 1)
    all_dilations = layout.per_axis("dilation", integers("dilation", dilation), 1)

    rounding = member("convention", PoolingConvention, convention)
    if flag("ceil_mode", ceil_mode):
        if rounding is PoolingConvention.FULL:
            raise ValueError("convention FULL and ceil_mode are two different ceilings; pick one")
        rounding = PoolingConvention.FULL

    name = padding.upper() if isinstance(padding, str) else ""
    if isinstance(padding, str) and name not in _PADDING_NAMES:
        raise ValueError(
            "padding must be 'VALID', 'SAME', 'SAME_LOWER', an int, or an int or a "
            f"(before, after) pair per axis; got {shown(padding)}"
        )
    all_pads = _pads_per_axis(layout, 0 if name else padding)

    windows: list[Windows | None] = []
    for letter, size, taps, stride, step, pads in zip(
        layout.letters, shape, all_taps, all_strides, all_dilations, all_pads, strict=True
    ):
        if letter in "NC" and (taps, stride, *pads) == (1, 1, 0, 0):
            windows.append(None)
            continue
        if letter == "N":
            raise ValueError(
                f"ksize, strides and padding must leave the batch axis of {layout.letters} alone; "
                f"got ksize {all_taps}, strides {all_strides} and padding {shown(padding)}"
            )
        step = step if taps > 1 else 1
        extent = (taps - 1) * step + 1
        if name.startswith("SAME"):
            outputs, pads = _same(size, extent, stride, name)
        else:
            outputs = count_windows(rounding, size + sum(pads), extent, stride)
            if ceil_mode and (outputs - 1) * stride >= size + pads.before:
                outputs -= 1
        if outputs < 1:
            dilated = f" at dilation {step}" if step > 1 else ""
            raise ValueError(
                f"ksize {ksize}{dilated} does not fit axis {letter} of size {size} with padding "
                f"{shown(padding)}; the shape {shape} was read as {layout.letters}. "
                "Is that the right data_format?"
            )
        counted = pads.after if counts_padding else None
        windows.append(Regular(size, outputs, taps, stride, step, pads.before, counted))
    return Geometry(shape, windows)
