"""Walk a range of tasks, passing each tile through the stages of its plan."""

from typing import Any

from .jit import kernel_factory
from .records import Strip, Tile, Window, on_stack, read_call, read_schedule, read_stage, read_strip
from .reducer import CACHE_LINE
from .target import IS_X86
from .vector import (
    Lanes,
    call,
    constant,
    counting,
    float_status,
    load_shared,
    set_float_status,
    set_shared_bits,
    store,
    traced,
    when,
)

# Reading the float status drains the pipeline, so it is not done after every tile.
TASKS_PER_REPORT = 16

_STRIP_BYTES, _WINDOW_BYTES = 8 * len(Strip._fields), 8 * len(Window._fields)


# A maximum that keeps NaN takes three instructions and a plain one takes one, but x86 notes
# for free that the plain one met a NaN. It notes a sum that overflowed in the same way.


@traced
def _divided(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    return a / b, a - a / b * b


@traced
def _clear(scratch: Lanes, size: Lanes) -> None:
    """Vectors run past the rows, where a stray NaN would raise a false alarm."""
    for at in counting(0, size, CACHE_LINE):
        store(scratch, at, constant(0, "uint8", CACHE_LINE))


@traced
def _start_watching(watched: Lanes) -> Lanes:
    """Clear the watched exceptions, and return the status to restore."""
    if not IS_X86:
        return watched
    status = float_status()
    with when((status & watched) != 0):
        set_float_status(status & ~watched)
    return status


@traced
def _report(watched: Lanes, alarm: Lanes) -> None:
    if IS_X86:
        raised = float_status() & watched
        with when(raised != 0):
            set_shared_bits(alarm, raised)


@traced
def _stop_watching(status: Lanes) -> None:
    if IS_X86:
        with when(float_status() != status):
            set_float_status(status)


@kernel_factory
def walk() -> Any:
    run, alarmed = traced(call), traced(load_shared)

    def walk(schedule: int, call_address: int, lo: int, hi: int, worker: int) -> None:
        plan, arrays = read_schedule(schedule), read_call(call_address)
        across = read_stage(plan.across)
        scratch = arrays.scratch + worker * plan.scratch_bytes
        rows, rows2 = scratch + plan.rows_offset, scratch + plan.rows2_offset
        work = scratch + plan.work_offset
        bands = -(-plan.b_count // plan.b_per_tile)
        _clear(scratch, plan.work_offset)
        status = _start_watching(plan.watched)
        for task in range(lo, hi):
            if task % TASKS_PER_REPORT == 0:
                _report(plan.watched, arrays.alarm)
                if alarmed(arrays.alarm):
                    break
            rest, strip_index = _divided(task, plan.strip_count)
            group, band = _divided(rest, bands)
            strip_address = plan.strips + strip_index * _STRIP_BYTES
            strip = read_strip(strip_address)
            first_slice, first_b = group * plan.slices_per_tile, band * plan.b_per_tile
            slices = min(plan.slices_per_tile, plan.slices - first_slice)
            b_count = min(plan.b_per_tile, plan.b_count - first_b)
            plane, phase = _divided(first_slice, across.a_period)
            src_at = plane * across.plane_stride + strip.src_at
            first_row, row_count = first_slice * plan.b_count + first_b, slices * b_count
            dst_at = first_row * plan.dst_pitch + strip.dst_at
            dst_end = dst_at + (row_count - 1) * plan.dst_pitch + strip.dst_length
            b_table = plan.b_table + first_b * _WINDOW_BYTES

            dst, dst2, to = arrays.dst, arrays.dst2, dst_at
            if plan.along:
                dst, dst2, to = rows, rows2, 0
            if plan.stacked:
                src_at, slices, phase, b_count = (
                    first_slice * across.plane_stride,
                    b_count,
                    0,
                    slices,
                )
            tile = Tile(
                arrays.src, arrays.src2, src_at, plan.src_size,
                dst, dst2, to, dst_end,
                slices, phase, b_table, b_count, plan.b_weights, strip.src_length,
                strip.divisors, strip.weights, strip_address, work, arrays.alarm,
            )  # fmt: skip
            run(across.kernel, plan.across, on_stack(tile))
            if not plan.along:
                continue

            along = read_stage(plan.along)
            for row in range(0, row_count, plan.rows_per_batch):
                tile = Tile(
                    rows, rows2, row * along.plane_stride, 0,
                    arrays.dst, arrays.dst2, dst_at + row * plan.dst_pitch, dst_end,
                    min(plan.rows_per_batch, row_count - row), _divided(first_row + row, along.a_period)[1],
                    strip.table, strip.entries, strip.weights, along.channels,
                    strip.divisors, strip.weights, strip_address, work, arrays.alarm,
                )  # fmt: skip
                run(along.kernel, plan.along, on_stack(tile))
        _report(plan.watched, arrays.alarm)
        _stop_watching(status)

    return walk
