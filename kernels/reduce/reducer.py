"""An operation on vectors of given dtypes, and a kernel's only ways to memory."""

import functools
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..runtime.records import Call, Operands
from ..target import CACHE_LINE, PREFETCH_BYTES
from ..vector import (
    Lanes,
    Variables,
    constant,
    counting,
    load,
    minimum,
    opaque,
    prefetch,
    select,
    store,
    vector_of,
    word,
)
from ..views import fetched
from .elements import decode, decoded, encode, is_float, limits, size_of, stored
from .operations import FIRST_PLACE, Count, Operation, State, Winner

PARTIAL_TAPS = 16


class Missing(NamedTuple):
    """Which elements are left out."""

    nan: bool = False
    nodata: bool = False
    masked: bool = False
    few: bool = False  # a window is missing for want of elements, even if none is left out
    extreme: float = 0  # the end of a float's range, if `nodata` stands for that too

    @property
    def has_gaps(self) -> bool:
        return self.nan or self.nodata or self.masked


class Source(NamedTuple):
    """The caller's array and its mask, or a scratch plane for each member of a state."""

    arrays: tuple[Lanes, ...]
    end: Lanes | None  # None once reads are known to stay inside
    operands: Operands
    views: Lanes | None = None  # if set, addresses are those of a contiguous array at 0
    start: Lanes | None = None  # the array's address, wherever `arrays` have moved
    ahead: Lanes | None = None  # as in `Strides`

    def unchecked(self) -> "Source":
        return self._replace(end=None)


class Target(NamedTuple):
    """The result and its mask or positions, or a scratch plane for each member of a state."""

    arrays: tuple[Lanes, ...]
    end: Lanes | None
    operands: Operands
    divisors: Lanes | None = None  # per element of a row
    weights: Lanes | None = None

    def unchecked(self) -> "Target":
        return self._replace(end=None)


def bare_arrays(
    call: Call, src_end: Lanes | None = None, dst_end: Lanes | None = None
) -> tuple[Source, Target]:
    """Those of a kernel that has no schedule, and whose operation takes no operands."""
    unused = Operands(*[word(0)] * len(Operands._fields))
    return Source((call.src,), src_end, unused), Target((call.dst, call.dst2), dst_end, unused)


