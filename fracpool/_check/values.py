"""Turn the caller's scalar and sequence arguments into plain Python values, or explain why not."""

import enum
import functools
import itertools
import math
import numbers
import operator
import reprlib
import types
from collections.abc import Callable, Mapping, Sequence, Sized
from typing import Any, TypeVar, cast

import numpy as np

from .foreign import hides_elements, read
from .masks import is_masked

# Windows, strides, dilations and paddings stay below this, so their products fit in 64 bits.
LIMIT = 2**31
MOST_AXES = 64  # in NumPy
# The sets of options whose checks are remembered. They hold nothing that grows with an array.
REMEMBERED = 256
_CONSTANTS = int, float, str, type, types.FunctionType, np.number, np.bool_, np.dtype

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Result = TypeVar("_Result")
_Member = TypeVar("_Member", bound=enum.Enum)


def shown(value: object) -> str:
    """A value for an error message, shortened if it is long."""
    try:
        return reprlib.repr(value)
    except ValueError:  # an int with too many digits to print
        return "a huge number"


def is_sequence(value: Any) -> bool:
    if value is None or type(value) is int:  # asking an abstract class is slow
        return False
    if isinstance(value, Sequence):
        return not isinstance(value, (str, bytes, bytearray))
    if hasattr(type(value), "__array__") and hasattr(value, "shape"):
        return len(value.shape) > 0
    # Such as TensorFlow's shapes, which are not registered as sequences.
    is_indexed = hasattr(type(value), "__getitem__") and isinstance(value, Sized)
    return is_indexed and not isinstance(value, (Mapping, np.dtype, enum.Enum))


def integer(name: str, value: Any, lowest: int | None = 1, limit: int | None = LIMIT) -> int:
    try:
        number = None if isinstance(value, (bool, np.bool_)) else operator.index(value)
    except TypeError:
        number = None
    if number is None and isinstance(value, Mapping):
        raise TypeError(
            f"{name} names dimensions, which only forward pooling of xarray objects takes"
        )
    if number is None or (isinstance(value, np.ndarray) and hides_elements(value)):
        raise TypeError(f"{name} must hold integers, got {shown(value)}")
    if lowest is not None and number < lowest:
        raise ValueError(f"{name} must be at least {lowest}, got {shown(number)}")
    if limit is not None and number >= limit:
        raise ValueError(f"{name} must be below 2**{limit.bit_length() - 1}, got {shown(number)}")
    return number


def _readable(name: str, value: Any) -> Any:
    try:
        if not (isinstance(value, memoryview) or hasattr(type(value), "__array__")):
            return list(itertools.islice(value, MOST_AXES + 1))
        array = value if type(value) is np.ndarray else read(value)
    except Exception as error:  # whatever a foreign array raises
        raise TypeError(f"{name} cannot be read as numbers: {error}") from error
    if is_masked(array):
        raise TypeError(f"{name} must hold numbers, got a masked value")
    return array


def entries(name: str, value: Any) -> Any:
    """The members of a sequence that has at most one per axis."""
    if isinstance(value, memoryview) or not isinstance(value, Sequence):
        value = _readable(name, value)
    if len(value[: MOST_AXES + 1] if isinstance(value, range) else value) > MOST_AXES:
        raise ValueError(f"{name} takes at most one entry per axis, got {shown(value)}")
    return value


def _are_plain(value: Any, lowest: int) -> bool:
    """The common case, kept quick for small calls."""
    if type(value) is not tuple and type(value) is not list:
        return False
    for member in value:  # `all` over a generator takes twice as long
        if type(member) is not int or not lowest <= member < LIMIT:
            return False
    return len(value) <= MOST_AXES


def integers(name: str, value: Any, lowest: int = 1) -> int | tuple[int, ...]:
    """An integer, or a sequence of them as a tuple."""
    if _are_plain(value, lowest):
        return tuple(value)
    if is_sequence(value):
        return tuple(integer(name, member, lowest) for member in entries(name, value))
    return integer(name, value, lowest)


