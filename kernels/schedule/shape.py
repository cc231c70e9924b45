"""The shaper: from a recipe and one call's sizes to the schedule that the walker follows."""

from ..runtime.jit import kernel
from ..runtime.objects import address_of, member
from ..runtime.records import OWN_WORDS, Header, Operands, Stage, Strides
from ..target import CACHE_LINE
from ..vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    call,
    constant,
    counting,
    maximum,
    minimum,
    round_up,
    select,
    when,
    word,
)
from ..vector.records import bytes_in, on_stack, read, write
from .arena import Arena, leave_if_full, listed_strips, take
from .axes import Axes, merge_rows, read_axes
from .classify import classify
from .lines import Lines, is_uneven, listed_axes, row_divisors, scale_divisors, single_axis
from .records import Problem, Recipe, Schedule, Scratch, Shaping, Site
from .strips import MARGIN, Strips, cut_strips
from .tiles import Tiles, cut_tiles, lay_out_gathered
from .windows import CELLS, REGULAR, Adaptive, Cells, Regular, pace_of, step_of


def _operands(recipe: Recipe, axes: Axes) -> tuple[Lanes, Operands]:
    """The divisor that all windows share, and the operands with what follows from the sizes."""
    one = constant(1, "float64")
    shared, taps = Variable(one), Variable(one)
    for position in counting(axes.a, axes.count - 1):
        w = read(Regular, axes[position].windows)
        is_regular = w.axis.kind == REGULAR
        counted = select(w.counted_taps > 0, w.counted_taps, w.taps)
        counted = select(is_regular, counted, read(Adaptive, axes[position].windows).whole_size)
        shared.set(shared.get() * select(is_uneven(recipe, axes, position) == 0, counted, 1))
        longest = select(is_regular, w.taps, w.axis.size // w.axis.outputs + 2)
        longest_cell = read(Cells, axes[position].windows).most_gap + 1
        taps.set(taps.get() * select(w.axis.kind == CELLS, longest_cell, longest))
    divisor = select(recipe.divisor != 0, recipe.divisor, shared.get())

    def exponent(value: Lanes) -> Lanes:
        return (value.view("int64") >> 52) - 1023

    gain = ((word(1022) - exponent(taps.get())) << 52).view("float64")
    operands = recipe.operands._replace(gain=gain, reciprocal=one / divisor)
    channels, pixels = axes[axes.count - 1].inputs, axes.sizes(axes.a, axes.count - 1)[0]
    return divisor, operands._replace(
        halvings=exponent(divisor), channels=channels.to("float64"), pixels=pixels.to("float64")
    )


def _a_lines(arena: Lanes, recipe: Recipe, axes: Axes) -> Lines:
    lines, is_listed = Variables((word(0),) * 4), recipe.tables.lists_taps != 0
    with when(is_listed):
        lines.set(listed_axes(arena, recipe, axes))
    with when(~is_listed, likely=True):
        exists, itemsize = recipe.a_axes != 0, recipe.tables.line_weights
        lines.set(single_axis(arena, recipe, axes, axes.a, exists, itemsize))
    return Lines(*lines.get())


def _write_stage(
    arena: Lanes, axes: Axes, a: Lines, a_axis: Lanes, own_axis: Lanes, dst_pitch: Lanes,
    operands: Operands,
) -> Lanes:  # fmt: skip
    """`own_axis` is the last that the stage pools, and `a_axis` one in front of it."""
    front, own, channels = axes[a_axis], axes[own_axis], axes[axes.count - 1].outputs
    stage = Stage(
        a_table=a.table,
        a_period=a.entries,
        a_taps=a.taps,
        a_step=select(a.taps != 0, word(1), step_of(front)),
        a_pace=select((a.taps == 0) & (a.entries > 1), pace_of(front), 0),
        a_weights=a.weights,
        b_step=step_of(own),
        b_pace=pace_of(own),
        b_size=own.inputs,
        w_step=step_of(own) * channels,
        channels=channels,
        dst_pitch=dst_pitch,
        operands=operands,
    )
    address = take(arena, bytes_in(Stage) + 8 * OWN_WORDS)
    write(address, stage)
    return address


def _let_family_shape(shaping: Shaping, site: Site) -> Site:
    address = on_stack(site._replace(settings=shaping.settings))
    with when(shaping.function != 0, likely=True):
        call(shaping.function, address)
        leave_if_full(site.arena)
    return read(Site, address)


def _gathered_margin(strips: Strips) -> Lanes:
    """Room for the kernel to read past the ends of a gathered tile, as it would in an array."""
    margin = Variable(0)
    for _, strip in listed_strips(strips.shapes):
        margin.set(maximum(margin.get(), strip.reach - strip.src_length))
    return round_up(minimum(margin.get(), 2 * MARGIN), CACHE_LINE)


def _lay_out_scratch(
    recipe: Recipe, tiles: Tiles, site: Site, gathered: Lanes, staged: Lanes
) -> tuple[Scratch, Lanes]:
    end = Variable(0)

    def reserve(size: Lanes) -> Lanes:
        start = end.get()
        end.add(round_up(size, CACHE_LINE))
        return start

    member = round_up((tiles.gap + site.rows_end) * recipe.carried_bytes, CACHE_LINE)
    scratch = Scratch(
        rows=reserve(member * recipe.members * (recipe.stages - 1))
        + tiles.gap * recipe.carried_bytes,
        member_pitch=member,
        gathered=reserve(gathered * recipe.source_bytes),
        gathered_mask=reserve(gathered * recipe.masked),
        work=reserve(site.work_bytes),
        staged=reserve(staged * recipe.result_bytes),
    )
    return scratch, end.get()


def _work(recipe: Recipe, axes: Axes) -> Lanes:
    inputs, outputs = axes.sizes(0, axes.count)
    work = Variable(recipe.source_cost * inputs + recipe.result_cost * outputs)
    for extent in axes.between(0, axes.count):
        work.set(work.get() * extent.covered / extent.outputs)
    # Adding 2**52 leaves the whole part in the low bits.
    return (minimum(work.get(), 2.0**51) + 2.0**52).view("int64") & (2**52 - 1)


def _shape(
    request: Lanes, recipe_address: Lanes, problem_address: Lanes, memory: Lanes, size: Lanes
) -> Lanes:
    """Write a schedule into a handle's memory and give its address, or 0 if it does not fit.

    `request` is the `id` of a pair: the cells and the piece, as `read_axes` takes them.
    """
    address = address_of(memory)
    arena = on_stack(Arena(address + bytes_in(Schedule), address + size))
    problem, recipe = read(Problem, problem_address), read(Recipe, recipe_address)
    gathers, is_staged = recipe.copying.gather != 0, recipe.copying.put != 0

    axes = read_axes(arena, problem, recipe, member(request, 0), member(request, 1))
    has_b, has_w, is_alone = recipe.has_b != 0, recipe.has_w != 0, recipe.stages == 1
    channels, row = axes[axes.count - 1].outputs, axes[axes.row]
    pixel, rows = select(has_w, channels, 1), axes.sizes(0, axes.row)[1]
    uneven_row = is_uneven(recipe, axes, axes.row)
    strips = cut_strips(arena, recipe, axes.address(axes.row), uneven_row, pixel, rows)
    tiles = cut_tiles(recipe, axes, strips)
    gathered = Variable(0)
    with when(gathers):
        gathered.set(lay_out_gathered(axes, strips))

    divisor, operands = _operands(recipe, axes)
    a = _a_lines(arena, recipe, axes)
    b = single_axis(arena, recipe, axes, axes.b, has_b, recipe.tables.line_weights)
    scale_divisors(a, divisor)

    dst_row, second = row.outputs * pixel, Variable(0)
    # Without a B, a first stage of two takes one window of one tap in its place.
    own_axis = select(has_b, axes.b, select(is_alone, axes.row, axes.count - 1))
    pitch = select(is_alone, dst_row, tiles.pitch)
    first = _write_stage(arena, axes, a, axes.a, own_axis, pitch, operands)
    site = Site(
        arena=arena,
        stage=first,
        settings=word(0),
        strips=strips.shapes,
        run=strips.src_length,
        windows=minimum(b.entries, tiles.rows),
        b_table=b.table,
        b_count=b.entries,
        b_weights=b.weights,
        pitch=tiles.pitch,
        gap=tiles.gap,
        batch=tiles.batch,
        rows_end=tiles.rows * tiles.pitch + MARGIN,
        work_bytes=word(0),
    )
    needs = Variables(_let_family_shape(recipe.first, site))
    margin = _gathered_margin(strips)
    with when(~is_alone):
        pitch = select(recipe.writes_pixels != 0, channels, dst_row)
        divisors = row_divisors(arena, recipe, a, b)
        second.set(_write_stage(arena, axes, divisors, axes.row, axes.row, pitch, operands))
        site = Site(*needs.get())._replace(stage=second.get(), run=channels, windows=row.covered)
        needs.set(_let_family_shape(recipe.second, site))

    gathered_size = select(gathers, gathered.get() + 2 * margin, 0)
    staged = select(is_staged, tiles.rows * strips.dst_length, 0)
    scratch, scratch_bytes = _lay_out_scratch(
        recipe, tiles, Site(*needs.get()), gathered_size, staged
    )
    src_size = Variable(1)
    for extent in axes.between(0, axes.count):
        src_size.add((extent.inputs - 1) * extent.stride)
    plane, front, own = axes[axes.plane], axes[axes.a], axes[axes.b]
    schedule = Schedule(
        header=Header(recipe.walker, tiles.tasks, _work(recipe, axes), scratch_bytes),
        cut_count=strips.cut_count,
        gathered_size=gathered_size,
        gathered_at=margin,
        recipe=recipe_address,
        problem=problem_address,
        extents=axes.extents,
        axes=axes.count,
        outer_axes=axes.a,
        row_axis=axes.row,
        tile_axis=tiles.axis,
        cuts=strips.cuts,
        first=first,
        second=second.get(),
        b_table=b.table,
        b_count=b.entries,
        b_weights=b.weights,
        strides=Strides(plane.stride, front.stride, own.stride, a.taps, axes.ahead(recipe)),
        gathered_strides=Strides(
            plane.gathered_stride, front.gathered_stride, own.gathered_stride, a.taps + 8, word(0)
        ),
        src_size=select(axes.sizes(0, axes.count)[0] > 0, src_size.get(), 0),
        dst_row=dst_row,
        pitch=tiles.pitch,
        batch=tiles.batch,
        scratch=scratch,
    )
    write(address, schedule)
    return address


@kernel
def shaper() -> tuple[Body, ...]:
    return classify, _shape, merge_rows
