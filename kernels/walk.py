"""Walk a range of tasks, passing each tile through the stages of its schedule."""

from typing import NamedTuple

from .runtime.jit import kernel
from .runtime.records import (
    SAW_NEGATIVE_ZERO,
    SAW_POSITIVE_ZERO,
    Call,
    Stage,
    Strides,
    Strip,
    Tile,
    Window,
)
from .runtime.status import Watch
from .shape.records import FAST, GUARDED, SIGNS, WATCHFUL, Cut, Extent, Recipe, Schedule, Views
from .target import CACHE_LINE
from .vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    as_long_as,
    call,
    constant,
    counting,
    counting_down,
    leave,
    load,
    minimum,
    select,
    set_shared_bits,
    stack_words,
    store,
    variables,
    when,
    word,
)
from .vector.records import bytes_in, on_stack, read, update
from .views.copy import Fetch

# After a retry, the next tiles skip the fast path: none at first, then more while retries recur.
MOST_PATIENCE = 63


class Place(NamedTuple):
    """Where a tile lies."""

    cut: Cut
    src_at: Lanes  # of its first plane
    first_row: Lanes
    rows: Lanes
    phase: Lanes
    first_b: Lanes


def _divmod(number: Lanes, radix: Lanes) -> tuple[Lanes, Lanes]:
    """Most axes have one tile, or are the last, and need no division."""
    quotient = Variable(select(radix == 1, number, 0))
    with when((radix > 1) & (number >= radix)):
        quotient.set(number // radix)
    return quotient.get(), number - quotient.get() * radix


def _locate(plan: Schedule, has_b: Lanes, task: Lanes) -> Place:
    tile, cut = _divmod(task, plan.cut_count)
    rest, src_at, row, rows, phase, first_b = variables(tile, 0, 0, 0, 0, 0)
    for position in counting_down(plan.tile_axis + 1):
        extent = read(Extent, plan.extents, position)
        outer, index = _divmod(rest.get(), extent.tiles)
        first = index * extent.chunk
        rest.set(outer)
        row.add((extent.first + first) * extent.rows)
        phase.add(first * extent.phases)
        src_at.add(select(position < plan.outer_axes, (extent.first + first) * extent.stride, 0))
        first_b.add(select(position == plan.row_axis - has_b, first, 0))
        count = minimum(extent.chunk, extent.covered - first)
        rows.add(select(position == plan.tile_axis, count * extent.rows, 0))
    place = src_at, row, rows, phase, first_b
    return Place(read(Cut, plan.cuts, cut), *(member.get() for member in place))


class _Walker:
    """One worker's pass over some tasks."""

    def __init__(self, schedule: Lanes, call_address: Lanes, worker: Lanes) -> None:
        self.schedule, self.call_address = schedule, call_address
        self.plan, self.call = read(Schedule, schedule), read(Call, call_address)
        self.recipe = read(Recipe, self.plan.recipe)
        self.scratch = self.call.scratch + worker * self.plan.header.scratch_bytes
        self.watch, self.doubt = Watch(self.recipe.watched), stack_words(1)
        store(self.doubt, 0, word(0))
        self.care, self.careful_tiles = Variable(FAST), Variable(0)
        self.patience = Variable(self.call.patience)
        functions = Variables((word(0),) * 3)
        with when(self.plan.views != 0):
            views = read(Views, self.plan.views)
            functions.set((views.gather, views.fetch, views.put))
        self.gather, self.fetch, self.put = functions.get()

    def clear_scratch(self) -> None:
        """Vectors run past the rows, where a stale NaN would set off a needless retry."""
        for at in counting(0, self.plan.scratch.work, CACHE_LINE):
            store(self.scratch, at, constant(0, "uint8", CACHE_LINE))

    def linked(self, care: Lanes | int) -> Lanes:
        """A kernel's address. If it is not compiled yet, give up and let Python see to that."""
        function = load(self.recipe.links, 2 * care)
        with when(function == 0):
            set_shared_bits(self.call.alarm, word(1) << care)
            leave()
        return function

    def first_tile(self, place: Place, result: Tile) -> Lanes:
        """The address of the first stage's tile, with its source copied to scratch if need be."""
        plan, is_alone, rows = (
            self.plan,
            self.plan.second == 0,
            self.scratch + self.plan.scratch.rows,
        )
        tile = on_stack(
            result._replace(
                dst=select(is_alone, result.dst, rows),
                dst2=select(is_alone, result.dst2, rows + plan.scratch.member_pitch),
                dst_at=select(is_alone, result.dst_at, 0),
            )
        )
        with when(self.gather != 0):
            cut = on_stack(place.cut)
            call(self.gather, self.schedule, tile, cut, place.first_row, place.rows, self.scratch)
        return tile

    def whole_tile(self, place: Place) -> Tile:
        """As one stage would see it: from the caller's array to the result, or to its stand-in."""
        plan, arrays, strip = self.plan, self.call, read(Strip, place.cut.strip)
        dst_at = place.first_row * plan.dst_row + place.cut.dst_at
        staged = self.scratch + plan.scratch.staged - dst_at * self.recipe.result_bytes
        b_count = minimum(place.rows, plan.b_count)
        return Tile(
            src=select(self.fetch != 0, word(0), arrays.src),
            src2=select(self.fetch != 0, word(0), arrays.src2),
            src_at=place.src_at + place.cut.src_at,
            src_end=plan.src_size,
            strides=plan.strides,
            dst=select(self.put != 0, staged, arrays.dst),
            dst2=arrays.dst2,
            dst_at=dst_at,
            dst_end=dst_at + (place.rows - 1) * plan.dst_row + strip.dst_length,
            slices=_divmod(place.rows, b_count)[0],
            phase=place.phase,
            b_table=plan.b_table + place.first_b * bytes_in(Window),
            b_count=b_count,
            b_weights=plan.b_weights,
            length=strip.src_length,
            strip=place.cut.strip,
            first_pixel=place.cut.first_pixel,
            work=self.scratch + plan.scratch.work,
            fetch=on_stack(Fetch(self.fetch, self.schedule, arrays.src, arrays.src2)),
            doubt=self.doubt,
        )

    def run_second_stage(self, function: Lanes, place: Place, whole: Tile) -> None:
        plan, stage, strip = self.plan, read(Stage, self.plan.second), read(Strip, whole.strip)
        rows, divisor = self.scratch + plan.scratch.rows, place.phase * plan.b_count + place.first_b
        for row in counting(0, place.rows, plan.batch):
            count = minimum(plan.batch, place.rows - row)
            dst_at = whole.dst_at + row * plan.dst_row
            tile = whole._replace(
                src=rows,
                src2=rows + plan.scratch.member_pitch,
                src_at=row * plan.pitch,
                strides=Strides(plan.pitch, word(0), stage.channels, word(0), word(0)),
                dst_at=dst_at,
                dst_end=dst_at + (count - 1) * plan.dst_row + strip.dst_length,
                slices=count,
                phase=_divmod(divisor + row, stage.a_period)[1],
                b_table=strip.windows,
                b_count=strip.window_count,
                b_weights=strip.weights,
                length=stage.channels,
            )
            call(function, plan.second, on_stack(tile))

    def attempt(self, place: Place, whole: Tile) -> Lanes:
        """Run a tile with the care at hand, and return the care that it turned out to need."""
        care, tile = self.care.get(), self.first_tile(place, whole)
        call(self.linked(care), self.plan.first, tile)
        with when(self.plan.second != 0, likely=None):
            self.run_second_stage(load(self.recipe.links, 2 * care + 1), place, whole)

        is_guarded, doubt = care >= GUARDED, load(self.doubt)
        needed = Variable(select((self.watch.raised() != 0) & ~is_guarded, care + GUARDED, care))
        with when(doubt != 0):
            store(self.doubt, 0, word(0))
            is_watchful = care - select(is_guarded, GUARDED, 0) == WATCHFUL
            may_tie = is_watchful & (doubt == SAW_NEGATIVE_ZERO | SAW_POSITIVE_ZERO)
            needed.add(~is_watchful | (may_tie & (self.recipe.orders != 0)))
            with when(may_tie & (needed.get() == care)):
                update(Tile, tile, dst=whole.dst, dst2=whole.dst2, dst_at=whole.dst_at)
                call(self.linked(SIGNS), self.schedule, tile, on_stack(place.cut))
                self.watch.raised()  # it compares what lies beyond the windows too
        return needed.get()

    def run_task(self, task: Lanes) -> None:
        place, is_done = (
            _locate(self.plan, self.recipe.has_b, task),
            Variable(constant(False, bool)),
        )
        whole = self.whole_tile(place)
        with as_long_as(lambda: ~is_done.get()):
            needed = self.attempt(place, whole)
            is_done.set(needed == self.care.get())
            with when(~is_done.get()):
                self.care.set(needed)
                self.careful_tiles.set(self.patience.get() * self.recipe.stays_careful)
                self.patience.set(minimum(4 * self.patience.get() + 3, MOST_PATIENCE))
        with when(self.put != 0):
            results = self.scratch + self.plan.scratch.staged
            count = whole.dst_end - whole.dst_at
            call(self.put, self.schedule, self.call.dst, whole.dst_at, count, results)

        self.patience.set(select(self.care.get() == FAST, word(0), self.patience.get()))
        with when(self.care.get() != FAST):
            with when(self.careful_tiles.get() == 0):
                self.care.set(FAST)
                self.clear_scratch()
            self.careful_tiles.add(-1)


@kernel
def walker() -> Body:
    def walk(schedule: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        walker = _Walker(schedule, call_address, worker)
        with when((walker.call.resumed == 0) | (walker.call.patience != 0)):
            walker.clear_scratch()
        for task in counting(lo, hi):
            walker.run_task(task)
        update(Call, call_address, patience=walker.patience.get())

    return walk
