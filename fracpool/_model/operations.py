"""What to compute in each window, and the arithmetic that this takes."""

import functools
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..kernels.families.spec import Kind
from ..kernels.reduce import operations as forms
from ..kernels.reduce.elements import decoded, is_float, limits, size_of
from ..kernels.reduce.reducer import Missing, Reducer
from ..kernels.runtime.imports import Deferred
from ..kernels.runtime.status import SAW_NAN, SAW_OVERFLOW, SAW_UNDERFLOW
from .footprint import Footprint
from .geometry import Geometry

if TYPE_CHECKING:
    from ..kernels.families.order import mode, quantile
else:
    mode = Deferred("..kernels.families.order.mode", __package__)
    quantile = Deferred("..kernels.families.order.quantile", __package__)

# Integer sums below these are exact in float32 and float64, and so is their rounded quotient.
FLOAT32_EXACT, FLOAT64_EXACT = 2**22, 2**51
# Whole exponents up to this get a variant that multiplies.
MULTIPLIED_POWERS = 8


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Without metadata too: dtypes compare equal despite it, so caches would pass it on."""
    return dtype if dtype.isnative and not dtype.metadata else np.dtype(dtype.type)


def from_bits(bits: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return np.array(bits).astype(f"i{dtype.itemsize}").view(dtype)


def _holds_integers(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biu"


def magnitude(dtype: str) -> float:
    return max(map(abs, limits(dtype)))


@dataclass(frozen=True)
class Operation(ABC):
    name: ClassVar[str]
    kind: ClassVar[Kind] = "states"
    counts: ClassVar[bool] = False  # its state counts the taps
    in_doubles: ClassVar[bool] = False  # its state is float64, since powers leave float32's range

    @property
    def layers(self) -> tuple[float, ...]:
        """If the result has a leading axis, the quantiles along that."""
        return ()

    def layer(self, index: int) -> "Operation":
        """The one that gives just that of its `layers`."""
        return self

    @property
    def selects(self) -> bool:
        """Whether each result is the extreme of its taps."""
        return False

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype("float64") if _holds_integers(x) else native(x)

    def state_dtype(self, r: "Reduction", taps: int) -> str:
        """What states are kept in between stages: wide enough, and no wider."""
        return "float64" if self.in_doubles else decoded(r.source)

    def growth(self, r: "Reduction", taps: int) -> float:
        """How many times an integer tap the result can be. Infinite if the kernels cannot tell."""
        return 1

    def avoids_nodata(self, r: "Reduction") -> bool:
        """Whether a result could equal `nodata`, and must then move."""
        return True

    def risk(self, r: "Reduction", state_dtype: str) -> int:
        """The float exceptions that would make a fast kernel's result wrong."""
        return SAW_NAN if self.selects and is_float(r.source) and not r.missing.nan else 0

    def operands(self, window_size: int) -> dict[str, float]:
        """Its real fields of `kernels.runtime.records.Operands`."""
        return {}

    @abstractmethod
    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        """What a stage's kernel is compiled for. A guarded one runs no `risk`."""


class _Picking(Operation):
    """Each result is one of its taps."""

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return native(x)

    def avoids_nodata(self, r: "Reduction") -> bool:
        return False


class Max(_Picking):
    name = "max"

    @property
    def selects(self) -> bool:
        return True

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Extreme:
        return forms.Extreme(True, limits(r.source)[0], keeps_nan=guarded)


class Min(Max):
    name = "min"

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Extreme:
        return forms.Extreme(False, limits(r.source)[1], keeps_nan=guarded)


class Adding(Operation):
    def state_dtype(self, r: "Reduction", taps: int) -> str:
        if is_float(r.source) or r.backward:  # a gradient's shares are fractions
            return "float64" if 8 in (size_of(r.source), size_of(r.sink)) else "float32"
        for dtype in ("int16", "int32", "int64"):
            if taps * magnitude(r.source) <= limits(dtype)[1]:
                return dtype
        # An integer sink gets here only once the data itself was found to be small enough.
        return "float64" if is_float(r.sink) else "int64"

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        return forms.Sum()


