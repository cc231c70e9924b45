"""Send values to given positions in their planes: the max gradient, and unpooling.

The output is cleared just ahead of the positions that arrive, so it passes
through the cache once. A position beyond the cleared part, valid or not, takes
the slow way, which makes one comparison serve as the bounds check too.
"""

from typing import Any, NamedTuple

from .elements import size_of
from .jit import kernel_factory
from .records import SAW_BAD_INDEX, read_call, reader
from .reducer import CACHE_LINE, PREFETCH_BYTES
from .vector import (
    Lanes,
    Variable,
    constant,
    counting,
    load,
    minimum,
    opaque,
    prefetch,
    select,
    set_shared_bits,
    store,
    traced,
    when,
)

# Positions checked by one comparison.
GROUP = 8


class Scatter(NamedTuple):
    """Arrays are (planes, positions, channels). A task is some planes, or some channels."""

    walker: int
    planes: int
    planes_per_task: int
    sources: int
    targets: int
    ahead: int  # positions cleared beyond the one that asked for it
    channels: int
    channels_per_task: int
    channel_cycle: int  # a table of 0, 1, ... that starts again at `channels`, for GROUP more


read_scatter = reader(Scatter)


@kernel_factory
def scatter(dtype: str, index: str, adds: bool, single_channel: bool) -> Any:
    size, index_size = size_of(dtype), size_of(index)
    line = CACHE_LINE // size

    def clear_run(call: Any, start: Lanes, stop: Lanes, end: Lanes) -> None:
        for at in counting(start, stop, line):
            prefetch(call.dst + at * size + 2 * PREFETCH_BYTES)
            # Opaque, or LLVM calls memset, which cannot fetch ahead for the scatter's sake.
            store(call.dst, opaque(at), constant(0, dtype, line), end)

    def clear(plan: Any, call: Any, dst: Lanes, width: Lanes, lo: Lanes, hi: Lanes) -> None:
        """Clear positions [lo, hi) of a plane; and a little more, if nothing is there yet."""
        with when(width == plan.channels, likely=True):
            clear_run(call, dst + lo * width, dst + hi * width, dst + plan.targets * width)
        with when(width != plan.channels):
            for start in counting(
                dst + lo * plan.channels, dst + hi * plan.channels, plan.channels
            ):
                clear_run(call, start, start + width, start + width)

    def send(values: Lanes, at: Lanes | int, plane: Lanes, to: Lanes) -> None:
        value = load(values, at, dtype)
        store(plane, to, load(plane, to, dtype) + value if adds else value)

    @traced
    def fill_plane(plan: Any, call: Any, src: Lanes, dst: Lanes, width: Lanes) -> None:
        if single_channel:
            plan = plan._replace(channels=constant(1, "int64"))

        def target(position: Lanes, cycle: Lanes) -> Lanes:
            return (
                position
                if single_channel
                else position * plan.channels + load(plan.channel_cycle, cycle, "int64")
            )

        def one_by_one(start: Lanes, stop: Lanes) -> None:
            for at in counting(start, stop):
                position = load(call.src2, at, index).to("int64")
                valid = position.bits() < plan.targets
                with when(valid & (position >= cleared.get())):
                    goal = minimum(position + plan.ahead, plan.targets)
                    clear(plan, call, dst, width, cleared.get(), goal)
                    cleared.set(goal)
                with when(valid, likely=True):
                    send(call.src, at, plane, target(position, phase.get() + at - start))
                with when(~valid & (position != -1)):
                    set_shared_bits(call.alarm, SAW_BAD_INDEX)

        plane, cleared = opaque(call.dst + dst * size), Variable(minimum(plan.ahead, plan.targets))
        clear(plan, call, dst, width, constant(0, "int64"), cleared.get())
        # A run is what lies side by side: the whole plane, or this task's part of a pixel.
        whole, phase = plan.sources * plan.channels, Variable(constant(0, "int64"))
        spacing = select(width == plan.channels, whole, plan.channels)
        length = select(width == plan.channels, whole, width)
        turn = constant(GROUP, "int64") - constant(GROUP, "int64") / plan.channels * plan.channels
        for start in counting(src, src + whole, spacing):
            phase.set(0)
            for at in counting(start, start + length, GROUP):
                stop, quick = minimum(at + GROUP, start + length), Variable(constant(False, bool))
                with when(stop == at + GROUP, likely=True):
                    positions = load(call.src2, at, index, GROUP)
                    quick.set(
                        ~((positions | ((cleared.get() - 1).to(index) - positions)) < 0).any()
                    )
                with when(quick.get(), likely=True):
                    values, indices = (
                        opaque(call.src + at * size),
                        opaque(call.src2 + at * index_size),
                    )
                    prefetch(values + PREFETCH_BYTES)
                    prefetch(indices + PREFETCH_BYTES)
                    for i in range(GROUP):
                        send(
                            values,
                            i,
                            plane,
                            target(load(indices, i, index).to("int64"), phase.get() + i),
                        )
                with when(~quick.get()):
                    one_by_one(at, stop)
                turned = phase.get() + turn
                phase.set(select(turned < plan.channels, turned, turned - plan.channels))
        clear(plan, call, dst, width, cleared.get(), plan.targets)

    def scatter(plan_address: int, call_address: int, lo: int, hi: int, _worker: int) -> None:
        plan, call = read_scatter(plan_address), read_call(call_address)
        parts = -(-plan.channels // plan.channels_per_task)
        for task in range(lo, hi):
            first_plane = task // parts * plan.planes_per_task
            first = task % parts * plan.channels_per_task
            width = 1 if single_channel else min(plan.channels_per_task, plan.channels - first)
            for plane in range(first_plane, min(first_plane + plan.planes_per_task, plan.planes)):
                src = plane * plan.sources * plan.channels + first
                fill_plane(plan, call, src, plane * plan.targets * plan.channels + first, width)

    return scatter
