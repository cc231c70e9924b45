"""The classifier: from a call's windows and strides to its `Problem` and its outline."""

from ..runtime.objects import TUPLE_HEADER, integer, length_of
from ..runtime.records import View
from ..target import PAGE_BYTES
from ..vector import (
    Lanes,
    Variable,
    clip,
    constant,
    counting,
    counting_down,
    load,
    maximum,
    minimum,
    routine,
    select,
    store,
    variables,
    when,
)
from ..vector.records import address_in, bytes_in, on_stack, read, update, words_in
from ..views import plan_shuffle
from .fold import FOLDED_BYTES, FoldedAxes, Request, Traits, fold, sizes_of
from .outline import Access, Bounds, Outline, write_outline
from .records import Problem
from .windows import REGULAR, Folded, PerArray

# A gathered tile may be one in so many parts of its array.
GATHERED_PARTS = 8
# But at most so many times the size that is always allowed.
MOST_GATHERED = 64
# About the longest strip.
_STRIP_BYTES = 128 << 10
# The first guess at the bytes of a schedule.
_SCHEDULE_BYTES = 4 << 10
# What each listed window of a row adds to that guess.
_WINDOW_BYTES = 128
# And each of the outermost pooled axis, up to a count.
_LINE_BYTES, _LISTED_LINES = 48, 1 << 17
# The most windows of a row that the guess counts.
_LISTED_WINDOWS = 1 << 15
# Fewer if they are evenly spaced, since their strips share tables.
_LISTED_EVEN_WINDOWS = 1 << 12

# The memory that classifying needs for any call.
FIXED_BYTES = bytes_in(Problem) + bytes_in(Outline)
# What each axis adds. Folding may add three axes.
AXIS_BYTES = bytes_in(Bounds) + FOLDED_BYTES + 2 * bytes_in(PerArray)


@routine
def _describe(
    view: Lanes, axes: Lanes, array: Lanes, size: Lanes, backward: Lanes, table: Lanes
) -> Lanes:
    """Fill the `View` of one of `PerArray`, and count its last axes that are contiguous."""
    first, count, _ = read(FoldedAxes, axes)
    run, contiguous = Variable(size), Variable(0)
    for position in counting_down(count):
        folded = first + position * FOLDED_BYTES
        length = load(on_stack(sizes_of(read(Folded, folded), backward)), array)
        stride = load(address_in(Folded, folded, "strides"), array)
        store(table, position, length)
        store(table, position + count, stride)
        is_next = contiguous.get() == count - 1 - position
        contiguous.add(is_next & ((length == 1) | (stride == run.get())))
        run.set(run.get() * length)
    update(View, view, axes=count, sizes=table, strides=table + 8 * count, element_bytes=size)
    with when(contiguous.get() < 2):
        plan_shuffle(view)
    return select((run.get() == 0) | (size == 0), count, contiguous.get())


def _tile_bytes(axes: FoldedAxes, traits: Traits) -> Lanes:
    """Roughly the most that one tile reads."""
    pixel = minimum(axes(axes.rank - 1).fill.size * traits.source_bytes, _STRIP_BYTES)
    tile = Variable(1)
    for position in counting(axes.outer, axes.rank - 1):
        w, size = axes(position).windows, sizes_of(axes(position), traits.backward).src
        is_even, spacing = w.axis.kind == REGULAR, size // w.axis.outputs + 2
        transposed = (
            select(is_even, w.extent // maximum(w.stride, 1), size // maximum(w.axis.size, 1)) + 1
        )
        extent = select(traits.backward != 0, transposed, select(is_even, w.extent, spacing))
        lines = minimum(2 * extent, size)
        row = minimum(size * pixel, maximum(lines * pixel, _STRIP_BYTES))
        tile.set(tile.get() * select(position == axes.rank - 2, row, lines))
    return tile.get()


def _write_access(
    problem: Lanes, to: Lanes, axes: FoldedAxes, traits: Traits, tables: Lanes
) -> None:
    arrays = PerArray(traits.source_bytes, traits.masked, traits.result_bytes)
    src, mask, dst = (
        _describe(
            address_in(Problem, problem, name), on_stack(axes), number, size, traits.backward,
            tables + 16 * number * axes.rank,
        )
        for number, (name, size) in enumerate(zip(PerArray._fields, arrays, strict=True))
    )  # fmt: skip
    size, (span, elements, block) = traits.source_bytes, variables(traits.source_bytes, 1, 0)
    is_followed, is_forward, is_filled = (Variable(constant(n < 2, bool)) for n in range(3))
    for position in counting_down(axes.rank):
        axis = axes(position)
        length, (stride, mask_stride, _) = sizes_of(axis, traits.backward).src, axis.strides
        is_apart = (length > 1) & (abs(stride) - span.get() >= PAGE_BYTES)
        block.set(maximum(block.get(), select(is_apart, position + 1, 0)))
        span.add(abs(stride) * (length - 1))
        elements.set(elements.get() * length)
        agree = (traits.masked == 0) | (mask_stride * size == stride)
        is_followed.set(is_followed.get() & (stride & (size - 1) == 0) & agree)
        is_forward.set(is_forward.get() & (stride >= 0))
        is_filled.set(is_filled.get() | (axis.fill.mode != 0))
    update(Problem, problem, block=block.get())
    update(Access, to, writes_view=dst < axes.rank)
    with when((minimum(src, mask) < axes.rank) | is_filled.get()):
        least, most = traits.gathered_bytes, MOST_GATHERED * traits.gathered_bytes
        room = clip(elements.get() * size // GATHERED_PARTS, least, most)
        update(
            Access,
            to,
            reads_view=1,
            contiguous_axes=select(is_followed.get(), minimum(src, 3), 0),
            is_solid=(block.get() == 0) & is_forward.get() & ~is_filled.get(),
            has_huge_tiles=_tile_bytes(axes, traits) > select(is_filled.get(), most, room),
            is_filled=is_filled.get(),
        )


def classify(request_id: Lanes, problem: Lanes, size: Lanes) -> Lanes:
    """Fill zeroed memory with a `Problem` and then its outline, and tell where that ends."""
    request = read(Request, request_id + TUPLE_HEADER)
    traits = Traits(*(integer(request.traits, field) for field in range(words_in(Traits))))
    rank, outline = length_of(request.shape) + 3, problem + bytes_in(Problem)
    tables = outline + bytes_in(Outline) + rank * bytes_in(Bounds)
    axes = fold(request_id + TUPLE_HEADER, traits, problem + size)
    write_outline(outline, axes, traits)
    _write_access(problem, address_in(Outline, outline, "access"), axes, traits, tables)
    front, (kind, _, row) = axes(axes.outer).windows.axis, axes(axes.rank - 2).windows.axis
    most = select(kind == REGULAR, _LISTED_EVEN_WINDOWS, _LISTED_WINDOWS)
    lines = select(axes.rank - axes.outer > 2, minimum(front.outputs, _LISTED_LINES), 0)
    guess = minimum(row, most) * _WINDOW_BYTES + lines * _LINE_BYTES + _SCHEDULE_BYTES
    update(Problem, problem, schedule_bytes=guess, axes=axes.rank, folded=axes.first)
    return (axes.rank - axes.outer - 1) * bytes_in(Bounds) + FIXED_BYTES
