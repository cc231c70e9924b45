"""What the planner asks of a kernel family."""

from abc import ABC, abstractmethod
from typing import ClassVar, Literal, NamedTuple

from ..reduce.elements import size_of
from ..reduce.reducer import Reducer
from ..runtime.jit import Code
from ..target import VECTOR_BYTES
from .spec import Spec, StageSpec, most_taps


class Cutting(NamedTuple):
    """How a first stage's work is cut up: `schedule.records.Tiling`, as numbers."""

    tile: int
    strip: int
    least_strip: int
    row_multiple: int = 1
    least_planes: int = 0
    keeps_to_strips: bool = False


class Family(ABC):
    """One kernel, and all that is to know about when and how to use it."""

    name: ClassVar[str]
    lanes_along: ClassVar[Literal["channels", "row", "window"]]
    has_general_form: ClassVar[bool] = False
    has_ordered_form: ClassVar[bool] = False  # that meets taps in row-major order
    shares_taps: ClassVar[bool] = False  # among windows, so that long ones cost no more
    permutes: ClassVar[bool] = False  # so its lanes have 32 bits or more
    lists_windows: ClassVar[bool] = True  # along W
    lists_divisors: ClassVar[bool] = True  # or a gradient's weights, along the row
    pads_rows: ClassVar[bool] = False  # it finds W's padding between scratch rows
    reads_padding: ClassVar[bool] = False  # it reads where that would lie in the caller's array
    takes_planes: ClassVar[bool] = False  # alone, it has both a B and a W, and they are contiguous
    merges_seamless: ClassVar[bool] = False  # it gains from taking rows of windows as planes

    def can(self, spec: Spec) -> bool:
        """Whether it can pool the spec's last axis at all."""
        return True

    @abstractmethod
    def suits(self, spec: Spec) -> bool:
        """Whether it should, given that it can and that no family before it suits."""

    def works_alone(self, spec: Spec) -> bool:
        """Whether it pools the leading axes too. If not, a first stage pools them into scratch."""
        return True

    @abstractmethod
    def code(self, stage: StageSpec, r: Reducer) -> Code:
        """The variant. Each costs a compile, so it should depend on few and small counts."""

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return VECTOR_BYTES // size_of(dtype)

    def accumulator(self, carried: str) -> str:
        """The dtype in which it works on states of another."""
        return "int32" if self.permutes and size_of(carried) < 4 else carried

    def depth(self, stage: StageSpec) -> int:
        """The longest chain of additions in a float32 sum."""
        return most_taps(stage.a) + stage.own.longest - 2

    def partial_depth(self, stage: StageSpec) -> int:
        """The chain that stays in float32 when the sum goes on in float64, or 0 if none does."""
        return 0

    def finishes_in(self, r: Reducer) -> str:
        """The dtype of the states that it writes."""
        return r.accumulator

    def reorders(self, stage: StageSpec) -> bool:
        """Whether taps meet in other than row-major order."""
        return bool(stage.a) or not stage.last

    def prefers_order(self, stage: StageSpec) -> bool:
        """Whether its ordered form costs nothing more."""
        return stage.spec.general

    def settings(self, stage: StageSpec, r: Reducer) -> list[int]:
        """The words of the record that the kernel's `shape` function is given."""
        return []

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return usual
