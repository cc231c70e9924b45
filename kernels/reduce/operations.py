"""The operations: how taps become states, how states merge, and how one becomes a result.

An operation is part of its kernel's variant, so it holds only what changes the code.
Its numbers come at run time, as `Operands`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..runtime.records import Operands
from ..vector import Lanes, select, word

# The running result of some taps. Any number of members, all of one dtype.
State = tuple[Lanes, ...]


class Operation(ABC):
    # Whether it gives one of its taps. Then a tap may be met twice, but their order decides ties.
    selects: ClassVar[bool] = False
    quotient: str = "float64"  # the dtype in which `finish` wants its divisor

    @property
    def identity(self) -> tuple[float, ...]:
        """The state of no taps."""
        return (0,)

    def lift(self, taps: Lanes, operands: Operands) -> State:
        return (taps,)

    def combine(self, earlier: State, later: State) -> State:
        """Must be associative."""
        return tuple(a + b for a, b in zip(earlier, later, strict=True))

    @abstractmethod
    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes: ...


@dataclass(frozen=True)
class Extreme(Operation):
    """Of equal extremes the earlier one stays."""

    largest: bool
    start: float  # the result of an empty window
    magnitudes: bool = False
    keeps_nan: bool = False  # else a NaN may be lost, and the walker must watch for one

    selects = True

    @property
    def identity(self) -> tuple[float, ...]:
        return (self.start,)

    def lift(self, taps: Lanes, operands: Operands) -> State:
        return (abs(taps) if self.magnitudes else taps,)

    def beats(self, new: Lanes, old: Lanes) -> Lanes:
        return new > old if self.largest else new < old

    def combine(self, earlier: State, later: State) -> State:
        (old,), (new,) = earlier, later
        best = select(self.beats(new, old), new, old)
        return (select(new.isnan(), new, best) if self.keeps_nan else best,)

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        return state[0]


@dataclass(frozen=True)
class Sum(Operation):
    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        return state[0]


@dataclass(frozen=True)
class Mean(Operation):
    method: Literal["divide", "multiply", "shift"]
    quotient: str = "float64"
    scaled: bool = False  # taps are scaled down, so that their sum cannot overflow

    def lift(self, taps: Lanes, operands: Operands) -> State:
        # By a power of two, which is exact short of subnormals: other windows keep their bits.
        return (taps * operands.gain if self.scaled else taps,)

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        (sums,) = state
        if self.method == "shift":  # rounds half to even
            times = operands.halvings
            almost_half = ((word(1) << times) >> 1) - 1
            return (sums + almost_half + ((sums >> times) & 1)) >> times
        if self.method == "multiply":
            factor = operands.reciprocal
            return sums.to(self.quotient) * (factor / operands.gain if self.scaled else factor)
        # A true division: by a reciprocal, the mean of 49 ones is not 1.
        return sums.to(self.quotient) / (divisor * operands.gain if self.scaled else divisor)


@dataclass(frozen=True)
class Norm(Operation):
    p: Literal[1, 2] | None  # None for any other exponent

    def lift(self, taps: Lanes, operands: Operands) -> State:
        if self.p is None:
            return (abs(taps) ** operands.exponent,)
        return (abs(taps) if self.p == 1 else taps * taps,)

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        if self.p is None:
            return state[0] ** operands.root
        return state[0] if self.p == 1 else state[0].sqrt()
