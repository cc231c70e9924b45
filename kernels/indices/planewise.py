"""Maxima over windows of one size, whose starts differ from plane to plane.

The starts come as a table with a column per plane, and a row per output along
D, then H, then W. Every window lies inside its plane.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..reduce.contest import Contest
from ..reduce.reducer import Source, Target
from ..runtime.jit import kernel
from ..runtime.records import Call, Operands
from ..shape.records import Header
from ..vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    ceil_div,
    counting,
    load,
    maximum,
    minimum,
    select,
    store,
    word,
)
from ..vector.records import read


class Planewise(NamedTuple):
    """Arrays are (images, D, H, W, channels), and each channel of each image is a plane."""

    header: Header
    images: Lanes
    channels: Lanes
    depth: Lanes
    height: Lanes
    width: Lanes
    out_depth: Lanes
    out_height: Lanes
    out_width: Lanes
    taps_d: Lanes
    taps_h: Lanes
    taps_w: Lanes


def _arrays(call: Call, src_end: Lanes, dst_end: Lanes) -> tuple[Source, Target]:
    unused = Operands(*[word(0)] * len(Operands._fields))
    return Source((call.src,), src_end, unused), Target((call.dst, call.dst2), dst_end, unused)


def _start(c: Contest, plan: Planewise, call: Call, row: Lanes, plane: Lanes) -> Lanes:
    return load(call.src2, row * plan.images * plan.channels + plane, c.position).to("int64")


@kernel
def planewise_rows(c: Contest, square: int) -> Body:
    """For one channel: a task is a plane, and lanes run along its rows.

    A row's outputs are cut into steps whose windows start within one vector of
    each other, so that a tap is one load and one permute. `square` is the side
    of a 2-D window to unroll, or 0.
    """

    def taps(count: Lanes, unrolled: int) -> Iterable[Lanes] | range:
        return range(unrolled) if square else counting(0, count)

    def cut_steps(plan: Planewise, call: Call, plane: Lanes, firsts: Lanes, starts: Lanes) -> Lanes:
        """Note the plane's column starts and each step's first output; count the steps."""
        count, base = Variable(0), Variable(-c.r.lanes)
        first = Variable(0)
        for column in counting(0, plan.out_width):
            start = _start(c, plan, call, plan.out_depth + plan.out_height + column, plane)
            store(starts, column, start.to(c.position))
            opens = ((start - base.get()).bits() >= c.r.lanes) | (column - first.get() >= c.r.lanes)
            store(firsts, count.get(), column)
            count.set(count.get() + opens)
            base.set(select(opens, start, base.get()))
            first.set(select(opens, column, first.get()))
        return count.get()

    def pool_plane(plan: Planewise, call: Call, plane: Lanes, stop: Lanes, firsts: Lanes) -> None:
        starts = firsts + plan.out_width * 8
        steps = cut_steps(plan, call, plane, firsts, starts)
        size = plan.depth * plan.height * plan.width
        outputs = plan.out_depth * plan.out_height * plan.out_width
        src, dst = _arrays(call, stop * size, stop * outputs)
        for d in counting(0, plan.out_depth):
            front = _start(c, plan, call, d, plane)
            for h in counting(0, plan.out_height):
                top = front * plan.height + _start(c, plan, call, plan.out_depth + h, plane)
                row = plane * outputs + (d * plan.out_height + h) * plan.out_width
                for step in counting(0, steps):
                    first = load(firsts, step, "int64")
                    left = load(starts, first, c.position)
                    # Lanes past the step hold junk, which this worker's next step overwrites.
                    offsets = (load(starts, first, c.position, c.r.lanes) - left) & (c.r.lanes - 1)
                    corner = top * plan.width + left
                    best = Variables(c.opening(word(0)))
                    for z in taps(plan.taps_d, 1):
                        for y in taps(plan.taps_h, square):
                            for x in taps(plan.taps_w, square):
                                tap = (plan.height * z + y) * plan.width + x
                                (values,) = c.r.read(src, plane * size + corner + tap)
                                picked = values.permute(offsets.to("int32"))
                                best.set(c.enter(best.get(), (picked,), tap))
                    c.write(dst, row + first, best.get(), offsets + corner)

    def walk(plan_address: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        plan, call = read(Planewise, plan_address), read(Call, call_address)
        for plane in counting(lo, hi):
            pool_plane(plan, call, plane, hi, call.scratch + worker * plan.header.scratch_bytes)

    return walk


class _Span(NamedTuple):
    """Along one axis, the windows of one output in a vector of planes."""

    starts: Lanes
    lo: Lanes
    hi: Lanes
    taps: Lanes

    def places(self) -> Iterator[tuple[Lanes, Lanes]]:
        """Every place under any of the windows, and the lanes whose window holds it."""
        for place in counting(self.lo, self.hi + self.taps):
            yield place, (place.to(self.starts.dtype) - self.starts).bits() < self.taps


@kernel
def planewise_channels(c: Contest) -> Body:
    """For channels last: a task is a vector of one image's channels.

    The planes' windows for one output start about one apart, so every lane
    looks at their union and ignores what lies outside its own.
    """

    def find_ranges(
        plan: Planewise, call: Call, plane: Lanes, planes: Lanes, ranges: Lanes
    ) -> None:
        for row in counting(0, plan.out_depth + plan.out_height + plan.out_width):
            lo, hi = (Variable(_start(c, plan, call, row, plane)) for _ in range(2))
            for other in counting(plane + 1, plane + planes):
                start = _start(c, plan, call, row, other)
                lo.set(minimum(start, lo.get()))
                hi.set(maximum(start, hi.get()))
            store(ranges, row * 2, lo.get())
            store(ranges, row * 2 + 1, hi.get())

    def pool_channels(
        plan: Planewise, call: Call, image: Lanes, channel: Lanes, ranges: Lanes
    ) -> None:
        plane, all_planes = image * plan.channels + channel, plan.images * plan.channels
        planes = minimum(plan.channels - channel, c.r.lanes)
        find_ranges(plan, call, plane, planes, ranges)
        table_end = (plan.out_depth + plan.out_height + plan.out_width) * all_planes
        size = plan.depth * plan.height * plan.width * plan.channels
        outputs = plan.out_depth * plan.out_height * plan.out_width * plan.channels
        to = Variable(image * outputs + channel)
        src, dst = _arrays(call, plan.images * size, (image + 1) * outputs)

        def spans(first: Lanes | int, count: Lanes, taps: Lanes) -> Iterator[_Span]:
            for row in counting(first, count + first):
                starts = load(call.src2, row * all_planes + plane, c.position, c.r.lanes, table_end)
                lo, hi = (load(ranges, row * 2 + i, "int64") for i in range(2))
                yield _Span(starts, lo, hi, taps)

        def pool_pixel(d: _Span, h: _Span, w: _Span) -> None:
            best = Variables(c.opening((d.starts * plan.height + h.starts) * plan.width + w.starts))
            for z, in_d in d.places():
                for y, in_h in h.places():
                    for x, in_w in w.places():
                        position = (z * plan.height + y) * plan.width + x
                        at = image * size + position * plan.channels + channel
                        taps = c.r.read(src, at)
                        best.set(c.enter(best.get(), taps, position, in_d & in_h & in_w))
            # Spare lanes may run on into later pixels only if those are all this task's.
            end = select(planes == plan.channels, (image + 1) * outputs, to.get() + planes)
            c.write(dst._replace(end=end), to.get(), best.get())
            to.set(to.get() + plan.channels)

        for d in spans(0, plan.out_depth, plan.taps_d):
            for h in spans(plan.out_depth, plan.out_height, plan.taps_h):
                for w in spans(plan.out_depth + plan.out_height, plan.out_width, plan.taps_w):
                    pool_pixel(d, h, w)

    lanes = c.r.lanes

    def walk(plan_address: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        plan, call = read(Planewise, plan_address), read(Call, call_address)
        parts, ranges = (
            ceil_div(plan.channels, lanes),
            call.scratch + worker * plan.header.scratch_bytes,
        )
        for task in counting(lo, hi):
            pool_channels(plan, call, task // parts, task % parts * lanes, ranges)

    return walk
