"""What planning gives: the results of a call, its temporaries and its steps. And how that runs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from .._check.masks import Array, is_masked, masked_like, split_mask
from .._check.memory import allocate, check_fits
from .._check.out import check_out, check_out_mask
from .._model.geometry import CellEdges, Shape
from .._model.regions import Region
from .._model.strides import data_address, dense_strides, undoing
from .launch import Launch


class Arrays:
    """Those of one call. Steps know them by these names."""

    none: Any = None
    mask: Any = None
    grad: Any = None
    present: Any = None
    winners: Any = None  # of the windows, as indices or as places
    table: Any = None  # of cells
    result: Any = None
    second: Any = None  # the result's mask, or its indices

    def __init__(self, x: Array, cells: CellEdges = ()) -> None:
        self.masked_x = self.x = x  # with any mask, and without
        self.cells = cells
        if type(x) is not np.ndarray:
            self.x, self.mask = split_mask(x)

    def having(self, name: str, array: Array) -> "Arrays":
        setattr(self, name, array)
        return self


class Buffer(NamedTuple):
    """An array to be allocated."""

    memory_shape: Shape  # with the axes in their order in memory
    dtype: np.dtype[Any]
    undo: Shape = ()  # the transposition from there, unless that is the plain one

    @classmethod
    def of(cls, shape: Shape, order: Shape, dtype: Any) -> "Buffer":
        return cls(tuple([shape[axis] for axis in order]), np.dtype(dtype), undoing(order))

    def checked(self) -> "Buffer":
        check_fits(self.memory_shape, self.dtype.itemsize)
        return self

    def of_bools(self) -> "Buffer":
        return self._replace(dtype=np.dtype(bool))

    @property
    def order(self) -> Shape:
        return undoing(self.undo) or tuple(range(len(self.memory_shape)))

    @property
    def strides(self) -> Shape:
        strides = dense_strides(
            self.memory_shape, range(len(self.memory_shape)), self.dtype.itemsize
        )
        return tuple([strides[axis] for axis in self.undo]) or strides

    def allocate(self, make: Callable[..., Array] = allocate) -> Array:
        shape, dtype, undo = self
        return make(shape, dtype).transpose(undo) if undo else make(shape, dtype)


class Kernels(NamedTuple):
    """A step that launches kernels on four of the arrays, each from so many bytes on."""

    launch: Launch
    names: tuple[str, str, str, str] = ("x", "mask", "result", "second")
    offsets: Shape = ()

    def run(self, arrays: Arrays) -> None:
        launch, names, offsets = self
        handles = [0 if (array := getattr(arrays, name)) is None else id(array) for name in names]
        for slot, offset in enumerate(offsets):
            if offset:
                handles[slot] = -(data_address(handles[slot]) + offset)
        if launch.start is None or launch.start(*handles):
            launch.run(arrays.cells, *handles)


class InPython(NamedTuple):
    """A step outside the kernels. Its note is for `explain`."""

    run: Callable[[Arrays], Any]
    note: str = ""
    is_check: bool = False  # of the arguments, so that `explain` runs it too


class ByRegions(NamedTuple):
    """A step that works a region at a time, and may run other programs on each."""

    regions: Callable[[CellEdges], Iterable[Region]]
    fill: Callable[[Arrays, Region], Any]
    note: str

    def run(self, arrays: Arrays) -> None:
        for region in self.regions(arrays.cells):
            self.fill(arrays, region)


Step = Kernels | InPython | ByRegions


def _clear(arrays: Arrays) -> None:
    arrays.result[...] = 0


CLEAR = InPython(_clear)


@dataclass(slots=True)
class Program:
    """It serves any arrays of the shapes, strides and dtypes that it was planned for."""

    shape: Shape
    dtype: np.dtype[Any]
    result: Buffer  # what the steps fill, which may have a wider dtype
    steps: Sequence[Step] = ()
    fills_out: bool = False  # the steps may take `out` for that
    second: Literal["", "mask", "indices"] = ""  # what is returned beside the values
    temporaries: Sequence[tuple[str, Buffer]] = ()  # a second result is one too
    launch: Launch | None = None  # if it is the only step, and the results are sure to fit
    nbytes: int = 0
    strides: Shape = ()  # of the result, in elements, for a framework that allocates it

    def launch_at(
        self, step: int, cells: CellEdges, src: int, src2: int, dst: int, dst2: int
    ) -> None:
        """Run a step of kernels on the handles of `kernels.runtime.objects`."""
        launch = self.steps[step].launch  # type: ignore[union-attr]
        if launch.start is None or launch.start(src, src2, dst, dst2):
            launch.run(cells, src, src2, dst, dst2)

    def fill(self, arrays: Arrays, out: Array | None = None) -> Array:
        """Run the steps. `out` is a plain array that is known to suit."""
        is_own = out is None or not self.fills_out
        arrays.result = self.result.allocate() if is_own else out.view(self.dtype)  # type: ignore[union-attr]
        for name, buffer in self.temporaries:
            setattr(arrays, name, buffer.allocate())
        for step in self.steps:
            step.run(arrays)
        if out is None and self.result.dtype is self.dtype:
            return arrays.result
        if is_own:
            out = self.result._replace(dtype=self.dtype).allocate() if out is None else out
            with np.errstate(over="ignore", invalid="ignore"):
                out[...] = arrays.result
        elif not out.dtype.isnative:  # type: ignore[union-attr]
            out.byteswap(inplace=True)  # type: ignore[union-attr]
        return out  # type: ignore[return-value]

    def check(self, out: Any, arrays: Arrays, inputs: dict[str, Array]) -> None:
        check_out(out, self.shape, self.dtype, **inputs)
        if self.second:
            check_out_mask(out, arrays.masked_x)

    def execute(self, arrays: Arrays, out: Any, **inputs: Array) -> Any:
        """What the caller gets. `inputs` are those that `out` must not overlap, by name."""
        if out is not None:
            self.check(out, arrays, inputs)
        result = self.fill(arrays, None if out is None else np.asarray(out))
        mask = None
        if self.second and arrays.mask is not None:
            mask = arrays.second if self.second == "mask" else arrays.second < 0
        if out is not None:
            result = out
            if is_masked(out):
                out.mask = False if mask is None else mask
        elif mask is not None:
            result = masked_like([arrays.masked_x], result, mask)
        return (result, arrays.second) if self.second == "indices" else result
