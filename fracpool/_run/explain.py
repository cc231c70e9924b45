"""See the programs of a call, without running them."""

import ctypes
import math
from collections.abc import Callable, Hashable
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np

from .._check.masks import Array
from .._model.geometry import CellEdges, Shape
from .._threads.launcher import workers_for
from .cache import Cache, cache_in_use
from .launch import Launch
from .program import Arrays, ByRegions, Kernels, Program


class Report(NamedTuple):
    """What one launch would do."""

    kernels: tuple[str, ...]
    tiles: int
    threads: int
    scratch_bytes: int  # per thread
    copies: list[str]
    uncompiled: tuple[str, ...]
    variants: tuple[str, ...]

    @classmethod
    def of(cls, launch: Launch, cells: CellEdges) -> "Report":
        (tasks, work, scratch_bytes), codes = launch.outlook(cells), launch.codes
        return cls(
            tuple(code.name for code in codes if code.name != "views"),
            tasks,
            workers_for(tasks, work),
            scratch_bytes,
            launch.copies,
            tuple(code.name for code in codes if code.needs_compiling),
            tuple(code.symbol for code in codes),
        )


class _Listener(Cache):
    """A cache that keeps nothing, and hands out stand-ins that tell it of their use."""

    def __init__(self) -> None:
        self.entries: list[Report | str] = []

    def recurs(self, key: Hashable, identified: Any = None) -> bool:
        return False

    def fill(self, key: tuple[Any, ...]) -> Any:
        value = key[0](*key[1:])
        if isinstance(value, Launch):
            return _SilentLaunch(value, self.entries)
        if type(value) is not Program:
            return value
        stand_in = _SilentProgram(*(getattr(value, field.name) for field in fields(Program)))
        stand_in.entries, stand_in.launch = self.entries, None
        return stand_in


class _SilentLaunch:
    start = None

    def __init__(self, launch: Launch, entries: list[Report | str]) -> None:
        self._launch, self._entries = launch, entries

    def run(self, cells: CellEdges, *handles: int) -> None:
        self._entries.append(Report.of(self._launch, cells))


class _SilentProgram(Program):
    """Its results are zeros, so that whatever goes on to compute with them can."""

    entries: list[Report | str]

    def launch_at(self, step: int, cells: CellEdges, *handles: int) -> None:
        self.entries.append(Report.of(self.steps[step].launch, cells))  # type: ignore[union-attr]
        if self.second == "indices":
            ctypes.memset(-handles[3], 0, 8 * math.prod(self.shape))

    def fill(self, arrays: Arrays, out: Array | None = None) -> Array:
        # In the place of an `out`, which may not fit in memory, one element stands for all.
        make = np.zeros if out is None and arrays.result is None else _one_zero
        for name, buffer in (("result", self.result), *self.temporaries):
            setattr(arrays, name, buffer.allocate(make))
        for step in self.steps:
            if isinstance(step, Kernels):
                self.entries.append(Report.of(step.launch, arrays.cells))
            elif isinstance(step, ByRegions):
                regions = iter(step.regions(arrays.cells))
                if first := next(regions, None):
                    self.entries.append(f"{step.note}; the first of {1 + sum(1 for _ in regions)}:")
                    step.fill(arrays, first)
            elif step.note:
                self.entries.append(step.note)
            elif step.is_check:
                step.run(arrays)
        return self.result._replace(dtype=self.dtype).allocate(make)

    def execute(self, arrays: Arrays, out: Any, **inputs: Array) -> Any:
        if out is not None:
            self.check(out, arrays, inputs)
        return Program.execute(self, arrays.having("result", out), None)


def _one_zero(shape: Shape, dtype: np.dtype[Any]) -> Array:
    return np.ndarray(shape, dtype, bytearray(8), strides=(0,) * len(shape))


def steps_of(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[Report | str]:
    """The launches of a call, and in words what it does outside the kernels."""
    token = cache_in_use.set(listener := _Listener())
    try:
        function(*args, **kwargs)
    finally:
        cache_in_use.reset(token)
    return listener.entries
