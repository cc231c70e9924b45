"""Send values to given positions in their planes: the max gradient, and unpooling.

Sources go in batches. Vector code checks a batch's positions and turns them into
offsets, the output is cleared just beyond the furthest, and scalar code sends the
values. The output so passes through the cache once.

Tasks may share a plane. Each then owns a band of its output, and reads the sources
of the matching rows and a margin around them. That finds every source if the
positions came from pooling, and a count in the alarm word tells whether it did.
"""

import operator
from typing import NamedTuple

from ...reduce.elements import size_of
from ...runtime.jit import kernel
from ...runtime.objects import address_of
from ...runtime.records import SAW_BAD_INDEX, UNSENT, Call, Header, View
from ...target import CACHE_LINE, PREFETCH_BYTES, VECTOR_BYTES
from ...vector import (
    Body,
    Lanes,
    Variable,
    add_shared,
    as_long_as,
    clip,
    constant,
    counting,
    counting_down,
    load,
    maximum,
    minimum,
    opaque,
    prefetch,
    select,
    set_shared_bits,
    stack_words,
    store,
    when,
    word,
)
from ...vector.records import Address, bytes_in, read
from ...views import move_range, plan_shuffle

# The positions in one vector, and in one batch.
GROUP, BATCH = 16, 128
# The sources that are copied from a view at a time.
WINDOW = 8 * BATCH


class Scatter(NamedTuple):
    """Call are (planes, rows, elements). Tiny planes come several at a time, as one row.

    The bases follow it: where position 0 lies for each source, in a cycle that runs a batch over.
    """

    header: Header
    all_rows: Lanes  # of sources, dealt evenly to the tasks
    rows: Lanes
    row: Lanes
    src_size: Lanes
    dst_rows: Lanes
    dst_row: Lanes
    dst_size: Lanes
    margin: Lanes  # in rows
    pace: Lanes  # elements of output per group
    positions: Lanes
    channels: Lanes
    period: Lanes
    together: Lanes  # the planes in a row
    # A `View` for each array that is not contiguous, or 0.
    values: Address
    indices: Address
    dst: Address


class Forms(NamedTuple):
    """Which arrays may be views."""

    sources: bool = False
    dst: bool = False
    swapped_values: bool = False  # in the other byte order
    swapped_indices: bool = False


class _Sources:
    """The values or the indices, contiguous: where they lie, or a window of them on the stack."""

    def __init__(self, array: Lanes, view: Lanes | None, size: int) -> None:
        self._array, self._view, self._size = array, view, size
        if view is not None:
            self._copy, self._first, self._stop = stack_words(WINDOW), Variable(0), Variable(0)

    def address(self, start: Lanes, count: Lanes, end: Lanes) -> Lanes:
        """That of `count` elements from `start` on. `start` never falls."""
        address = Variable(self._array + start * self._size)
        if self._view is not None:
            with when(self._view != 0, likely=None):
                with when(start + count > self._stop.get()):
                    length = minimum(end - start, WINDOW)
                    move_range(self._view, self._array, start, length, self._copy, 0)
                    self._first.set(start)
                    self._stop.set(start + length)
                address.set(self._copy + (start - self._first.get()) * self._size)
        return opaque(address.get())


