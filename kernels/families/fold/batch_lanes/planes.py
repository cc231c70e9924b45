"""Take planes in, fold along their rows and then down their columns, and give them out.

The work area holds a band of rows; all rows once they are folded, as bands of columns; the
results, in their order; and a stack.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ....cuts import cuts
from ....loops.job import Job, give_stage, open_job, own_of_stage
from ....reduce.elements import size_of, widened_size_of
from ....reduce.reducer import Reducer, Source, Target
from ....runtime.jit import Code, kernel
from ....runtime.records import Stage, Strip, Window
from ....schedule.arena import take
from ....schedule.records import Extent, Site
from ....schedule.windows import inputs_under, step_of
from ....target import CACHE_LINE, VECTOR_BYTES
from ....vector import (
    Body,
    Lanes,
    Variable,
    ceil_div,
    constant,
    counting,
    counting_down,
    load,
    maximum,
    minimum,
    opaque,
    prefetch,
    round_up,
    select,
    store,
    when,
    word,
)
from ....vector.records import Address, bytes_in, read, update, write
from ...family import Cutting, Family
from ...spec import Spec, StageSpec, visits
from .folds import LINES, Spans, blank, fold_apart, fold_sharing, list_spans, vector_bytes
from .transpose import PART_BYTES, transposed


class Planes(NamedTuple):
    along: Spans
    down: Spans
    first_row: Lanes  # of those that any window holds
    rows: Lanes
    divisors: Address  # of each result in a plane
    # In bytes of the work area:
    columns: Lanes
    band: Lanes  # from one band of those to the next
    results: Lanes
    stack: Lanes


class Own(NamedTuple):
    planes: Address


def _take_rows(r: Reducer, job: Job, starts: list[Lanes], first: Lanes, stop: Lanes) -> None:
    """Transpose some rows of the planes at `starts` into the band of rows."""
    tile, size = job.tile, vector_bytes(r)
    part = r.with_lanes(PART_BYTES // size_of(r.accumulator))

    def take_row(row: Lanes, sources: list[tuple[Source, Lanes | int]]) -> None:
        to, begin = Variable(tile.work + (row - first + LINES) * size), row * tile.strides.b
        weight = r.weight(job.b.weights, row)
        for at in map(opaque, counting(begin, begin + tile.length, part.lanes)):
            taps = [part.read(source, at + start)[0] for source, start in sources]
            if weight is not None:
                weights = load(job.strip.weights, at - begin, r.accumulator, part.lanes) * weight
                taps = [tap * weights for tap in taps]
            for index, column in enumerate(transposed(taps)):
                store(to.get(), index * LINES * r.lanes, column)
            to.add(part.lanes * LINES * size)

    unchecked = [r.moved(job.src, start) for start in starts]
    room = tile.src_end - maximum(starts[0], starts[-1]) - round_up(tile.length, part.lanes)
    for row in counting(first, stop):
        fits = row * tile.strides.b <= room
        with when(fits, likely=True):
            take_row(row, [(source, 0) for source in unchecked])
        with when(~fits):
            take_row(row, [(job.src, start) for start in starts])


def _give_results(r: Reducer, job: Job, planes: Planes, to: Lanes) -> None:
    dst, divisor = job.dst._replace(divisors=planes.divisors), job.a.window(0).divisor
    length, side = job.b.entries * job.strip.dst_length, PART_BYTES // size_of(r.accumulator)

    def give(at: Lanes, targets: list[tuple[Target, Lanes | int]]) -> None:
        results = opaque(job.tile.work + planes.results + at * vector_bytes(r))
        for first in range(0, r.lanes, side):
            places = range(first, r.lanes**2, r.lanes)
            vectors = transposed([load(results, place, r.accumulator, side) for place in places])
            for (target, start), vector in zip(targets[first:], vectors, strict=False):
                r.write(target, start, at, (vector,), divisor)

    # A plane's last vector runs into the next plane, and so goes first. Spare lanes are dropped.
    starts = [to + length * lane for lane in range(r.lanes)]
    whole = select(starts[-1] + length <= job.tile.dst_end, length // r.lanes, 0)
    for index in counting_down(ceil_div(length, r.lanes), whole):
        give(opaque(index * r.lanes), [(dst, start) for start in starts])
    unchecked = [r.aimed(dst.unchecked(), start) for start in starts]
    for at in counting(0, whole * r.lanes, r.lanes):
        give(opaque(at), [(target, 0) for target in unchecked])


def _fetching(r: Reducer, start: Lanes) -> Callable[[], None]:
    """Each call prefetches one more tap's worth. The folds leave the memory idle otherwise."""
    address = Variable(start)

    def fetch() -> None:
        for line in range(0, LINES * vector_bytes(r), CACHE_LINE):
            prefetch(address.get() + line)
        address.add(LINES * vector_bytes(r))

    return fetch


def _list_divisors(r: Reducer, site: Site, strip: Strip) -> Lanes:
    dtype, row = r.operation.quotient, strip.dst_length
    divisors = take(site.arena, (site.b_count * row + r.lanes) * size_of(dtype))
    for index in counting(0, site.b_count):
        factor = read(Window, site.b_table, index).divisor
        for at in map(opaque, counting(0, row, r.lanes)):
            store(divisors, index * row + at, load(strip.divisors, at, dtype, r.lanes) * factor)
    store(divisors, site.b_count * row, constant(1, dtype, r.lanes))
    return divisors


