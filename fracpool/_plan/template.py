"""Make a template of a call, by which compiled code folds and shapes others of its options."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._check.windows import EVEN_TAPS
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.windows import Cells, Regular, Windows
from ..kernels.reduce.elements import size_of
from ..kernels.runtime.launch import invoke
from ..kernels.shape import resize
from ..kernels.shape.signature import GENERAL_WORDS, Limits
from ..kernels.shape.windows import ADAPTIVE, CELLS, REGULAR
from ..kernels.switches import switches
from ..kernels.vector.records import ordered
from . import outline
from .access import GATHERED_BYTES, GATHERED_SHARE, Reading
from .arithmetic import may_wrap
from .choice import Choice
from .plan import Plan
from .problem import PIECE_ENTRIES, SHAPER, Problem, axis_record
from .strides import address_of, packed, undoing

# Each stride costs a table with as many entries.
LONGEST_STRIDE = 64
# An axis of one element would be folded away.
LEAST_STATED_SIZE = 2
# The first guess at a plan's size, and at what each element of each axis adds.
_LEAST_BYTES, _INDEX_BYTES, _MOST_INDICES = 12 << 10, 80, 1 << 12
_BYTE = np.dtype(np.uint8)
_LENGTHS = packed([*outline.LENGTHS[:-1], 2**63 - 1])
_read_header: Callable[[Any], Shape] = struct.Struct(f"{resize.SCHEDULE + 8}x3q").unpack_from


class Resizing(NamedTuple):
    """How a rule's windows follow from a call. It has either the first field or the others."""

    # The forward windows of a shape. Along each axis they must repeat with their stride.
    periodic: Callable[[Shape], Geometry] | None = None
    # From a call's shape and what it gives, to its input's shape and then, for each spatial axis,
    # the count of adaptive windows, or that of cells with their least and their most gap.
    stated: Callable[[Shape, Any], Shape] | None = None
    spatial: Shape = ()


class Precedent(NamedTuple):
    """What the planner decided for a signature."""

    problem: Problem  # of the call that it was decided for
    views: int  # the address of their record, or 0
    nbytes: int = 0

    @classmethod
    def of(cls, problem: Problem) -> "Precedent":
        return cls(problem, address_of(problem.access.record) if problem.access else 0)


class Folding(NamedTuple):
    """How the axes of a call, in the order of memory, went into those that the kernels see."""

    order: Shape
    slots: Shape
    outer: int
    pooled: range


@dataclass(slots=True, eq=False)
class Template:
    folding: Folding
    rank: int
    undo: Shape
    has_cells: bool
    tables: list[bytes]  # its record, and what that points into
    measure: Callable[..., int]  # the kernels, as `invoke` with their first words bound
    reshape: Callable[..., int]
    pack: Callable[..., bytes]
    unpack: Callable[..., Shape]

    def measured(self, words: Shape, scale: int = 1) -> NDArray[np.uint8] | None:
        """Memory for a plan, if the template serves the call. `unpack` gives what it starts with.

        That is the result's shape, the same in the order of memory, and the signature.
        """
        inputs = sum(words[2 * self.rank :])
        size = _LEAST_BYTES + _INDEX_BYTES * (inputs if inputs < _MOST_INDICES else _MOST_INDICES)
        memory = np.empty(scale * size, _BYTE)
        try:
            sizes = self.pack(*words)
        except struct.error:  # too few or too many, which the rule will explain
            return None
        return memory if self.measure(id(sizes), id(memory), 0, 0) else None

    def shaped(
        self, memory: NDArray[np.uint8], like: Precedent, cells: Boundaries = ()
    ) -> Plan | None:
        """None if it does not fit."""
        recipe = like.problem.choice.recipe
        address = self.reshape(recipe, like.views, id(cells), id(memory), len(memory))
        tasks, work, scratch_bytes = _read_header(memory)
        return Plan(address, tasks, work, scratch_bytes, memory) if address else None


@dataclass(slots=True, eq=False)
class Resized:
    """In place of a `Problem`, for cells."""

    template: Template
    words: Shape
    like: Precedent

    @property
    def choice(self) -> Choice:
        return self.like.problem.choice

    def shaped(self, cells: Boundaries, scale: int = 1) -> Plan:
        memory = self.template.measured(self.words, scale)
        assert memory is not None
        return self.template.shaped(memory, self.like, cells) or self.shaped(cells, 4 * scale)


def _least_size(w: Regular) -> int:
    """From here on no window is trimmed or whole, and none has padding at both ends."""
    return w.extent + 2 * w.stride


def _remainders(rule: Callable[[Shape], Geometry], shape: Shape, axis: int, w: Regular) -> bytes:
    words, numbers = list[int](), dict[outline.Bounds, int]()
    for remainder in range(w.stride):
        size = w.size + w.stride + (remainder - w.size) % w.stride
        try:
            other = rule((*shape[:axis], size, *shape[axis + 1 :])).windows[axis]
        except ValueError:  # a facade refuses such a size
            other = None
        if type(other) is Regular and (other[2:5], other.counted_taps) == (w[2:5], w.counted_taps):
            bounds = numbers.setdefault(outline.regular_bounds(other), len(numbers) + 1)
            words += (
                bounds,
                other.outputs - size // w.stride,
                other.before,
                other.counted_room - size,
            )
        else:
            words += [0] * 4
    return packed(words)


