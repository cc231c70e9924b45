"""Names for the kinds of argument that the public functions take."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._check.options import Divisor, PoolingConvention

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | Array
Padding: TypeAlias = str | SupportsIndex | Sequence[Sizes] | Array
Ratios: TypeAlias = SupportsFloat | Sequence[SupportsFloat] | Array
Boundary: TypeAlias = str | Sequence[str | None] | None
# For xarray objects: a value for each of the dimensions that it names.
ByName: TypeAlias = Mapping[Any, Any]
Convention: TypeAlias = PoolingConvention | str
DivisorLike: TypeAlias = Divisor | str | int


class LazyArray(Protocol):
    """A Dask array or an xarray object, described without importing either."""

    @property
    def chunks(self) -> Any: ...

    def __dask_graph__(self) -> Any: ...


Lazy = TypeVar("Lazy", bound=LazyArray)


# The keyword options of the forward functions, so that their overloads need not repeat them.


class Options(TypedDict, total=False):
    data_format: str | None
    axis: Sizes | None
    skip_nan: bool
    nodata: float | None
    out: Array | None


class MissingOptions(Options, total=False):
    min_count: int


class DTypeOption(TypedDict, total=False):
    dtype: DTypeLike | None


class AverageOptions(MissingOptions, DTypeOption): ...


class CountOptions(Options, total=False):
    dilation: Sizes | ByName
    convention: Convention
    ceil_mode: bool
    boundary: Boundary | ByName


class WindowOptions(CountOptions, MissingOptions): ...


class SumOptions(WindowOptions, DTypeOption): ...


class MeanOptions(SumOptions, total=False):
    divisor: DivisorLike


class VarianceOptions(SumOptions, total=False):
    ddof: int


class QuantileOptions(SumOptions, total=False):
    method: str


class ModeOptions(WindowOptions, total=False):
    ties: str


class FractionalOptions(MissingOptions, total=False):
    pseudo_random: bool
    overlapping: bool
    deterministic: bool
    seed: int
    seed2: int
    output_size: Sizes | ByName | None
    sequences: Sequence[Sizes] | ByName | None


class FractionalAverageOptions(FractionalOptions, DTypeOption): ...
