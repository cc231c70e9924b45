"""What to compute in each window."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..kernels.reduce.reducer import Missing


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Without metadata too: dtypes compare equal despite it, so caches would pass it on."""
    return dtype if dtype.isnative and not dtype.metadata else np.dtype(dtype.type)


def _holds_integers(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


class Operation:
    name: ClassVar[str]
    operand: ClassVar[str] = "x"  # what errors call its array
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
class Mean(Operation):
    divisor: int = 0  # if given, for every window
    includes_padding: bool = False

    name = "avg"


@dataclass(frozen=True)
class MeanGradient(Mean):
    operand, backward = "grad", True


@dataclass(frozen=True)
class Norm(Operation):
    p: float

    name = "lp"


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