def _is_idle(w: Windows | None, problem: Problem) -> bool:
    """Whether an axis is left alone at any size, and not only because it is short."""
    return w is None or (
        type(w) is Regular and w.taps * w.stride == 1 and not problem.choice.job.r.indices
    )


def folding_of(
    problem: Problem, geometry: Geometry, order: Shape, resizing: Resizing
) -> Folding | None:
    """`order` is that of the axes in memory. None for a call that is not like most others."""
    (outer, pooled, _, axes), access = problem.folded, problem.access
    if access and (access.is_staged or access.reading is Reading.FETCHED):
        return None
    windows = [geometry.windows[axis] for axis in order]
    kept = [
        at
        for at, w in enumerate(windows)
        if not (_is_idle(w, problem) if resizing.periodic else w is None)
    ]
    if (
        not kept
        or kept != [*range(kept[0], kept[-1] + 1)]
        or max(len(order), len(axes)) > resize.MOST_AXES
    ):
        return None
    is_merged = len(pooled) == 1 and not resizing.periodic
    if axes[len(outer) : -1] != (kept[-1:] if is_merged else kept):
        return None
    slots = [
        min(sum(last < at for last in axes[: len(outer)]), len(outer) - 1) for at in range(kept[0])
    ]
    slots += [len(outer) + (0 if is_merged else index) for index in range(len(kept))]
    slots += [len(axes) - 1] * (len(order) - len(slots))
    return Folding(order, tuple(slots), len(outer), range(kept[0], kept[-1] + 1))


def _limits(most_elements: int) -> list[int]:
    shrink = switches.shrink
    return ordered(
        Limits,
        most_elements=most_elements,
        most_lines=PIECE_ENTRIES // shrink,
        listed_windows=outline.LISTED_WINDOWS // shrink,
        small_elements=outline.SMALL_ELEMENTS // shrink,
        small_taps=outline.SMALL_TAPS,
        many_planes=outline.MANY_PLANES,
        small_plane=outline.SMALL_PLANE,
        exact_row=outline.EXACT_ROW,
        thin_row=outline.THIN_ROW,
        tall_rows=outline.TALL_ROWS,
        lengths=address_of(_LENGTHS),
        short=outline.SHORT,
        long=outline.LONG,
        gathered_parts=round(1 / GATHERED_SHARE) * shrink,
        least_gathered=GATHERED_BYTES[0] // shrink,
        most_gathered=GATHERED_BYTES[1] // shrink,
    )


def template_of(
    problem: Problem, geometry: Geometry, folding: Folding, resizing: Resizing, most_elements: int
) -> Template | None:
    r, (order, slots, outer, pooled), rank = problem.choice.job.r, folding, len(geometry.shape)
    if not resizing.periodic and r.dtype.kind in "biu" and may_wrap(r, most_elements):
        return None
    tables, records = [packed(order), packed(slots)], b""
    has_cells = Cells in map(type, geometry.windows)
    # With the words that a call states for each axis.
    kind, each = (REGULAR, 0) if resizing.periodic else (CELLS, 3) if has_cells else (ADAPTIVE, 1)
    for axis in order[pooled.start : pooled.stop]:
        w = geometry.windows[axis]
        assert w
        if not resizing.periodic:
            words = [LEAST_STATED_SIZE, 0, 3 * rank + each * resizing.spatial.index(axis)]
        elif (
            type(w) is Regular
            and w.dilation == 1
            and w.stride <= LONGEST_STRIDE
            and w.size >= _least_size(w)
        ):
            tables.append(_remainders(resizing.periodic, geometry.shape, axis, w))
            words = [_least_size(w), address_of(tables[-1]), 0]
        else:
            return None
        records += axis_record(w) + packed(words)
    folded = len(problem.folded.axes)
    record = ordered(
        resize.Template,
        rank=rank,
        order=address_of(tables[0]),
        is_plain=not undoing(order),
        slots=address_of(tables[1]),
        outer=outer,
        folded=folded,
        kind=kind,
        first_pooled=pooled.start,
        pooled=len(pooled),
        axes=address_of(records),
        element_bytes=size_of(r.source),
        backward=r.operation.backward,
        even_taps=EVEN_TAPS,
        limits=_limits(most_elements),
    )
    tables += [records, packed(record)]
    _, measure, reshape = SHAPER.addresses
    shape = f"{rank}q{8 * (resize.MOST_AXES - rank)}x"
    pack = struct.Struct(f"{3 * rank + each * len(resizing.spatial)}q").pack
    unpack = struct.Struct(f"{shape}{shape}{folded + GENERAL_WORDS}q").unpack_from
    kernels = partial(invoke(), measure, address_of(tables[-1])), partial(invoke(), reshape)
    return Template(folding, rank, undoing(order), has_cells, tables, *kernels, pack, unpack)
