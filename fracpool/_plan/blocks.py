"""Cut a call into the blocks of `kernels.families.halo`, and write the record that they share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._model.footprint import Bools
from .._model.geometry import Geometry, Shape
from .._model.operations import Reduction
from .._model.windows import Regular
from .._run.launch import PlainLaunch
from ..kernels.cuts import cuts
from ..kernels.families.halo.block import BlockAxis, Blocking, Column
from ..kernels.reduce.elements import size_of
from ..kernels.runtime.jit import Code
from ..kernels.target import CACHE_LINE, VECTOR_BYTES
from ..kernels.vector import ceil_div, round_up
from ..kernels.vector.records import bytes_in, ordered
from .choice import operand_words

# A pixel of more bytes than this is a row of its own.
WIDEST_PIXEL = 64
# A row of a block costs as much as so many more bytes in it.
ROW_BYTES = 256
# Elements past a block, which the widest vector may reach.
MARGIN = 4 * VECTOR_BYTES
# A call that is worth sharing gets so many tiles, unless their halos would then outweigh them.
ENOUGH_TILES, SHARED_WORK = 32, 4 << 20


class Steps(NamedTuple):
    """The strides of the source, its mask, the result and its mask."""

    src: Shape
    mask: Shape
    dst: Shape
    dst_mask: Shape


def undilated(w: Regular) -> Regular:
    """The phase with the most windows."""
    return w.phase(0)[2]._replace(pad_mode=w.pad_mode) if w.dilation > 1 < w.taps else w


class Side:
    """An axis of a block. `w` is the windows as a block has them: all, or else a phase."""

    def __init__(
        self, axis: int, given: Regular, steps: Shape = (0, 0, 0, 0), by_phase: bool = False
    ) -> None:
        self.axis, self.given, self.steps, self.chunk, self.pitch = axis, given, steps, 1, 0
        self.w = undilated(given) if by_phase else given
        self.dilation, self.phases = (1, 1) if self.w is given else (given.dilation, given.phases)

    @property
    def span(self) -> int:
        return (self.chunk - 1) * self.w.stride + self.w.extent

    @property
    def tiles(self) -> int:
        return ceil_div(self.w.outputs, self.chunk) * min(self.phases, self.given.outputs)


class Blocks:
    """The sides are the unpooled axes and then the pooled ones, without the last channels."""

    def __init__(self, geometry: Geometry, r: Reduction, steps: Steps, by_channel: bool) -> None:
        """`by_channel` gives each channel blocks of its own."""
        self.r, self.channels, self._layer_steps = r, Side(-1, Regular(1, 1)), [s[0] for s in steps]
        sides = [
            Side(
                axis,
                w if type(w) is Regular else Regular(size, size),
                tuple(s[axis + 1] for s in steps),
                r.operation.kind != "states",  # whose taps cost less than copying a phase would
            )
            for axis, (size, w) in enumerate(zip(geometry.shape, geometry.windows, strict=True))
        ]
        sides = [side for side in sides if side.given[:3] != (1, 1, 1) or side.given.before]
        if not r.keeps_order:
            sides.sort(key=lambda side: -abs(side.steps[0]) or -math.inf)
        last = sides[-1:] if sides and sides[-1].w.taps == 1 and not by_channel else []
        pooled = [side for side in sides if side.w.taps > 1]
        others = [side for side in sides[: len(sides) - len(last)] if side.w.taps == 1]
        if last and pooled and (w := last[0].w) == Regular(w.size, w.size):
            is_narrow = w.size * size_of(r.source) <= WIDEST_PIXEL
            self.channels = last.pop() if is_narrow else self.channels
        self.cut = pooled + last or [
            Side(-1, Regular(1, 1))
        ]  # the sides that a block extends along
        self.sides = [Side(-1, Regular(1, 1)), *others, *self.cut][
            -max(len(others + self.cut), 2) :
        ]

    def taps(self) -> Bools:
        """The window, with an axis for each side that is cut."""
        extents = [side.w.extent for side in self.cut]
        if not self.r.footprint:
            return np.ones(extents, bool)
        taps, axes = np.zeros(extents, bool), [side.axis for side in self.cut if side.axis >= 0]
        moved = np.moveaxis(self.r.footprint.array, axes, range(len(axes)))
        lattice = tuple(slice(None, None, side.w.dilation) for side in self.cut)
        taps[lattice] = moved.reshape(taps[lattice].shape)
        return taps

    @property
    def size(self) -> int:
        return math.prod([side.span for side in self.cut]) * self.channels.w.size

    @property
    def room(self) -> int:
        return round_up(self.size + MARGIN, CACHE_LINE)

    @property
    def tiles(self) -> int:
        return math.prod([side.tiles for side in self.sides])

    def _effort(self, row_elements: int) -> int:
        row = self.cut[-1].span * self.channels.w.size
        return self.tiles * self.size // row * (row + row_elements)

    def choose_chunks(
        self, wanted: int, cost: float, most_excess: float, longest: float = math.inf
    ) -> None:
        """Shrink blocks toward `wanted` elements, each of which is `cost` bytes of work.

        It stops when all blocks together would be `most_excess` times the input, unless a block is
        huge. No side is left longer than `longest`.
        """
        row = ROW_BYTES // size_of(self.r.source) if cost < CACHE_LINE else 0
        for side in self.cut:
            side.chunk = side.w.outputs
        least = self._effort(row)
        for side in self.cut:
            most = (min(longest, side.span) - side.w.extent) // side.w.stride + 1
            side.chunk = ceil_div(side.w.outputs, ceil_div(side.w.outputs, int(most)))

        def shrunk(side: Side) -> int:
            return ceil_div(side.w.outputs, ceil_div(side.w.outputs, side.chunk * 3 // 4))

        def growth(side: Side) -> float:
            """In effort, for each part of the size that shrinking it would save."""
            before, side.chunk = (side.chunk, self._effort(row), self.size), shrunk(side)
            effort, size, side.chunk = self._effort(row), self.size, before[0]
            return math.log(effort / before[1]) / math.log(before[2] / size)

        while sides := [side for side in self.cut if side.chunk > 1]:
            is_shared = self.tiles < ENOUGH_TILES and self.tiles * self.size * cost > SHARED_WORK
            if not (self.size > wanted or is_shared):
                break
            side = min(sides, key=growth)
            before, side.chunk = side.chunk, shrunk(side)
            is_huge = self.size > cuts.largest_block and 4 * side.chunk >= side.w.extent
            if self._effort(row) > most_excess * least and not is_huge:
                side.chunk = before
                break
        pitch = self.channels.w.size
        for side in reversed(self.sides):
            side.pitch, pitch = pitch, pitch * side.span

    def launch(self, code: Code, own: Sequence[int], own_bytes: int, work: float) -> PlainLaunch:
        """`own_bytes` is the scratch from the planes on, and `work` is that of a block."""
        r, row, channels = self.r, self.sides[-1], self.channels
        sizes = size_of(r.source), r.missing.masked, size_of(r.sink), r.gives_mask
        are_runs = [
            not size or (step == size * channels.w.size and (channels.w.size == 1 or inner == size))
            for step, inner, size in zip(row.steps, channels.steps, sizes, strict=True)
        ]
        layers = len(r.operation.layers) or 1
        staged = round_up(row.span * channels.w.size * bytes_in(Column), CACHE_LINE)
        planes = staged + layers * self.room * (size_of(r.sink) + r.missing.masked)
        words = ordered(
            Blocking,
            header=(
                0,
                self.tiles,
                int(self.tiles * work),
                round_up(planes + own_bytes, CACHE_LINE),
            ),
            rank=len(self.sides),
            channels=channels.w.size,
            channel_steps=channels.steps,
            layers=layers,
            layer_steps=self._layer_steps,
            reads_runs=all(are_runs[:2]) and row.dilation == 1,
            writes_runs=all(are_runs[2:]) and row.w.stride == row.phases == 1,
            size=self.size,
            room=self.room,
            staged=staged,
            planes=planes,
            cval=r.stored_cval,
            operands=operand_words(r, r.footprint.taps if r.footprint else 0),
        )
        for side in self.sides:
            w = side.given
            words += ordered(
                BlockAxis,
                fill=(w.pad_mode, w.before, w.size),
                outputs=w.outputs,
                source_stride=w.stride,
                dilation=side.dilation,
                phases=side.phases,
                stride=side.w.stride,
                chunk=side.chunk,
                tiles=side.tiles,
                span=side.span,
                pitch=side.pitch,
                steps=side.steps,
            )
        return PlainLaunch(code, [*words[1:], *own])
