"""What a reduction does to a vector. The kernels decide only which vectors meet."""

import functools
from typing import Any, Literal, NamedTuple

from .elements import decode, decoded, encode, size_of, stored
from .records import SAW_NAN, SAW_NEGATIVE_ZERO, SAW_OVERFLOW
from .target import VECTOR_BYTES
from .vector import Lanes, constant, load, prefetch, select, set_shared_bits, store, when

Op = Literal["max", "min", "sum"]
Lift = Literal["", "gain", "abs", "square", "power"]
Finish = Literal["", "scale", "divide", "sqrt", "root"]

# A running result. Its second member, if any, counts the elements that were present, or
# is a sum kept only because it turns NaN when a tap is NaN.
Total = tuple[Lanes, ...]

CACHE_LINE = 64
import os; PREFETCH_BYTES = int(os.environ.get("PF", 2048)); PREFETCH_OUT = int(os.environ.get("PFO", 1024))


class Missing(NamedTuple):
    """Which elements are left out."""

    nan: bool = False
    nodata: bool = False
    masked: bool = False


class Reducer(NamedTuple):
    """One stage's arithmetic. Its methods are traced into the kernel."""

    op: Op
    start: float  # the result of an empty window
    source: str
    accumulator: str
    sink: str
    lanes: int
    first: bool = True  # reads the caller's array, not scratch
    last: bool = True  # writes the caller's array
    lift: Lift = ""
    finish: Finish = ""
    quotient: str = ""  # the dtype that `finish` works in
    missing: Missing = Missing()
    weighted: bool = False  # taps are multiplied by a weight from a table
    lanewise: bool = False  # results meet a table with an entry per element
    nan_wins: bool = False  # else a NaN may be lost, and must raise the alarm
    alarms: int = 0

    @property
    def counts(self) -> bool:
        return any(self.missing)

    @property
    def watches(self) -> bool:
        return bool(self.alarms & SAW_NAN) and not self.nan_wins

    def identity(self) -> Total:
        starts = (self.start, 0) if self.counts or self.watches else (self.start,)
        return tuple(constant(number, self.accumulator, self.lanes) for number in starts)

    def combine(self, earlier: Total, later: Total) -> Total:
        """Associative but not commutative: of equal extremes the earlier one stays."""
        old, new = earlier[0], later[0]
        if self.op == "sum":
            return tuple(a + b for a, b in zip(earlier, later, strict=True))
        best = select(self.beats(new, old), new, old)
        if self.nan_wins:
            best = select(new.isnan(), new, best)
        if self.counts:
            return best, earlier[1] | later[1]
        return (best, earlier[1] + later[1]) if self.watches else (best,)

    def beats(self, new: Lanes, old: Lanes) -> Lanes:
        return new > old if self.op == "max" else new < old

    def only(self, keep: Lanes, total: Total) -> Total:
        """Blank the lanes that lie outside their window."""
        return tuple(select(keep, a, b) for a, b in zip(total, self.identity(), strict=True))

    def weigh(self, total: Total, weights: Lanes, index: Lanes) -> Total:
        return (total[0] * load(weights, index, self.accumulator),) if self.weighted else total

    def read(self, job: Any, at: Lanes) -> Total:
        """A vector of taps. It may run past a row, but never past the caller's array."""
        if not self.first:
            planes = (job.src, job.src2) if self.counts else (job.src,)
            return tuple(load(p, at, self.source, self.lanes).to(self.accumulator) for p in planes)
        taps = decode(load(job.src, at, stored(self.source), self.lanes, job.src_end), self.source)
        lifted = self._lifted(job, taps.to(self.accumulator))
        if self.counts:
            one = constant(1, self.accumulator)
            return self.only(self._present(job, at, taps), (lifted, one))
        return (lifted, lifted) if self.watches else (lifted,)

    def read_ahead(self, job: Any, at: Lanes) -> None:
        """Prefetch the input that lies a little beyond a `read` at the same place."""
        if self.first and PREFETCH_BYTES:
            _prefetch(job.src, at, self.source, self.lanes, PREFETCH_BYTES)

    def _present(self, job: Any, at: Lanes, taps: Lanes) -> Lanes:
        present = constant(True, bool, self.lanes)
        if self.missing.nan:
            present &= ~taps.isnan()
        if self.missing.nodata:
            present &= taps != _parameter(job.nodata, decoded(self.source))
        if self.missing.masked:
            present &= load(job.src2, at, "uint8", self.lanes, job.src_end) == 0
        return present

    def _lifted(self, job: Any, taps: Lanes) -> Lanes:
        match self.lift:
            case "gain":
                return taps * job.gain.view("float64")
            case "abs":
                return abs(taps)
            case "square":
                return taps * taps
            case "power":
                return abs(taps) ** job.gain.view("float64")
        return taps

    def write(self, job: Any, row: Lanes, at: Lanes, total: Total, divisor: Lanes) -> None:
        """Store results at `row + at`.

        A vector may run past its row. Rows are written in order, so the next one
        overwrites the excess, and the tile's last row is cut at `dst_end`.
        """
        self.inspect(job, total)
        to = row + at
        if self.last:
            if PREFETCH_OUT: _prefetch(job.dst, to, self.sink, total[0].count or 1, PREFETCH_OUT)
            self.deliver(job, to, self._finished(job, at, total, divisor), total[-1])
            if self.missing.masked:
                store(job.dst2, to, (total[1] == 0).to("uint8"), job.dst_end)
            return
        values = total[0]
        if self.lanewise:
            values *= load(job.factors, at, self.sink, values.count)
        store(job.dst, to, values.to(self.sink))
        if self.counts:
            store(job.dst2, to, total[1].to(self.sink))

    def deliver(self, job: Any, to: Lanes, values: Lanes, present: Lanes) -> None:
        results = encode(values, self.sink)
        if self.counts:
            results = select(present != 0, results, _parameter(job.fill, stored(self.sink)))
        store(job.dst, to, results, job.dst_end)

    def _finished(self, job: Any, at: Lanes, total: Total, divisor: Lanes) -> Lanes:
        if not self.finish:
            return total[0]
        values = total[0].to(self.quotient)
        match self.finish:
            case "scale":
                return values * job.scale.view("float64")
            case "sqrt":
                return values.sqrt()
            case "root":
                return values ** job.scale.view("float64")
        # A true division: by a reciprocal, the mean of 49 ones is not 1.
        divisor = divisor.to(self.quotient)
        if self.lanewise:
            divisor *= load(job.factors, at, self.quotient, values.count)
        if self.counts:
            present = total[1].to(self.quotient) * job.per_present.view("float64")
            divisor = divisor * job.per_real.view("float64") + job.per_window.view("float64")
            divisor += present
        return values / divisor

    def inspect(self, job: Any, total: Total) -> None:
        """Raise the alarm if the fast arithmetic may have got these results wrong."""
        values = total[0]
        if self.alarms & SAW_NAN:
            _alarm(job, SAW_NAN, _any_nan(total[-1] if self.watches else values))
        if self.alarms & SAW_NEGATIVE_ZERO:
            # The sign bit alone is the lowest integer, so a minimum finds it.
            lowest = _narrowed(values.view(f"i{values.dtype.itemsize}"), _minimum)
            _alarm(job, SAW_NEGATIVE_ZERO, (lowest == -(1 << (8 * lowest.dtype.itemsize - 1))).any())
        if self.alarms & SAW_OVERFLOW:
            lumped = _narrowed(values, Lanes.__add__)
            _alarm(job, SAW_OVERFLOW, (lumped - lumped).isnan().any())


def _parameter(bits: Lanes, dtype: str) -> Lanes:
    return bits.to(f"u{size_of(dtype)}").view(dtype)


def _prefetch(array: Lanes, at: Lanes, dtype: str, lanes: int, distance: int) -> None:
    size = size_of(dtype)
    for line in range(0, lanes * size, CACHE_LINE):
        prefetch(array + at * size + (distance + line))


def _alarm(job: Any, bit: int, condition: Lanes) -> None:
    with when(condition):
        set_shared_bits(job.alarm, bit)


def _minimum(a: Lanes, b: Lanes) -> Lanes:
    return select(a < b, a, b)


def _narrowed(values: Lanes, merge: Any) -> Lanes:
    """Merge a vector of several registers into one, so that one test serves them all."""
    lanes = VECTOR_BYTES // values.dtype.itemsize
    if (values.count or 0) <= lanes or values.count % lanes:
        return values
    registers = (values.take(range(i, i + lanes)) for i in range(0, values.count, lanes))
    return functools.reduce(merge, registers)


def _any_nan(values: Lanes) -> Lanes:
    return _narrowed(values, Lanes.__add__).isnan().any()
