"""Names for the kinds of argument that the public functions take."""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias, TypedDict, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._check.options import Divisor, PoolingConvention

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Sizes: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | Array
Padding: TypeAlias = str | SupportsIndex | Sequence[Sizes] | Array
Ratios: TypeAlias = SupportsFloat | Sequence[SupportsFloat] | Array
Convention: TypeAlias = PoolingConvention | str
DivisorLike: TypeAlias = Divisor | str | int


class LazyArray(Protocol):
    """A Dask array, described without importing Dask."""

    @property
    def chunks(self) -> Any: ...

    def __dask_graph__(self) -> Any: ...


Lazy = TypeVar("Lazy", bound=LazyArray)


# The keyword options of the forward functions, so that their overloads need not repeat them.


class Options(TypedDict, total=False):
    data_format: str | None
    out: Array | None


class WindowOptions(Options, total=False):
    dilation: Sizes
    convention: Convention
    ceil_mode: bool


class MissingOptions(WindowOptions, total=False):
    skip_nan: bool
    nodata: float | None


class SumOptions(MissingOptions, total=False):
    dtype: DTypeLike | None


class MeanOptions(SumOptions, total=False):
    divisor: DivisorLike


class FractionalOptions(Options, total=False):
    pseudo_random: bool
    overlapping: bool
    deterministic: bool
    seed: int
    seed2: int
    output_size: Sizes | None
    sequences: Sequence[Sizes] | None
