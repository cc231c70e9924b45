"""SciPy's arguments, in the terms of the native functions."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._check.arrays import as_input
from ..._check.foreign import is_dask
from ._scipy import NoPooling

_BOUNDARIES = {name: name for name in ("reflect", "mirror", "nearest", "wrap", "constant")} | {
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
    "grid-constant": "constant",
}


def _is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu" or dtype.char in "fd"


def input_of(given: Any) -> Any:
    """Masks and labels are dropped, as in SciPy."""
    x = as_input(given) if is_dask(given) else np.asarray(given)
    if not _is_real(x.dtype):
        raise NoPooling("an input that is not bool, integer, float32 or float64")
    if not x.size or not x.ndim:
        raise NoPooling("an input without elements or axes")
    return x


class Output(NamedTuple):
    dtype: np.dtype[Any]
    array: Any

    @classmethod
    def of(cls, output: Any, x: Any, narrows_floats: bool = False) -> "Output":
        """SciPy casts after each axis, and as C does, so only a cast without loss is ours."""
        own = x.dtype.newbyteorder("=")
        if output is None:
            return cls(own, None)
        names_numbers = isinstance(output, str) and np.dtype(output).kind != "b"
        if names_numbers or isinstance(output, type | np.dtype):
            dtype, array = np.dtype(output), None
        elif isinstance(x, np.ndarray) and isinstance(output, np.ndarray):
            dtype, array = output.dtype, np.asarray(output)
            if array.shape != x.shape or not array.flags.writeable:
                raise ValueError(f"output must be writable, and of the input's shape, {x.shape}")
        else:
            raise TypeError("output must be a dtype, or an array if the input is not lazy")
        if not (
            _is_real(dtype) and (np.can_cast(own, dtype) or (narrows_floats and dtype.kind == "f"))
        ):
            raise NoPooling("an output that cannot hold the input's values")
        return cls(dtype, array)

    def filled(self, result: Any) -> Any:
        if self.array is not None:
            self.array[...] = result
            return self.array
        return result.astype(self.dtype) if is_dask(result) else np.asarray(result, self.dtype, "C")


def _listed(name: str, values: Any) -> list[Any]:
    if iter(values) is values:  # once read, it would be empty for SciPy
        raise TypeError(f"{name} must be a sequence, not an iterator")
    return list(values)


def axes_of(axes: Any, rank: int) -> list[int]:
    if axes is None:
        return list(range(rank))
    given = [
        operator.index(axis) for axis in (_listed("axes", axes) if np.iterable(axes) else [axes])
    ]
    if len({axis % rank for axis in given if -rank <= axis < rank}) < len(given):
        raise ValueError(f"axes must be distinct axes of the input's {rank}, not {given}")
    return [axis % rank for axis in given]


def _per_axis(name: str, value: Any, count: int) -> list[Any]:
    if isinstance(value, int | str) or not np.iterable(value):
        return [value] * count
    if len(entries := _listed(name, value)) != count:
        raise ValueError(f"{name} must have an entry for each of {count} axes, not {len(entries)}")
    return entries


def _integers(name: str, value: Any, count: int) -> list[int]:
    entries = _per_axis(name, value, count)
    if not all(isinstance(entry, int | np.integer) for entry in entries):
        raise TypeError(f"{name} must hold integers, not {value!r}")
    return list(map(int, entries))


class Side(NamedTuple):
    """A window along one axis."""

    axis: int
    length: int
    before: int  # the taps before the output's own position
    boundary: str


class Window(NamedTuple):
    sides: list[Side]  # those longer than 1
    footprint: Any  # with an axis for each side, or None for a box
    cval: Any

    @classmethod
    def of(
        cls, x: Any, out: Output, size: Any, footprint: Any, mode: Any, cval: Any, origin: Any,
        axes: Any, *, separable: bool = True,
    ) -> "Window":  # fmt: skip
        """`separable` says that SciPy runs a box axis by axis, which allows a mode for each."""
        axes = axes_of(axes, x.ndim)
        if size is None and footprint is None:
            raise TypeError("give size or footprint")
        if footprint is not None:
            if size is not None:
                raise NoPooling("both size and footprint")
            footprint = np.asarray(footprint, bool)
            size, footprint = footprint.shape, None if footprint.all() else footprint
        if not (separable and footprint is None) and (
            axes != sorted(axes) or not isinstance(mode, str)
        ):
            raise NoPooling("a footprint with several modes, or with axes out of order")
        lengths, origins = (
            _integers("size or footprint", size, len(axes)),
            _integers("origin", origin, len(axes)),
        )
        sides = []
        for axis, length, shift, name in zip(
            axes, lengths, origins, _per_axis("mode", mode, len(axes)), strict=True
        ):
            if not 0 <= length // 2 + shift < length:
                raise ValueError(f"origin {shift} lies outside a window of size {length}")
            if name not in _BOUNDARIES:
                raise ValueError(f"mode must be one of {', '.join(_BOUNDARIES)}, not {name!r}")
            if length > 1:
                sides.append(Side(axis, length, length // 2 + shift, _BOUNDARIES[name]))
        if footprint is not None and not footprint.any():
            raise ValueError("footprint or structure must have at least one true element")
        if not isinstance(cval, int | float | np.integer | np.floating | np.bool_):
            raise TypeError(f"cval must be a real number, not {cval!r}")
        fills = any(side.boundary == "constant" for side in sides)
        if fills and out.dtype.itemsize > x.dtype.itemsize and x.dtype.kind == "f":
            with np.errstate(over="ignore"):
                if float(x.dtype.type(cval)) != float(cval):
                    raise NoPooling("a cval that only the output can hold")
        return cls(sides, None if footprint is None else footprint.squeeze(), cval if fills else 0)

    @property
    def taps(self) -> int:
        box = math.prod(side.length for side in self.sides)
        return box if self.footprint is None else int(np.count_nonzero(self.footprint))

    def by_axis(self) -> list["Window"]:
        return [self._replace(sides=[side]) for side in self.sides]

    def flipped(self) -> "Window":
        """Dilation mirrors its window, so that it undoes an erosion's shift."""
        sides = [side._replace(before=side.length - 1 - side.before) for side in self.sides]
        return Window(sides, None if self.footprint is None else np.flip(self.footprint), self.cval)

    def pool(self, function: Callable[..., Any], x: Any, **options: Any) -> Any:
        if not self.sides:
            return x.copy()
        axes, lengths, befores, boundaries = zip(*self.sides, strict=True)
        return function(
            x,
            ksize=lengths if self.footprint is None else None,
            footprint=self.footprint,
            strides=1,
            padding=tuple(
                [(b, length - 1 - b) for b, length in zip(befores, lengths, strict=True)]
            ),
            axis=axes,
            boundary=boundaries,
            cval=self.cval,
            **options,
        )
