"""Run `kernels.places`: the quick way to a maximum's gradient, for the windows of networks."""

import functools
import math
import struct
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._model.geometry import Geometry
from .._model.windows import Regular, ceil_div, make
from .._plan.outline import MANY_PLANES, SMALL_ELEMENTS
from .._plan.plan import Plan
from .._plan.strides import address_of
from ..kernels.places.find import find_channels, find_rows
from ..kernels.places.gather import gather_channels, gather_rows
from ..kernels.places.grid import Pace
from ..kernels.reduce.contest import Contest
from ..kernels.reduce.elements import lanes_of, size_of
from ..kernels.runtime.jit import Code
from ..kernels.switches import switches
from .prepared import Launch, Report, explaining, report
from .threads import launcher, workers_for

# Unrolled code meets each tap, and a gather meets an input once for each window that may hold it.
MOST_TAPS, MOST_HOLDERS = 32, 9
# Along a row each of a stride's inputs takes a register, and lanes count elements in 32 bits.
LONGEST_STRIDE, LONGEST_ROW = 4, 1 << 30
# So many fill the widest vector.
LEAST_CHANNELS = 16
# Below these, a scatter is as quick: it does not go by rows.
SHORTEST_ROW, FEWEST_ROWS = 8, 4


def can_place(taps: Sequence[int], strides: Sequence[int], width: int, channels: int) -> bool:
    """Whether the kernels take these undilated windows. `torch.compile` traces this."""
    holders = [(count + step - 1) // step for count, step in zip(taps, strides, strict=True)]
    if math.prod(taps) > MOST_TAPS or math.prod(holders) > MOST_HOLDERS:
        return False
    if channels == 1:
        return strides[-1] <= LONGEST_STRIDE and width < LONGEST_ROW
    return channels >= LEAST_CHANNELS


def repays_placing(elements: int, width: int, channels: int) -> bool:
    """Whether an input is worth two kernels of its own."""
    row = width * channels
    is_large = elements * switches.shrink > SMALL_ELEMENTS and not switches.family
    return is_large and row >= SHORTEST_ROW and elements >= FEWEST_ROWS * row


class Pass(NamedTuple):
    launch: Launch
    plan: Plan | None  # kept alive for `launch`


def _report(code: Code, tasks: int, work: int, *_: int) -> int:
    report(Report([code], tasks, workers_for(tasks, work), 0, []))
    return 0


@functools.cache
def _finder(element: str, gives_values: bool, paces: Any, *row: Any) -> Code:
    contest = Contest.for_maxima(element, "uint8")._replace(gives_values=gives_values)
    return (find_rows if row else find_channels)(contest, tuple(map(Pace._make, paces)), *row)


@functools.cache
def _gatherer(element: str, paces: Any, *row: Any) -> Code:
    return (gather_rows if row else gather_channels)(element, tuple(map(Pace._make, paces)), *row)


class Grid(NamedTuple):
    """A contiguous array of `element` as (planes, *axes, channels)."""

    element: str
    planes: int
    windows: tuple[Regular, ...]
    channels: int

    @classmethod
    def of(cls, geometry: Geometry, element: str) -> "Grid | None":
        """None unless the windows are evenly spaced, undilated, and all hold some element."""
        (shape, _, windows), pooled = geometry, geometry.pooled_axes
        first, stop = pooled[0], pooled[-1] + 1
        for w in windows[first:stop]:
            if type(w) is not Regular or w.dilation > 1 or w.before >= w.taps:
                return None
            if (w.outputs - 1) * w.stride - w.before >= w.size:
                return None
        planes, channels = math.prod(shape[:first]), math.prod(shape[stop:])
        return make(cls, (element, planes, windows[first:stop], channels))

    @property
    def is_placeable(self) -> bool:
        sizes, _, taps, strides, *_ = zip(*self.windows, strict=True)
        return can_place(taps, strides, sizes[-1], self.channels)

    def _is_short(self, windows: int) -> bool:
        """Only in a batch: the size of an image must not choose the variant."""
        return windows <= lanes_of(self.element) and self.planes >= MANY_PLANES

    def _pass(self, code: Code, rows: int) -> Pass:
        element, planes, windows, channels = self
        inputs = outputs = planes * channels
        words = [planes, channels]
        for w in windows:
            inputs, outputs = inputs * w.size, outputs * w.outputs
            words += w.size, w.outputs, w.before
        work = (inputs + 2 * outputs) * size_of(element)
        if not rows:
            return Pass(lambda *_: 0, None)
        if explaining():
            return Pass(partial(_report, code, rows, work), None)
        record = struct.pack(f"{4 + len(words)}q", code.address, rows, work, 0, *words)
        plan = Plan(address_of(record), rows, work, 0, np.frombuffer(record))
        return make(Pass, (launcher(plan), plan))

    def finding(self, gives_values: bool) -> Pass:
        """Its launch takes the input, 0, the maxima and the places."""
        element, planes, (*leading, w), channels = self
        variant = element, gives_values, tuple([axis[2:4] for axis in self.windows])
        margin = max((w.outputs - 1) * w.stride + w.taps - w.before - w.size, w.before)
        row = (margin, self._is_short(w.outputs)) if channels == 1 else ()
        rows = planes * math.prod([axis.outputs for axis in leading])
        return self._pass(_finder(*variant, *row), rows)

    def gathering(self) -> Pass:
        """Its launch takes the maxima's gradient, the places, the input's gradient and 0."""
        element, planes, (*leading, w), channels = self
        row = (w.before, self._is_short(ceil_div(w.size, w.stride))) if channels == 1 else ()
        code = _gatherer(element, tuple([axis[2:4] for axis in self.windows]), *row)
        return self._pass(code, planes * math.prod([axis.size for axis in leading]))
