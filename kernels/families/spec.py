"""A kind of call, as the families look at it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from ..loops.rows import STACKED_PLANE
from ..reduce.elements import decoded, size_of, widened_size_of
from ..reduce.reducer import Missing
from ..schedule.outline import LONG, Bounds, Outline
from ..switches import switches
from ..target import VECTOR_BYTES

# What stands for the length of a row that is not known to be short.
LONG_ROW = 1 << 20
# Windows up to this long get unrolled code; longer ones share kernels that loop.
UNROLLED_TAPS = 9
# A contest meets an element once for each window that holds it. This many cost more than states.
CONTESTED_VISITS = 32
# A visit to a window of several axes counts for more if it has more taps than this along the last.
SHORTEST_TAPS = 3
# What such a visit counts as, if it needs a permute.
PERMUTE_COST = 5
# And how many times that, if the windows are too long to unroll, since states then share taps.
SHARING_GAIN = 2
# How much dearer states are in a view, which they need fetched a vector at a time.
FETCH_COST = 3

# Calls of different kinds share no kernel.
Kind = Literal["states", "indices", "quantile", "mode", "area"]


def most_taps(axes: Iterable[Bounds]) -> int:
    return math.prod([bounds.longest for bounds in axes])


def visits(axes: Iterable[Bounds]) -> float:
    """How many evenly spaced windows hold an element."""
    return math.prod(max(bounds.overlap, 1) for bounds in axes if bounds.stride)


def as_pooled(axes: tuple[Bounds, ...], backward: bool) -> tuple[Bounds, ...]:
    """The windows that kernels are to expect, given those of the forward pass."""
    # Which axes "SAME" or a ceiling pads depends on their sizes, so take all as padded.
    if any(bounds.padded for bounds in axes):
        uneven = any(bounds.uneven for bounds in axes if bounds.stride)
        axes = tuple(b.with_padding()._replace(uneven=b.uneven or uneven) for b in axes)
    return tuple(bounds.transposed() for bounds in axes) if backward else axes


@dataclass(frozen=True)
class Spec:
    """An operation on an array of (planes, *leading, last, channels)."""

    operation: Kind  # whatever becomes of its indices
    source: str
    sink: str
    missing: Missing
    backward: bool
    selects: bool  # each result is the extreme of its taps
    counts: bool  # its state counts them, missing or not
    in_doubles: bool  # its state is float64 for any source
    indices: bool
    values: bool
    outline: Outline
    forward_axes: tuple[Bounds, ...]
    axes: tuple[Bounds, ...]
    channels: int
    fetches: bool = False  # the source is a view whose windows are too large to gather
    feeds: bool = False  # it is the part of a call that a first stage pools into scratch rows

    def front(self) -> Spec:
        """The leading axes, with all of a row for their channels."""
        axes = self.leading or (Bounds(1, 1, 1, 1),)
        return replace(self, axes=axes, channels=self.row * self.last.spacing, feeds=True)

    @property
    def leading(self) -> tuple[Bounds, ...]:
        return self.axes[:-1]

    @property
    def last(self) -> Bounds:
        return self.axes[-1]

    @property
    def taps(self) -> int:
        """The most in a window."""
        taps = most_taps(self.axes if self.backward else self.forward_axes)
        return taps if self.backward or taps <= LONG else self.outline.rough_taps or taps

    @cached_property
    def carries_offsets(self) -> bool:
        """Whether winners are found as states, axis by axis, and not by a contest of all taps."""
        axes = self.forward_axes  # not its own: its front must come to the same answer
        cost, taps = visits(axes), axes[-1].longest
        if self.outline.access.reads_view and not self.fetches:
            cost /= FETCH_COST
        elif len(axes) > 1 and taps > SHORTEST_TAPS:
            cost *= PERMUTE_COST if self._are_narrow(self.outline.channels) else 1
            cost *= SHARING_GAIN if taps > UNROLLED_TAPS else 1
        is_long = cost >= CONTESTED_VISITS and not (self.general or self.outline.wide_positions)
        return self.indices and is_long and not switches.family.startswith("argmax")

    @property
    def kind(self) -> Kind:
        return "indices" if self.indices and not self.carries_offsets else self.operation

    @property
    def lanes(self) -> int:
        """The most that a register can have."""
        least = 4 if self.carries_offsets else 1 if self.selects else 2
        return VECTOR_BYTES // max(size_of(decoded(self.source)), least)

    @property
    def has_large_states(self) -> bool:
        """Whether a vector of more than one register would only spill."""
        return self.carries_offsets or (self.counts and self.in_doubles)

    def _are_narrow(self, channels: int) -> bool:
        """Whether two pixels fit in a permute."""
        return 2 * channels * widened_size_of(self.source) <= VECTOR_BYTES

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
        is_known = self.outline.plane and not (self.general or self.backward)
        return self.outline.row if is_known else LONG_ROW


class StageSpec(NamedTuple):
    """What one kernel does of a call."""

    spec: Spec
    a: tuple[Bounds, ...]  # the axes that it pools in front of its own
    own: Bounds  # B, or W
    run: int  # the contiguous elements under each tap of that
    first: bool  # it reads the caller's array, not scratch
    last: bool  # it writes the caller's array