class Reducer(NamedTuple):
    """One stage's arithmetic. The kernels decide only which vectors meet.

    With missing data, a state has one more member than its operation's, unless that
    counts: the elements present.
    """

    operation: Operation
    source: str
    accumulator: str
    sink: str
    lanes: int
    first: bool = True  # reads the caller's array, not scratch
    last: bool = True  # writes the caller's array
    partial_sum_dtype: str = (
        ""  # a narrower dtype that is accurate enough for PARTIAL_TAPS taps at a time
    )
    companion: str = "uint8"  # what the second output holds: a mask, or positions
    missing: Missing = Missing()
    avoids_nodata: bool = False  # a result that equals it moves to the next value
    swapped: bool = False  # the source has the other byte order
    fetches: bool = False  # it is a view that is copied a vector at a time
    weighted: bool = False  # taps are multiplied by a weight from a table
    weighs_columns: bool = False  # and by a weight for their place in the row
    lanewise: bool = False  # divisors vary along the row
    ordered: bool = False  # taps must meet in row-major order
    watched_zeros: int = 0  # if they do not: the bits of `zero_flags` that it must report

    @property
    def counts(self) -> bool:
        return any(self.missing)

    @property
    def _adds_count(self) -> bool:
        return self.counts and not (self.operation.counts or self.operation.locates)

    @property
    def members(self) -> int:
        return len(self.operation.identity) + self._adds_count

    def partial(self) -> "Reducer":
        """The same, with states in the dtype of partial sums if there is one."""
        return self._replace(
            accumulator=self.partial_sum_dtype or self.accumulator, partial_sum_dtype=""
        )

    def with_lanes(self, lanes: int) -> "Reducer":
        return self._replace(lanes=lanes)

    def identity(self) -> State:
        starts = self.operation.identity + (0,) * self._adds_count
        return tuple(constant(number, self.accumulator, self.lanes) for number in starts)

    def combine(self, earlier: State, later: State) -> State:
        dtype = self.accumulator if self.partial_sum_dtype else earlier[0].dtype
        old, new = (tuple(member.to(dtype) for member in state) for state in (earlier, later))
        if not self._adds_count:
            return self.operation.combine(old, new)
        present = old[-1] | new[-1] if self.operation.selects else old[-1] + new[-1]
        return (*self.operation.combine(old[:-1], new[:-1]), present)

    def merge(self, states: Iterable[State]) -> State:
        """Combine several states, given in order."""
        if not self.operation.selects:
            return functools.reduce(self.combine, states)
        # From the end, because x86's maximum can take only its earlier operand from memory.
        return functools.reduce(lambda later, s: self.combine(s, later), reversed(list(states)))

    def fold(
        self, start: Lanes | int, stop: Lanes, step: Lanes | int, part: Callable[[Lanes], State]
    ) -> State:
        """Combine ``part(index)`` over a range that is known only at run time."""
        state = Variables(self.identity())
        if not self.partial_sum_dtype:
            for index in counting(start, stop, step):
                state.set(self.combine(state.get(), part(index)))
            return state.get()
        narrow, span = self.partial(), step * PARTIAL_TAPS
        for index in counting(start, stop, span):
            piece = narrow.fold(index, minimum(index + span, stop), step, part)
            state.set(self.combine(state.get(), piece))
        return state.get()

    def only(self, keep: Lanes, state: State) -> State:
        """Blank the lanes that lie outside their window."""
        return tuple(select(keep, a, b) for a, b in zip(state, self.identity(), strict=True))

    def weight(self, weights: Lanes, index: Lanes) -> Lanes | None:
        return load(weights, index, self.partial().accumulator) if self.weighted else None

    def weigh(self, state: State, weight: Lanes | None) -> State:
        return state if weight is None else tuple(member * weight for member in state)

    def weigh_columns(self, weights: Lanes | None, state: State, at: Lanes) -> State:
        """Apply the weights of the elements from `at` on in their row."""
        if weights is None or not self.weighs_columns:
            return state
        return (state[0] * load(weights, at, self.partial().accumulator, state[0].count),)

    def read(self, src: Source, at: Lanes) -> State:
        """A vector of taps. It may run past a row, but never past the caller's array."""
        dtype = self.partial_sum_dtype or self.accumulator
        if not self.first:
            return tuple(load(plane, at, self.source, self.lanes).to(dtype) for plane in src.arrays)
        raw = self._load(src, 0, at, stored(self.source))
        taps = decode(raw.byteswap() if self.swapped else raw, self.source)
        state = self.operation.take(taps, dtype, src.operands)
        if self.operation.locates:
            state = (*state, self._places(src, at))
        if self._adds_count:
            state = (*state, constant(1, dtype))
        return self.only(self._present(src, at, taps), state) if self.counts else state

    def _places(self, src: Source, at: Lanes) -> Lanes:
        assert src.start is not None
        offset = at + ((src.arrays[0] - src.start) >> (size_of(self.source).bit_length() - 1))
        lanes = vector_of(range(self.lanes), f"u{size_of(self.accumulator)}")
        return ((lanes + offset) ^ FIRST_PLACE).view(self.accumulator)

    def _load(self, src: Source, array: int, at: Lanes, dtype: str) -> Lanes:
        if src.views is None:
            return load(src.arrays[array], at, dtype, self.lanes, src.end)
        return fetched(
            src.views, array, src.arrays[array] // size_of(dtype) + at, dtype, self.lanes
        )

    def read_ahead(self, src: Source, at: Lanes, streams: int = 1) -> None:
        """Prefetch the input that lies a little beyond a `read` at the same place."""
        if self.first and not self.fetches:
            # Many streams share what may be in flight.
            distance = word(PREFETCH_BYTES if streams <= 2 else PREFETCH_BYTES // 2)
            if src.ahead is not None:
                distance = select(src.ahead != 0, src.ahead, distance)
            _prefetch(src.arrays[0], at, self.source, self.lanes, distance)

    def _present(self, src: Source, at: Lanes, taps: Lanes) -> Lanes:
        present = constant(True, bool, self.lanes)
        if self.missing.nan:
            present &= ~taps.isnan()
        if self.missing.nodata:
            present &= taps != _from_bits(src.operands.nodata, decoded(self.source))
        if self.missing.extreme:
            present &= taps != self.missing.extreme
        if self.missing.masked:
            present &= self._load(src, 1, at, "uint8") == 0
        return present

    def write(self, dst: Target, row: Lanes | int, at: Lanes, state: State, divisor: Lanes) -> None:
        """Store results at `row + at`.

        A vector may run past its row. Rows are written in order, so the next one
        overwrites the excess, and the tile's last row is cut at `dst.end`.
        """
        to = at + row
        if not self.last:
            weighed = self.weigh_columns(dst.weights, state, at)
            for plane, member in zip(dst.arrays, weighed, strict=True):
                store(plane, to, member.to(self.sink))
            return
        self.write_ahead(dst, to, state[0].count)
        if isinstance(self.operation, Winner):
            positions = self.operation.positions(state, dst.operands)
            store(dst.arrays[1], to, encode(positions, self.companion), dst.end)
            if self.operation.gives_values:
                self.deliver(dst, to, state[0], state[1].bits() != 0)
            return
        own = state[: len(self.operation.identity)]
        results = self.operation.finish(own, self._divisor(dst, at, state, divisor), dst.operands)
        self.conclude(dst, to, results, state[-1])

    def write_ahead(self, dst: Target, to: Lanes, lanes: int) -> None:
        """Prefetch the result that lies a little beyond a vector of it."""
        if lanes * size_of(self.sink) >= CACHE_LINE:
            _prefetch(dst.arrays[0], to, self.sink, lanes, PREFETCH_BYTES // 2)

    def conclude(
        self, dst: Target, to: Lanes, values: Lanes, count: Lanes, went_up: Lanes | None = None
    ) -> None:
        """Store the results of windows of `count` elements. `went_up` tells of earlier rounding."""
        if isinstance(self.operation, Count):  # it is never missing
            return store(dst.arrays[0], to, encode(values, self.sink), dst.end)
        is_enough = count != 0
        if self.missing.few:
            most = None if is_float(count.dtype.name) else min(limits(count.dtype.name)[1], 2**62)
            too_few = dst.operands.too_few
            is_enough = count > (too_few if most is None else minimum(too_few, most))
        self.deliver(dst, to, values, is_enough, went_up, count if self.missing.few else None)
        if self.missing.masked:
            store(dst.arrays[1], to, (~is_enough).to("uint8"), dst.end)

    def deliver(
        self, dst: Target, to: Lanes, values: Lanes, is_enough: Lanes, went_up: Lanes | None = None,
        count: Lanes | None = None,
    ) -> None:  # fmt: skip
        results, operands = encode(values, self.sink), dst.operands
        fill, below, above = (
            _from_bits(bits, stored(self.sink))
            for bits in (operands.fill, operands.below_fill, operands.above_fill)
        )
        if self.avoids_nodata:
            nodata = decode(fill, self.sink)
            if went_up is None:
                went_up = (values if values.dtype.kind == "f" else values.to("float64")) < nodata
            moved = select(went_up, below, above)
            is_taken = (written := decode(results, self.sink)) == nodata
            if self.missing.extreme:
                is_taken |= written == self.missing.extreme
            if count is not None:  # a sum of nothing is 0, even if that is nodata
                is_taken &= count != 0
            results = select(is_taken, moved, results)
        if self.counts:
            results = select(is_enough, results, fill)
        store(dst.arrays[0], to, results, dst.end)

    def _divisor(self, dst: Target, at: Lanes, state: State, shared: Lanes) -> Lanes:
        """What a mean divides by. LLVM drops all this for an operation that does not ask."""
        dtype, operands = self.operation.quotient, dst.operands
        divisor = shared.to(dtype)
        if self.lanewise and dst.divisors is not None:
            divisor *= load(dst.divisors, at, dtype, state[0].count)
        if self.counts:
            divisor = divisor * operands.per_real + operands.per_window
            divisor += state[-1].to(dtype) * operands.per_present
        return divisor

    def moved(self, src: Source, offset: Lanes) -> Source:
        """The source from `offset` on, for reads known to stay inside it."""
        size = size_of(self.source)
        sizes = (size, 1) if self.first else (size,) * self.members
        # Opaque, or LLVM adds the offset again at every load to save itself a register.
        arrays = (opaque(a + offset * s) for a, s in zip(src.arrays, sizes, strict=False))
        return src._replace(arrays=tuple(arrays), end=None)

    def aimed(self, dst: Target, offset: Lanes) -> Target:
        """The target from `offset` on."""
        size, (values, *others) = size_of(self.sink), dst.arrays
        later = (a + offset * (size_of(self.companion) if self.last else size) for a in others)
        end = None if dst.end is None else opaque(dst.end - offset)
        return dst._replace(arrays=(opaque(values + offset * size), *later), end=end)


def taken(state: State, places: Iterable[int], lanes: int) -> State:
    """The lanes at some places, the last of them repeated to fill a vector."""
    order = list(places)
    return tuple(member.take(order + order[-1:] * (lanes - len(order))) for member in state)


def _from_bits(bits: Lanes, dtype: str) -> Lanes:
    return bits.to(f"u{size_of(dtype)}").view(dtype)


def _prefetch(array: Lanes, at: Lanes, dtype: str, lanes: int, distance: Lanes | int) -> None:
    size = size_of(dtype)
    for line in range(0, lanes * size, CACHE_LINE):
        prefetch(array + (at * size + distance) + line)
