"""Read Python's objects where they lie, which is quicker than packing them first.

An object is its `id`. The caller holds the GIL, and keeps it alive.

Memory comes as a *handle*: the `id` of a NumPy array, which is far quicker to get
than its address, or else an address with its sign flipped, or 0 for none. One compiled
signature so serves every dtype and rank, and tensors too.
"""

from typing import NamedTuple

from ..vector import (
    Lanes,
    Variable,
    call_named,
    counting,
    leave,
    load,
    routine,
    select,
    stack_words,
    store,
    when,
    word,
)
from ..vector.machine import address_named
from ..vector.records import Address, read
from .jit import built_in

_HEADER = object.__basicsize__
# The content of a bytes object lies this far beyond its `id`, and so do those of a tuple's members.
BYTES_HEADER, TUPLE_HEADER = bytes.__basicsize__ - 1, tuple.__basicsize__
# The most words of options in a fingerprint, and the most axes that NumPy allows.
_OPTION_WORDS, _MOST_AXES = 96, 64


class _Array(NamedTuple):
    """What follows the object header, by NumPy's ABI."""

    data: Address
    rank: Lanes  # in the lower half
    shape: Address
    strides: Address
    base: Address
    dtype: Address


def address_of(handle: Lanes) -> Lanes:
    address = Variable(-handle)
    with when(handle > 0, likely=True):
        address.set(load(handle + _HEADER))
    return address.get()


def type_of(value: Lanes) -> Lanes:
    return load(value + _HEADER, -1)


def length_of(members: Lanes) -> Lanes:
    return load(members + _HEADER)


def member(members: Lanes, index: Lanes | int) -> Lanes:
    return load(members + TUPLE_HEADER, index)


def integer(members: Lanes, index: Lanes | int) -> Lanes:
    """The value of a tuple's member."""
    return call_named("PyLong_AsLongLong", member(members, index))


def call_python(function: Lanes, argument: Lanes) -> Lanes:
    """From an integer to an integer. If the function raises, so does the entry that calls this."""
    arguments = call_named("PyTuple_New", 1)
    store(arguments + TUPLE_HEADER, 0, call_named("PyLong_FromLongLong", argument))
    result = call_named("PyObject_Call", function, arguments, 0)
    call_named("Py_DecRef", arguments)
    with when(result == 0):
        leave()
    value = call_named("PyLong_AsLongLong", result)
    call_named("Py_DecRef", result)
    return value


@routine
def _spell(members: Lanes, start: Lanes, end: Lanes) -> Lanes:
    """Write a word for a tuple and each member, and tell where they stop: at `end`, if too many.

    An integer's is odd, a tuple's is twice an odd number, and any other's is its `id`.
    """
    with when(start + 8 * length_of(members) >= end):
        leave(end)
    store(start, 0, length_of(members) * 4 + 2)
    to, overflow = Variable(start + 8), stack_words(1)
    for index in counting(0, length_of(members)):
        spelt = Variable(value := member(members, index))
        with when(type_of(value) == address_named("PyLong_Type"), likely=None):
            number = call_named("PyLong_AsLongLongAndOverflow", value, overflow)
            spelt.set(select((number >> 62 == 0), number * 2 + 1, value))
        store(to.get(), 0, spelt.get())
        is_tuple = type_of(value) == address_named("PyTuple_Type")
        with when(is_tuple):
            to.set(_spell(value, to.get(), end) - 8)
        to.add(8)
        with when(to.get() >= end):
            leave(end)
    return to.get()


@built_in
def fingerprint(objects: Lanes) -> Lanes:
    """Of an array and a tuple of options: bytes that tell its layout, and them. Or empty ones.

    They tell types apart, as equality would not. But all except tuples and integers in [0, 2**62)
    are told by identity, so these must not change, and must stay alive while the bytes are used.
    """
    array, words = (
        read(_Array, load(objects) + _HEADER),
        stack_words(_OPTION_WORDS + 2 * _MOST_AXES + 1),
    )
    rank, end = word(array.rank.to("int32")), words + 8 * _OPTION_WORDS
    to = _spell(load(objects, 1), words, end)
    store(to, 0, array.dtype)
    for axis in counting(0, rank):
        store(to, 2 * axis + 1, load(array.shape, axis))
        store(to, 2 * axis + 2, load(array.strides, axis))
    size = select(to < end, to - words + 16 * rank + 8, 0)
    return call_named("PyBytes_FromStringAndSize", words, size)
