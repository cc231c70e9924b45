"""Copy a tile's inputs into a block in scratch, and its results out of another."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ...reduce.elements import size_of, stored
from ...reduce.operations import State
from ...reduce.reducer import Reducer, Source, Target
from ...runtime.records import Call, Header, Operands
from ...schedule.gather import MOST_AXES
from ...schedule.padding import CONSTANT, segment_at
from ...schedule.windows import Fill
from ...target import VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    ceil_div,
    clip,
    counting,
    counting_down,
    load,
    maximum,
    minimum,
    opaque,
    select,
    stack_words,
    store,
    when,
    word,
)
from ...vector.records import address_in, bytes_in, each, read, write


class Steps(NamedTuple):
    """The bytes from one index to the next."""

    src: Lanes
    mask: Lanes
    dst: Lanes
    dst_mask: Lanes


class BlockAxis(NamedTuple):
    """A block may hold just one phase of dilated windows, which are then adjacent in it."""

    fill: Fill
    outputs: Lanes
    source_stride: Lanes
    dilation: Lanes  # from one of its inputs to the next
    phases: Lanes  # and from one of its outputs to the next
    stride: Lanes  # in the block
    chunk: Lanes  # the outputs in a tile
    tiles: Lanes
    span: Lanes  # their inputs
    pitch: Lanes  # in the block
    steps: Steps


class Blocking(NamedTuple):
    """Two or more `BlockAxis` follow it, and then the kernel's own record. The last is the row."""

    header: Header
    rank: Lanes
    channels: Lanes  # in each pixel of a row
    channel_steps: Steps
    layers: Lanes  # the results of each window
    layer_steps: Steps
    reads_runs: Lanes  # the source's rows are contiguous
    writes_runs: Lanes
    size: Lanes  # the elements of a block
    room: Lanes  # and with a margin for vectors that run past it
    staged: Lanes  # where these start in scratch, which starts with a `Column` for a whole row
    planes: Lanes
    cval: Lanes  # as the source would hold it
    unmasked: Lanes  # 0
    operands: Operands


class Column(NamedTuple):
    """Where an element of a block comes from, or what one axis adds to that."""

    at: Lanes
    src: Lanes
    mask: Lanes
    absent: Lanes  # on so many axes it lies in padding that holds nothing
    constant: Lanes


def _column(axis: BlockAxis, first: Lanes, index: Lanes) -> Column:
    fill = axis.fill
    element = Variable(position := first * axis.source_stride - fill.before + index * axis.dilation)
    is_outside = position.bits() >= fill.size
    with when(is_outside):
        element.set(segment_at(fill, position).first)
    offsets = (element.get() * step for step in axis.steps[:2])
    is_absent, is_constant = (word(is_outside & (fill.mode == mode)) for mode in (0, CONSTANT))
    return Column(index * axis.pitch, next(offsets), next(offsets), is_absent, is_constant)


