"""Send values to given positions in their planes: the max gradient, and unpooling.

The output is cleared just ahead of the positions that arrive, so it passes
through the cache once. A position beyond the cleared part, valid or not, takes
the slow way, which makes one comparison serve as the bounds check too.
"""

from typing import Any, NamedTuple

from .elements import size_of
from .jit import kernel_factory
from .records import SAW_BAD_INDEX, read_call, reader
from .target import VECTOR_BYTES
from .vector import Lanes, constant, counting, load, opaque, prefetch, set_shared_bits, store, traced

import os
# Elements cleared beyond the position that asked for it.
CLEARED_AHEAD = int(os.environ.get("PF", 512))
# Positions checked by one comparison.
GROUP = 8
PREFETCH_BYTES = int(os.environ.get("PFO", 2048))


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
    size, lanes = size_of(dtype), VECTOR_BYTES // size_of(dtype)

    @traced
    def position(call: Any, at: Lanes) -> Lanes:
        return load(call.src2, at, index).to("int64")

    @traced
    def all_below(call: Any, at: Lanes, limit: Lanes) -> Lanes:
        """Whether a group of positions lies in [0, limit)."""
        positions = load(call.src2, at, index, GROUP)
        return ~((positions | (constant(-1, index) + limit - positions)) < 0).any()

    def send(call: Any, at: Lanes, to: Lanes) -> None:
        value = load(call.src, at, dtype)
        store(call.dst, to, load(call.dst, to, dtype) + value if adds else value)

    @traced
    def send_group(call: Any, at: Lanes, first: Lanes, channels: Lanes) -> None:
        src, src2 = opaque(call.src + at * size), opaque(call.src2 + at * size_of(index))
        here = call._replace(src=src, dst=opaque(call.dst + first * size))
        if PREFETCH_BYTES:
            prefetch(src2 + PREFETCH_BYTES)
            prefetch(src + PREFETCH_BYTES)
        for i in range(GROUP):
            to = load(src2, i, index).to("int64")
            send(here, i, to if single_channel else to * channels + i)

    @traced
    def clear(call: Any, start: Lanes, length: Lanes) -> None:
        rest = start + (length & -lanes)
        for at in counting(start, rest, lanes):
            prefetch(call.dst + at * size + 2 * PREFETCH_BYTES)
            store(call.dst, opaque(at), constant(0, dtype, lanes))
        for at in counting(rest, start + length):
            store(call.dst, opaque(at), constant(0, dtype))

    send_one, refuse = traced(send), traced(lambda call: set_shared_bits(call.alarm, SAW_BAD_INDEX))

    def scatter(plan_address: int, call_address: int, lo: int, hi: int, _worker: int) -> None:
        plan, call = read_scatter(plan_address), read_call(call_address)
        channels = 1 if single_channel else plan.channels
        parts = -(-channels // plan.channels_per_task)
        ahead = max(1, CLEARED_AHEAD // channels)
        for task in range(lo, hi):
            first_plane, first = task // parts * plan.planes_per_task, task % parts * plan.channels_per_task
            width = min(plan.channels_per_task, channels - first)
            # A run is what lies side by side: a pixel's channels, or all of a one-channel plane.
            runs, run = (1, plan.sources) if single_channel else (plan.sources, width)
            for plane in range(first_plane, min(first_plane + plan.planes_per_task, plan.planes)):
                src = plane * plan.sources * channels + first
                dst = plane * plan.targets * channels + first
                cleared, pixel, done = 0, 0, 0
                while cleared < plan.targets or pixel < runs:
                    wanted = plan.targets - 1
                    while pixel < runs:
                        at = src + pixel * channels
                        while done + GROUP <= run and all_below(call, at + done, cleared):
                            send_group(call, at + done, dst if single_channel else dst + done, channels)
                            done += GROUP
                        if done == run:
                            pixel, done = pixel + 1, 0
                            continue
                        # One at a time through this group, unless one lies beyond the cleared part.
                        stop = min(done - done % GROUP + GROUP, run)
                        while done < stop:
                            to = position(call, at + done)
                            if 0 <= to < cleared:
                                send_one(call, at + done, dst + to * channels + (0 if single_channel else done))
                            elif to != -1:
                                wanted = to
                                break
                            done += 1
                        if done < stop:
                            break
                    if not 0 <= wanted < plan.targets:
                        refuse(call)
                        return
                    goal = min(wanted + ahead, plan.targets)
                    if width == channels:
                        clear(call, dst + cleared * channels, (goal - cleared) * channels)
                    else:
                        for line in range(cleared, goal):
                            clear(call, dst + line * channels, width)
                    cleared = goal

    return scatter
