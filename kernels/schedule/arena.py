"""The memory that a plan is written into."""

from collections.abc import Iterator
from typing import NamedTuple

from ..runtime.records import Strip
from ..vector import Lanes, Variable, as_long_as, leave, when
from ..vector.records import Address, read, update

_ALIGNMENT = 32


class Arena(NamedTuple):
    next: Address
    end: Address


def take(arena: Lanes, size: Lanes | int) -> Lanes:
    """Allocate, or return from the function at hand. Python then tries again with more memory."""
    start = (read(Arena, arena).next + (_ALIGNMENT - 1)) & -_ALIGNMENT
    update(Arena, arena, next=start + size)
    leave_if_full(arena)
    return start


def leave_if_full(arena: Lanes) -> None:
    """To follow every call of a function that allocates."""
    used, end = read(Arena, arena)
    with when(used > end):
        leave()


def listed_strips(first: Lanes) -> Iterator[tuple[Lanes, Strip]]:
    """Each shape of strip, and its address."""
    address = Variable(first)
    with as_long_as(lambda: address.get() != 0):
        strip = read(Strip, address.get())
        yield address.get(), strip
        address.set(strip.next)