class _ViewBand:
    """As `_Band`, in a view that the caller has filled with zeros."""

    def __init__(self, view: View, array: Lanes, start: Lanes, lo: Lanes, hi: Lanes) -> None:
        self._view, self._array, self._start, self.lo, self.hi = view, array, start, lo, hi

    def address(self, place: Lanes) -> Lanes:
        address, rest = Variable(self._array), Variable(self._start + place)
        for axis in counting_down(self._view.axes):
            size = load(self._view.sizes, axis)
            address.add(rest.get() % size * load(self._view.strides, axis))
            rest.set(rest.get() // size)
        return address.get()

    def need(self, stop: Lanes) -> None:
        pass

    def clear(self, more: Lanes | int = 0) -> None:
        pass


class _Band:
    """Elements [lo, hi) of a plane of the output, cleared on demand."""

    def __init__(self, dtype: str, plane: Lanes, lo: Lanes, hi: Lanes) -> None:
        self.dtype, self.plane, self.lo, self.hi = dtype, plane, lo, hi
        # Up to the first cache line now, so that no later store straddles two.
        size = size_of(dtype)
        store(plane, lo, constant(0, dtype, CACHE_LINE // size), hi)
        head = ((plane + lo * size) * -1 & (CACHE_LINE - 1)) // size
        self._needed, self._cleared = Variable(lo), Variable(lo + head)

    def address(self, place: Lanes) -> Lanes:
        return self.plane + place * size_of(self.dtype)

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


@kernel
def scatter(dtype: str, index: str, offset: str, adds: bool, forms: Forms) -> tuple[Body, Body]:
    """Positions are of dtype `index`, and the unsigned `offset` spans a plane."""
    size, index_size = size_of(dtype), size_of(index)

    def values_at(address: Lanes, at: Lanes | int) -> Lanes:
        value = load(address, at, dtype)
        return value.byteswap() if forms.swapped_values else value

    def indices_at(address: Lanes, at: Lanes, lanes: int = 0) -> Lanes:
        indices = load(address, at, index, lanes)
        return indices.byteswap() if forms.swapped_indices else indices

    def send(value: Lanes, plane: Lanes, to: Lanes | int = 0) -> None:
        store(plane, to, load(plane, to, dtype) + value if adds else value)

    def locate(
        plan: Scatter, indices: Lanes, bases: Lanes, count: Lanes, offsets: Lanes
    ) -> tuple[Lanes, Lanes, Lanes]:
        """Fill `offsets`. Return the lowest, the highest, and whether all lie in their planes."""
        bits = Variable(constant(0, index, VECTOR_BYTES // index_size))
        last, highest = (Variable(constant(0, offset, GROUP)) for _ in range(2))
        lowest = Variable(~highest.get())
        for at in counting(0, count, GROUP):
            for line in range(0, GROUP * index_size, CACHE_LINE):
                prefetch(indices + at * index_size + (PREFETCH_BYTES + line))
            wide = indices_at(indices, at, GROUP)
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

    def send_located(
        plan: Scatter, band: _Band, values: Lanes, offsets: Lanes, count: Lanes
    ) -> None:
        for at in counting(0, count, GROUP):
            # At a steady pace the stores of zeros drain while the scalar code runs.
            band.clear(plan.pace)
            group, places = opaque(values + at * size), opaque(offsets + at * size_of(offset))
            prefetch(group + PREFETCH_BYTES)
            for i in range(GROUP):
                send(values_at(group, i), band.plane, load(places, i, offset).to("int64"))

    def fill(
        plan: Scatter, call: Call, bases: Lanes, plane: Lanes, first: Lanes, stop: Lanes
    ) -> None:
        """Fill the band that matches rows [first, stop) of a plane's sources."""
        src, dst = plane * plan.rows * plan.row, plane * plan.dst_rows * plan.dst_row
        lo, hi = (row * plan.dst_rows // plan.rows * plan.dst_row for row in (first, stop))
        hi = minimum(hi, plan.dst_size - dst)
        band = (
            _ViewBand(read(View, plan.dst), call.dst, dst, lo, hi)
            if forms.dst
            else _Band(dtype, opaque(call.dst + dst * size), lo, hi)
        )
        all_values = _Sources(call.src, plan.values if forms.sources else None, size)
        all_indices = _Sources(call.src2, plan.indices if forms.sources else None, index_size)

        def source_at(row: Lanes) -> Lanes:
            return minimum(src + clip(row, 0, plan.rows) * plan.row, plan.src_size)

        own, own_end, end = source_at(first), source_at(stop), source_at(stop + plan.margin)
        at, phase = Variable(source_at(first - plan.margin)), Variable(0)
        # Its own sources less all that it sent: only the sum over the bands need come to 0.
        unsent, offsets = Variable(own_end - own), stack_words(BATCH)

        def send_singly(
            start: Lanes, count: Lanes, values: Lanes, indices: Lanes, cycle: Lanes
        ) -> None:
            for i in counting(0, count):
                position = indices_at(indices, i).to("int64")
                place = position * plan.channels + load(cycle, i, offset)
                is_valid = position.bits() < plan.positions
                is_here = is_valid & (place >= band.lo) & (place < band.hi)
                is_own = (start + i >= own) & (start + i < own_end)
                with when(~is_valid & (position != -1)):
                    set_shared_bits(call.alarm, SAW_BAD_INDEX)
                unsent.set(unsent.get() - (is_here | (is_own & ~is_valid)))
                with when(is_here, likely=True):
                    band.need(place + 1)
                    band.clear()
                    send(values_at(values, i), band.address(place))

        with as_long_as(lambda: at.get() < end):
            start, cycle = at.get(), bases + phase.get() * size_of(offset)
            grouped = minimum((end - start) & -GROUP, BATCH)
            count = select(grouped > 0, grouped, end - start)
            values, indices = (
                array.address(start, count, end) for array in (all_values, all_indices)
            )
            lowest, highest, are_valid = locate(plan, indices, cycle, grouped, offsets)
            are_valid &= grouped > 0
            all_here = are_valid & (lowest >= band.lo) & (highest < band.hi) & (not forms.dst)
            none_here = are_valid & ((highest < band.lo) | (lowest >= band.hi))
            if isinstance(band, _Band):
                with when(all_here, likely=True):
                    band.need(highest + 1)
                    send_located(plan, band, values, offsets, count)
                    unsent.add(-count)
            with when(~all_here & ~none_here):
                send_singly(start, count, values, indices, cycle)
            at.set(start + count)
            turned = phase.get() + count
            phase.set(select(turned < plan.period, turned, turned - plan.period))
        band.clear(band.hi)
        with when(unsent.get() != 0):
            add_shared(call.alarm, unsent.get() * UNSENT)

    def walk(address: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, _worker: Lanes) -> None:
        plan, call = read(Scatter, address), read(Call, call_address)
        share, spare = plan.all_rows // plan.header.tasks, plan.all_rows % plan.header.tasks
        row, stop = Variable(lo * share + minimum(lo, spare)), hi * share + minimum(hi, spare)
        plane, first = Variable(row.get() // plan.rows), Variable(row.get() % plan.rows)
        with as_long_as(lambda: row.get() < stop):
            rows = minimum(plan.rows - first.get(), stop - row.get())
            fill(
                plan,
                call,
                address + bytes_in(Scatter),
                plane.get(),
                first.get(),
                first.get() + rows,
            )
            plane.add(1)
            first.set(0)
            row.add(rows)

    def shape(memory: Lanes) -> Lanes:
        """Fill the bases behind a record, and return its address."""
        address = address_of(memory)
        plan = read(Scatter, address)
        for view in (plan.values, plan.indices) if forms.sources else ():
            with when(view != 0):
                plan_shuffle(view)
        sources, targets = plan.rows * plan.row // plan.together, plan.positions * plan.channels
        channel, source, plane = Variable(0), Variable(0), Variable(0)

        def count_on(digit: Variable, radix: Lanes, step: Lanes | int) -> Lanes:
            wraps = digit.get() + step >= radix
            digit.set(select(wraps, word(0), digit.get() + step))
            return wraps

        for at in counting(0, plan.period + BATCH):
            store(
                address + bytes_in(Scatter), at, (plane.get() * targets + channel.get()).to(offset)
            )
            count_on(channel, plan.channels, 1)
            count_on(plane, plan.together, count_on(source, sources, 1))
        return address

    return walk, shape
