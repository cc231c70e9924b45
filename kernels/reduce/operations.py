"""The operations: how taps become states, how states merge, and how one becomes a result.

An operation is part of its kernel's variant, so it holds only what changes the code.
Its numbers come at run time, as `Operands`.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from ..runtime.records import Operands
from ..vector import Lanes, constant, maximum, minimum, power, select, whole_power, whole_root, word

# The running result of some taps. Any number of members, all of one dtype.
State = tuple[Lanes, ...]
# Places stay below 2**31, since signed integers are the quicker to compare.
FIRST_PLACE = 2**31 - 1


class Operation(ABC):
    # Whether it gives one of its taps. Then a tap may be met twice, but their order decides ties.
    selects: ClassVar[bool] = False
    counts: ClassVar[bool] = False  # the last member of its state is the number of taps
    locates: ClassVar[bool] = False  # its state also has a tap's `place`
    quotient: str = "float64"  # the dtype in which `finish` wants its divisor

    @property
    def identity(self) -> tuple[float, ...]:
        """The state of no taps."""
        return (0,)

    def take(self, taps: Lanes, dtype: str, operands: Operands) -> State:
        """From taps of the source's dtype to states of the accumulator's."""
        return self.lift(taps.to(dtype), operands)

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
class Winner(Extreme):
    """An extreme and its place in the array, so that the order in which taps meet is free.

    The place counts down from `FIRST_PLACE`: the earlier of two is larger, and 0 is none.
    """

    gives_values: bool = True

    locates = True

    @property
    def identity(self) -> tuple[float, ...]:
        return (self.start, 0)

    def combine(self, earlier: State, later: State) -> State:
        (old, old_place), (new, new_place) = earlier, later
        signed = f"i{new_place.dtype.itemsize}"
        is_first = new_place.view(signed) > old_place.view(signed)
        wins = self.beats(new, old) | ((new == old) & is_first)
        if self.keeps_nan:  # the last one wins
            wins |= new.isnan() & ~(old.isnan() & is_first)
        return select(wins, new, old), select(wins, new_place, old_place)

    def positions(self, state: State, operands: Operands) -> Lanes:
        """Flat over the pooled axes, or -1. They are floats, which vectors can divide."""
        offset = (state[1].bits() ^ FIRST_PLACE).to("int32").to("float64")
        pixel = ((offset + 0.5) * (constant(1, "float64") / operands.channels)).floor()
        plane = ((pixel + 0.5) * (constant(1, "float64") / operands.pixels)).floor()
        return select(offset < FIRST_PLACE, pixel - plane * operands.pixels, -1)


@dataclass(frozen=True)
class Sum(Operation):
    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        return state[0]


@dataclass(frozen=True)
class DigitSum(Sum):
    """Of some bits of each integer. The top digit has its sign."""

    shift: int
    bits: int

    def take(self, taps: Lanes, dtype: str, operands: Operands) -> State:
        return (_digit(taps, self.shift, self.bits).to(dtype),)


def _digit(integers: Lanes, shift: int, bits: int) -> Lanes:
    wide = integers.to("int64")
    if shift + bits < 64:
        return (wide >> shift) & ((1 << bits) - 1)
    return wide.signed_shift(shift) if integers.dtype.kind == "i" else wide >> shift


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
    p: int | None  # a small whole exponent, or None for any other

    def lift(self, taps: Lanes, operands: Operands) -> State:
        if self.p is None:
            return (power(abs(taps), operands.exponent),)
        return (whole_power(abs(taps) if self.p % 2 else taps, self.p),)

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        if self.p in (1, 2):
            return state[0] if self.p == 1 else state[0].sqrt()
        return whole_root(state[0], self.p) if self.p else power(state[0], operands.root)


@dataclass(frozen=True)
class Hypot(Operation):
    """A `Norm` whose state is the norm itself, so no power leaves the range of a float."""

    p: float

    def lift(self, taps: Lanes, operands: Operands) -> State:
        return (abs(taps),)

    def combine(self, earlier: State, later: State) -> State:
        (a,), (b,) = earlier, later
        small, large = minimum(a, b), maximum(b, a)  # one of them takes any NaN
        ratio = select(small != large, small / large, 1)  # zeros and infinities too
        if self.p == 2:
            return (large * (ratio * ratio + 1).sqrt(),)
        exponent = constant(self.p, a.dtype)
        return (large * power(power(ratio, exponent) + 1, constant(1 / self.p, a.dtype)),)

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        return state[0]


@dataclass(frozen=True)
class Count(Operation):
    counts = True

    def lift(self, taps: Lanes, operands: Operands) -> State:
        return (constant(1, taps.dtype, taps.count),)

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        return state[0]


@dataclass(frozen=True)
class Variance(Operation):
    """A state is a pivot, the sums of the deviations from that and of their squares, and n.

    The pivot is the first tap. Deviations from a tap are as small as the spread, whatever the level
    of the data. Unlike those from a running mean, they merge without a division and are exact for
    integers.
    """

    root: bool
    splits_pivot: bool  # into two floats, since one cannot hold a 64-bit integer

    counts = True

    @property
    def identity(self) -> tuple[float, ...]:
        return (0,) * (4 + self.splits_pivot)

    def take(self, taps: Lanes, dtype: str, operands: Operands) -> State:
        pivot = [taps.to(dtype)]
        if self.splits_pivot:
            pivot = [_digit(taps, shift, 32).to(dtype) for shift in (0, 32)]
        zero = constant(-0.0, dtype, taps.count)  # the zero that LLVM may drop from a sum
        return *pivot, zero, zero, constant(1, dtype, taps.count)

    def combine(self, earlier: State, later: State) -> State:
        (*first, sums, squares, n), (*other, other_sums, other_squares, m) = earlier, later
        pivot = [select(n != 0, a, b) for a, b in zip(first, other, strict=True)]
        shift = other[0] - pivot[0]
        if self.splits_pivot:
            shift += (other[1] - pivot[1]) * 2.0**32
        moved = shift * m + other_sums
        return *pivot, sums + moved, squares + ((moved + other_sums) * shift + other_squares), n + m

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        pivot, *_, sums, squares, n = state
        # At most n times the result, since the pivot's own deviation is part of that.
        about_pivot = squares * n
        spread = select(about_pivot < math.inf, maximum(about_pivot - sums * sums, 0), about_pivot)
        level = pivot + sums  # so that the last term is NaN if any tap is not finite
        variance = spread / (n * (n - operands.ddof)) + (level - level)
        return variance.sqrt() if self.root else variance
