"""Send values to given positions in their planes: the max gradient, and unpooling.

The output is cleared just ahead of the positions that arrive, so it passes
through the cache once. A position beyond the cleared part, valid or not, takes
the slow way, which makes one comparison serve as the bounds check too.
"""

import operator
from typing import Any, NamedTuple

from .elements import size_of
from .jit import kernel_factory
from .records import SAW_BAD_INDEX, read_call, reader
from .reducer import CACHE_LINE, PREFETCH_BYTES
from .target import VECTOR_BYTES
from .vector import (
    Lanes,
    Variable,
    as_long_as,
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

# Positions that are checked as one vector.
GROUP = 16


class Scatter(NamedTuple):
    """Arrays are (planes, positions, channels). A task is some planes, or some channels."""

    walker: int
    planes: int
    planes_per_task: int
    sources: int
    targets: int
    ahead: int  # positions cleared beyond the one that asked; all of them, if planes share a task
    channels: int
    channels_per_task: int
    bases: int  # where position 0 lies for each source element, in a cycle that runs GROUP over
    period: int


read_scatter = reader(Scatter)


def _clear(dtype: str, plane: Lanes, start: Lanes, stop: Lanes, end: Lanes) -> None:
    """Clear [start, stop), and perhaps more that is below `end`."""
    size, line = size_of(dtype), CACHE_LINE // size_of(dtype)
    at = Variable(start)
    with as_long_as(lambda: at.get() < minimum(stop, end - 2 * line + 1)):
        # Opaque, or LLVM calls memset, which does not fetch ahead.
        here = opaque(plane + at.get() * size)
        prefetch(here + 2 * PREFETCH_BYTES)
        prefetch(here + (2 * PREFETCH_BYTES + CACHE_LINE))
        store(here, 0, constant(0, dtype, 2 * line))
        at.set(at.get() + 2 * line)
    for rest in counting(at.get(), stop, line):
        store(plane, rest, constant(0, dtype, line), end)


@kernel_factory
def scatter(dtype: str, index: str, adds: bool, flat: bool) -> Any:
    """`index` is the dtype of the positions, which are already offsets if the task is `flat`."""
    size, index_size = size_of(dtype), size_of(index)

    def send(values: Lanes, at: Lanes | int, plane: Lanes, to: Lanes) -> None:
        value = load(values, at, dtype)
        store(plane, to, load(plane, to, dtype) + value if adds else value)

    @traced
    def fill(plan: Any, call: Any, src: Lanes, dst: Lanes, planes: Lanes, width: Lanes) -> None:
        plane, whole = opaque(call.dst + dst * size), width == plan.channels
        cleared, phase = Variable(constant(0, "int64")), Variable(constant(0, "int64"))

        def clear_to(goal: Lanes) -> None:
            lo, hi = cleared.get() * plan.channels, goal * plan.channels * planes
            with when(whole, likely=True):
                _clear(dtype, plane, lo, hi, plan.targets * plan.channels * planes)
            with when(~whole):
                for start in counting(lo, hi, plan.channels):
                    _clear(dtype, plane, start, start + width, start + width)
            cleared.set(goal)

        def group_is_cleared(at: Lanes, stop: Lanes) -> Lanes:
            verdict = Variable(constant(False, bool))
            with when(at + GROUP <= stop, likely=True):
                positions, last = load(call.src2, at, index, GROUP), (cleared.get() - 1).to(index)
                signs = positions | (last - positions)
                while signs.count * index_size > VECTOR_BYTES:
                    signs = operator.or_(*signs.halves())
                verdict.set(~(signs < 0).any())
            return verdict.get()

        def send_group(at: Lanes) -> None:
            values = opaque(call.src + at * size)
            prefetch(values + PREFETCH_BYTES)
            for line in range(0, GROUP * index_size, CACHE_LINE):
                prefetch(call.src2 + at * index_size + (PREFETCH_BYTES + line))
            indices, bases = (
                opaque(call.src2 + at * index_size),
                opaque(plan.bases + phase.get() * 8),
            )
            for i in range(GROUP):
                position = load(indices, i, index).to("int64")
                send(
                    values,
                    i,
                    plane,
                    position if flat else position * plan.channels + load(bases, i, "int64"),
                )

        def send_singly(start: Lanes, stop: Lanes) -> None:
            for at in counting(start, stop):
                position = load(call.src2, at, index).to("int64")
                valid = position.bits() < plan.targets
                with when(valid & (position >= cleared.get())):
                    clear_to(minimum(position + plan.ahead, plan.targets))
                with when(valid, likely=True):
                    base = load(plan.bases, phase.get() + at - start, "int64")
                    send(call.src, at, plane, position * plan.channels + base)
                with when(~valid & (position != -1)):
                    set_shared_bits(call.alarm, SAW_BAD_INDEX)

        def move_on(at: Variable) -> None:
            at.set(at.get() + GROUP)
            turned = phase.get() + GROUP
            phase.set(select(turned < plan.period, turned, turned - plan.period))

        def send_run(at: Variable, stop: Lanes) -> None:
            phase.set(0)
            with as_long_as(lambda: at.get() < stop):
                with as_long_as(lambda: group_is_cleared(at.get(), stop)):
                    send_group(at.get())
                    move_on(at)
                send_singly(at.get(), minimum(at.get() + GROUP, stop))
                move_on(at)

        clear_to(minimum(plan.ahead, plan.targets))
        # A run is what lies side by side: all the planes, or this task's part of a pixel.
        total = planes * plan.sources * plan.channels
        for start in counting(src, src + total, select(whole, total, plan.channels)):
            send_run(Variable(start), start + select(whole, total, width))
        with when(cleared.get() < plan.targets):
            clear_to(plan.targets)

    def scatter(plan_address: int, call_address: int, lo: int, hi: int, _worker: int) -> None:
        plan, call = read_scatter(plan_address), read_call(call_address)
        parts = -(-plan.channels // plan.channels_per_task)
        for task in range(lo, hi):
            plane, channel = (
                task // parts * plan.planes_per_task,
                task % parts * plan.channels_per_task,
            )
            src = plane * plan.sources * plan.channels + channel
            dst = plane * plan.targets * plan.channels + channel
            planes = min(plan.planes_per_task, plan.planes - plane)
            fill(plan, call, src, dst, planes, min(plan.channels_per_task, plan.channels - channel))

    return scatter