class Block:
    """That of one task."""

    def __init__(self, address: Lanes, call: Lanes, worker: Lanes, task: Lanes) -> None:
        self._address, self._call = address, read(Call, call)
        self.layout = layout = read(Blocking, address)
        self._axes, self._firsts = address + bytes_in(Blocking), stack_words(MOST_AXES)
        self.own = self._axes + layout.rank * bytes_in(BlockAxis)
        self._scratch = self._call.scratch + worker * layout.header.scratch_bytes
        self.planes, rest = self._scratch + layout.planes, Variable(task)
        for position in counting_down(layout.rank):
            axis = read(BlockAxis, self._axes, position)
            tile = rest.get() % axis.tiles
            phase = tile % axis.phases
            store(self._firsts, position, (tile - phase) * axis.chunk + phase)
            rest.set(rest.get() // axis.tiles)

    def _axis(self, position: Lanes) -> tuple[BlockAxis, Lanes]:
        return read(BlockAxis, self._axes, position), load(self._firsts, position)

    def _rows(
        self, count_of: Callable[[BlockAxis, Lanes], Lanes],
        terms_of: Callable[[BlockAxis, Lanes, Lanes], tuple[Lanes, ...]],
    ) -> Iterator[list[Lanes]]:  # fmt: skip
        """For each index on the axes before the row, the sums of their terms."""
        last, planes = self.layout.rank - 2, Variable(1)
        for position in counting(0, last):
            planes.set(planes.get() * count_of(*self._axis(position)))
        for plane in counting(0, planes.get()):
            rest, sums = Variable(plane), Variables((word(0),) * len(Column._fields))
            for position in counting_down(last):
                count = count_of(*(axis := self._axis(position)))
                terms = terms_of(*axis, rest.get() % count)
                sums.set(tuple(a + b for a, b in zip(sums.get(), terms, strict=True)))
                rest.set(rest.get() // count)
            for index in counting(0, count_of(*(axis := self._axis(last)))):
                yield [a + b for a, b in zip(sums.get(), terms_of(*axis, index), strict=True)]

    def _list_columns(self, lo: Lanes, hi: Lanes) -> Lanes:
        """Those of the row's pixels outside [lo, hi). Return how many there are."""
        (axis, first), listed, layout = self._axis(self.layout.rank - 1), Variable(0), self.layout
        for pixel in counting(0, axis.span - (hi - lo)):
            at, src, mask, *padding = _column(axis, first, pixel + select(pixel < lo, 0, hi - lo))
            for channel in counting(0, layout.channels):
                steps = (channel * step for step in layout.channel_steps)
                column = Column(at + channel, src + next(steps), mask + next(steps), *padding)
                write(self._scratch, column, listed.get())
                listed.add(1)
        return listed.get()

    def gather(self, r: Reducer, members: int, absent: State | None = None) -> None:
        """Fill a plane for each of the first `members` of the taps' states."""
        layout, call, one, size = self.layout, self._call, r.with_lanes(1), size_of(r.source)
        (axis, first), channels = self._axis(layout.rank - 1), layout.channels
        start = first * axis.source_stride - axis.fill.before
        lo, hi = (clip(end - start, 0, axis.span) for end in (word(0), axis.fill.size))
        hi = select(layout.reads_runs != 0, hi, lo)
        listed, length = self._list_columns(lo, hi), (hi - lo) * channels
        # A row shorter than a vector runs into the next, which is written later.
        last = maximum(length - r.lanes, 0)
        cval, unmasked = (address_in(Blocking, self._address, n) for n in ("cval", "unmasked"))

        def keep(at: Lanes, state: State) -> None:
            for member, lanes in enumerate(state[:members]):
                store(self.planes, opaque(at) + member * layout.room, lanes)

        def element(src: Lanes, mask: Lanes, is_absent: Lanes, is_padding: Lanes) -> State:
            arrays = select(is_padding, cval, src), select(is_padding, unmasked, mask)
            state = one.read(Source(arrays, None, layout.operands), word(0))
            pairs = zip(state, absent or one.identity(), strict=True)
            return tuple(select(~is_absent, real, blank) for real, blank in pairs)

        for row in map(Column._make, self._rows(lambda axis, _: axis.span, _column)):
            src, mask, at = call.src + row.src, call.src2 + row.mask, row.at + lo * channels
            is_padding, offset = (row.absent | row.constant) != 0, (start + lo) * channels
            source = Source((src + offset * size, mask + offset), length, layout.operands)
            for done in counting(0, select(is_padding, 0, length), r.lanes):
                r.read_ahead(source, done)
                keep(at + (done := minimum(done, last)), r.read(source, done))
            for done in counting(0, select(is_padding, length, 0), r.lanes):
                state = element(src, mask, row.absent != 0, is_padding)
                spread = tuple(member.first().splat(r.lanes) for member in state)
                keep(at + minimum(done, last), spread)
            for column in each(Column, self._scratch, listed):
                is_absent = (row.absent | column.absent) != 0
                is_outside = is_padding | is_absent | (column.constant != 0)
                state = element(src + column.src, mask + column.mask, is_absent, is_outside)
                keep(row.at + column.at, state)

    def target(self, r: Reducer, layer: Lanes | int = 0) -> Target:
        layout, size = self.layout, size_of(r.sink)
        values = self._scratch + layout.staged + layout.room * layer * (size + r.missing.masked)
        return Target((values, values + layout.room * size), None, layout.operands)

    def deliver(self, r: Reducer, has_mask: bool) -> None:
        layout, call = self.layout, self._call
        (axis, first), channels = self._axis(layout.rank - 1), layout.channels

        def count_of(axis: BlockAxis, first: Lanes) -> Lanes:
            return minimum(axis.chunk, ceil_div(axis.outputs - first, axis.phases))

        def terms_of(axis: BlockAxis, first: Lanes, index: Lanes) -> tuple[Lanes, ...]:
            output = first + index * axis.phases
            return index * axis.stride * axis.pitch, *(output * step for step in axis.steps)

        def copy(array: int, dtype: str, staged: Lanes, to: Lanes, pixels: Lanes) -> None:
            lanes, length = VECTOR_BYTES // size_of(dtype), pixels * channels
            is_run, last = layout.writes_runs != 0, maximum(length - lanes, 0)
            for done in counting(0, select(is_run, length, 0), lanes):
                at = opaque(minimum(done, last))
                r._replace(sink=dtype).write_ahead(Target((to,), None, layout.operands), at, lanes)
                store(to, at, load(staged, at, dtype, lanes), length)
            for channel in counting(0, select(is_run, 0, channels)):
                there = to + channel * layout.channel_steps[2 + array]
                for pixel in counting(0, pixels):
                    value = load(staged, opaque(pixel * axis.stride * channels + channel), dtype)
                    store(there + pixel * (axis.phases * axis.steps[2 + array]), 0, value)

        for layer in counting(0, layout.layers):
            for at, _, _, *offsets in self._rows(count_of, terms_of):
                for array, dtype in enumerate([stored(r.sink), "uint8"][: 1 + has_mask]):
                    to = (call.dst, call.dst2)[array] + offsets[array]
                    to += first * axis.steps[2 + array] + layer * layout.layer_steps[2 + array]
                    staged = self.target(r, layer).arrays[array] + at * size_of(dtype)
                    copy(array, dtype, staged, to, count_of(axis, first))


def walking(run: Callable[[Block], None]) -> Body:
    def walk(address: Lanes, call: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        for task in counting(lo, hi):
            run(Block(address, call, worker, task))

    return walk
