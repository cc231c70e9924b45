"""Walk a range of tasks, passing each tile through the stages of its plan."""

from typing import Any

from .jit import kernel_factory
from .records import Strip, Tile, Window, on_stack, read_call, read_schedule, read_stage, read_strip
from .status import report, start_watching, stop_watching
from .target import CACHE_LINE
from .ties import settle_doubt
from .vector import Lanes, call, constant, counting, load_shared, store, traced

# Reading the float status drains the pipeline, so it is not done after every tile.
TASKS_PER_REPORT = 16

_STRIP_BYTES, _WINDOW_BYTES = 8 * len(Strip._fields), 8 * len(Window._fields)

_run, _alarmed = traced(call), traced(load_shared)


@traced
def _divmod(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Without the care for signs and zero that makes Python's slow to compile."""
    return a / b, a - a / b * b


@traced
def _clear(scratch: Lanes, size: Lanes) -> None:
    """Vectors run past the rows, where a stray NaN would raise a false alarm."""
    for at in counting(0, size, CACHE_LINE):
        store(scratch, at, constant(0, "uint8", CACHE_LINE))


@kernel_factory
def walk() -> Any:
    def walk(schedule: int, call_address: int, lo: int, hi: int, worker: int) -> None:
        plan, arrays = read_schedule(schedule), read_call(call_address)
        first = read_stage(plan.first)
        scratch = arrays.scratch + worker * plan.scratch_bytes
        rows, rows2 = scratch + plan.rows_offset, scratch + plan.rows2_offset
        work = scratch + plan.work_offset
        _clear(scratch, 0 if arrays.resumed else plan.work_offset)
        doubt = on_stack((0,))
        status = start_watching(plan.watched)
        for task in range(lo, hi):
            if task % TASKS_PER_REPORT == TASKS_PER_REPORT - 1:
                report(plan.watched, arrays.alarm)
                if _alarmed(arrays.alarm):
                    break
            rest, strip_index = _divmod(task, plan.strip_count)
            group, band = _divmod(rest, plan.bands)
            strip_address = plan.strips + strip_index * _STRIP_BYTES
            strip = read_strip(strip_address)
            first_slice, first_b = group * plan.slices_per_tile, band * plan.b_per_tile
            slices = min(plan.slices_per_tile, plan.slices - first_slice)
            b_count = min(plan.b_per_tile, plan.b_count - first_b)
            first_row, row_count = first_slice * plan.b_count + first_b, slices * b_count
            dst_at = first_row * plan.dst_pitch + strip.dst_at
            dst_end = dst_at + (row_count - 1) * plan.dst_pitch + strip.dst_length

            plane, phase = _divmod(first_slice, first.a_period)
            dst, dst2, to = (rows, rows2, 0) if plan.second else (arrays.dst, arrays.dst2, dst_at)
            tile = Tile(
                src=arrays.src,
                src2=arrays.src2,
                src_at=plane * first.plane_stride + strip.src_at,
                src_end=plan.src_size,
                dst=dst,
                dst2=dst2,
                dst_at=to,
                dst_end=dst_end,
                slices=slices,
                phase=phase,
                b_table=plan.b_table + first_b * _WINDOW_BYTES,
                b_count=b_count,
                b_weights=plan.b_weights,
                length=strip.src_length,
                column_divisors=strip.divisors,
                column_weights=strip.weights,
                strip=strip_address,
                work=work,
                doubt=doubt,
            )
            _run(first.kernel, plan.first, on_stack(tile))

            row = 0
            while plan.second and row < row_count:
                second = read_stage(plan.second)
                tile = Tile(
                    src=rows,
                    src2=rows2,
                    src_at=row * second.plane_stride,
                    src_end=0,
                    dst=arrays.dst,
                    dst2=arrays.dst2,
                    dst_at=dst_at + row * plan.dst_pitch,
                    dst_end=dst_end,
                    slices=min(plan.rows_per_batch, row_count - row),
                    phase=_divmod(first_row + row, second.a_period)[1],
                    b_table=strip.table,
                    b_count=strip.entries,
                    b_weights=strip.weights,
                    length=second.channels,
                    column_divisors=strip.divisors,
                    column_weights=strip.weights,
                    strip=strip_address,
                    work=work,
                    doubt=doubt,
                )
                _run(second.kernel, plan.second, on_stack(tile))
                row += plan.rows_per_batch
            results = arrays.dst + dst_at * plan.result_bytes
            settle_doubt(doubt, results, dst_end - dst_at, plan.result_bytes, arrays.alarm)
        report(plan.watched, arrays.alarm)
        stop_watching(status)

    return walk
