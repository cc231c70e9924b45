"""Send values to given positions in their planes: the max gradient, and unpooling.

Sources go in batches. Vector code checks a batch's positions and turns them into
offsets, the output is cleared just beyond the furthest, and scalar code sends the
values. The output so passes through the cache once.

Tasks may share a plane. Each then owns a band of its output, and reads the sources
of the matching rows and a margin around them. That finds every source if the
positions came from pooling, and a count in the alarm word tells whether it did.
"""

import operator
from typing import Any, NamedTuple

from .elements import size_of
from .jit import kernel_factory
from .records import SAW_BAD_INDEX, UNSENT, read_call, reader
from .target import CACHE_LINE, PREFETCH_BYTES, VECTOR_BYTES
from .vector import (
    Lanes,
    Variable,
    add_shared,
    as_long_as,
    constant,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    prefetch,
    select,
    set_shared_bits,
    stack_words,
    store,
    traced,
    when,
)

# The positions in one vector, and in one batch.
GROUP, BATCH = 16, 128


class Scatter(NamedTuple):
    """Arrays are (planes, rows, elements). Tiny planes come several at a time, as one row."""

    walker: int
    tasks: int
    all_rows: int  # of sources, dealt evenly to the tasks
    rows: int
    row: int
    src_size: int
    dst_rows: int
    dst_row: int
    dst_size: int
    margin: int  # in rows
    pace: int  # elements of output per group
    positions: int
    channels: int
    bases: int  # where position 0 lies for each source, in a cycle that runs a batch over
    period: int


read_scatter = reader(Scatter)