class Sum(Adding):
    name = "sum"

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype("uint64" if x.kind == "u" else "int64") if _holds_integers(x) else native(x)

    def growth(self, r: "Reduction", taps: int) -> float:
        return math.inf if taps * limits(r.source)[1] >= 2**63 else taps

    def avoids_nodata(self, r: "Reduction") -> bool:
        return is_float(r.sink)  # an integer sum stays exact


@dataclass(frozen=True)
class DigitSum(Sum):
    """Of some bits of each integer, for sums that may not fit in 64."""

    shift: int
    bits: int

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        return forms.DigitSum(self.shift, self.bits) if stage.first else forms.Sum()


@dataclass(frozen=True)
class Mean(Adding):
    """How its last stage divides depends on the windows, and is left to the planner."""

    divisor: int = 0  # if given, for every window
    includes_padding: bool = False

    name = "avg"

    def growth(self, r: "Reduction", taps: int) -> float:
        is_exact = taps * magnitude(r.source) < FLOAT64_EXACT
        return max(taps / (self.divisor or taps), 1) if is_exact else math.inf

    def risk(self, r: "Reduction", state_dtype: str) -> int:
        is_full_range = r.source in ("float32", "bfloat16") and state_dtype == "float32"
        return SAW_OVERFLOW if is_full_range and not r.backward else 0

    def operands(self, window_size: int) -> dict[str, float]:
        if self.divisor:
            return {"per_window": self.divisor}
        padding = {"per_real": -1, "per_window": window_size} if self.includes_padding else {}
        return {"per_present": 1.0, **padding}

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        return forms.Mean("divide", scaled=True) if guarded else forms.Sum()

    def divisors(self, geometry: Geometry) -> Any:
        """If nothing is missing: one number, or an array that broadcasts to the result."""
        return self.divisor or (
            geometry.window_size if self.includes_padding else geometry.divisors()
        )


@dataclass(frozen=True)
class Norm(Operation):
    p: float

    name, in_doubles = "lp", True

    @property
    def selects(self) -> bool:
        return self.p == math.inf

    def risk(self, r: "Reduction", state_dtype: str) -> int:
        """Powers can leave the range of float64, though their norm would not."""
        if self.selects:
            return super().risk(r, state_dtype)
        source = r.source
        bits = 1074 if source == "float64" else 149 if is_float(source) else 8 * size_of(source)
        return SAW_OVERFLOW | SAW_UNDERFLOW if self.p > 1 and self.p * bits > 960 else 0

    def operands(self, window_size: int) -> dict[str, float]:
        return {"exponent": self.p, "root": 1 / self.p}

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        if self.selects:
            return forms.Extreme(True, 0, stage.first, keeps_nan=guarded)
        if guarded:
            return forms.Hypot(self.p)
        return forms.Norm(int(self.p) if self.p in range(MULTIPLIED_POWERS + 1) else None)


class Count(Operation):
    name, counts = "count", True

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return np.dtype("int64")

    def state_dtype(self, r: "Reduction", taps: int) -> str:
        return "float32" if taps < FLOAT32_EXACT and size_of(r.source) <= 4 else "float64"

    def avoids_nodata(self, r: "Reduction") -> bool:
        return False

    def growth(self, r: "Reduction", taps: int) -> float:
        return 0

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        return forms.Count()


@dataclass(frozen=True)
class Variance(Operation):
    ddof: int
    root: bool

    name, counts, in_doubles = "var", True, True

    def growth(self, r: "Reduction", taps: int) -> float:
        return math.inf

    def operands(self, window_size: int) -> dict[str, float]:
        return {"ddof": self.ddof}

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        return forms.Variance(self.root and stage.last, r.source.endswith("int64"))


