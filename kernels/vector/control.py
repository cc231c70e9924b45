"""Branches, loops and variables at run time."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from .emit import code, stack_slot
from .lanes import Lanes, aligned, word


@contextlib.contextmanager
def when(condition: Lanes, likely: bool | None = False) -> Iterator[None]:
    """Run the body only if a scalar condition holds. With None, LLVM gets no hint."""
    with code.if_then(condition.value, likely=likely):
        yield


def leave(result: Lanes | int = 0) -> None:
    """Return from the function being traced. Nothing may follow it under its `when`."""
    code.ret(word(result).value)


class Variable:
    """`Lanes` that can change inside a branch or a loop. It ends up in a register."""

    def __init__(self, initial: Lanes | int) -> None:
        initial = initial if isinstance(initial, Lanes) else word(initial)
        self._slot, self._model = stack_slot(initial.value.type), initial
        self.set(initial)

    def get(self) -> Lanes:
        return Lanes(code.load(self._slot), self._model.dtype)

    def set(self, value: Lanes | float) -> None:
        code.store(aligned(self._model, value)[1].value, self._slot)

    def add(self, amount: Lanes | float) -> None:
        self.set(self.get() + amount)


def variables(*initial: Lanes | int) -> list[Variable]:
    return [Variable(value) for value in initial]


class Variables:
    """A tuple of `Lanes` as one `Variable`."""

    def __init__(self, initial: tuple[Lanes | int, ...]) -> None:
        self.members = [Variable(member) for member in initial]

    def get(self) -> tuple[Lanes, ...]:
        return tuple(member.get() for member in self.members)

    def set(self, values: tuple[Lanes, ...]) -> None:
        for member, value in zip(self.members, values, strict=True):
            member.set(value)


@contextlib.contextmanager
def as_long_as(condition: Callable[[], Lanes]) -> Iterator[None]:
    """A while loop at run time."""
    body, after = code.append_basic_block(), code.append_basic_block()
    code.cbranch(condition().value, body, after)
    code.position_at_end(body)
    yield
    code.cbranch(condition().value, body, after)
    code.position_at_end(after)


def counting(start: Lanes | int, stop: Lanes, step: Lanes | int = 1) -> Iterator[Lanes]:
    """A `range` at run time. The body of the ``for`` is traced once, and must not break."""
    index = Variable(aligned(stop, start)[1])
    with as_long_as(lambda: index.get() < stop):
        current = index.get()
        yield current
        index.set(current + step)


def counting_down(stop: Lanes, start: Lanes | int = 0) -> Iterator[Lanes]:
    """``reversed(range(start, stop))`` at run time."""
    return (stop - 1 - done for done in counting(0, stop - start))


def set_bits(bits: Lanes) -> Iterator[Lanes]:
    """The positions of a word's ones, from the lowest on."""
    left = Variable(bits)
    with as_long_as(lambda: left.get() != 0):
        yield left.get().trailing_zeros()
        left.set(left.get() & (left.get() - 1))
