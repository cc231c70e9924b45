"""Which axes of an array are pooled."""

import functools
from typing import Any, NamedTuple, TypeVar

from .._model.geometry import Shape
from .values import REMEMBERED, shown

_T = TypeVar("_T")

_DEFAULT_FORMATS = {1: "W", 2: "HW", 4: "NHWC", 5: "NDHWC"}


@functools.lru_cache(maxsize=REMEMBERED)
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
    if type(data_format) is Layout:  # a facade's, which may have any number of spatial axes
        return data_format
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