@dataclass(frozen=True)
class Quantile(Operation):
    q: float | tuple[float, ...]
    method: "quantile.Method"

    name, kind = "quantile", "quantile"

    @property
    def layers(self) -> tuple[float, ...]:
        return self.q if isinstance(self.q, tuple) else ()

    def layer(self, index: int) -> "Quantile":
        return Quantile(self.layers[index], self.method)

    def result_dtype(self, x: np.dtype[Any]) -> np.dtype[Any]:
        return super().result_dtype(x) if self.method in quantile.AVERAGING else native(x)

    def avoids_nodata(self, r: "Reduction") -> bool:
        return self.method in quantile.AVERAGING or r.sink != r.source

    def operands(self, window_size: int) -> dict[str, float]:
        return {} if isinstance(self.q, tuple) else {"quantile": self.q}

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        return quantile.Quantile(limits(r.source)[1], self.method)


@dataclass(frozen=True)
class Mode(_Picking):
    prefers_first: bool  # of tied values, the first to reach their count in row-major order
    tap_steps: "mode.TapSteps" = ()

    name, kind = "mode", "mode"

    def operands(self, window_size: int) -> dict[str, float]:
        return {"tap_steps": mode.packed(self.tap_steps)}

    def form(self, r: "Reduction", stage: Reducer, guarded: bool) -> forms.Operation:
        is_few = math.prod(taps for taps, _ in self.tap_steps) <= mode.COMPARED_TAPS
        steps = self.tap_steps if is_few else None
        return mode.Mode(limits(r.source)[1], self.prefers_first, steps)


@functools.lru_cache(maxsize=1 << 10)
def _may_wrap(r: "Reduction", taps: int) -> bool:
    if is_float(r.sink) or r.is_bounded or not (growth := r.operation.growth(r, taps)):
        return False
    (lowest, highest), (floor, ceiling) = limits(r.source), limits(r.sink)
    return growth == math.inf or lowest * growth < floor or highest * growth > ceiling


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
    min_count: int = 0
    beside_fill: tuple[int, int] = (0, 0)  # the bits of the values below and above `nodata`
    by_area: bool = False  # a tap weighs as much as its window covers of it
    backward: bool = False  # it spreads a result back over the windows
    footprint: Footprint | None = None  # the taps of its windows' boxes, with an axis for each axis
    cval: int = 0  # the bits of what constant padding holds

    @property
    def stored_cval(self) -> int:
        if not self.swapped:
            return self.cval
        return int(from_bits(self.cval, np.dtype(f"i{size_of(self.source)}")).byteswap())

    @property
    def fewest_present(self) -> int:
        """In a window that is not missing."""
        return self.min_count if self.missing.few else 1

    @property
    def keeps_order(self) -> bool:
        """Whether the result depends on the order of the pooled axes."""
        return bool(self.indices) or getattr(self.operation, "prefers_first", False)

    @property
    def avoids_nodata(self) -> bool:
        return self.missing.nodata and self.operation.avoids_nodata(self)

    @property
    def gives_mask(self) -> bool:
        return self.missing.masked and not isinstance(self.operation, Count)

    @property
    def cannot_mark_missing(self) -> bool:
        return _holds_integers(self.dtype) and not (self.missing.nodata or self.missing.masked)

    def may_wrap(self, taps: int) -> bool:
        """Whether the dtypes leave open that an integer result is wrong. Kernels take no such."""
        return _may_wrap(self, taps)

    def reading(self, dtype: np.dtype[Any], masked: bool) -> "Reduction":
        return self._replace(
            swapped=not dtype.isnative, missing=self.missing._replace(masked=masked)
        )

    def giving(self, dtype: np.dtype[Any]) -> "Reduction":
        return self._replace(sink=dtype.name, dtype=dtype)

    def counting(self) -> "Reduction":
        """That of the elements which this one takes in."""
        missing = self.missing._replace(few=False)
        int64 = np.dtype("int64")
        counts = Reduction(Count(), self.source, "int64", int64, self.swapped, missing, self.nodata)
        return counts._replace(footprint=self.footprint, cval=self.cval)
