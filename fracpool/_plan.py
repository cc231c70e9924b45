"""Cut a route into cache-sized tiles, and write it out as the kernels' records."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._geometry import Geometry
from ._precision import arithmetic, kernel_size
from ._reduction import Reduction
from ._routes import FUSED_TAPS, UNROLLED_TAPS, Kernel, choose_route, overlap
from ._tables import divisor_table, outer_product, pace, product_table, shift_terms, step_table, window_table
from ._windows import Transposed, Windows, ceil_div
from .kernels.argmax import Outputs, argmax_runs, argmax_steps
from .kernels.elements import size_of
from .kernels.fold import fold
from .kernels.pick import Counts, pick
from .kernels.records import Schedule, Stage, Strip
from .kernels.reducer import CACHE_LINE, Reducer
from .kernels.shift import Comb, shift
from .kernels.taps import Axis
from .kernels.slide import SUFFIXES, slide
from .kernels.sweep import sweep
from .kernels.target import VECTOR_BYTES
from .kernels.walk import walk

import os
# Scratch rows per tile: with the input streaming through, they should stay in the first cache.
TILE_BYTES = int(os.environ.get("TB", 8192))
DIRECT_TILE_BYTES = 32768
# Longer rows are cut into strips.
STRIP_BYTES = int(os.environ.get("SB", 16384))
# The part of each row that `slide` carries through all its windows at a time.
CHUNK_BYTES = int(os.environ.get("CB", 2048))
SWEPT_TOGETHER = int(os.environ.get('SW', 8))
# With more rows than this in flight, prefetches evict each other from the first cache.
PREFETCHED_STREAMS = 4
# How far a kernel's last vector can run past its row: eight registers, and a register of gap.
MARGIN_BYTES = 16 * VECTOR_BYTES


class Plan(NamedTuple):
    """A job that is ready to run on any arrays of its shape."""

    address: int
    tasks: int
    work: int  # roughly the bytes that pass through the kernels
    scratch_bytes: int  # per worker
    tables: list[NDArray[Any]]  # what the records point to


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def _float_bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


class _Planner:
    def __init__(self, geometry: Geometry, r: Reduction) -> None:
        self.r = r
        self.route = route = choose_route(geometry, r)
        self.size = kernel_size(geometry.windows)
        self.math = arithmetic(route, r, self.size)
        self.first = self.math.across or self.math.along
        self.last = self.math.along or self.math.across
        self.two_stages = bool(route.across and route.along)
        self.tables: list[NDArray[Any]] = []

        self.src_row = (route.w.size if route.w else 1) * route.channels
        self.dst_row = (route.w.outputs if route.w else 1) * route.channels
        self.a_outputs = math.prod(windows.outputs for windows in route.a)
        self.plane = math.prod(windows.size for windows in route.a) * route.b.size * self.src_row
        self.item = size_of(self.first.sink if self.two_stages else r.source)

    def keep(self, table: Any, dtype: str | None = None) -> int:
        self.tables.append(np.ascontiguousarray(table, dtype))
        return address_of(self.tables[-1])

    def divisors(self, windows: Windows) -> NDArray[Any]:
        """An axis's part of the divisors, beyond what all windows share."""
        varies = self.math.varying and not self.math.weighted and windows.common_divisor is None
        return windows.divisors() if varies else np.ones(windows.outputs)

    def weights(self, axes: tuple[Windows, ...], reducer: Reducer) -> int:
        if not reducer.weighted:
            return 0
        factors = [w.weights() if isinstance(w, Transposed) else np.ones(w.size) for w in axes]
        return self.keep(outer_product(factors), reducer.accumulator)

    def per_lane(self, values: NDArray[Any], dtype: str, spare: int = 0) -> int:
        table = np.ones(values.size * self.route.channels + spare + MARGIN_BYTES, dtype)
        table[: values.size * self.route.channels] = values.repeat(self.route.channels)
        return self.keep(table)

    def strips(self) -> list[Strip]:
        route, w = self.route, self.route.w
        # `slide` needs many rows per tile, and only whole rows of the output are contiguous.
        limit = math.inf if route.across == "slide" else (STRIP_BYTES if self.two_stages else 2 * DIRECT_TILE_BYTES) // self.item
        if w is None:
            length = route.channels
            if length > limit:
                length = _round_up(int(limit), self.first.lanes)
            runs = ((at, min(length, route.channels - at)) for at in range(0, route.channels, length))
            return [Strip(at, size, at, size) for at, size in runs]

        count = 1
        if max(self.src_row, self.dst_row) > limit:
            # Neighbouring strips both read the elements that their windows share.
            most = w.outputs / max(4 * (overlap(w) * w.step - 1), 1)
            count = max(1, int(min(ceil_div(max(self.src_row, self.dst_row), int(limit)), most)))
        outputs, made, strips = ceil_div(w.outputs, count), dict[Windows, Strip](), []
        for lo in range(0, w.outputs, outputs):
            origin, part = w.cut(lo, min(lo + outputs, w.outputs))
            if part not in made:
                made[part] = self.strip(w, part)
            at = {"first_pixel": origin, "src_at": origin * route.channels, "dst_at": lo * route.channels}
            strips.append(made[part]._replace(**at))
        return strips

    def strip(self, whole: Windows, part: Windows) -> Strip:
        route, last, channels = self.route, self.last, self.route.channels
        strip = Strip(0, part.size * channels, 0, part.outputs * channels)
        divisors = part.divisors() if self.math.varying and whole.common_divisor is None and not self.math.weighted else 1
        if last.lanewise:
            strip = strip._replace(divisors=self.per_lane(divisors, last.quotient))
        if self.first.weighs_columns and isinstance(part, Transposed):
            spare = whole.longest * whole.step * channels  # `pick` reads all taps, then masks
            strip = strip._replace(weights=self.per_lane(part.weights(), self.first.accumulator, spare))
        elif route.along:
            strip = strip._replace(weights=self.weights((part,), last))

        if route.along == "shift":
            needed, own = whole.regular.trimmed(), part.regular
            lead = own.before - (whole.regular.before - needed.before)
            trail = own.after - (whole.regular.after - needed.after)
            return strip._replace(lead=lead * channels, trail=trail * channels)
        if route.along in ("pick", "argmax"):
            table = step_table(part, channels, last.lanes)
        else:
            table = window_table(part, divisors)
        return strip._replace(table=self.keep(table), entries=len(table))

    def kernel(self, name: Kernel, reducer: Reducer, pools_a: bool) -> int:
        route, w = self.route, self.route.w
        a_axis = _expected(route.a) if pools_a else Axis()
        if w:
            longest = max(w.longest, 1) if w.longest * max(a_axis.unrolled, default=1) <= FUSED_TAPS and w.longest <= UNROLLED_TAPS else 0
            counts = Counts(min(w.shortest, longest), longest, w.step * route.channels == 1)
        match name:
            case "fold":
                b_axis = _expected((route.b if reducer.first else w,))
                if not a_axis.unrolled or not b_axis.unrolled or a_axis.unrolled[-1] * b_axis.unrolled[-1] > FUSED_TAPS:
                    return fold(reducer, Axis(pools_a, (), listed=a_axis.listed), Axis(True, ()))
                if pools_a:
                    a_axis, b_axis = (axis._replace(unrolled=axis.unrolled[-2:]) for axis in (a_axis, b_axis))
                return fold(reducer, a_axis, b_axis)
            case "slide":
                return slide(reducer, Axis(pools_a, (), listed=a_axis.listed))
            case "shift":
                stride, terms = w.regular.stride, shift_terms(w.regular.trimmed().taps, self.r.op != "sum")
                unrolled = len(terms) if len(terms) <= UNROLLED_TAPS else 0
                return shift(reducer, a_axis, Comb(stride, route.channels if stride > 1 else 1, unrolled, terms[0].level > 0))
            case "pick":
                return pick(reducer, a_axis, counts)
            case "sweep":
                narrow = reducer.lanes * size_of(reducer.accumulator) == VECTOR_BYTES
                return sweep(reducer, SWEPT_TOGETHER if reducer.first and w.outputs == 1 and narrow else 1)
        outputs = Outputs("int32" if self.plane < 2**31 else "int64", self.r.indices, self.r.values)
        a_axis = a_axis._replace(unrolled=a_axis.unrolled[-2:])
        if w:
            return argmax_steps(reducer, a_axis, counts, outputs)
        b_axis = _expected((route.b,))
        if max(a_axis.unrolled, default=0) * route.b.longest > FUSED_TAPS:
            a_axis, b_axis = Axis(pools_a, (), listed=a_axis.listed), Axis(True, ())
        return argmax_runs(reducer, a_axis, b_axis._replace(unrolled=b_axis.unrolled[-2:]), outputs)

    def stage(self, name: Kernel, reducer: Reducer, pools_a: bool = False, **fields: int) -> Stage:
        r, route, gain = self.r, self.route, self.math.gain
        per_present, per_real, per_window = 1, 0, 0
        if r.divisor:
            per_present, per_window = 0, r.divisor
        elif r.includes_padding:
            per_real, per_window = -1, self.size
        return Stage(
            self.kernel(name, reducer, pools_a),
            w_step=(route.w.step if route.w else 1) * route.channels,
            dilation=route.w.step if route.w else 1,
            channels=route.channels,
            chunk=_round_up(CHUNK_BYTES // size_of(reducer.source), reducer.lanes),
            nodata=r.nodata,
            fill=r.fill,
            gain=_float_bits(r.norm or gain),
            scale=_float_bits(1 / (r.norm or self.math.divisor * gain)),
            per_present=_float_bits(per_present * gain),
            per_real=_float_bits(per_real),
            per_window=_float_bits(per_window * gain),
        )._replace(**fields)

    def first_stage(self, pitch: int) -> Stage:
        route, reducer, shared = self.route, self.first, self.math.divisor * self.math.gain
        divisors = outer_product([self.divisors(windows) for windows in route.a]) * shared
        table, rows, step = product_table(route.a, divisors)
        return self.stage(
            route.across or route.along,
            reducer,
            bool(route.a),
            a_table=self.keep(table),
            a_period=self.a_outputs,
            a_rows=0 if rows is None else self.keep(rows),
            a_pace=pace(*route.a) or 0,
            a_step=step,
            a_stride=route.b.size * self.src_row,
            a_weights=self.weights(route.a, reducer),
            plane_stride=self.plane,
            b_stride=self.src_row,
            b_step=route.b.step,
            b_size=(route.w or route.b).size,
            b_pace=pace(route.b) or 0,
            dst_pitch=pitch if self.two_stages else self.dst_row,
        )

    def second_stage(self, pitch: int) -> Stage:
        route, divisors = self.route, np.full(1, self.math.divisor * self.math.gain)
        if self.math.varying and not self.math.weighted:
            divisors = outer_product([divisors, *map(self.divisors, (*route.a, route.b))])
        return self.stage(
            route.along,
            self.last,
            a_table=self.keep(divisor_table(divisors)),
            a_period=divisors.size,
            plane_stride=pitch,
            b_stride=route.channels,
            b_step=route.w.step,
            b_pace=pace(route.w) or 0,
            dst_pitch=route.channels if route.along in ("fold", "slide") else self.dst_row,
        )

    def with_terms(self, stage: Stage, levels_at: int, level_size: int) -> Stage:
        terms = shift_terms(self.route.w.regular.trimmed().taps, self.r.op != "sum")
        offsets = [max(level - 1, 0) * level_size + tap * stage.w_step for level, tap in terms]
        return stage._replace(
            taps=self.keep(offsets, "int64"),
            tap_count=len(terms),
            level_taps=sum(term.level > 0 for term in terms),
            levels=terms[0].level,
            levels_at=levels_at,
            chunk=level_size,
        )

    def plan(self) -> Plan:
        route, item = self.route, self.item
        strips = self.strips()
        register, margin = VECTOR_BYTES // item, 8 * MARGIN_BYTES // item
        gap = _round_up(max(max(s.lead, s.trail, 0) for s in strips), register)
        pitch = _round_up(max(max(s.src_length for s in strips), 1), register) + gap

        width = pitch if self.two_stages else max(self.src_row, self.dst_row)
        batch = 1 if len(strips) > 1 else max(1, (TILE_BYTES if self.two_stages else DIRECT_TILE_BYTES) // (width * item))
        if route.along == 'sweep' and len(strips) == 1 and not self.two_stages:
            batch = _round_up(batch, SWEPT_TOGETHER) if batch > 1 else 1
        rows = batch
        if route.across == "slide":  # whole blocks of the windows that straddle one pivot
            rows = _round_up(rows, _block(route.b))
        slices = route.planes * self.a_outputs
        b_per_tile = min(rows, route.b.outputs)
        slices_per_tile = min(max(1, rows // route.b.outputs), slices)
        rows = b_per_tile * slices_per_tile

        stages = [self.first_stage(pitch)]
        if self.two_stages:
            stages.append(self.second_stage(pitch))
        # `pick` reads all its unrolled taps, even past a row, before it masks them.
        rows_end = rows * pitch + margin + (UNROLLED_TAPS * stages[-1].w_step if route.along == 'pick' else 0)
        if route.along == "shift":
            stages[-1] = self.with_terms(stages[-1], rows_end, min(batch, rows) * pitch + gap + margin)
        plane_bytes = (gap + rows_end + stages[-1].levels * stages[-1].chunk) * item
        plane_bytes = _round_up(plane_bytes, CACHE_LINE) if self.two_stages else 0
        members = 1 + self.first.counts

        work_bytes = 0
        for index, (name, reducer, windows) in enumerate(
            [(route.across, self.math.across, route.b), (route.along, self.math.along, route.w)]
        ):
            if name == "slide":
                run = route.channels if index else max(s.src_length for s in strips)
                chunk = min(stages[index].chunk, _round_up(max(run, 1), reducer.lanes))
                stages[index] = stages[index]._replace(chunk=chunk)
                slots = SUFFIXES + min(_most_straddling(windows), windows.outputs if index else b_per_tile)
                work_bytes = max(work_bytes, slots * chunk * members * size_of(reducer.accumulator))

        records = [self.keep(stage, "int64") for stage in stages]
        schedule = Schedule(
            walker=walk(),
            across=records[0],
            along=records[1] if self.two_stages else 0,
            strips=self.keep(strips, "int64"),
            strip_count=len(strips),
            slices=slices,
            slices_per_tile=slices_per_tile,
            b_table=self.keep(window_table(route.b, self.divisors(route.b))),
            b_count=route.b.outputs,
            b_per_tile=b_per_tile,
            b_weights=self.weights((route.b,), self.first),
            src_size=route.planes * self.plane,
            dst_pitch=self.dst_row,
            rows_per_batch=batch,
            watched=self.math.watched,
            scratch_bytes=_round_up(members * plane_bytes + work_bytes, CACHE_LINE),
            rows_offset=gap * item,
            rows2_offset=plane_bytes + gap * item,
            work_offset=members * plane_bytes,
        )
        tasks = ceil_div(slices, slices_per_tile) * ceil_div(route.b.outputs, b_per_tile)
        outputs = slices * route.b.outputs * self.dst_row
        rereads = min(sum(map(overlap, route.axes)) / 2, 4)
        work = schedule.src_size * size_of(self.r.source) * max(rereads, 1) + outputs * size_of(self.r.sink)
        return Plan(
            self.keep(schedule, "int64"), tasks * len(strips), int(work), schedule.scratch_bytes, self.tables
        )


def _expected(axes: tuple[Windows, ...]) -> Axis:
    """What a kernel unrolls for some axes taken as one: the counts that most windows have."""
    longest = math.prod(windows.longest for windows in axes)
    if not 0 < longest <= UNROLLED_TAPS:
        return Axis(True, (), listed=len(axes) > 1)
    shortest = max(math.prod(windows.shortest for windows in axes), longest - 2, 1)
    fresh = math.prod(ceil_div(windows.size, windows.outputs) for windows in axes)
    return Axis(True, tuple(range(shortest, longest + 1)), min(fresh, longest) if fresh <= PREFETCHED_STREAMS else 0, pace(*axes) is not None, len(axes) > 1)


def _block(windows: Windows) -> int:
    regular = windows.regular
    return ceil_div(regular.taps, regular.stride) if regular else math.ceil(overlap(windows))


def _most_straddling(windows: Windows) -> int:
    """The most windows that start before the first of them stops."""
    if windows.regular:
        return _block(windows)
    start, count = windows.spans()
    return max(1, int((start.searchsorted(start + count) - np.arange(start.size)).max()))


def make_plan(geometry: Geometry, r: Reduction) -> Plan:
    return _Planner(geometry, r).plan()
