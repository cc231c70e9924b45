"""What the kernels ask of a quantile or a mode."""

import functools
import math
import operator
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from ...reduce.operations import Operation, State
from ...reduce.reducer import Reducer, Target
from ...reduce.slots import Slot, Slots
from ...runtime.records import Operands
from ...vector import Lanes, Variable, constant, counting, select, word

# Loops over held taps take so many at a turn.
TAPS_PER_TURN = 4


class Found(NamedTuple):
    """The outcome for a vector of windows."""

    values: Lanes
    present: Lanes
    has_nan: Lanes
    went_up: Lanes | None = None  # if the values were rounded to integers

    def write(self, r: Reducer, dst: Target, to: Lanes) -> None:
        is_float = self.values.dtype.kind == "f"
        values = select(~self.has_nan, self.values, math.nan) if is_float else self.values
        r.conclude(dst, to, values, self.present, self.went_up)


class Held:
    """The taps of a vector of windows, in scratch. Each is a value, and 1 or 0 for its presence."""

    def __init__(self, r: Reducer, work: Lanes) -> None:
        self.r, self.work, self.count = r, work, Variable(0)
        self._slot = Slot(r, work, Slots(word(0)), 0)

    def __getitem__(self, tap: Lanes | int) -> State:
        return self._slot.recall(word(tap) * self.r.lanes)

    def __setitem__(self, tap: Lanes, state: State) -> None:
        self._slot.keep(tap * self.r.lanes, state)

    def append(self, state: State) -> None:
        self[self.count.get()] = state
        self.count.add(1)

    def pad(self, count: Lanes) -> None:
        for tap in counting(self.count.get(), count):
            self[tap] = self.r.identity()
        self.count.set(count)


def any_nan(r: Reducer, values: list[Lanes]) -> Lanes:
    if values[0].dtype.kind != "f" or r.missing.nan:
        return constant(False, bool, values[0].count)
    return functools.reduce(operator.or_, (vector.isnan() for vector in values))


@dataclass(frozen=True)
class Statistic(Operation):
    highest: float  # it stands for an absent tap, which so sorts last

    @property
    def identity(self) -> tuple[float, ...]:
        return (self.highest,)

    def finish(self, state: State, divisor: Lanes, operands: Operands) -> Lanes:
        raise NotImplementedError("its kernels merge no states")

    @abstractmethod
    def of_few(
        self, r: Reducer, values: list[Lanes], present: list[Lanes] | None, operands: Operands
    ) -> Found:
        """Of taps in registers, with a mask for each unless all are present."""

    @abstractmethod
    def of_many(self, held: Held, operands: Operands) -> Found:
        """Of a multiple of TAPS_PER_TURN taps, which it may overwrite."""
