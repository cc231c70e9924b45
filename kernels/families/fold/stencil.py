"""Pool small planes at stride 1 into planes of the same size, each as one flat run.

Rows of a few vectors would waste lanes and loop turns. Here a first pass folds
along the rows, and blanks the taps that fall in a neighbouring row. The second
folds down the columns, in scratch where identities lie around the plane. It runs
one plane behind, in the same loop, so that reading overlaps writing.
"""

from collections.abc import Callable
from typing import NamedTuple

from ...cuts import cuts
from ...loops.job import Job, give_stage, open_job, own_of_stage
from ...reduce.elements import size_of, stored
from ...reduce.operations import State
from ...reduce.reducer import Reducer
from ...runtime.jit import Code, kernel
from ...runtime.records import Stage, Strip, Window
from ...schedule.arena import take
from ...schedule.outline import MANY_PLANES, Bounds
from ...schedule.records import Site
from ...vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    constant,
    counting,
    load,
    opaque,
    round_up,
    store,
    when,
    word,
)
from ...vector.records import Address, read, update
from ..family import Cutting, Family
from ..spec import Spec, StageSpec

Pass = Callable[[Lanes], None]


class Reach(NamedTuple):
    """The taps of a window on each side of its own place."""

    before: int
    after: int

    def taps(self) -> range:
        return range(-self.before, self.after + 1)


class Planes(NamedTuple):
    """The work area is a gap, a slot, a gap, a slot, a gap, and room to copy a plane."""

    size: Lanes
    gap: Lanes
    slot_pitch: Lanes
    # With an entry for each element of a plane:
    columns: Address
    divisors: Address
    weights: Address


