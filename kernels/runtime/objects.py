"""Read Python's tuples and integers where they lie, which is quicker than packing them first.

An object is its `id`. The caller holds the GIL, and keeps it alive.
"""

from ..vector import Lanes, call_named, load
from .launch import TUPLE_HEADER

_TYPE_FIELD, _LENGTH_FIELD = object.__basicsize__ // 8 - 1, object.__basicsize__ // 8


def type_of(value: Lanes) -> Lanes:
    return load(value, _TYPE_FIELD)


def length_of(members: Lanes) -> Lanes:
    return load(members, _LENGTH_FIELD)


def member(members: Lanes, index: Lanes | int) -> Lanes:
    return load(members + TUPLE_HEADER, index)


def integer(members: Lanes, index: Lanes | int) -> Lanes:
    """The value of a tuple's member."""
    return call_named("PyLong_AsLongLong", member(members, index))
