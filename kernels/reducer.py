"""What a reduction does to a vector. The kernels decide only which vectors meet."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple

from .elements import decode, decoded, encode, size_of, stored
from .target import CACHE_LINE, PREFETCH_BYTES
from .vector import (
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
)

Op = Literal["max", "min", "sum"]
Lift = Literal["", "gain", "abs", "square", "power"]
Finish = Literal["", "scale", "halve", "divide", "sqrt", "root"]

# A running result. Its second member, if any, counts the elements that were present.
Total = tuple[Lanes, ...]

BRIEF_TAPS = 16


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
    brief: str = ""  # a narrower dtype that is accurate enough for BRIEF_TAPS taps at a time
    companion: str = "uint8"  # what the second output holds: a mask, or positions
    lift: Lift = ""
    finish: Finish = ""
    quotient: str = ""  # the dtype that `finish` works in
    missing: Missing = Missing()
    weighted: bool = False  # taps are multiplied by a weight from a table
    weighs_columns: bool = False  # and by a weight for their place in the row
    lanewise: bool = False  # divisors vary along the row
    nan_wins: bool = False  # else a NaN may be lost, and the walker must watch for one
    watches_zeros: bool = False

    @property
    def counts(self) -> bool:
        return any(self.missing)

    def briefly(self) -> "Reducer":
        """The same, with totals in the brief dtype if there is one."""
        return self._replace(accumulator=self.brief or self.accumulator, brief="")

    def identity(self) -> Total:
        starts = (self.start, 0) if self.counts else (self.start,)
        return tuple(constant(number, self.accumulator, self.lanes) for number in starts)

    def combine(self, earlier: Total, later: Total) -> Total:
        """Associative but not commutative: of equal extremes the earlier one stays."""
        old, new = earlier[0], later[0]
        if self.op == "sum":
            wide = self.accumulator if self.brief else old.dtype
            return tuple(a.to(wide) + b for a, b in zip(earlier, later, strict=True))
        best = select(self.beats(new, old), new, old)
        if self.nan_wins:
            best = select(new.isnan(), new, best)
        return (best, earlier[1] | later[1]) if self.counts else (best,)

    def merge(self, totals: Iterable[Total]) -> Total:
        """Combine several totals, given in order."""
        if self.op == "sum":
            return functools.reduce(self.combine, totals)
        # From the end, because x86's maximum can take only its earlier operand from memory.
        return functools.reduce(lambda later, t: self.combine(t, later), reversed(list(totals)))

    def fold(
        self, start: Lanes | int, stop: Lanes, step: Lanes | int, part: Callable[[Lanes], Total]
    ) -> Total:
        """Combine ``part(index)`` over a range that is known only at run time."""
        total = Variables(self.identity())
        if not self.brief:
            for index in counting(start, stop, step):
                total.set(self.combine(total.get(), part(index)))
            return total.get()
        narrow, span = self.briefly(), step * BRIEF_TAPS
        for index in counting(start, stop, span):
            piece = narrow.fold(index, minimum(index + span, stop), step, part)
            total.set(self.combine(total.get(), piece))
        return total.get()

    def beats(self, new: Lanes, old: Lanes) -> Lanes:
        return new > old if self.op == "max" else new < old

    def only(self, keep: Lanes, total: Total) -> Total:
        """Blank the lanes that lie outside their window."""
        return tuple(select(keep, a, b) for a, b in zip(total, self.identity(), strict=True))

    def weight(self, weights: Lanes, index: Lanes) -> Lanes | None:
        return load(weights, index, self.briefly().accumulator) if self.weighted else None

    def weigh(self, total: Total, weight: Lanes | None) -> Total:
        return total if weight is None else (total[0] * weight,)

    def weigh_columns(self, job: Any, total: Total, at: Lanes) -> Total:
        """Apply the weights of the elements from `at` on in their row."""
        if not self.weighs_columns:
            return total
        dtype = self.briefly().accumulator
        return (total[0] * load(job.column_weights, at, dtype, total[0].count),)

    def read(self, job: Any, at: Lanes) -> Total:
        """A vector of taps. It may run past a row, but never past the caller's array."""
        dtype = self.brief or self.accumulator
        if not self.first:
            planes = (job.src, job.src2) if self.counts else (job.src,)
            return tuple(load(p, at, self.source, self.lanes).to(dtype) for p in planes)
        taps = decode(load(job.src, at, stored(self.source), self.lanes, job.src_end), self.source)
        lifted = self._lifted(job, taps.to(dtype))
        if self.counts:
            one = constant(1, dtype)
            return self.only(self._present(job, at, taps), (lifted, one))
        return (lifted,)

    def read_ahead(self, job: Any, at: Lanes, streams: int = 1) -> None:
        """Prefetch the input that lies a little beyond a `read` at the same place."""
        if self.first:
            # Many streams share what may be in flight.
            distance = PREFETCH_BYTES if streams <= 2 else PREFETCH_BYTES // 2
            _prefetch(job.src, at, self.source, self.lanes, distance)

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

    def write(self, job: Any, row: Lanes | int, at: Lanes, total: Total, divisor: Lanes) -> None:
        """Store results at `row + at`.

        A vector may run past its row. Rows are written in order, so the next one
        overwrites the excess, and the tile's last row is cut at `dst_end`.
        """
        to = at + row
        if self.last:
            if total[0].count * size_of(self.sink) >= CACHE_LINE:
                _prefetch(job.dst, to, self.sink, total[0].count, PREFETCH_BYTES // 2)
            self.deliver(job, to, self._finished(job, at, total, divisor), total[-1])
            if self.missing.masked:
                store(job.dst2, to, (total[1] == 0).to("uint8"), job.dst_end)
            return
        store(job.dst, to, self.weigh_columns(job, total, at)[0].to(self.sink))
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
        if self.finish == "halve":  # `job.scale` times, rounding half to even
            sums, times = total[0], job.scale
            almost_half = ((constant(1, "int64") << times) >> 1) - 1
            return (sums + almost_half + ((sums >> times) & 1)) >> times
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
            divisor *= load(job.column_divisors, at, self.quotient, values.count)
        if self.counts:
            present = total[1].to(self.quotient) * job.per_present.view("float64")
            divisor = divisor * job.per_real.view("float64") + job.per_window.view("float64")
            divisor += present
        return values / divisor

    def moved(self, job: Any, offset: Lanes) -> Any:
        """The job with its source starting at `offset`, for reads known to stay inside it."""
        # Opaque, or LLVM adds the offset again at every load to save itself a register.
        size = size_of(self.source)
        second = opaque(job.src2 + offset * (1 if self.first else size)) if self.counts else None
        return job._replace(src=opaque(job.src + offset * size), src2=second, src_end=None)

    def aimed(self, job: Any, offset: Lanes) -> Any:
        """The job with its target starting at `offset`."""
        size = size_of(self.sink)
        second = job.dst2 + offset * (size_of(self.companion) if self.last else size)
        end = None if job.dst_end is None else opaque(job.dst_end - offset)
        return job._replace(dst=opaque(job.dst + offset * size), dst2=second, dst_end=end)


def taken(total: Total, places: Iterable[int], lanes: int) -> Total:
    """The lanes at some places, the last of them repeated to fill a vector."""
    order = list(places)
    return tuple(member.take(order + order[-1:] * (lanes - len(order))) for member in total)


def _parameter(bits: Lanes, dtype: str) -> Lanes:
    return bits.to(f"u{size_of(dtype)}").view(dtype)


def _prefetch(array: Lanes, at: Lanes, dtype: str, lanes: int, distance: int) -> None:
    size = size_of(dtype)
    for line in range(0, lanes * size, CACHE_LINE):
        prefetch(array + at * size + (distance + line))
