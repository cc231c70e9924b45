"""The gradient of square 2-D windows over one channel, from the places of their winners."""

from typing import NamedTuple

from ..places.gather import NOWHERE, Arrays
from ..reduce.elements import lanes_of
from ..runtime.jit import kernel
from ..runtime.records import Call
from ..vector import (
    Body,
    Lanes,
    Variable,
    constant,
    counting,
    load,
    minimum,
    opaque,
    select,
    store,
    when,
)
from ..vector.records import read
from .starts import Axis, Planewise, list_starts


class Tables(NamedTuple):
    """The addresses of a plane's int32."""

    tops: Lanes
    lefts: Lanes
    ranks: Lanes


@kernel
def planewise_gather(dtype: str, square: int) -> Body:
    """A task is a plane of float32 or float64."""
    lanes = lanes_of(dtype)

    def list_ranks(axis: Axis, starts: Lanes, ranks: Lanes) -> Lanes:
        """Count the windows that start before each input, from `-square` to a vector past the end.

        Tell whether two start at one.
        """
        for at in counting(-square, axis.size + lanes + 1, lanes):
            store(ranks, opaque(at), constant(0, "int32", lanes))
        for window in counting(0, axis.outputs):
            store(ranks, load(starts, window, "int32") + 1, constant(1, "int32"))
        count = Variable(constant(0, "int32"))
        for at in counting(1, axis.size + lanes + 1):
            count.add(load(ranks, at, "int32"))
            store(ranks, at, count.get())
        return count.get() < axis.outputs

    def gather(plan: Planewise, call: Call, plane: Lanes, stop: Lanes, tables: Tables) -> None:
        """Spread each row of windows along W once, for all the lines under it."""
        (*_, h, w), arrays = plan, Arrays(dtype, call)
        src_end, dst_end = stop * h.outputs * w.outputs, (plane + 1) * h.size * w.size
        cleared = Variable(plane * h.size * w.size)

        def clear(until: Lanes) -> None:
            for at in counting(cleared.get(), until, lanes):
                arrays.write(opaque(at), constant(0, dtype, lanes), dst_end)
                cleared.set(at + lanes)

        for row in counting(0, h.outputs):
            source = (plane * h.outputs + row) * w.outputs
            top = (plane * h.size + load(tables.tops, row, "int32")) * w.size
            clear(minimum(top + (square + 1) * w.size + lanes, dst_end))
            for x in map(opaque, counting(0, w.size, lanes)):
                claims = []
                for tap in reversed(range(square)):
                    first = load(tables.ranks, x - tap, "int32")
                    windows, later = (
                        load(tables.ranks, x - tap + i, "int32", lanes) for i in (0, 1)
                    )
                    grad, places = (
                        v.permute(windows - first) for v in arrays.windows(source + first, src_end)
                    )
                    claims.append((tap, grad, select(later > windows, places, NOWHERE)))
                arrays.read_ahead(source + first)
                for line in range(square):
                    at = top + w.size * line + x
                    sums = load(call.dst, at, dtype, lanes, dst_end)
                    for tap, grad, places in claims:
                        sums += select(places == line * square + tap, grad, 0)
                    store(call.dst, at, sums, dst_end)
        clear(dst_end)

    def scatter(plan: Planewise, call: Call, plane: Lanes, tables: Tables) -> None:
        """For the rare plane in which rounding makes two columns of windows one."""
        (*_, h, w), source = plan, Variable(plane * plan.h.outputs * plan.w.outputs)
        first = plane * h.size * w.size
        for at in counting(first, first + h.size * w.size):
            store(call.dst, opaque(at), constant(0, dtype))
        for top in (load(tables.tops, row, "int32") for row in counting(0, h.outputs)):
            for left in (load(tables.lefts, column, "int32") for column in counting(0, w.outputs)):
                place = load(call.src2, source.get(), "uint8").to("int64")
                at = first + (place // square + top) * w.size + place % square + left
                with when(place < square**2, likely=True):
                    store(
                        call.dst,
                        at,
                        load(call.dst, at, dtype) + load(call.src, source.get(), dtype),
                    )
                source.add(1)

    def walk(plan_address: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        plan, call = read(Planewise, plan_address), read(Call, call_address)
        scratch, (*_, h, w) = call.scratch + worker * plan.header.scratch_bytes, plan
        lefts = scratch + 4 * h.outputs
        tables = Tables(scratch, lefts, lefts + 4 * (w.outputs + lanes + square))
        for plane in counting(lo, hi):
            for axis, starts in ((h, tables.tops), (w, tables.lefts)):
                list_starts(dtype, axis, plan.sample(plane, axis), starts, "int32", lanes)
            coincide = list_ranks(w, tables.lefts, tables.ranks)
            with when(~coincide, likely=True):
                gather(plan, call, plane, hi, tables)
            with when(coincide):
                scatter(plan, call, plane, tables)

    return walk
