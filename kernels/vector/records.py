"""Records in memory: named tuples of 64-bit words, which may hold other records."""

import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

from .control import counting
from .lanes import Lanes, word
from .memory import stack_words, store, words_from

Real: TypeAlias = Annotated[Lanes, "float64"]
Address: TypeAlias = Lanes
Field: TypeAlias = Lanes | int | tuple[Any, ...]

# Records of `int` and `bool` are those that compiled code writes for Python to read.
_WORDS = (Lanes, Real, int, bool)
_Record = TypeVar("_Record", bound=NamedTuple)


def _members(record: type[NamedTuple]) -> dict[str, Any]:
    return record.__annotations__


@functools.cache
def words_in(record: Any) -> int:
    return sum(map(words_in, _members(record).values())) if record not in _WORDS else 1


def bytes_in(record: type[NamedTuple]) -> int:
    return 8 * words_in(record)


def _offset(record: type[NamedTuple], field: str) -> int:
    return sum(map(words_in, list(_members(record).values())[: record._fields.index(field)]))


def address_in(record: type[NamedTuple], address: Lanes, field: str) -> Lanes:
    return address + 8 * _offset(record, field)


def _read(kind: Any, words: Iterator[Lanes]) -> Any:
    if kind in _WORDS:
        return next(words).view("float64") if kind is Real else next(words)
    return kind(*(_read(member, words) for member in _members(kind).values()))


def read(record: type[_Record], address: Lanes, index: Lanes | int = 0) -> _Record:
    """Copy a record into registers. Left in memory, every store would force a reload."""
    start = address if isinstance(index, int) and not index else address + index * bytes_in(record)
    return _read(record, words_from(start))


def each(record: type[_Record], address: Lanes, count: Lanes) -> Iterator[_Record]:
    return (read(record, address, index) for index in counting(0, count))


def _flat(value: Any) -> list[Any]:
    return (
        [leaf for member in value for leaf in _flat(member)]
        if isinstance(value, tuple)
        else [value]
    )


def _write(address: Lanes, at: int, value: Field) -> None:
    for place, member in enumerate(_flat(value), at):
        is_real = isinstance(member, Lanes) and member.dtype.kind == "f"
        store(address, place, member if is_real else word(member))


def write(address: Lanes, record: NamedTuple, index: Lanes | int = 0) -> None:
    _write(address + index * bytes_in(type(record)), 0, record)


def update(record: type[NamedTuple], address: Lanes, **fields: Field) -> None:
    """Write only some fields."""
    for field, value in fields.items():
        _write(address, _offset(record, field), value)


def on_stack(record: NamedTuple) -> Lanes:
    """The address of a copy of the record, valid until this place in the code runs again."""
    address = stack_words(words_in(type(record)))
    write(address, record)
    return address


def unpacked(record: type[_Record], words: Iterator[int]) -> _Record:
    """A record of Python's own numbers, from the next of some words."""
    kinds = _members(record).values()
    return record._make(k(next(words)) if k in _WORDS else unpacked(k, words) for k in kinds)


def ordered(record: type[NamedTuple], **fields: int | Sequence[int]) -> list[int]:
    """The words of a record that Python makes. Fields that are left out are 0."""
    words = [0] * words_in(record)
    for field, value in fields.items():
        members, at = [int(value)] if isinstance(value, int) else value, _offset(record, field)
        assert len(members) == words_in(_members(record)[field])
        words[at : at + len(members)] = members
    return words


@functools.cache
def structure(record: Any) -> Any:
    """The ctypes type through which Python shares a record with compiled code."""
    if record in _WORDS:
        return ctypes.c_double if record is Real else ctypes.c_int64
    fields = [(name, structure(kind)) for name, kind in _members(record).items()]
    return type(record.__name__, (ctypes.Structure,), {"_fields_": fields})
