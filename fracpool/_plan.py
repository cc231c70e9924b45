"""Write a route, its arithmetic and its tiling out as the records that kernels read."""

import math
import struct
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._geometry import Geometry
from ._precision import choose_arithmetic, kernel_size
from ._reduction import Reduction
from ._routes import UNIT, Kernel, choose_route, overlap
from ._tables import outer_product, pace, product_table, shift_terms, step_table, window_table
from ._tiling import MARGIN, Tiling, cut_rows, pile_chunk, slide_chunk, tile
from ._variants import is_listed, kernel_for
from ._windows import Regular, Transposed, Windows, ceil_div
from .kernels.elements import size_of
from .kernels.records import Schedule, Stage, Strip
from .kernels.reducer import Reducer
from .kernels.walk import walk

# With this many whole planes in a tile, it pays to take each window down all of them at once.
STACKED_PLANES = 3
# Overlapping windows cost more per byte, up to the point where `slide` and levels take over.
MOST_REREADS = 4


class Plan(NamedTuple):
    """A job that is ready to run on any arrays of its shape."""

    address: int
    tasks: int
    work: int  # roughly the bytes that pass through the kernels
    scratch_bytes: int  # per worker
    tables: list[NDArray[Any]]  # what the records point to


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


def _bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


class _Planner:
    def __init__(self, geometry: Geometry, r: Reduction) -> None:
        self.r, self.tables = r, list[NDArray[Any]]()
        self.route = route = choose_route(geometry, r)
        self.window_size = kernel_size(geometry.windows)
        self.arithmetic = choose_arithmetic(route, r, self.window_size)
        self.first, self.last = self.arithmetic.stages[0], self.arithmetic.stages[-1]
        self.src_row = (route.w or UNIT).size * route.channels
        self.dst_row = (route.w or UNIT).outputs * route.channels
        self.plane = math.prod(windows.size for windows in route.axes) * route.channels

    def keep(self, table: Any, dtype: str = "int64") -> int:
        self.tables.append(np.ascontiguousarray(table, dtype))
        return address_of(self.tables[-1])

    def divisors(self, windows: Windows, whole: Windows | None = None) -> NDArray[Any]:
        """An axis's factor of the divisors, beyond the factor that all windows share."""
        varies = self.arithmetic.varying and (whole or windows).common_divisor is None
        return windows.divisors() if varies else np.ones(windows.outputs)

    def row_divisors(self, *axes: Windows) -> NDArray[np.float64]:
        shared = np.full(1, self.arithmetic.divisor * self.arithmetic.gain)
        return outer_product([shared, *map(self.divisors, axes)])

    def weights(self, stage: Reducer, *axes: Windows) -> int:
        if not stage.weighted:
            return 0
        factors = [w.weights() if isinstance(w, Transposed) else np.ones(w.size) for w in axes]
        return self.keep(outer_product(factors), stage.briefly().accumulator)

    def per_element(self, per_pixel: NDArray[Any], dtype: str, spare: int = 0) -> int:
        values = per_pixel.repeat(self.route.channels)
        return self.keep(np.concatenate([values, np.ones(spare + MARGIN)]), dtype)

    def strips(self) -> list[Strip]:
        route, w, strips = self.route, self.route.w, []
        if w is None:
            return [Strip(lo, hi - lo, lo, hi - lo) for lo, hi in cut_rows(route, self.first)]
        if route.along == "stencil":
            return [self.flat_strip(route.b, w)]
        made: dict[Windows, Strip] = {}  # the inner strips of a regular axis share their tables
        for lo, hi in cut_rows(route, self.first):
            origin, part = w.cut(lo, hi)
            if part not in made:
                made[part] = self.strip(w, part)
            place = origin * route.channels, lo * route.channels
            strips.append(made[part]._replace(src_at=place[0], dst_at=place[1], first_pixel=origin))
        return strips

    def flat_strip(self, b: Windows, w: Windows) -> Strip:
        """For `stencil`, whose tables have an entry for each element of a plane."""
        stage, row = self.first, self.src_row
        columns = np.arange(b.size * row + stage.lanes) % row
        strip = Strip(0, row, 0, row, self.keep(columns, f"i{size_of(stage.accumulator)}"))
        if stage.lanewise:
            divisors = outer_product([self.divisors(b), self.divisors(w)])
            strip = strip._replace(divisors=self.per_element(divisors, stage.quotient))
        if isinstance(b, Transposed) and isinstance(w, Transposed) and stage.weighs_columns:
            # Taps are weighed after they are blanked, so there are weights on either side.
            shares = np.append(np.ones(w.size), outer_product([b.weights(), w.weights()]))
            table = self.per_element(shares, stage.accumulator, row)
            strip = strip._replace(weights=table + row * size_of(stage.accumulator))
        return strip

    def strip(self, whole: Windows, part: Windows) -> Strip:
        channels, along = self.route.channels, self.route.along
        strip = Strip(0, part.size * channels, 0, part.outputs * channels)
        if self.last.lanewise:
            strip = strip._replace(
                divisors=self.per_element(self.divisors(part, whole), self.last.quotient)
            )
        if self.first.weighs_columns and isinstance(part, Transposed):
            spare = (
                max(whole.longest - 1, 0) * whole.step * channels
            )  # `pick` reads taps before it masks them
            strip = strip._replace(
                weights=self.per_element(part.weights(), self.first.briefly().accumulator, spare)
            )
        else:
            strip = strip._replace(weights=self.weights(self.last, part))

        if along in ("shift", "unzip") and whole.regular and part.regular:
            trimmed = whole.regular.trimmed()
            lead = part.regular.before - (whole.regular.before - trimmed.before)
            trail = part.regular.after - (whole.regular.after - trimmed.after)
            strip = strip._replace(lead=lead * channels, trail=trail * channels)
            return strip._replace(table=self.inside(strip)) if along == "unzip" else strip
        if along == "flood":
            return strip
        if along in ("pick", "argmax_steps"):
            table = step_table(part, channels, self.last.lanes)
            return strip._replace(table=self.keep(table), entries=len(table) - 1)
        table = window_table(part, self.divisors(part, whole))
        return strip._replace(table=self.keep(table), entries=len(table))

    def inside(self, strip: Strip) -> int:
        """For `unzip`: -1 for each element of a row, between zeros for the padding and beyond."""
        size, lead = size_of(self.last.accumulator), max(strip.lead, 0)
        marks = np.zeros(lead + strip.src_length + max(strip.trail, 0) + 2 * MARGIN, f"i{size}")
        marks[lead : lead + strip.src_length] = -1
        return self.keep(marks, f"i{size}") + lead * size

    def stage(
        self,
        name: Kernel,
        stage: Reducer,
        a: tuple[Windows, ...],
        last: Windows,
        divisors: Any,
        tiling: Tiling,
    ) -> Stage:
        """A stage that pools `a` and `last`, but for the strides of its source and target."""
        r, route, gain, divisor = self.r, self.route, self.arithmetic.gain, self.arithmetic.divisor
        table, lines, step = product_table(a, divisors, is_listed(route, a))
        per_present, per_real, per_window = 1, 0, 0
        if r.divisor:
            per_present, per_window = 0, r.divisor
        elif r.includes_padding:
            per_real, per_window = -1, self.window_size
        record = Stage(
            kernel_for(name, stage, route, r, a, last),
            a_table=self.keep(table),
            a_period=len(table),
            a_rows=0 if lines is None else self.keep(lines),
            a_step=step,
            a_pace=(pace(*a) or 0) if len(table) > 1 else 0,
            a_weights=self.weights(stage, *a),
            b_step=last.step,
            b_pace=pace(last) or 0,
            b_size=last.size,
            w_step=last.step * route.channels,
            channels=route.channels,
            nodata=r.nodata,
            fill=r.fill,
            gain=_bits(r.norm or gain),
            scale=int(math.log2(divisor))
            if stage.finish == "halve"
            else _bits(1 / (r.norm or divisor * gain)),
            per_present=_bits(per_present * gain),
            per_real=_bits(per_real),
            per_window=_bits(per_window * gain),
        )
        if name == "stencil":
            return record._replace(chunk=tiling.pitch, gap=tiling.gap)
        if name != "shift" or not last.regular:
            return record
        terms = shift_terms(last.regular, r.op != "sum")
        offsets = [
            max(level - 1, 0) * tiling.level_size + tap * record.w_step for level, tap in terms
        ]
        return record._replace(
            taps=self.keep(offsets),
            tap_count=len(terms),
            level_taps=sum(term.level > 0 for term in terms),
            levels=terms[0].level,
            levels_at=tiling.levels_at,
            chunk=tiling.level_size,
        )

    def first_stage(self, tiling: Tiling, a: tuple[Windows, ...], b: Windows, run: int) -> Stage:
        route, name = self.route, self.route.across or self.route.along
        assert name
        last = b if route.across else route.axes[-1]
        record = self.stage(name, self.first, a, last, self.row_divisors(*a), tiling)
        if name == "pile":
            record = record._replace(chunk=pile_chunk(self.first, run))
        return record._replace(
            a_stride=route.b.size * self.src_row,
            plane_stride=self.plane,
            b_stride=self.src_row,
            dst_pitch=self.dst_row if self.first.last else tiling.pitch,
            chunk=slide_chunk(self.first, run, b) if name == "slide" else record.chunk,
        )

    def second_stage(self, tiling: Tiling) -> Stage:
        route, name = self.route, self.route.along
        assert name
        divisors = (
            self.row_divisors(*route.axes[:-1]) if self.arithmetic.varying else self.row_divisors()
        )
        record = self.stage(name, self.last, (), route.axes[-1], divisors, tiling)
        return record._replace(
            plane_stride=tiling.pitch,
            b_stride=route.channels,
            dst_pitch=route.channels if name in ("fold", "slide") else self.dst_row,
            chunk=slide_chunk(self.last, route.channels, route.axes[-1])
            if name == "slide"
            else record.chunk,
        )

    def plan(self) -> Plan:
        route, strips = self.route, self.strips()
        tiling = tile(route, self.arithmetic, strips)
        run, a, b = max(strip.src_length for strip in strips), route.a, route.b
        stacked = (
            not self.first.last
            and not a
            and route.across == "fold"
            and tiling.slices_per_tile >= STACKED_PLANES
        )
        if stacked:
            a, b = (b,), Regular(tiling.slices_per_tile, tiling.slices_per_tile)
        first = self.first_stage(tiling, a, b, run)
        if stacked:
            strides = {
                "a_stride": self.src_row,
                "b_stride": self.plane,
                "slice_pitch": tiling.pitch,
            }
            first = first._replace(dst_pitch=route.b.outputs * tiling.pitch, **strides)

        slices = route.planes * math.prod(windows.outputs for windows in route.a)
        item, planes_bytes = size_of(self.first.sink), (1 + self.first.counts) * tiling.plane_bytes
        schedule = Schedule(
            walker=walk(),
            first=self.keep(first),
            second=0 if self.first.last else self.keep(self.second_stage(tiling)),
            strips=self.keep(strips),
            strip_count=len(strips),
            slices=slices,
            slices_per_tile=tiling.slices_per_tile,
            b_table=self.keep(window_table(b, self.divisors(b))),
            b_count=route.b.outputs,
            b_per_tile=tiling.b_per_tile,
            bands=ceil_div(route.b.outputs, tiling.b_per_tile),
            b_weights=self.weights(self.first, b),
            src_size=route.planes * self.plane,
            dst_pitch=self.dst_row,
            rows_per_batch=tiling.rows_per_batch,
            stacked=stacked,
            watched=self.arithmetic.watched,
            scratch_bytes=planes_bytes + tiling.work_bytes,
            rows_offset=tiling.gap * item,
            rows2_offset=tiling.plane_bytes + tiling.gap * item,
            work_offset=planes_bytes,
        )
        tiles = ceil_div(slices, tiling.slices_per_tile) * schedule.bands
        rereads = min(max(sum(map(overlap, route.axes)) / 2, 1), MOST_REREADS)
        work = int(schedule.src_size * size_of(self.r.source) * rereads)
        work += (
            slices
            * route.b.outputs
            * self.dst_row
            * (size_of(self.r.sink) + 8 * bool(self.r.indices))
        )
        return Plan(
            self.keep(schedule), tiles * len(strips), work, schedule.scratch_bytes, self.tables
        )


def make_plan(geometry: Geometry, r: Reduction) -> Plan:
    return _Planner(geometry, r).plan()
