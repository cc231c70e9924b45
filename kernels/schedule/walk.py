"""Walk a range of tasks, passing each tile through the stages of its schedule."""

from ..runtime.jit import kernel
from ..runtime.records import (
    SAW_NEGATIVE_ZERO,
    SAW_POSITIVE_ZERO,
    Call,
    Stage,
    Strides,
    Strip,
    Tile,
    Window,
)
from ..runtime.status import Watch
from ..target import CACHE_LINE
from ..vector import (
    Body,
    Lanes,
    Variable,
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
from ..vector.records import address_in, bytes_in, on_stack, read, update
from ..views import Fetch
from .records import FAST, GUARDED, SIGNS, WATCHFUL, Cut, Extent, Part, Problem, Recipe, Schedule

# After a retry, the next tiles skip the fast path: none at first, then more while retries recur.
MOST_BACKOFF = 63


def _divmod(number: Lanes, radix: Lanes) -> tuple[Lanes, Lanes]:
    """Most axes have one tile, or are the last, and need no division."""
    quotient = Variable(select(radix == 1, number, 0))
    with when((radix > 1) & (number >= radix)):
        quotient.set(number // radix)
    return quotient.get(), number - quotient.get() * radix


def _locate(schedule: Schedule, has_b: Lanes, task: Lanes) -> Part:
    tile, cut = _divmod(task, schedule.cut_count)
    rest, src_at, row, rows, phase, first_b = variables(tile, 0, 0, 0, 0, 0)
    for position in counting_down(schedule.tile_axis + 1):
        extent = read(Extent, schedule.extents, position)
        outer, index = _divmod(rest.get(), extent.tiles)
        first = index * extent.chunk
        rest.set(outer)
        row.add((extent.first + first) * extent.rows)
        phase.add(first * extent.phases)
        src_at.add(
            select(position < schedule.outer_axes, (extent.first + first) * extent.stride, 0)
        )
        first_b.add(select(position == schedule.row_axis - has_b, first, 0))
        count = minimum(extent.chunk, extent.covered - first)
        rows.add(select(position == schedule.tile_axis, count * extent.rows, 0))
    part = src_at, row, rows, phase, first_b
    return Part(read(Cut, schedule.cuts, cut), *(member.get() for member in part))


class _Walker:
    """One worker's pass over some tasks."""

    def __init__(self, address: Lanes, call_address: Lanes, worker: Lanes) -> None:
        self.address, self.call_address = address, call_address
        self.schedule, self.call = read(Schedule, address), read(Call, call_address)
        self.recipe = read(Recipe, self.schedule.recipe)
        self.scratch = self.call.scratch + worker * self.schedule.header.scratch_bytes
        self.watch, self.zero_flags = Watch(self.recipe.watched), stack_words(1)
        store(self.zero_flags, 0, word(0))
        self.variant, self.slow_tiles = Variable(FAST), Variable(0)
        self.backoff = Variable(self.call.backoff)
        self.gather, self.pad_rows, self.fetch, self.put, _ = self.recipe.copying

    def clear_scratch(self) -> None:
        """Vectors run past the rows, where a stale NaN would set off a needless retry."""
        for at in counting(0, self.schedule.scratch.work, CACHE_LINE):
            store(self.scratch, at, constant(0, "uint8", CACHE_LINE))

    def linked(self, variant: Lanes | int) -> Lanes:
        """A kernel's address. If it is not compiled yet, give up and let Python see to that."""
        function = load(self.recipe.links, 2 * variant)
        with when(function == 0):
            set_shared_bits(self.call.alarm, word(1) << variant)
            leave()
        return function

    def first_tile(self, part: Part, result: Tile) -> tuple[Lanes, Lanes]:
        """The address of the first stage's tile, and whether its rows will lack their padding."""
        schedule = self.schedule
        is_alone = self.schedule.second == 0
        rows = self.scratch + self.schedule.scratch.rows
        tile = on_stack(
            result._replace(
                dst=select(is_alone, result.dst, rows),
                dst2=select(is_alone, result.dst2, rows + schedule.scratch.member_pitch),
                dst_at=select(is_alone, result.dst_at, 0),
            )
        )
        lacks_padding, is_fast = Variable(0), self.variant.get() == FAST
        with when(self.gather != 0):
            lacks_padding.set(
                call(self.gather, self.address, tile, on_stack(part), self.scratch, is_fast)
            )
        return tile, lacks_padding.get() != 0

    def whole_tile(self, part: Part) -> Tile:
        """As one stage would see it: from the caller's array to the result, or to its stand-in."""
        schedule, arrays, strip = self.schedule, self.call, read(Strip, part.cut.strip)
        dst_at = part.first_row * schedule.dst_row + part.cut.dst_at
        staged = self.scratch + schedule.scratch.staged - dst_at * self.recipe.result_bytes
        b_count = minimum(part.rows, schedule.b_count)
        views = address_in(Problem, schedule.problem, "src")
        return Tile(
            src=select(self.fetch != 0, word(0), arrays.src),
            src2=select(self.fetch != 0, word(0), arrays.src2),
            src_at=part.src_at + part.cut.src_at,
            src_end=schedule.src_size,
            strides=schedule.strides,
            dst=select(self.put != 0, staged, arrays.dst),
            dst2=arrays.dst2,
            dst_at=dst_at,
            dst_end=dst_at + (part.rows - 1) * schedule.dst_row + strip.dst_length,
            slices=_divmod(part.rows, b_count)[0],
            phase=part.phase,
            b_table=schedule.b_table + part.first_b * bytes_in(Window),
            b_count=b_count,
            b_weights=schedule.b_weights,
            length=strip.src_length,
            strip=part.cut.strip,
            first_pixel=part.cut.first_pixel,
            work=self.scratch + schedule.scratch.work,
            fetch=on_stack(Fetch(self.fetch, views, schedule.src_size, arrays.src, arrays.src2)),
            zero_flags=self.zero_flags,
        )

    def run_second_stage(self, function: Lanes, part: Part, whole: Tile, lead: Lanes) -> None:
        schedule = self.schedule
        stage = read(Stage, self.schedule.second)
        strip = read(Strip, whole.strip)
        rows = self.scratch + schedule.scratch.rows
        divisor = part.phase * schedule.b_count + part.first_b
        for row in counting(0, part.rows, schedule.batch):
            count = minimum(schedule.batch, part.rows - row)
            dst_at = whole.dst_at + row * schedule.dst_row
            tile = whole._replace(
                src=rows,
                src2=rows + schedule.scratch.member_pitch,
                src_at=row * schedule.pitch - lead,
                strides=Strides(schedule.pitch, word(0), stage.channels, word(0), word(0)),
                dst_at=dst_at,
                dst_end=dst_at + (count - 1) * schedule.dst_row + strip.dst_length,
                slices=count,
                phase=_divmod(divisor + row, stage.a_period)[1],
                b_table=strip.windows,
                b_count=strip.window_count,
                b_weights=strip.weights,
                length=stage.channels,
            )
            call(function, schedule.second, on_stack(tile))

    def attempt(self, part: Part, whole: Tile) -> Lanes:
        """Run a tile with the variant at hand, and return the one that it turned out to need."""
        variant = self.variant.get()
        tile, lacks_padding = self.first_tile(part, whole)
        lead = Variable(0)
        call(self.linked(variant), self.schedule.first, tile)
        with when(lacks_padding):
            lead.set(call(self.pad_rows, self.address, on_stack(part), self.scratch))
        with when(self.schedule.second != 0, likely=None):
            self.run_second_stage(load(self.recipe.links, 2 * variant + 1), part, whole, lead.get())

        is_guarded, zero_flags = variant >= GUARDED, load(self.zero_flags)
        needed = Variable(
            select((self.watch.raised() != 0) & ~is_guarded, variant + GUARDED, variant)
        )
        with when(zero_flags != 0):
            store(self.zero_flags, 0, word(0))
            is_watchful = variant - select(is_guarded, GUARDED, 0) == WATCHFUL
            may_tie = is_watchful & (zero_flags == SAW_NEGATIVE_ZERO | SAW_POSITIVE_ZERO)
            needed.add(~is_watchful | (may_tie & (self.recipe.orders != 0)))
            with when(may_tie & (needed.get() == variant)):
                update(Tile, tile, dst=whole.dst, dst2=whole.dst2, dst_at=whole.dst_at)
                call(self.linked(SIGNS), self.address, tile, on_stack(part.cut))
                self.watch.raised()  # it compares what lies beyond the windows too
        return needed.get()

    def run_task(self, task: Lanes) -> None:
        part = _locate(self.schedule, self.recipe.has_b, task)
        is_done = Variable(constant(False, bool))
        whole = self.whole_tile(part)
        with as_long_as(lambda: ~is_done.get()):
            needed = self.attempt(part, whole)
            is_done.set(needed == self.variant.get())
            with when(~is_done.get()):
                self.variant.set(needed)
                self.slow_tiles.set(self.backoff.get() * self.recipe.backs_off)
                self.backoff.set(minimum(4 * self.backoff.get() + 3, MOST_BACKOFF))
        with when(self.put != 0):
            results = self.scratch + self.schedule.scratch.staged
            count = whole.dst_end - whole.dst_at
            call(self.put, self.address, self.call.dst, whole.dst_at, count, results)

        self.backoff.set(select(self.variant.get() == FAST, word(0), self.backoff.get()))
        with when(self.variant.get() != FAST):
            with when(self.slow_tiles.get() == 0):
                self.variant.set(FAST)
                self.clear_scratch()
            self.slow_tiles.add(-1)


@kernel
def walker() -> Body:
    def walk(address: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        walker = _Walker(address, call_address, worker)
        with when((walker.call.resumed == 0) | (walker.call.backoff != 0)):
            walker.clear_scratch()
        for task in counting(lo, hi):
            walker.run_task(task)
        update(Call, call_address, backoff=walker.backoff.get())

    return walk
