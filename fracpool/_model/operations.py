"""What to compute in each window."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..kernels.order.quantile import AVERAGING, Method
from ..kernels.reduce.reducer import Missing


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Without metadata too: dtypes compare equal despite it, so caches would pass it on."""
    return dtype if dtype.isnative and not dtype.metadata else np.dtype(dtype.type)


def _holds_integers(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


class Operation:
    name: ClassVar[str]
    operand: ClassVar[str] = "x"  # what errors call its array
    shaped_by: ClassVar[str] = "x"  # and the argument that has the input's shape
    backward: ClassVar[bool] = False  # it spreads a result back over the windows

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype("float64") if _holds_integers(x) else native(x)


@dataclass(frozen=True)
class Max(Operation):
    name = "max"

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return native(x)


@dataclass(frozen=True)
class Min(Max):
    name = "min"


@dataclass(frozen=True)
class Sum(Operation):
    name = "sum"

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype("uint64" if x.kind == "u" else "int64") if _holds_integers(x) else native(x)


@dataclass(frozen=True)
class DigitSum(Sum):
    """Of some bits of each integer, for sums that may not fit in 64."""

    shift: int
    bits: int


@dataclass(frozen=True)
class Mean(Operation):
    divisor: int = 0  # if given, for every window
    includes_padding: bool = False

    name = "avg"


@dataclass(frozen=True)
class MeanGradient(Mean):
    operand, shaped_by, backward = "grad", "input_shape", True


@dataclass(frozen=True)
class Norm(Operation):
    p: float

    name = "lp"


@dataclass(frozen=True)
class Count(Operation):
    name = "count"

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype("int64")


@dataclass(frozen=True)
class Variance(Operation):
    ddof: int
    root: bool

    name = "var"


@dataclass(frozen=True)
class Quantile(Operation):
    q: float
    method: Method

    name = "quantile"

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return super().result_dtype(x) if self.method in AVERAGING else native(x)


@dataclass(frozen=True)
class Mode(Operation):
    prefers_first: bool  # of tied values, the first to reach their count in row-major order

    name = "mode"

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return native(x)


class Reduction(NamedTuple):
    """An operation on elements of one dtype."""

    operation: Operation
    source: str
    sink: str
    dtype: np.dtype[Any]  # the sink
    swapped: bool = False  # the source has the other byte order
    missing: Missing = Missing()
    nodata: int = 0  # as bits
    fill: int = 0
    indices: str = ""  # the dtype of the winners' positions, if they are wanted
    values: bool = True
    is_bounded: bool = False  # the data are known to be too small for an integer result to wrap
    # A window with fewer elements is missing. With 0, one that holds only padding is not.
    least: int = 0
    beside_fill: tuple[int, int] = (0, 0)  # the bits of the values below and above `nodata`
    is_block: bool = False  # of a larger call, and not to be cut again
    by_area: bool = False  # a tap weighs as much as its window covers of it

    @property
    def selects(self) -> bool:
        """Whether each result is the extreme of its taps."""
        return isinstance(self.operation, Max) or self.operation == Norm(math.inf)

    @property
    def keeps_order(self) -> bool:
        """Whether the result depends on the order of the pooled axes."""
        return bool(self.indices) or self.operation == Mode(prefers_first=True)

    @property
    def avoids_nodata(self) -> bool:
        """Whether a result could equal `nodata`, and must move. An integer sum stays exact."""
        operation = self.operation
        if not self.missing.nodata or isinstance(operation, (Max, Mode, Count)):
            return False
        if isinstance(operation, Quantile):
            return operation.method in AVERAGING or self.sink != self.source
        return not (isinstance(operation, Sum) and _holds_integers(self.dtype))

    @property
    def gives_mask(self) -> bool:
        return self.missing.masked and not isinstance(self.operation, Count)

    @property
    def is_mute(self) -> bool:
        """Whether the result has no way to say that a window is missing."""
        return _holds_integers(self.dtype) and not (self.missing.nodata or self.missing.masked)

    def counting(self) -> "Reduction":
        """That of the elements which this one takes in."""
        missing = self.missing._replace(few=False)
        int64 = np.dtype("int64")
        return Reduction(Count(), self.source, "int64", int64, self.swapped, missing, self.nodata)
