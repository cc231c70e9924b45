"""The axes of a problem, and which part each plays."""

from collections.abc import Iterator

from ..runtime.objects import BYTES_HEADER, integer, length_of, member
from ..target import PREFETCH_BYTES
from ..vector import (
    Lanes,
    Variable,
    ceil_div,
    clip,
    counting,
    counting_down,
    load,
    round_up,
    select,
    variables,
    when,
    word,
)
from ..vector.records import bytes_in, read, write
from .arena import take
from .records import Extent, Problem, Recipe
from .windows import CELLS, Axis, Cells, Fill, Folded, Regular

# To prefetch along a row wastes little if the gaps are shorter than this, or the rows so long.
LEAST_GAP_BYTES, MOST_BYTES_AHEAD = 512, 64 << 10
# Kernels take the lines of taller windows a few at a time.
MOST_ROWS_AHEAD = 8


class Axes:
    """The extents of a schedule. Positions count from the outermost axis."""

    def __init__(self, extents: Lanes, count: Lanes, recipe: Recipe) -> None:
        self.extents, self.count = extents, count
        self.row = count - 1 - recipe.has_w
        self.b = self.row - recipe.has_b  # or the row's, if there is no B
        self.a = self.b - recipe.a_axes  # the first of them
        self.plane = self.a - 1

    def address(self, position: Lanes) -> Lanes:
        return self.extents + position * bytes_in(Extent)

    def __getitem__(self, position: Lanes) -> Extent:
        return read(Extent, self.address(position))

    def fill(self, position: Lanes) -> Fill:
        return read(Folded, self[position].windows).fill

    def between(self, start: Lanes | int, stop: Lanes) -> Iterator[Extent]:
        return (self[position] for position in counting(start, stop))

    def sizes(self, start: Lanes | int, stop: Lanes) -> tuple[Lanes, Lanes]:
        """The inputs and the outputs of some axes taken as one."""
        inputs, outputs = Variable(1), Variable(1)
        for extent in self.between(start, stop):
            inputs.set(inputs.get() * extent.inputs)
            outputs.set(outputs.get() * extent.outputs)
        return inputs.get(), outputs.get()

    def ahead(self, recipe: Recipe) -> Lanes:
        """Past a crop's short row lies a gap, so prefetch from the rows of a later window."""
        run, ahead = Variable(recipe.source_bytes), Variable(0)
        for position in counting_down(self.count):
            extent, fill = self[position], self.fill(position)
            stride = extent.stride * recipe.source_bytes
            with when(
                (stride != run.get()) & (stride != 0) & (extent.inputs > 1) & (run.get() != 0)
            ):
                pace = clip((2 * extent.inputs // extent.outputs + 1) // 2, 1, MOST_ROWS_AHEAD)
                rows = round_up(ceil_div(word(PREFETCH_BYTES), run.get()), pace)
                is_apart = (stride - run.get()).bits() >= LEAST_GAP_BYTES  # or they run backwards
                ahead.set(
                    select(is_apart & (rows * run.get() <= MOST_BYTES_AHEAD), rows * stride, 0)
                )
                run.set(0)  # only the innermost gap counts
            run.set(run.get() * select(fill.mode != 0, fill.size, extent.inputs))
        return ahead.get()


def merge_rows(address: Lanes) -> None:
    """Take each window of the outermost pooled axis of a `Problem` as a plane."""
    problem = read(Problem, address)
    outer, front = (problem.folded + position * bytes_in(Folded) for position in range(2))
    w = read(Regular, front)
    planes = read(Axis, outer).size * w.axis.outputs
    write(outer, Axis(w.axis.kind, planes, planes))
    write(front, Axis(w.axis.kind, w.stride, word(1)))


def read_axes(arena: Lanes, problem: Problem, recipe: Recipe, cells: Lanes, piece: Lanes) -> Axes:
    """At first, a tile is one row. `cells` is a tuple of the bytes of each slot's edges.

    `piece` is a tuple of a first and a stop for each axis's outputs, or an empty one for all.
    """
    axes = Axes(take(arena, problem.axes * bytes_in(Extent)), problem.axes, recipe)
    dense, rows, phases = Variable(1), Variable(1), Variable(1)
    for position in counting_down(axes.count):
        windows = problem.folded + position * bytes_in(Folded)
        (kind, size, count), _, slot, *_ = read(Cells, windows)
        is_backward = recipe.backward != 0
        inputs, outputs = select(is_backward, count, size), select(is_backward, size, count)
        edges, first, stop, stride = variables(word(0), word(0), outputs, dense.get())
        with when(kind == CELLS):
            edges.set(member(cells, slot) + BYTES_HEADER)
        with when(length_of(piece) != 0):
            first.set(integer(piece, 2 * position))
            stop.set(integer(piece, 2 * position + 1))
        with when(recipe.copying.in_place != 0):
            stride.set(load(problem.src.strides, position) // recipe.source_bytes)
        is_a, covered = (position >= axes.a) & (position < axes.b), stop.get() - first.get()
        extent = Extent(
            windows=windows,
            edges=edges.get(),
            backward=recipe.backward,
            inputs=inputs,
            outputs=outputs,
            first=first.get(),
            covered=covered,
            stride=stride.get(),
            gathered_stride=word(0),
            chunk=word(1),
            tiles=covered,
            rows=rows.get(),
            phases=select(is_a, phases.get(), 0),
        )
        write(axes.extents, extent, position)
        dense.set(dense.get() * inputs)
        rows.set(rows.get() * select(position < axes.row, outputs, 1))
        phases.set(phases.get() * select(is_a, covered, 1))
    return axes
