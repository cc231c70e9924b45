"""Options that are given by dimension name, as the options of a call on one plain array."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from .._check.values import entries, flag, integer, is_sequence, remembered, shown
from .._check.windows import RegularRule, Window, hashable_window
from .._model.windows import Adaptive, Cells, Regular, Windows

SIZES = ("ksize", "output_size", "pooling_ratio", "sequences")
# With what each is for a dimension that its mapping leaves out. For strides, that is ksize.
_PER_AXIS = {"strides": None, "padding": 0, "dilation": 1, "boundary": None}
_REGULAR = ("ksize", "strides", "padding", "dilation", "convention", "ceil_mode")
_WINDOW = (*SIZES, *_REGULAR, "overlapping")
_DRAWING = ("pseudo_random", "deterministic", "seed", "seed2")

_rule = remembered(lambda shape, *window: RegularRule(shape, Window(*window)))


def sizes_name(arguments: Mapping[str, Any]) -> str:
    """The argument whose mapping tells the pooled dimensions."""
    return next((name for name in SIZES if isinstance(arguments.get(name), Mapping)), "footprint")


class NamedOptions:
    """All of a call's arguments but `x`, whose dimensions have these `sizes`."""

    def __init__(self, arguments: Mapping[str, Any], sizes: Mapping[Hashable, int]) -> None:
        self._name = name = sizes_name(arguments)
        self._footprint = footprint = arguments["footprint"] if name == "footprint" else None
        by_dim = dict(arguments[name] if footprint is None else footprint.sizes)
        self._sizes, self.dims = sizes, list(by_dim)
        for other in ("axis", "data_format", "out"):
            if arguments.get(other) is not None:
                raise ValueError(
                    f"{other} cannot be given when {name} names dimensions; leave it out"
                )
        if not self.dims or not set(self.dims) <= set(sizes):
            raise ValueError(
                f"{name} must name one or more of the dimensions of x, {tuple(sizes)}; "
                f"got {shown(arguments[name])}"
            )
        self.return_indices = flag("return_indices", arguments.get("return_indices", False))
        self._shared = {key: value for key, value in arguments.items() if key != "x"}
        self._by_dim = {name: by_dim}
        del self._shared[name]
        for option in _PER_AXIS:
            value = self._shared.get(option)
            if isinstance(value, Mapping) or is_sequence(value):
                self._by_dim[option] = self._for_each_dim(option, self._shared.pop(option))

    def _for_each_dim(self, option: str, value: Any) -> dict[Hashable, Any]:
        if not isinstance(value, Mapping):
            if len(listed := entries(option, value)) == len(self.dims):
                return dict(zip(self.dims, listed, strict=True))
        elif set(value) <= set(self.dims):
            left_out = dict.fromkeys(self.dims, _PER_AXIS[option])
            if option == "strides":
                left_out = self._by_dim.get("ksize") or dict.fromkeys(self.dims, 1)
            return left_out | dict(value)
        raise ValueError(
            f"{option} must be one value, or give values for the dimensions that {self._name} "
            f"names, {tuple(self.dims)}; got {shown(value)}"
        )

    def among(self, dims: Sequence[Hashable]) -> list[Hashable]:
        """Those that are pooled, in the order of the mapping."""
        return [dim for dim in self.dims if dim in dims]

    def of(self, dims: Sequence[Hashable]) -> dict[str, Any]:
        """The options for an array with these dimensions."""
        pooled = self.among(dims)
        listed = {key: tuple(map(values.get, pooled)) for key, values in self._by_dim.items()}
        options = self._shared | listed | {"axis": tuple(map(dims.index, pooled))}
        if self._footprint is not None:  # a variable that lacks a dimension gets its shadow
            lacked = tuple(axis for axis, dim in enumerate(self.dims) if dim not in pooled)
            options["footprint"] = np.asarray(self._footprint).max(lacked)
        return options

    def _boxes(self, dims: Sequence[Hashable]) -> dict[str, Any]:
        """The same, with the box of any footprint in its place."""
        options = self.of(dims)
        if self._footprint is not None:
            strides = 1 if options["strides"] is None else options["strides"]
            options |= {"ksize": options.pop("footprint").shape, "strides": strides}
        return options

    def fix_cells(self, average: Callable[..., Any]) -> list[Any]:
        """Draw any fractional cells once for all variables, and return their boundaries."""
        dims = [object(), *(dim for dim in self._sizes if dim in self.dims)]
        no_images = np.empty([self._sizes.get(dim, 0) for dim in dims])
        options = {
            key: v for key, v in self.of(dims).items() if key in (*_WINDOW, *_DRAWING, "axis")
        }
        _, *sequences = average(no_images, **options)
        self._by_dim = {"sequences": dict(zip(self.dims, sequences, strict=True))}
        self._shared = {key: v for key, v in self._shared.items() if key not in SIZES}
        return sequences

    def windows(self, dim: Hashable) -> Windows:
        """Those along one dimension, once any cells are fixed. Equal blocks are `Regular`."""
        size, options = self._sizes[dim], self._boxes([dim])
        if "sequences" in self._by_dim:
            edges = np.asarray(self._by_dim["sequences"][dim], np.int64)
            overlapping = bool(options.get("overlapping"))
            gaps = np.diff(edges)
            least, most = int(gaps.min()), int(gaps.max())
            if least == most and not (overlapping or edges[0]):
                return Regular(size, gaps.size, most, most)
            return Cells(size, gaps.size, overlapping, 0, least, most, edges)
        if "output_size" in self._by_dim:
            outputs = integer("output_size", self._by_dim["output_size"][dim], 1)
            if size % outputs:
                return Adaptive(size, outputs, size, outputs)
            return Regular(size, outputs, size // outputs, size // outputs)
        window = hashable_window(*map(options.get, (*_REGULAR, "data_format", "axis", "boundary")))
        (windows,) = _rule((size,), *window)((size,)).windows
        assert windows
        return windows

    def has_boundary(self, dim: Hashable) -> bool:
        return bool(self._by_dim.get("boundary", {}).get(dim) or self._shared.get("boundary"))

    def positions(
        self, average: Callable[..., Any], array: Any, dims: Sequence[Hashable], **missing: Any
    ) -> Any:
        """Average where elements lie, rather than what they hold. Padding is left out."""
        options = {key: v for key, v in self._boxes(dims).items() if key in (*_WINDOW, "axis")}
        result = average(array, **options, **missing)
        return result[0] if isinstance(result, tuple) else result
