"""Names for the kinds of argument that the public functions take."""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsFloat, SupportsIndex, TypeAlias

from numpy.typing import NDArray

from ._options import Divisor, PoolingConvention

Array: TypeAlias = NDArray[Any]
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
