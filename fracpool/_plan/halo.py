"""The calls that run on blocks: all with a footprint, and quantiles and modes that overlap much."""

import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from .._model.footprint import bands_of, covering_boxes, runs_along
from .._model.geometry import Geometry, Shape
from .._model.operations import Adding, Mean, Mode, Reduction
from .._model.strides import Strided, memory_orders
from .._model.windows import Regular
from .._run.launch import PlainLaunch
from .._run.program import Kernels, Program
from ..kernels.cuts import cuts
from ..kernels.families.halo.chords import Arithmetic, chord_words, chords, table_lengths
from ..kernels.families.halo.columns import BINS, VECTORS, column_counts
from ..kernels.families.halo.network import Box, network
from ..kernels.families.halo.rank_walk import BAND_ROWS, BIN, rank_walk
from ..kernels.families.halo.ranking import Sliding
from ..kernels.families.halo.votes import label_votes
from ..kernels.families.order.across import SORTED_TAPS
from ..kernels.families.order.mode import COMPARED_TAPS, MOST_TAPS, TRANSPOSED_AXES
from ..kernels.families.order.tally import PAIRED_TAPS
from ..kernels.reduce import operations
from ..kernels.reduce.elements import decoded, is_float, lanes_of, size_of
from ..kernels.reduce.reducer import Reducer
from ..kernels.switches import switches
from ..kernels.target import VECTOR_BYTES
from ..kernels.vector import round_up
from ..kernels.vector.records import bytes_in, ordered
from .blocks import Blocks, Steps, undilated
from .direct import Layouts, empty_program, plan_directly

# The largest networks. Their code grows faster than their taps, and so does its time to compile.
NETWORK_TAPS, NETWORK_LINE_TAPS = 169, 25
# Fewer results do not repay compiling one.
NETWORK_RESULTS = 1 << 10
# Rough costs, in cycles: of ranking an element, of a result, and of a tap's vector without sharing.
RANKING_COST, RESULT_COST, UNSHARED_COST = 20, 30, 32
# Along a lone axis each result waits for the one before it.
LONE_RESULT_COST = 110
# The costs of an element and a result with column histograms, and their longest side.
COUNTING_COST, COUNTED_RESULT_COST, COUNTED_SIDE = 6, 16, 1 << 10
# The longest run whose tables may be float32, within the accuracy of an average.
FLOAT32_RUN = 1 << 9
# The side of a block whose coordinates are bytes, and the longest window that it still suits.
NARROW_SIDE, NARROW_EXTENT = 256, 200
# A block of sliding windows spans about so many windows along each axis.
BLOCK_WINDOWS = 4
# But in a plane a quantile probes less, and gains more than it loses by ranking, with so many.
PROBED_WINDOWS = 3

_remembered = functools.lru_cache(maxsize=256)
_chords, _network = _remembered(chords), _remembered(network)
_rank_walk, _label_votes = _remembered(rank_walk), _remembered(label_votes)
_column_counts = _remembered(column_counts)


def _careful(r: Reduction, stage: Reducer) -> Reducer:
    """With the form of the operation that needs no second try."""
    if isinstance(r.operation, Mean):
        return stage._replace(operation=operations.Mean("divide"))
    is_guarded = bool(r.operation.risk(r, stage.accumulator))
    return stage._replace(operation=r.operation.form(r, stage, is_guarded))


def lone_reducer(r: Reduction, dtype: str) -> Reducer:
    """One that reads the source and writes the result."""
    stage = Reducer(
        operations.Sum(), r.source, dtype, r.sink, VECTOR_BYTES // size_of(dtype),
        missing=r.missing, avoids_nodata=r.avoids_nodata, swapped=r.swapped,
    )  # fmt: skip
    return _careful(r, stage)


def is_padded(geometry: Geometry) -> bool:
    """Whether some window reaches into padding that holds nothing."""
    windows = (w for w in geometry.windows if type(w) is Regular and not w.pad_mode)
    return any(len(w.inner) < w.outputs for w in windows)


def _arithmetic(r: Reduction, dtype: str, table_dtype: str) -> Arithmetic:
    first = lone_reducer(r, table_dtype)._replace(last=False)
    registers = 4 if first.members == 1 else 2 if first.members == 2 else 1
    last = first._replace(
        source=table_dtype, accumulator=dtype, first=False, last=True,
        lanes=first.lanes * registers,
        partial_sum_dtype="" if table_dtype == dtype else table_dtype,
    )  # fmt: skip
    return Arithmetic(first, _careful(r, last))


