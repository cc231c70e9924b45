"""An array's axes as the kernels see them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from .._check.windows import Regular, Windows

Kernel = Literal[
    "fold", "slide", "pile",  # lanes run along what lies under one tap
    "unzip", "shift", "pick", "stencil", "flood",  # along a row of results
    "sweep",  # along a window
    "argmax_runs", "argmax_steps", "argmax_sweep",
]  # fmt: skip

UNIT = Regular(1, 1)


def overlap(windows: Windows) -> float:
    """About how many windows an element belongs to."""
    return windows.longest * windows.outputs / max(windows.size, 1)


def most_taps(axes: Iterable[Windows | None]) -> int:
    return math.prod([max(windows.longest, 1) for windows in axes if windows])


def inputs_of(axes: Iterable[Windows]) -> int:
    return math.prod([windows.size for windows in axes])


def outputs_of(axes: Iterable[Windows]) -> int:
    return math.prod([windows.outputs for windows in axes])


class Leg(NamedTuple):
    """One stage of a route."""

    kernel: Kernel
    a: tuple[Windows, ...]  # the axes that it pools in front of its own
    windows: Windows  # its own: B, or W
    run: int  # the contiguous elements under each of their taps
    first: bool
    last: bool


class Route(NamedTuple):
    """The array as (planes, *a, b, w, channels), and the kernels of its one or two stages."""

    planes: int
    a: tuple[Windows, ...]
    b: Windows
    w: Windows | None
    channels: int
    across: Kernel | None  # pools a and b, with lanes along whatever follows them
    along: Kernel | None  # pools w, and all else if it is the only stage
    general: bool = False  # the kernel is the one that is compiled for no windows in particular
    stacked: bool = False  # `along` takes each A window down several planes at once

    @property
    def axes(self) -> tuple[Windows, ...]:
        return (*self.a, self.b, self.w or UNIT)

    @property
    def src_row(self) -> int:
        return (self.w or UNIT).size * self.channels

    @property
    def dst_row(self) -> int:
        return (self.w or UNIT).outputs * self.channels

    @property
    def slices(self) -> int:
        return self.planes * outputs_of(self.a)

    def legs(self) -> list[Leg]:
        legs = []
        if self.across:
            legs.append(Leg(self.across, self.a, self.b, self.src_row, True, not self.along))
        if self.along:
            a = () if legs else self.a
            legs.append(Leg(self.along, a, self.w or UNIT, self.channels, not legs, True))
        return legs

    def seamless(self) -> "Route":
        """If the outermost windows tile their axis, make each a plane.

        Tables shrink, and runs of alike rows span the planes.
        """
        outer = self.a[0] if self.a else None
        if not isinstance(outer, Regular) or outer.before or outer.extent > outer.stride:
            return self
        if outer.size != outer.outputs * outer.stride:
            return self
        one = replace(outer, size=outer.stride, outputs=1)
        return self._replace(planes=self.planes * outer.outputs, a=(one, *self.a[1:]))
