"""Send values to given positions in their planes: the max gradient, and unpooling."""

from typing import Any, NamedTuple

from .jit import kernel_factory
from .records import SAW_BAD_INDEX, read_call, reader
from .target import VECTOR_BYTES
from .elements import size_of
from .vector import Lanes, constant, load, set_shared_bits, store, traced

# Elements scattered between clearings; their targets should stay in the first-level cache.
BATCH = 1024


class Scatter(NamedTuple):
    """Arrays are (planes, positions, channels). A task is some planes and some channels."""

    walker: int
    planes: int
    planes_per_task: int
    sources: int
    targets: int
    channels: int
    channels_per_task: int


read_scatter = reader(Scatter)


@kernel_factory
def scatter(dtype: str, index: str, adds: bool, single_channel: bool) -> Any:
    lanes = VECTOR_BYTES // size_of(dtype)

    @traced
    def position(call: Any, at: Lanes) -> Lanes:
        return load(call.src2, at, index).to("int64")

    @traced
    def clear_vector(call: Any, at: Lanes) -> None:
        store(call.dst, at, constant(0, dtype, lanes))

    @traced
    def clear_one(call: Any, at: Lanes) -> None:
        store(call.dst, at, constant(0, dtype))

    @traced
    def send(call: Any, at: Lanes, to: Lanes) -> None:
        value = load(call.src, at, dtype)
        store(call.dst, to, load(call.dst, to, dtype) + value if adds else value)

    @traced
    def refuse(call: Any) -> None:
        set_shared_bits(call.alarm, SAW_BAD_INDEX)

    def scatter(plan_address: int, call_address: int, lo: int, hi: int, _worker: int) -> None:
        plan, call = read_scatter(plan_address), read_call(call_address)
        channels = 1 if single_channel else plan.channels
        parts = -(-channels // plan.channels_per_task)
        step = max(1, BATCH // channels)
        for task in range(lo, hi):
            first_plane = task // parts * plan.planes_per_task
            first = 0 if single_channel else task % parts * plan.channels_per_task
            width = 1 if single_channel else min(plan.channels_per_task, channels - first)
            for plane in range(first_plane, min(first_plane + plan.planes_per_task, plan.planes)):
                src = plane * plan.sources * channels + first
                dst = plane * plan.targets * channels + first
                # Clear just ahead of the scatter, so that the output leaves the cache only once.
                cleared, pixel, channel = 0, 0, 0
                while True:
                    wanted = plan.targets - 1
                    while pixel < plan.sources:
                        at = src + pixel * channels
                        while channel < width:
                            to = position(call, at + channel)
                            if 0 <= to < cleared:
                                send(call, at + channel, dst + to * channels + channel)
                            elif to != -1:
                                wanted = to
                                break
                            channel += 1
                        if channel < width:
                            break
                        pixel, channel = pixel + 1, 0
                    if pixel < plan.sources and not 0 <= wanted < plan.targets:
                        refuse(call)
                        return
                    goal = min(wanted + step, plan.targets)
                    runs, run = goal - cleared, width
                    if width == channels:
                        runs, run = 1, runs * channels
                    for line in range(cleared, cleared + runs):
                        at = dst + line * channels
                        stop = at + run
                        while at + lanes <= stop:
                            clear_vector(call, at)
                            at += lanes
                        while at < stop:
                            clear_one(call, at)
                            at += 1
                    cleared = goal
                    if pixel == plan.sources:
                        break

    return scatter
