"""Names for the kinds of argument that the public functions take."""

from collections.abc import Callable, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    ParamSpec,
    Protocol,
    SupportsFloat,
    SupportsIndex,
    TypeAlias,
    TypedDict,
    TypeVar,
    cast,
    overload,
)

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._check.options import Divisor, PoolingConvention

if TYPE_CHECKING:
    from typing_extensions import Unpack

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
_Options = ParamSpec("_Options")
_Function = TypeVar("_Function")


class Forward(Protocol[_Options]):
    @overload
    def __call__(self, x: Lazy, *args: _Options.args, **kwargs: _Options.kwargs) -> Lazy: ...
    @overload
    def __call__(self, x: ArrayLike, *args: _Options.args, **kwargs: _Options.kwargs) -> Array: ...


class FractionalForward(Protocol[_Options]):
    @overload
    def __call__(
        self, x: Lazy, *args: _Options.args, **kwargs: _Options.kwargs
    ) -> "tuple[Lazy, Unpack[tuple[Indices, ...]]]": ...
    @overload
    def __call__(
        self, x: ArrayLike, *args: _Options.args, **kwargs: _Options.kwargs
    ) -> "tuple[Array, Unpack[tuple[Indices, ...]]]": ...


# These decorators only tell a type checker what a function returns.


def keeps_laziness(function: Callable[Concatenate[Any, _Options], Any]) -> Forward[_Options]:
    return cast(Any, function)


def with_sequences(
    function: Callable[Concatenate[Any, _Options], Any],
) -> FractionalForward[_Options]:
    return cast(Any, function)


def typed_like(model: _Function) -> Callable[[Any], _Function]:
    return lambda function: function


# The options of the functions that may return indices, whose overloads need not repeat them.


class MissingOptions(TypedDict, total=False):
    data_format: str | None
    axis: Sizes | None
    skip_nan: bool
    nodata: float | None
    out: Array | None
    min_count: int


class WindowOptions(MissingOptions, total=False):
    dilation: Sizes | ByName
    convention: Convention
    ceil_mode: bool
    boundary: Boundary | ByName
    footprint: ArrayLike | None
    output_size: Sizes | ByName | None
    sequences: Sequence[Sizes] | ByName | None
    cval: float
