"""The launch of a pooling pass: classify the call, choose its kernels, and shape their schedule."""

import ctypes
import itertools
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy import empty  # by name, which a new shape notices

from .._model.geometry import CellEdges, Geometry, Shape
from .._model.operations import Reduction
from .._model.windows import Adaptive, Cells, Regular
from .._run.cache import current_cache
from .._run.launch import Launch
from .._threads.launcher import Launcher, Tasks, launcher
from ..kernels.cuts import cuts
from ..kernels.runtime.jit import Code
from ..kernels.runtime.launch import invoke
from ..kernels.runtime.objects import BYTES_HEADER
from ..kernels.schedule.classify import AXIS_BYTES, FIXED_BYTES
from ..kernels.schedule.fold import FOLDED_BYTES
from ..kernels.schedule.records import Problem
from ..kernels.schedule.shape import shaper
from ..kernels.schedule.windows import REGULAR
from ..kernels.vector import ceil_div
from ..kernels.vector.records import bytes_in
from .choice import chooser_for

_SHAPER, _BYTE, _OUTLINE = shaper(), np.dtype(np.uint8), bytes_in(Problem)
_KINDS = Regular, Adaptive, Cells  # by the numbers of `kernels.schedule.windows`
# How these records start: a `Problem`, the windows of an axis, and a `Header` after its walker.
_Reader = Callable[..., tuple[int, int, int]]
_read_sizes: _Reader = struct.Struct("3q").unpack_from
_read_header: _Reader = struct.Struct("8x3q").unpack_from


class Scheduled(Launch):
    """Strides are in bytes, or empty if the array is contiguous in the `order` of its axes."""

    __slots__ = "_may_fit", "_problem", "choice", "nbytes", "start"

    def __init__(
        self, geometry: Geometry, r: Reduction, order: Shape, src: Shape, mask: Shape, dst: Shape
    ) -> None:
        chooser, size = chooser_for(r), FIXED_BYTES + AXIS_BYTES * (len(order) + 3)
        request = chooser.traits, _KINDS, geometry.shape, geometry.windows, order, src, mask, dst
        self._problem = problem = bytes(size)  # which is the quickest memory to make a key of
        end = invoke()(_SHAPER.address, id(request), id(problem) + BYTES_HEADER, size, 0, 0)
        window_size = geometry.window_size if chooser.counts_padding else 0
        self.choice = chooser.choose(problem[_OUTLINE:end], window_size)
        if self.choice.merges_rows:
            invoke()(_SHAPER.addresses[2], id(problem) + BYTES_HEADER, 0, 0, 0, 0)
        self.nbytes, self.start = _read_sizes(problem)[0], None
        if self.choice.growth > 1 and self.nbytes < cuts.ample_table_bytes:
            self.nbytes = min(self.nbytes * self.choice.growth, cuts.ample_table_bytes)
        self._may_fit = self.nbytes <= cuts.table_bytes

    def _shaped(
        self, cells: CellEdges, size: int, piece: Shape = (), recipe: int = 0
    ) -> Tasks | None:
        """None if they need more memory than `size`."""
        request, memory, shape = (cells, piece), empty(size, _BYTE), _SHAPER.addresses[1]
        recipe, problem = recipe or self.choice.recipe, id(self._problem) + BYTES_HEADER
        address = invoke()(shape, id(request), recipe, problem, id(memory), size)
        if not address:
            return None
        count, work, scratch_bytes = _read_header(memory)
        return Tasks(address, count, work, scratch_bytes, (memory, cells), size)

    def _grown(self, cells: CellEdges, piece: Shape = (), recipe: int = 0) -> Tasks | None:
        """None if it needs `_pieces`."""
        size, most = self.nbytes, sys.maxsize if piece else cuts.table_bytes
        if size > most:
            return None
        while not (tasks := self._shaped(cells, size, piece, recipe)) and size < most:
            size = min(4 * size, most)
        if tasks and size > self.nbytes and not piece:  # the next shape or cells will need as much
            self.choice.growth = ceil_div(size, _read_sizes(self._problem)[0])
            self.nbytes = size if cells else self.nbytes
        return tasks

    def _pieces(self) -> Iterator[Shape]:
        """Ranges of the outputs, each small enough for its tables: a first and a stop per axis."""
        choice, most = self.choice, cuts.piece_entries
        _, count, folded = _read_sizes(self._problem)
        records = ctypes.string_at(folded, count * FOLDED_BYTES)
        axes = [_read_sizes(records, position * FOLDED_BYTES) for position in range(count)]
        ranges, room = [[(0, size)] for _, size, _ in axes], most
        for back, bounds in enumerate(reversed(choice.spec.axes)):
            kind, size, outputs = axes[-2 - back]
            length = size if choice.spec.backward else outputs
            if back >= choice.has_w:
                is_b = back == choice.has_w and choice.has_b
                taps = 1 if is_b else min(bounds.longest, max(size, outputs))
                step = max(min(room // taps, length), 1)
                room //= step * taps
            else:  # the strips of evenly spaced windows share their tables
                step = most << 12 if kind == REGULAR else ceil_div(most, min(axes[-1][1], 8))
            ranges[-2 - back] = [(lo, min(lo + step, length)) for lo in range(0, length, step)]
        return (sum(piece, ()) for piece in itertools.product(*ranges))

    def _run_in_pieces(self, cells: CellEdges, *handles: int) -> int:
        for piece in self._pieces():
            tasks = self._grown(cells, piece)
            assert tasks
            if alarm := launcher(tasks)(*handles):
                return alarm
        return 0

    def _launcher(self, cells: CellEdges) -> Launcher:
        tasks = self._grown(cells)
        start: Any = launcher(tasks) if tasks else partial(self._run_in_pieces, cells)
        start.nbytes = sum(map(len, cells), tasks.nbytes if tasks else 0)
        return start

    def run(self, cells: CellEdges, src: int, src2: int, dst: int, dst2: int) -> None:
        start = self.start
        if not (start or cells) and self._may_fit and (tasks := self._shaped((), self.nbytes)):
            start = self.start = launcher(tasks)
        elif not start:  # the cache has not been told of these tables
            self._may_fit, key, cache = False, (Scheduled._launcher, self, cells), current_cache()
            start = cache.get(key) or cache.fill(key)
        while alarm := start(src, src2, dst, dst2):
            self.choice.link(alarm)

    @property
    def codes(self) -> Sequence[Code]:
        return self.choice.codes

    @property
    def copies(self) -> list[str]:
        return self.choice.copies

    def outlook(self, cells: CellEdges) -> tuple[int, int, int]:
        recipe, pieces = self.choice.draft(), list[Shape]([()])
        if not (tasks := self._grown(cells, (), recipe)):
            pieces = list(self._pieces())
            tasks = self._grown(cells, pieces[0], recipe)
        assert tasks
        return tasks.count * len(pieces), tasks.work, tasks.scratch_bytes
