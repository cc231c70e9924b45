"""The shape step: hand a call's sizes to the compiled shaper, which makes a plan of them."""

import itertools
import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._model.geometry import Boundaries, Geometry
from .._model.operations import Mean, Reduction
from .._model.windows import Adaptive, Regular, Windows, ceil_div
from ..kernels.runtime.launch import invoke
from ..kernels.shape.schedule import shaper
from ..kernels.shape.windows import ADAPTIVE, CELLS, REGULAR
from ..kernels.switches import switches
from .access import Access, Arrays, Reading, access_to
from .choice import Choice, choose
from .fold import Folded, fold
from .outline import outline_of
from .plan import Plan, plan_in
from .strides import address_of, packed

# A call whose tables would be larger is shaped and run a piece at a time.
TABLE_BYTES = 8 << 20
# What a piece may list of windows or taps, at up to 200 bytes each.
PIECE_ENTRIES = 1 << 15
# The first guess at a plan's size, and at what each window adds.
_LEAST_BYTES, _WINDOW_BYTES = 4 << 10, 128

SHAPER = shaper()
_BYTE = np.dtype(np.uint8)
# The records of `kernels.shape`: a `Problem`, and the windows of one axis.
_pack_problem, _pack_axis = struct.Struct("4q").pack, struct.Struct("11q").pack


def _unpooled(size: int) -> bytes:
    return _pack_axis(REGULAR, size, size, 1, 1, 1, 0, 0, 0, 1, 0)


def axis_record(w: Windows) -> bytes:
    if type(w) is Regular and w.dilation == 1:
        return _pack_axis(REGULAR, *w, 1, 0)
    if type(w) is Regular:
        shared = math.gcd(w.stride, w.dilation)
        step = w.dilation // shared
        return _pack_axis(REGULAR, *w, step, pow(w.stride // shared, -1, step))
    if type(w) is Adaptive:
        return _pack_axis(ADAPTIVE, *w, 0, 0, 0, 0)
    return _pack_axis(CELLS, *w[:6], 0, 0, 0, 0)


@dataclass(slots=True, eq=False)
class Problem:
    """A choice of kernels, and the sizes and strides of one call."""

    choice: Choice
    folded: Folded
    records: bytes  # of the axes
    access: Access | None  # None if all arrays are contiguous
    _whole: bytes = b""  # what `record` gives by default, once the kernels are compiled

    def record(self, piece: bytes = b"", recipe: int = 0) -> bytes:
        """What the shaper reads. `piece` must outlive its use."""
        views = address_of(self.access.record) if self.access else 0
        header = recipe or self.choice.recipe, len(self.folded.axes), views
        return _pack_problem(*header, address_of(piece) if piece else 0) + self.records

    def shaped(
        self, cells: Boundaries = (), record: bytes = b"", limit: float = TABLE_BYTES
    ) -> Plan | None:
        """The plan, or None if it needs `pieces`. The problem and the cells must outlive it."""
        if not record:
            record = self._whole = self._whole or self.record()
        pooled = self.folded.pooled
        windows = pooled[0].outputs + pooled[-1].outputs
        most = 1 << 12 if type(pooled[-1]) is Regular else PIECE_ENTRIES  # or strips share tables
        size = _LEAST_BYTES + _WINDOW_BYTES * (windows if windows < most else most)
        while size * switches.shrink <= limit:
            memory = np.empty(size, _BYTE)
            if address := invoke()(SHAPER.address, id(record), id(cells), id(memory), size, 0):
                return plan_in(memory, address)
            size *= 4
        return None

    def shaped_piece(self, cells: Boundaries, piece: bytes, recipe: int = 0) -> Plan:
        plan = self.shaped(cells, self.record(piece, recipe), math.inf)
        assert plan
        return plan

    def pieces(self) -> Iterator[bytes]:
        """Ranges of the outputs, each small enough for its tables."""
        outer, pooled, channels, _ = self.folded
        job, most = self.choice.job, PIECE_ENTRIES // switches.shrink
        counts = [w.size if job.r.operation.backward else w.outputs for w in pooled]
        ranges, room = [[(0, channels)]], most
        for position in reversed(range(len(pooled))):
            count, w = counts[position], pooled[position]
            if position < len(pooled) - self.choice.has_w:
                is_b = position == len(pooled) - self.choice.has_w - self.choice.has_b
                taps = 1 if is_b else min(job.axes[position].longest, max(w.size, w.outputs))
                step = max(min(room // taps, count), 1)
                room //= step * taps
            else:  # the strips of evenly spaced windows share their tables
                step = most << 12 if type(w) is Regular else ceil_div(most, min(channels, 8))
            ranges.insert(0, [(lo, min(lo + step, count)) for lo in range(0, count, step)])
        for piece in itertools.product(*([(0, size)] for size in outer), *ranges):
            yield packed([edge for pair in piece for edge in pair])


def _with_rows_as_planes(folded: Folded) -> Folded:
    (*outer, planes), (front, *pooled), channels, axes = folded
    assert type(front) is Regular
    one = Regular(front.stride, 1, *front[2:])
    return Folded([*outer, planes * front.outputs], [one, *pooled], channels, axes)


def problem_of(
    geometry: Geometry, r: Reduction, arrays: Arrays | None = None, compiles: bool = True
) -> Problem:
    """Without `arrays`, all are contiguous."""
    folded, access = fold(geometry, r, arrays.joins if arrays else None), None
    includes_padding = isinstance(r.operation, Mean) and r.operation.includes_padding
    outline, window_size = outline_of(folded), geometry.window_size if includes_padding else 0
    if arrays:
        indexes_view = bool(r.indices) and arrays.reads_view
        outline = outline._replace(seamless=False, indexes_view=indexes_view)
        choice = choose(outline, r, window_size, False)
        access = access_to(arrays, folded, choice, compiles)
        if access.reading is Reading.FETCHED:
            choice = choose(outline, r, window_size, True)
    else:
        choice = choose(outline, r, window_size, False)
        folded = _with_rows_as_planes(folded) if choice.merges_rows else folded
    records = b""
    for size in folded.outer:
        records += _unpooled(size)
    for w in folded.pooled:
        records += axis_record(w)
    return Problem(choice, folded, records + _unpooled(folded.channels), access)