def _shape(r: Reducer, site_address: Lanes) -> None:
    site, size = read(Site, site_address), vector_bytes(r)
    strip, channels = read(Strip, site.strips), read(Stage, site.stage).channels
    b_address, row, tap = strip.extent - bytes_in(Extent), strip.dst_length, LINES * size
    b, w = read(Extent, b_address), read(Extent, strip.extent)
    first_row, rows = inputs_under(b_address, b.first, b.covered)

    def in_columns(at: Lanes) -> Lanes:
        return at // LINES * band + at % LINES * size

    def in_results(index: Lanes) -> Lanes:
        return index * row * size

    columns = (round_up(strip.src_length, PART_BYTES // size_of(r.accumulator)) + 2) * tap
    band = (round_up(rows, LINES) + 1) * tap
    results = columns + ceil_div(row, LINES) * band
    stack = results + (b.covered * row + max(r.lanes, LINES)) * size
    spans = partial(list_spans, site.arena, r)
    planes = Planes(
        spans(strip.windows, w.covered, 0, step_of(w), channels, in_columns),
        spans(site.b_table, b.covered, first_row, step_of(b), word(1), in_results),
        first_row,
        rows,
        _list_divisors(r, site, strip) if r.lanewise else word(0),
        *(columns, band, results, stack),
    )
    own = Own(take(site.arena, bytes_in(Planes)))
    write(own.planes, planes)
    give_stage(site.stage, own)
    update(Site, site_address, work_bytes=stack + maximum(w.covered, b.covered) * tap)


@kernel
def batch_lanes(r: Reducer, shares: bool) -> tuple[Body, Body]:
    """A state has one member."""
    tap = LINES * vector_bytes(r)

    def run(stage: Lanes, tile_address: Lanes) -> None:
        job = open_job(r, stage, tile_address)
        planes, tile = read(Planes, own_of_stage(Own, stage).planes), job.tile
        columns, results = tile.work + planes.columns, tile.work + planes.results
        fold = partial(fold_sharing, tile.work + planes.stack) if shares else fold_apart
        # Spare lines too: a stale NaN would set off a needless retry.
        blank(r, tile.work, columns, tap)
        blank(r, columns - tap, results, planes.band)
        blank(r, results - planes.band, results, tap)
        for plane in counting(0, tile.slices, r.lanes):
            spare, pitch = tile.slices - plane - 1, tile.strides.plane
            starts = [tile.src_at + (plane + minimum(spare, n)) * pitch for n in range(r.lanes)]
            ahead = _fetching(r, tile.src + (starts[-1] + pitch) * size_of(r.source))
            for done in counting(0, planes.rows, LINES):
                first = planes.first_row + done
                _take_rows(r, job, starts, first, first + minimum(planes.rows - done, LINES))
                fold(r, planes.along, tile.work + tap, columns + done * tap, LINES, ahead)
            to = tile.dst_at + plane * job.b.entries * job.strip.dst_length
            ahead = _fetching(r, tile.dst + to * size_of(r.sink))
            # The last band runs past each row, and so goes first.
            for band in counting_down(ceil_div(job.strip.dst_length, LINES)):
                fold(r, planes.down, columns + band * planes.band, results + band * tap, 1, ahead)
            _give_results(r, job, planes, to)

    def shape(site: Lanes) -> None:
        _shape(r, site)

    return run, shape


# From so many windows over each element on, they share their prefixes and suffixes.
SHARED_VISITS = 36
# With fewer than these, `deinterleave` is as quick, and so is `stencil` if the windows are centred.
LEAST_TAPS, LEAST_VISITS, LEAST_CENTRED_VISITS = 25, 6, 50
# The work area of larger planes outgrows the second cache, which only heavy overlap repays.
LARGEST_PLANE = 1 << 12
# Where rows of a gradient repeat, `permute` copies them, which is quicker in planes beyond this.
LARGEST_REPEATING_PLANE = 1 << 10
# Longer windows that hardly overlap fill the lanes themselves.
MOST_TAPS = 8


def _shares(spec: Spec) -> bool:
    return visits(spec.axes) >= SHARED_VISITS and all(
        b.dilation == 1 and not b.erratic for b in spec.axes
    )


class BatchLanes(Family):
    name, lanes_along = "batch_lanes", "row"
    takes_planes, permutes = True, True

    def can(self, spec: Spec) -> bool:
        is_plain = not (any(spec.missing) or spec.has_large_states or spec.fetches)
        return len(spec.axes) == 2 and spec.outline.plane > 0 and is_plain

    def suits(self, spec: Spec) -> bool:
        copies_rows = spec.axes[0].repeats and spec.taps == spec.channels == 1
        largest = LARGEST_REPEATING_PLANE if copies_rows else LARGEST_PLANE
        is_heavy = _shares(spec) or (spec.backward and spec.taps >= SHARED_VISITS)
        if not spec.is_narrow or (spec.outline.plane > largest and not is_heavy):
            return False
        if not spec.last.stride:
            return (spec.last.longest <= MOST_TAPS or is_heavy) and not spec.last.whole
        if 4 * spec.lanes > VECTOR_BYTES:  # such elements have more lanes along a row than here
            return False
        if all(bounds.centred for bounds in spec.axes):
            return visits(spec.axes) >= LEAST_CENTRED_VISITS
        return spec.backward or (spec.taps >= LEAST_TAPS and visits(spec.axes) >= LEAST_VISITS)

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return batch_lanes(r, _shares(stage.spec))

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        return VECTOR_BYTES // widened_size_of(dtype)

    def reorders(self, stage: StageSpec) -> bool:
        return False

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        return Cutting(cuts.batch_tile_bytes // size_of(r.source), 0, 0, r.lanes, r.lanes)
