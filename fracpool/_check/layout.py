"""Which axes of an array are pooled."""

import functools
from typing import Any, NamedTuple, TypeVar

from .._model.geometry import Shape
from .values import LIMIT, REMEMBERED, integers, shown

_T = TypeVar("_T")

_DEFAULT_FORMATS = {1: "W", 2: "HW", 4: "NHWC", 5: "NDHWC"}


@functools.lru_cache(maxsize=REMEMBERED)
def _spatial_axes(letters: str) -> Shape:
    return tuple(axis for axis, letter in enumerate(letters) if letter not in "NC")


class Layout(NamedTuple):
    """The letter of each axis."""

    letters: str
    listed: Shape = ()  # the pooled axes in the caller's order, if `axis` chose them

    @property
    def spatial(self) -> Shape:
        return self.listed or _spatial_axes(self.letters)

    @property
    def reading(self) -> str:
        """For messages: how a shape was taken."""
        return f"pooled along axis {self.listed}" if self.listed else f"read as {self.letters}"

    def name(self, axis: int) -> str:
        return str(axis) if self.listed else self.letters[axis]

    def spatial_sizes(self, shape: Shape) -> Shape:
        return tuple([shape[axis] for axis in self.spatial])

    def per_axis(self, name: str, value: _T | tuple[_T, ...], neutral: _T) -> tuple[_T, ...]:
        """Spread one value, or one per spatial axis, over all axes."""
        spatial, ndim = self.spatial, len(self.letters)
        values = value if isinstance(value, tuple) else (value,) * len(spatial)
        if len(values) == ndim and not self.listed:
            return values
        if len(values) != len(spatial) and self.listed:
            raise ValueError(
                f"{name} has {len(values)} entries, {shown(value)}, but takes one value, or one "
                f"for each entry of axis {self.listed}"
            )
        if len(values) != len(spatial):
            counts = f"{len(spatial)} (one per spatial axis)"
            counts += f" or {ndim} (one per axis)" if ndim > len(spatial) else ""
            raise ValueError(
                f"{name} has {len(values)} entries, {shown(value)}, but data_format "
                f"{self.letters} takes one number, or {counts}"
            )
        given = dict(zip(spatial, values, strict=True))
        return tuple(given.get(axis, neutral) for axis in range(ndim))

    def resized_to(self, shape: Shape, grad_shape: Shape) -> Shape:
        """As `resized`, for the shape of a gradient."""
        return self._checked("the shape of grad", shape, grad_shape, grad_shape)

    def resized(self, name: str, shape: Shape, sizes: int | Shape) -> Shape:
        """`shape` with new spatial sizes, given alone or as the whole output shape."""
        return self._checked(name, shape, sizes, _sizes_per_axis(self, name, sizes, -1))

    def _checked(self, name: str, shape: Shape, sizes: int | Shape, per_axis: Shape) -> Shape:
        resized, spatial = list(shape), self.spatial
        for axis, size in enumerate(per_axis):
            if axis in spatial:
                if size < 1 or shape[axis] < 1:
                    raise ValueError(
                        f"{name} {sizes} and the shape {shape}, {self.reading}, "
                        "must both be at least 1 on every spatial axis"
                    )
                resized[axis] = size
            elif size not in (-1, shape[axis]):
                raise ValueError(
                    f"{name} {sizes} must keep the batch and channels of the shape {shape}, "
                    f"which was {self.reading}"
                )
        return tuple(resized)


_sizes_per_axis = functools.lru_cache(maxsize=REMEMBERED)(Layout.per_axis)


def hashable_axis(axis: Any) -> int | Shape | None:
    return None if axis is None else integers("axis", axis, -LIMIT)


def _along(shape: Shape, axis: int | Shape) -> Layout:
    ndim, given = len(shape), axis if isinstance(axis, tuple) else (axis,)
    if not given or not all(-ndim <= entry < ndim for entry in given):
        raise ValueError(f"axis must list one or more of the axes of shape {shape}, got {axis}")
    listed = tuple(entry % ndim for entry in given)
    if len(set(listed)) < len(listed):
        raise ValueError(f"axis {axis} lists an axis of shape {shape} twice")
    return Layout("".join("W" if entry in listed else "N" for entry in range(ndim)), listed)


def layout_of(
    shape: Shape, data_format: Any, axis: int | Shape | None = None, name: str = "x"
) -> Layout:
    """`axis` is a `hashable_axis`, and `name` the argument that has this shape."""
    ndim = len(shape)
    if axis is not None and data_format is not None:
        raise ValueError("axis and data_format both tell what to pool; give only one of them")
    if axis is not None:
        return _along(shape, axis)
    if type(data_format) is Layout:  # a facade's, which may have any number of spatial axes
        return data_format
    if data_format is None and ndim in _DEFAULT_FORMATS:
        return Layout(_DEFAULT_FORMATS[ndim])
    if data_format is None and ndim == 3:
        raise ValueError(
            f"data_format is needed for the 3-D shape {shape}: 'HWC' or 'CHW' for an image, "
            "'DHW' for a volume, 'NHW' for a stack, 'NWC' or 'NCW' for signals; or give axis"
        )
    if not 1 <= ndim <= 5:
        raise ValueError(
            f"{name} must have 1 to 5 axes for a data_format to name, got shape {shape}; "
            "with more, give axis"
        )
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