def _by_chords(geometry: Geometry, r: Reduction, steps: Steps) -> PlainLaunch:
    operation, footprint = r.operation, r.footprint
    assert footprint
    taps = footprint.taps
    includes_padding = isinstance(operation, Mean) and operation.includes_padding
    counts_padding = includes_padding and any(r.missing)
    if isinstance(operation, Mean) and not (any(r.missing) or operation.divisor):
        if is_padded(geometry) and not includes_padding:
            r = r._replace(missing=r.missing._replace(few=True), min_count=1)
        else:
            r = r._replace(operation=Mean(taps))
    dtype, quick = operation.state_dtype(r, taps), None
    if isinstance(operation, Adding) and (is_float(dtype) or counts_padding):
        dtype = "float64"  # which neither overflows nor rounds much, however many the runs
        is_short = max(footprint.shape) <= FLOAT32_RUN
        if is_short and is_float(r.source) and decoded(r.source) == decoded(r.sink) == "float32":
            quick = None if counts_padding else _arithmetic(r, dtype, "float32")
    careful = _arithmetic(r, dtype, dtype)

    blocks = Blocks(geometry, r, steps, by_channel=False)
    window = blocks.taps()
    pooled = [axis for axis, side in enumerate(blocks.cut) if side.w.taps > 1] or [0]
    runs = {axis: runs_along(window, axis) for axis in pooled}
    # Runs along an outer axis share more cache lines. But only those along the last meet their
    # taps in row-major order, which decides between zeros of both signs.
    axes = [min(pooled, key=lambda axis: len(runs[axis][1]))]
    axes += pooled[-1:] * (operation.selects and is_float(r.source) and axes != pooled[-1:])
    tables = {axis: table_lengths(runs[axis][1].tolist(), operation.selects) for axis in axes}
    members, table_count = careful.first.members, max(map(len, tables.values()))
    table_bytes = table_count * members * size_of(dtype)
    cost = (len(runs[axes[0]][1]) + table_count) * members * size_of(dtype) / 2
    blocks.choose_chunks(cuts.table_block_bytes // table_bytes, min(cost, 32), 1.6)

    def words_along(axis: int) -> list[int]:
        (starts, lengths), pitches = runs[axis], [side.pitch for side in blocks.cut]
        placed = [*zip((starts @ pitches).tolist(), lengths.tolist(), strict=True)]
        return chord_words(
            placed,
            pitches[axis],
            tables[axis],
            operation.selects,
            blocks.size,
            blocks.room * members,
        )

    quickest, *ordered_ones = map(words_along, axes)
    own = [8 * len(quickest) * len(ordered_ones), *quickest, *itertools.chain(*ordered_ones)]
    code = _chords(careful, quick, counts_padding)
    return blocks.launch(code, own, table_bytes * blocks.room, blocks.size * cost)


def _shares(r: Reduction) -> list[int]:
    shares = r.operation.layers or [r.operation.operands(0).get("quantile", 0)]
    return [*struct.unpack(f"{len(shares)}q", struct.pack(f"{len(shares)}d", *shares))]


def _by_network(geometry: Geometry, r: Reduction, steps: Steps) -> PlainLaunch:
    blocks, dtype = Blocks(geometry, r, steps, by_channel=False), decoded(r.source)
    front, *later = blocks.cut
    box = Box(front.w.taps, math.prod([side.w.taps for side in later]))
    cost = box.lines * box.taps * size_of(dtype) / 4
    blocks.choose_chunks(cuts.network_block_bytes // size_of(dtype), min(cost, 32), 1.5)
    front.chunk = round_up(front.chunk, box.group)
    along = ([tap * side.pitch for tap in range(side.w.taps)] for side in later)
    offsets = [*map(sum, itertools.product(*along))]
    own = [front.chunk, front.pitch, front.pitch - offsets[-1], *offsets, *_shares(r)]
    vectors = box.spare_vectors + front.span * box.taps
    own_bytes = blocks.room * size_of(dtype) + vectors * VECTOR_BYTES
    stage = lone_reducer(r._replace(missing=r.missing._replace(few=False)), dtype)
    return blocks.launch(_network(stage, box), own, own_bytes, blocks.size * cost)


def _by_columns(geometry: Geometry, r: Reduction, steps: Steps) -> PlainLaunch:
    blocks, taps = Blocks(geometry, r, steps, by_channel=True), geometry.window_size
    wanted = max(taps * BLOCK_WINDOWS**2, cuts.counted_elements)
    blocks.choose_chunks(wanted, 64, 1.7**2, 2 * COUNTED_SIDE)  # each column has a histogram
    counter, width = "uint16" if taps < 1 << 16 else "uint32", blocks.cut[-1].span
    reaches = [number for s in blocks.cut for number in (s.chunk, s.w.stride, s.w.taps)]
    own_bytes = 2 * blocks.room + width * VECTORS * BINS * size_of(counter)
    code = _column_counts(lone_reducer(r, decoded(r.source)), counter)
    return blocks.launch(code, [*reaches, width, *_shares(r)], own_bytes, blocks.size * 64)


def _by_ranks(geometry: Geometry, r: Reduction, steps: Steps) -> PlainLaunch:
    blocks, dtype = Blocks(geometry, r, steps, by_channel=True), decoded(r.source)
    sides, window, is_mode = blocks.cut, blocks.taps(), r.operation.kind == "mode"
    axes, longest = len(sides), max(window.shape)
    is_wide = axes == 1 or longest > NARROW_EXTENT or window.size * 1.6**axes > 1 << 16
    along = PROBED_WINDOWS if axes == 2 and not is_mode else BLOCK_WINDOWS
    wanted = max(window.size * along ** min(axes, 2), cuts.ranked_elements)
    blocks.choose_chunks(wanted, 128, 1.7**axes, math.inf if is_wide else NARROW_SIDE)
    is_wide |= blocks.size >= BIN << 15

    pitches, (starts, lengths) = np.array([side.pitch for side in sides]), runs_along(window, 0)
    runs = np.stack([starts @ pitches, starts @ pitches + lengths * sides[0].pitch], 1)
    corners = np.indices([1, *(side.chunk for side in sides[1:])]).reshape(axes, -1).T
    corners *= [side.w.stride for side in sides]
    corners[:, 0] = corners @ pitches
    has_bands = r.footprint and not (is_wide or is_mode)
    bands = bands_of(window, BAND_ROWS) if has_bands else np.empty((0, 8), np.uint8)
    boxes: Sequence[Sequence[int]] = [] if is_mode or has_bands else covering_boxes(window)
    if is_mode and r.keeps_order and r.footprint:
        boxes = (np.argwhere(window) @ pitches)[:, None].tolist()
    tables: dict[str, ArrayLike] = {
        "columns": corners[:, 0] if is_mode else corners,
        "runs": runs,
        "boxes": bands.view(np.int64) if has_bands else boxes,
        "pitches": pitches,
        "shares": _shares(r),
    }
    words = [np.ravel(table).astype(np.int64).tolist() for table in tables.values()]
    ends = itertools.accumulate([8 * len(table) for table in words], initial=bytes_in(Sliding))
    width = int(corners[-1, 0]) + 1
    own = ordered(
        Sliding,
        rows=sides[0].chunk,
        stride=sides[0].w.stride,
        pitch=sides[0].pitch,
        width=width,
        taps=int(lengths.sum()),
        halvings=(blocks.size // BIN // 4).bit_length(),
        column_count=len(corners),
        run_count=len(runs),
        abreast=1 if r.footprint or axes == 1 else window.shape[-1],
        box_count=len(boxes) + len(bands),
        **dict(zip(tables, ends, strict=False)),
    )
    line_bytes = 8 * (width + 2 * BIN) * (2 + len(_shares(r)))
    # A label, and notes for it and for a run's spare count; or else a mark and coordinates.
    tagging = 12 if is_mode else 4 + 4 * axes if is_wide else 2 + axes
    element_bytes = 2 * size_of(dtype) + 16 + tagging
    stage, is_box = lone_reducer(r, dtype), not r.footprint
    if is_mode:
        code = _label_votes(stage, is_box and r.keeps_order)
    else:
        code = _rank_walk(stage, axes, is_wide, is_box)
    work = blocks.size * 128 + len(corners) * sides[0].chunk * (len(runs) + len(boxes)) * 8
    own_bytes = blocks.room * element_bytes + line_bytes
    return blocks.launch(code, [*own, *itertools.chain(*words)], own_bytes, work)


def suits_network(geometry: Geometry, r: Reduction) -> bool:
    """But for any padding that holds nothing."""
    windows = [w for w in geometry.windows if type(w) is Regular and w.taps > 1]
    if r.operation.kind != "quantile" or r.footprint or r.missing.has_gaps or len(windows) < 2:
        return False
    taps = geometry.window_size
    are_dense = all(w.stride == 1 and (w.dilation == 1 or taps > SORTED_TAPS) for w in windows)
    is_small = r.min_count <= taps <= NETWORK_TAPS
    is_small &= all(max(w.taps, taps // w.taps) <= NETWORK_LINE_TAPS for w in windows)
    results = math.prod(geometry.out_shape) // math.prod([w.phases for w in windows])
    is_large = results >= NETWORK_RESULTS or switches.family == "network"
    return are_dense and is_small and is_large and switches.family in ("", "network")


Way = Callable[[Geometry, Reduction, Steps], PlainLaunch]


def _sliding_way(geometry: Geometry, r: Reduction) -> Way | None:
    """For a box, if its windows overlap enough."""
    windows = [undilated(w) for w in geometry.windows if type(w) is Regular and w.taps > 1]
    if not windows or any(w.taps > 2 * w.size + 1 and not w.pad_mode for w in windows):
        return None
    taps, is_mode = geometry.window_size, r.operation.kind == "mode"
    counts = size_of(r.source) == 1 and len(windows) == 2 and not is_mode
    counts &= max(w.taps for w in windows) <= COUNTED_SIDE
    if switches.family:
        counts &= switches.family == "column_counts"
        ranks = switches.family in ("rank_walk", "label_votes")
        return _by_columns if counts else _by_ranks if ranks else None
    # The elements that are taken in for each result.
    taken = math.prod([w.stride + w.taps / min(w.outputs, 2 * w.taps / w.stride) for w in windows])
    per_tap = min(taps / lanes_of(r.source), 8) if is_mode else UNSHARED_COST / lanes_of(r.source)
    unshared = taps * per_tap * (len(r.operation.layers) or 1)
    changing = 4 * taps / max(w.taps / w.stride for w in windows) if is_mode else 0
    per_result = LONE_RESULT_COST if len(windows) == 1 and not is_mode else RESULT_COST
    way, cost = _by_ranks, taken * RANKING_COST + per_result + changing
    if counts:
        way, cost = _by_columns, taken * COUNTING_COST + COUNTED_RESULT_COST
    is_unrolled = taps <= (COMPARED_TAPS if is_mode else SORTED_TAPS)
    return way if not is_unrolled and cost < unshared else None


def way_for(geometry: Geometry, r: Reduction) -> Way | None:
    """None if the scheduled families suit the call better."""
    if r.footprint:
        return _by_chords if r.operation.kind == "states" else _by_ranks
    if r.operation.kind not in ("quantile", "mode") or not all(
        w is None or type(w) is Regular for w in geometry.windows
    ):
        return None
    if suits_network(geometry, r) and not is_padded(geometry):
        return _by_network
    return _sliding_way(geometry, r)


def _in_memory_order(geometry: Geometry, r: Reduction, strides: Shape) -> tuple[Reduction, Shape]:
    """Tell a mode that prefers the first tap how a transposed array's come. Or give no order."""
    order, dense = memory_orders(Strided(geometry.shape, strides, size_of(r.source)))
    are_regular = all(w is None or type(w) is Regular for w in geometry.windows)
    is_short = geometry.window_size <= min(MOST_TAPS, PAIRED_TAPS * lanes_of(r.source))
    if (
        not (are_regular and is_short)
        or is_padded(geometry)
        or (r.missing.masked and order != dense)
    ):
        return r, ()
    sides = [w.longest if w else 1 for w in geometry.transposed(order).windows]
    steps = [(sides[n], math.prod(sides[n + 1 :])) for n in np.argsort(order) if sides[n] > 1]
    is_in_order = steps == sorted(steps, key=lambda axis: -axis[1])
    if is_in_order or len(steps) > TRANSPOSED_AXES or switches.family == "tally":
        return r, ()
    return r._replace(operation=Mode(True, tuple(steps))), order


def plan_launch(geometry: Geometry, r: Reduction, strides: Shape, layouts: Layouts) -> Program:
    """On blocks if they suit. Otherwise on the scheduled families, in the order of memory."""
    if not (way := way_for(geometry, r)):
        if r.operation == Mode(True) and not layouts.order:
            r, order = _in_memory_order(geometry, r, strides)
            layouts = layouts._replace(order=order) if order else layouts
        return plan_directly(geometry, r, strides, layouts)
    program = empty_program(geometry, r, strides, layouts)
    if 0 not in program.shape:
        dst = layouts.out_strides(program.shape) or program.result.strides
        # Each starts with the stride of the layers.
        padded = (
            (0,) * (len(strides) + 1 - len(s)) + s
            for s in (strides, layouts.mask, dst, program.result.of_bools().strides)
        )
        launch = way(geometry, r, Steps(*padded))
        program.steps, program.nbytes = [Kernels(launch)], launch.nbytes
        program.launch = None if layouts.out_strides(program.shape) else launch
    return program
