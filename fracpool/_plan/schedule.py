"""Write a route, its arithmetic and its tiling out as the records that kernels read."""

import math
import struct

from .._check.geometry import Geometry
from .._check.reduction import Reduction
from .._check.windows import Windows, ceil_div
from ..kernels.elements import size_of
from ..kernels.records import Schedule, Stage
from ..kernels.reducer import Reducer
from ..kernels.walk import walk
from .choice import choose_route
from .factors import divisors, row_divisors, weights
from .plan import Plan, Tables
from .precision import choose_arithmetic
from .route import Leg, inputs_of, overlap
from .strips import make_strips
from .tables import pace, product_table, shift_terms, window_table
from .tiling import tile
from .variants import is_listed, kernel_for

# Overlapping windows cost more per byte, up to the point where `slide` and levels take over.
MOST_REREADS = 4


def make_plan(geometry: Geometry, r: Reduction) -> Plan:
    return _Planner(geometry, r).plan()


def _bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


class _Planner:
    def __init__(self, geometry: Geometry, r: Reduction) -> None:
        self.r, self.tables, self.window_size = r, Tables(), geometry.window_size
        self.route = route = choose_route(geometry, r)
        self.legs = route.legs()
        self.arithmetic = choose_arithmetic(route, self.legs, r, self.window_size)
        self.strips = make_strips(route, self.arithmetic, self.tables)
        self.tiling = tile(route, self.legs, self.arithmetic.stages, self.strips)
        self.plane = inputs_of(route.axes) * route.channels

    def plan(self) -> Plan:
        route, tiling, tables = self.route, self.tiling, self.tables
        first = self.arithmetic.stages[0]
        gap_bytes = tiling.gap * size_of(first.sink)
        rows_bytes = (1 + first.counts) * tiling.plane_bytes
        schedule = Schedule(
            walker=walk(),
            first=tables.add(self.first_stage()),
            second=0 if first.last else tables.add(self.second_stage()),
            strips=tables.add(self.strips),
            strip_count=len(self.strips),
            slices=route.slices,
            slices_per_tile=tiling.slices_per_tile,
            b_table=tables.add(window_table(route.b, divisors(self.arithmetic, route.b))),
            b_count=route.b.outputs,
            b_per_tile=tiling.b_per_tile,
            bands=ceil_div(route.b.outputs, tiling.b_per_tile),
            b_weights=weights(tables, first, (route.b,)),
            src_size=route.planes * self.plane,
            dst_pitch=route.dst_row,
            result_bytes=size_of(self.r.sink),
            rows_per_batch=tiling.rows_per_batch,
            watched=self.arithmetic.watched,
            scratch_bytes=rows_bytes + tiling.work_bytes,
            rows_offset=gap_bytes,
            rows2_offset=tiling.plane_bytes + gap_bytes,
            work_offset=rows_bytes,
        )
        tasks = ceil_div(route.slices, tiling.slices_per_tile) * schedule.bands * len(self.strips)
        return Plan(tables.add(schedule), tasks, self.work(), schedule.scratch_bytes, tables)

    def work(self) -> int:
        route, r = self.route, self.r
        rereads = min(max(sum(map(overlap, route.axes)) / 2, 1), MOST_REREADS)
        read = int(route.planes * self.plane * size_of(r.source) * rereads)
        result_bytes = size_of(r.sink) + (size_of(r.indices) if r.indices else 0)
        return read + route.slices * route.b.outputs * route.dst_row * result_bytes

    def first_stage(self) -> Stage:
        route, leg = self.route, self.legs[0]
        return self.stage(
            leg,
            leg.a,
            a_stride=route.b.size * route.src_row,
            plane_stride=self.plane,
            b_stride=route.src_row,
            dst_pitch=route.dst_row if leg.last else self.tiling.pitch,
        )

    def second_stage(self) -> Stage:
        route, leg = self.route, self.legs[1]
        return self.stage(
            leg,
            route.axes[:-1] if self.arithmetic.varying else (),
            plane_stride=self.tiling.pitch,
            b_stride=route.channels,
            dst_pitch=route.channels if leg.kernel in ("fold", "slide") else route.dst_row,
        )

    def stage(self, leg: Leg, divided: tuple[Windows, ...], **strides: int) -> Stage:
        """The rows of the stage's results take their divisors from the axes `divided`."""
        route, tables, index = self.route, self.tables, 0 if leg.first else 1
        stage, factors = self.arithmetic.stages[index], row_divisors(self.arithmetic, divided)
        table, lines, step = product_table(leg.a, factors, is_listed(route, leg.a))
        return Stage(
            kernel_for(route, leg, stage, self.r),
            a_table=tables.add(table),
            a_period=len(table),
            a_rows=0 if lines is None else tables.add(lines),
            a_step=step,
            a_pace=(pace(*leg.a) or 0) if len(table) > 1 else 0,
            a_weights=weights(tables, stage, leg.a),
            b_step=leg.windows.step,
            b_pace=leg.windows.pace or 0,
            b_size=leg.windows.size,
            w_step=leg.windows.step * route.channels,
            channels=route.channels,
            chunk=self.tiling.chunks[index],
            gap=self.tiling.gap,
            **strides,
            **self.numbers(stage),
            **self.terms(leg),
        )

    def numbers(self, stage: Reducer) -> dict[str, int]:
        """The operands of the reducer, as bits."""
        r, gain, divisor = self.r, self.arithmetic.gain, self.arithmetic.divisor
        per_present, per_real, per_window = 1, 0, 0
        if r.divisor:
            per_present, per_window = 0, r.divisor
        elif r.includes_padding:
            per_real, per_window = -1, self.window_size
        halvings, factor = int(math.log2(divisor)), 1 / (r.norm or divisor * gain)
        return {
            "nodata": r.nodata,
            "fill": r.fill,
            "gain": _bits(r.norm or gain),
            "scale": halvings if stage.finish == "halve" else _bits(factor),
            "per_present": _bits(per_present * gain),
            "per_real": _bits(per_real),
            "per_window": _bits(per_window * gain),
        }

    def terms(self, leg: Leg) -> dict[str, int]:
        """Where `shift` finds the terms of a window."""
        if leg.kernel != "shift" or not leg.windows.regular:
            return {}
        terms = shift_terms(leg.windows.regular, may_overlap=self.r.op != "sum")
        level_size, spacing = self.tiling.chunks[-1], leg.windows.step * leg.run
        offsets = [max(level - 1, 0) * level_size + tap * spacing for level, tap in terms]
        return {
            "taps": self.tables.add(offsets),
            "tap_count": len(terms),
            "level_taps": sum(term.level > 0 for term in terms),
            "levels": terms[0].level,
            "levels_at": self.tiling.levels_at,
        }
