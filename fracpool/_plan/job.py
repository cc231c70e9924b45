"""A kind of call, as the families look at it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from .._model.operations import Mode, Quantile, Reduction, Variance
from ..kernels.loops.rows import STACKED_PLANE
from ..kernels.reduce.elements import decoded, size_of, widened_size_of
from ..kernels.switches import switches
from ..kernels.target import VECTOR_BYTES
from .outline import UNIT_BOUNDS, Bounds, Outline

# What stands for the length of a row that is not known to be short.
LONG_ROW = 1 << 20
# Windows up to this long get unrolled code; longer ones share kernels that loop.
UNROLLED_TAPS = 9
# A contest meets an element once for each window that holds it. This many cost more than states.
CONTESTED_VISITS = 32
# Over several axes, and with more taps along the last than this, a visit may count as several:
SHORTEST_TAPS = 3
# as so many if it needs a permute,
PERMUTE_COST = 5
# and so many times more if the windows are too long to unroll, since their states then share taps.
SHARING_GAIN = 2
# States would have a view fetched a vector at a time. Unless it is so anyway, only this counts.
FETCH_COST = 3

# Jobs of different kinds share no kernel.
Kind = Literal["states", "indices", "order", "area"]


def most_taps(axes: Iterable[Bounds]) -> int:
    return math.prod([bounds.longest for bounds in axes])


def visits(axes: Iterable[Bounds]) -> float:
    """How many evenly spaced windows hold an element."""
    return math.prod(max(bounds.overlap, 1) for bounds in axes if bounds.stride)


@dataclass(frozen=True)
class Job:
    """An array as (planes, *leading, last, channels)."""

    r: Reduction
    outline: Outline
    axes: tuple[Bounds, ...]
    channels: int
    fetches: bool = False  # the source is a view whose windows are too large to gather
    feeds: bool = False  # it is the part of a job that a first stage pools into scratch rows

    @classmethod
    def of(cls, outline: Outline, r: Reduction, fetches: bool) -> Job:
        axes = outline.axes
        # Which axes "SAME" or a ceiling pads depends on their sizes, so take all as padded.
        if any(bounds.padded for bounds in axes):
            uneven = any(bounds.uneven for bounds in axes if bounds.stride)
            axes = tuple(replace(b.with_padding(), uneven=b.uneven or uneven) for b in axes)
        if r.operation.backward:
            axes = tuple(bounds.transposed() for bounds in axes)
        return cls(r, outline, axes, outline.channels, fetches)

    def front(self) -> Job:
        """The leading axes, with all of a row for their channels."""
        row = self.row * self.last.spacing
        return replace(self, axes=self.leading or (UNIT_BOUNDS,), channels=row, feeds=True)

    @property
    def leading(self) -> tuple[Bounds, ...]:
        return self.axes[:-1]

    @property
    def last(self) -> Bounds:
        return self.axes[-1]

    @property
    def taps(self) -> int:
        return most_taps(self.axes) if self.r.operation.backward else self.outline.taps

    @property
    def selects(self) -> bool:
        return self.r.selects

    @cached_property
    def carries_places(self) -> bool:
        """Whether winners are found as states, axis by axis, and not by a contest of all taps."""
        axes = self.outline.axes  # not the job's own: its front must come to the same answer
        cost, taps = visits(axes), axes[-1].longest
        if self.outline.indexes_view and not self.fetches:
            cost /= FETCH_COST
        elif len(axes) > 1 and taps > SHORTEST_TAPS:
            cost *= PERMUTE_COST if self._are_narrow(self.outline.channels) else 1
            cost *= SHARING_GAIN if taps > UNROLLED_TAPS else 1
        is_long = cost >= CONTESTED_VISITS and not (self.general or self.outline.wide_positions)
        return bool(self.r.indices) and is_long and not switches.family.startswith("argmax")

    @property
    def kind(self) -> Kind:
        if self.r.indices and not self.carries_places:
            return "indices"
        if isinstance(self.r.operation, (Quantile, Mode)):
            return "order"
        return "area" if self.r.by_area else "states"

    @property
    def lanes(self) -> int:
        """The most that a register can have."""
        return VECTOR_BYTES // max(
            size_of(decoded(self.r.source)), 4 if self.carries_places else 1 if self.selects else 2
        )

    @property
    def has_large_states(self) -> bool:
        """Whether a vector of more than one register would only spill."""
        return self.carries_places or isinstance(self.r.operation, Variance)

    def _are_narrow(self, channels: int) -> bool:
        """Whether two pixels fit in a permute."""
        return 2 * channels * widened_size_of(self.r.source) <= VECTOR_BYTES

    @property
    def is_narrow(self) -> bool:
        return self._are_narrow(self.channels)

    @cached_property
    def general(self) -> bool:
        """Whether it takes the kernel that is compiled for no windows in particular."""
        halves = all(b.shortest == b.longest == 2 for b in self.axes)  # by far the commonest
        return self.outline.small and not halves and not switches.family

    @property
    def has_tiny_planes(self) -> bool:
        """Whether they have too few rows, and too short, to repay setting each up."""
        return 0 < self.outline.plane <= STACKED_PLANE and not self.general

    @property
    def row(self) -> int:
        """A bound on the elements in a row of the result."""
        is_known = self.outline.plane and not (self.general or self.r.operation.backward)
        return self.outline.row if is_known else LONG_ROW


class Stage(NamedTuple):
    """What one kernel does of a job."""

    job: Job
    a: tuple[Bounds, ...]  # the axes that it pools in front of its own
    own: Bounds  # B, or W
    run: int  # the contiguous elements under each tap of that
    first: bool  # it reads the caller's array, not scratch
    last: bool  # it writes the caller's array