def shape_of(name: str, value: Any) -> tuple[int, ...]:
    if _are_plain(value, 0):
        return tuple(value)
    if not is_sequence(value):
        return (integer(name, value, 0, 2**62),)
    return tuple(integer(name, size, 0, 2**62) for size in entries(name, value))


def real(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if hasattr(type(value), "__array__") and getattr(value, "shape", None) == ():
        value = _readable(name, value).item()
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a real number, got {shown(value)}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} must fit in a float, got {shown(value)}") from None


def flag(name: str, value: Any) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, (np.bool_, int, np.integer)) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {shown(value)}")


def is_constant(value: Any) -> bool:
    """Whether it is sure to mean the same for as long as it lives."""
    if type(value) is tuple:
        return all(map(is_constant, value))
    return value is None or isinstance(value, _CONSTANTS)


def _may_change(value: Any) -> bool:
    kind = type(value)
    is_numeric = hasattr(kind, "__array__") or hasattr(kind, "__index__")
    return is_numeric and not isinstance(value, (int, np.generic))


class _Zero(float):
    pass


class _NegativeZero(_Zero):
    pass


_ZEROS = {1.0: _Zero(0.0), -1.0: _NegativeZero(-0.0)}


def _is_float_zero(value: Any) -> bool:
    is_float = isinstance(value, float) or (
        isinstance(value, np.generic) and value.dtype.name.startswith(("float", "bfloat"))
    )
    return is_float and value == 0 and not isinstance(value, _Zero)


def signed_zeros(options: tuple[Any, ...]) -> list[Any]:
    """The same options, with 0.0 and -0.0 as two types, which a `typed_cache` keeps apart."""
    return [_ZEROS[math.copysign(1, v)] if not v and _is_float_zero(v) else v for v in options]


def typed_cache(function: Callable[..., _Result]) -> Callable[..., _Result | None]:
    """Cache a function, keeping 2, 2.0 and True apart. It raises if an argument cannot be a key.

    Members of tuples are not kept apart, so pass sequences through `integers` first.
    0.0 and -0.0 are one key too, for which it gives None: ask again with `signed_zeros`.
    """

    @functools.lru_cache(maxsize=REMEMBERED, typed=True)
    def cached(*args: Any) -> _Result | None:
        if any(map(_may_change, args)):
            raise TypeError("a tensor hashes by identity, but its value may change")
        return None if any(map(_is_float_zero, args)) else function(*args)

    return cached


def remembered(function: _Function) -> _Function:
    """Cache a function that checks options, by their values and the rank of its first argument.

    That argument is a shape, which the function may use only for its rank and in errors.
    """
    cached = typed_cache(lambda rank, *options: function((1,) * rank, *options))

    def lookup(shape: tuple[int, ...], *options: Any) -> Any:
        try:
            return cached(len(shape), *options) or cached(len(shape), *signed_zeros(options))
        except (TypeError, ValueError):
            pass  # perhaps only that an argument cannot be hashed: let the checks name it
        return function(shape, *options)

    return cast(_Function, lookup)


def choice(name: str, value: Any, choices: Sequence[str]) -> Any:
    """One of some lower-case names, given in any letter case."""
    if isinstance(value, str) and value.lower() in choices:
        return value.lower()
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{name} must be one of {', '.join(map(repr, choices))}; got {shown(value)}")


def member(name: str, kind: type[_Member], value: Any) -> _Member:
    """An enumeration's member, given as itself or by name in any letter case."""
    if isinstance(value, kind):
        return value
    if isinstance(value, str) and value.upper() in kind.__members__:
        return kind[value.upper()]
    error = ValueError if isinstance(value, str) else TypeError
    choices = " or ".join(map(repr, kind.__members__))
    raise error(f"{name} must be a {kind.__name__}, {choices}; got {shown(value)}")