class _Band:
    """Elements [lo, hi) of a plane of the output, cleared on demand."""

    def __init__(self, dtype: str, plane: Lanes, lo: Lanes, hi: Lanes) -> None:
        self.dtype, self.plane, self.lo, self.hi = dtype, plane, lo, hi
        # Up to the first cache line now, so that no later store straddles two.
        size = size_of(dtype)
        store(plane, lo, constant(0, dtype, CACHE_LINE // size), hi)
        head = ((plane + lo * size) * -1 & (CACHE_LINE - 1)) / size
        self._needed, self._cleared = Variable(lo), Variable(lo + head)

    def need(self, stop: Lanes) -> None:
        self._needed.set(maximum(self._needed.get(), stop))

    def clear(self, more: Lanes | int = 0) -> None:
        """Clear all that is needed, and so much more."""
        self._needed.set(self._needed.get() + more)
        size, at = size_of(self.dtype), self._cleared
        line, stop = CACHE_LINE // size, minimum(self._needed.get(), self.hi)
        whole_lines = minimum(stop, self.hi - (2 * line - 1))
        with as_long_as(lambda: at.get() < whole_lines):
            # Opaque, or LLVM calls memset, which does not fetch ahead.
            here = opaque(self.plane + at.get() * size)
            prefetch(here + 2 * PREFETCH_BYTES)
            prefetch(here + (2 * PREFETCH_BYTES + CACHE_LINE))
            store(here, 0, constant(0, self.dtype, 2 * line))
            at.set(at.get() + 2 * line)
        with when(at.get() < stop):
            for rest in counting(at.get(), self.hi):
                store(self.plane, opaque(rest), constant(0, self.dtype))
            at.set(self.hi)


@kernel_factory
def scatter(dtype: str, index: str, offset: str, adds: bool) -> Any:
    """Positions are of dtype `index`, and the unsigned `offset` spans a plane."""
    size, index_size = size_of(dtype), size_of(index)

    def send(value: Lanes, plane: Lanes, to: Lanes | int) -> None:
        store(plane, to, load(plane, to, dtype) + value if adds else value)

    def locate(
        plan: Any, indices: Lanes, bases: Lanes, count: Lanes, offsets: Lanes
    ) -> tuple[Lanes, Lanes, Lanes]:
        """Fill `offsets`. Return the lowest, the highest, and whether all lie in their planes."""
        bits = Variable(constant(0, index, VECTOR_BYTES // index_size))
        last, highest = (Variable(constant(0, offset, GROUP)) for _ in range(2))
        lowest = Variable(~highest.get())
        for at in counting(0, count, GROUP):
            for line in range(0, GROUP * index_size, CACHE_LINE):
                prefetch(indices + at * index_size + (PREFETCH_BYTES + line))
            wide = load(indices, at, index, GROUP)
            position = wide.to(offset)
            place = position * plan.channels + load(bases, at, offset, GROUP)
            store(offsets, at, place)
            bits.set(bits.get() | wide.across(operator.or_, VECTOR_BYTES // index_size))
            last.set(maximum(last.get(), position))
            lowest.set(minimum(lowest.get(), place))
            highest.set(maximum(highest.get(), place))
        are_valid = ~(last.get() >= plan.positions).any()
        if index_size > size_of(offset):
            are_valid &= ~((bits.get() >> 8 * size_of(offset)) != 0).any()
        ends = lowest.get().across(minimum), highest.get().across(maximum)
        return ends[0].first().to("int64"), ends[1].first().to("int64"), are_valid

    def send_located(plan: Any, band: _Band, values: Lanes, offsets: Lanes, count: Lanes) -> None:
        for at in counting(0, count, GROUP):
            # At a steady pace the stores of zeros drain while the scalar code runs.
            band.clear(plan.pace)
            group, places = opaque(values + at * size), opaque(offsets + at * size_of(offset))
            prefetch(group + PREFETCH_BYTES)
            for i in range(GROUP):
                send(load(group, i, dtype), band.plane, load(places, i, offset).to("int64"))

    @traced
    def fill(plan: Any, call: Any, plane: Lanes, first: Lanes, stop: Lanes) -> None:
        """Fill the band that matches rows [first, stop) of a plane's sources."""
        src, dst = plane * plan.rows * plan.row, plane * plan.dst_rows * plan.dst_row
        lo, hi = (row * plan.dst_rows / plan.rows * plan.dst_row for row in (first, stop))
        band = _Band(dtype, opaque(call.dst + dst * size), lo, minimum(hi, plan.dst_size - dst))

        def source_at(row: Lanes) -> Lanes:
            inside = minimum(maximum(row, constant(0, "int64")), plan.rows)
            return minimum(src + inside * plan.row, plan.src_size)

        own, own_end, end = source_at(first), source_at(stop), source_at(stop + plan.margin)
        at, phase = Variable(source_at(first - plan.margin)), Variable(constant(0, "int64"))
        # Its own sources less all that it sent: only the sum over the bands need come to 0.
        unsent, offsets = Variable(own_end - own), stack_words(BATCH)

        def send_singly(start: Lanes, count: Lanes, bases: Lanes) -> None:
            for i in counting(0, count):
                position = load(call.src2, start + i, index).to("int64")
                place = position * plan.channels + load(bases, i, offset)
                is_valid = position.bits() < plan.positions
                is_here = is_valid & (place >= band.lo) & (place < band.hi)
                is_own = (start + i >= own) & (start + i < own_end)
                with when(~is_valid & (position != -1)):
                    set_shared_bits(call.alarm, SAW_BAD_INDEX)
                unsent.set(unsent.get() - (is_here | (is_own & ~is_valid)))
                with when(is_here, likely=True):
                    band.need(place + 1)
                    band.clear()
                    send(load(call.src, start + i, dtype), band.plane, place)

        with as_long_as(lambda: at.get() < end):
            start, bases = at.get(), plan.bases + phase.get() * size_of(offset)
            grouped = minimum((end - start) & -GROUP, constant(BATCH, "int64"))
            count = select(grouped > 0, grouped, end - start)
            indices = opaque(call.src2 + start * index_size)
            lowest, highest, are_valid = locate(plan, indices, bases, grouped, offsets)
            are_valid &= grouped > 0
            all_here = are_valid & (lowest >= band.lo) & (highest < band.hi)
            none_here = are_valid & ((highest < band.lo) | (lowest >= band.hi))
            with when(all_here, likely=True):
                band.need(highest + 1)
                send_located(plan, band, call.src + start * size, offsets, count)
                unsent.set(unsent.get() - count)
            with when(~all_here & ~none_here):
                send_singly(start, count, bases)
            at.set(start + count)
            turned = phase.get() + count
            phase.set(select(turned < plan.period, turned, turned - plan.period))
        band.clear(band.hi)
        with when(unsent.get() != 0):
            add_shared(call.alarm, unsent.get() * UNSENT)

    def scatter(plan_address: int, call_address: int, lo: int, hi: int, _worker: int) -> None:
        plan, call = read_scatter(plan_address), read_call(call_address)
        share, spare = divmod(plan.all_rows, plan.tasks)
        row, stop = lo * share + min(lo, spare), hi * share + min(hi, spare)
        plane, first = divmod(row, plan.rows)
        while row < stop:
            rows = min(plan.rows - first, stop - row)
            fill(plan, call, plane, first, first + rows)
            plane, first, row = plane + 1, 0, row + rows

    return scatter