def _shape(r: Reducer, down: Reach, lead: int, trail: int, site_address: Lanes) -> None:
    site = read(Site, site_address)
    strip, rows = read(Strip, site.strips), read(Stage, site.stage).b_size
    row, size = strip.src_length, rows * strip.src_length

    def table(dtype: str, entry: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
        """With ones around it, for the taps that are weighed after they were blanked."""
        margin = -(-lead // r.lanes) * r.lanes  # which keeps the vectors aligned
        start = take(site.arena, (margin + size + trail) * size_of(dtype))
        for at in counting(0, size + (margin + trail)):
            store(start, opaque(at), constant(1, dtype))
        for line in counting(0, rows):
            for column in counting(0, row):
                store(start, line * row + column + margin, entry(line, column).to(dtype))
        return start + margin * size_of(dtype)

    def divisor(line: Lanes, column: Lanes) -> Lanes:
        factor = load(strip.divisors, column, r.operation.quotient)
        return factor * read(Window, site.b_table, line).divisor

    def weight(line: Lanes, column: Lanes) -> Lanes:
        return load(strip.weights, column, r.accumulator) * load(
            site.b_weights, line, r.accumulator
        )

    # A gap starts where the plane before it ends, which is up to a vector early.
    gap = round_up(row * max(down), r.lanes) + r.lanes
    planes = Planes(
        size=size,
        gap=gap,
        slot_pitch=size // r.lanes * r.lanes + gap,
        columns=table(f"i{size_of(r.accumulator)}", lambda _, column: column),
        divisors=table(r.operation.quotient, divisor) if r.lanewise else word(0),
        weights=table(r.accumulator, weight) if r.weighs_columns else word(0),
    )
    give_stage(site.stage, planes)
    update(Strip, site.strips, reach=row + trail)
    elements = 2 * planes.slot_pitch + gap + size + (lead + trail + r.lanes)
    update(Site, site_address, work_bytes=elements * size_of(r.accumulator))


@kernel
def stencil(r: Reducer, down: Reach, along: Reach, channels: int) -> tuple[Body, Body]:
    """A plane must fill a vector."""
    scratch = r._replace(first=False, source=r.accumulator)
    column_dtype, raw = f"i{size_of(r.accumulator)}", stored(r.source)
    lead, trail = along.before * channels, along.after * channels + r.lanes

    def readable(job: Job, planes: Planes, origin: Lanes) -> Lanes:
        """The address of a plane or, near either end of the array, of a copy with margins."""
        tile = job.tile
        address = Variable(tile.src + origin * size_of(raw))
        with when((origin < lead) | (origin + planes.size + trail > tile.src_end)):
            copy = tile.work + (planes.slot_pitch * 2 + planes.gap) * size_of(r.accumulator)
            for at in counting(0, planes.size + (lead + trail), r.lanes):
                store(copy, at, load(tile.src, origin + at - lead, raw, r.lanes, tile.src_end))
            address.set(copy + lead * size_of(raw))
        return address.get()

    def along_rows(job: Job, planes: Planes, plane: Lanes, slot: Lanes) -> Pass:
        source = job.src._replace(arrays=(plane,), end=None)
        target = opaque(job.tile.work + slot * size_of(r.accumulator))

        def tap(at: Lanes, column: Lanes, shift: int) -> State:
            state = r.read(source, at + shift)
            if shift:
                inside = column >= -shift if shift < 0 else column < job.tile.length - shift
                state = r.only(inside, state)
            return r.weigh_columns(planes.weights, state, at + shift)

        def fold(at: Lanes) -> None:
            r.read_ahead(source, at)
            column = load(planes.columns, at, column_dtype, r.lanes)
            store(target, at, r.merge(tap(at, column, n * channels) for n in along.taps())[0])

        return fold

    def down_columns(job: Job, planes: Planes, slot: Lanes, to: Lanes, is_last: bool) -> Pass:
        dst = job.dst._replace(divisors=planes.divisors)
        target = r.aimed(dst if is_last else dst.unchecked(), to)
        slots = job.src._replace(arrays=(job.tile.work,))
        rows = [scratch.moved(slots, slot + job.tile.length * n) for n in down.taps()]
        divisor = job.a.window(0).divisor

        def fold(at: Lanes) -> None:
            r.write(target, 0, at, r.merge(scratch.read(row, at) for row in rows), divisor)

        return fold

    def run(stage: Lanes, tile_address: Lanes) -> None:
        job, planes = open_job(r, stage, tile_address), own_of_stage(Planes, stage)
        tile, identity = job.tile, r.identity()[0]
        for start in counting(0, planes.slot_pitch * 3, planes.slot_pitch):
            for at in counting(start, start + planes.gap, r.lanes):
                store(tile.work, opaque(at), identity)  # opaque, or LLVM calls memset

        # Each turn folds a plane into the slot at `head`, and the one at `tail` into the output.
        slots, to = Variables((planes.gap + planes.slot_pitch, planes.gap)), Variable(tile.dst_at)
        origin = Variable(tile.src_at)

        def take_turn(reads: bool, writes: bool) -> None:
            tail, head = slots.get()
            passes = []
            if reads:
                passes.append(along_rows(job, planes, readable(job, planes, origin.get()), head))
                origin.add(tile.strides.plane)
            if writes:
                passes.append(down_columns(job, planes, tail, to.get(), is_last=not reads))
                to.add(planes.size)
            for at in counting(0, planes.size, r.lanes):
                for fold in passes:
                    fold(at)
            store(tile.work, head + planes.size, identity)  # over the last vector's excess
            slots.set((head, tail))

        take_turn(reads=True, writes=False)
        for _ in counting(1, tile.slices):
            take_turn(reads=True, writes=True)
        take_turn(reads=False, writes=True)

    def shape(site: Lanes) -> None:
        _shape(r, down, lead, trail, site)

    return run, shape


# It unrolls every tap, and numbers its columns in lanes as narrow as a byte.
MOST_TAPS, LONGEST_ROW = 13, 127


def _reach(windows: Bounds) -> Reach:
    return Reach(windows.before, windows.longest - 1 - windows.before)


class Stencil(Family):
    name, lanes_along = "stencil", "row"
    lists_windows, reads_padding, takes_planes = False, True, True

    def can(self, spec: Spec) -> bool:
        if len(spec.axes) != 2 or any(spec.missing) or spec.fetches or spec.indices or spec.counts:
            return False
        are_short = all(b.centred and b.longest <= MOST_TAPS for b in spec.axes)
        return are_short and spec.outline.plane >= 8 and 0 < spec.outline.row <= LONGEST_ROW

    def suits(self, spec: Spec) -> bool:
        return True

    def code(self, stage: StageSpec, r: Reducer) -> Code:
        return stencil(r, _reach(stage.a[0]), _reach(stage.own), stage.run)

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        """A plane fills them: the bound on it and its output is less than four times as much."""
        return min(super().lanes(stage, dtype), stage.spec.outline.plane // 4)

    def reorders(self, stage: StageSpec) -> bool:
        return False

    def cutting(self, stage: StageSpec, r: Reducer, usual: Cutting) -> Cutting:
        tile = cuts.stencil_tile_bytes // size_of(r.source)
        return Cutting(tile, 0, 0, 1, MANY_PLANES // 4)
