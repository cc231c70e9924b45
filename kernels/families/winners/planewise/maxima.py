"""Find the maxima, with their positions in their planes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ....reduce.contest import Best, Contest
from ....reduce.elements import size_of
from ....reduce.reducer import Source, bare_arrays
from ....runtime.jit import kernel
from ....runtime.records import Call
from ....vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    ceil_div,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    select,
    stack_words,
    store,
    variables,
    word,
)
from ....vector.records import read
from .starts import Planewise, SampledAxis, list_starts, starts_of


@kernel
def planewise_rows(c: Contest, square: int) -> Body:
    """For one channel: a task is a plane, and lanes run along its rows.

    A step finds the maxima of the windows at all of a vector's columns, and a permute then picks
    those that exist. `square` is the side of a 2-D window to unroll, or 0.
    """
    r, size = c.r, size_of(c.position)

    def cut_steps(plan: Planewise, starts: Lanes, firsts: Lanes) -> Lanes:
        """Note each step's first window, and count the steps."""
        count, base, first = variables(0, -r.lanes, 0)
        for window in counting(0, plan.w.outputs):
            start = load(starts, window, c.position).to("int64")
            opens = ((start - base.get()).bits() >= r.lanes) | (window - first.get() >= r.lanes)
            store(firsts, count.get(), window)
            count.add(opens)
            base.set(select(opens, start, base.get()))
            first.set(select(opens, window, first.get()))
        return count.get()

    def unrolled(plan: Planewise, src: Source, corner: Lanes) -> Best:
        best: Best = ()
        for y, x in (divmod(tap, square) for tap in range(square**2)):
            tap = plan.w.size * y + x
            best = c.enter(best, r.read(src, corner + tap), tap)
        return best

    def looping(plan: Planewise, src: Source, corner: Lanes) -> Best:
        best = Variables(c.opening(word(0)))
        for z in counting(0, plan.d.taps):
            for y in counting(0, plan.h.taps):
                line = (plan.h.size * z + y) * plan.w.size
                for tap in counting(line, line + plan.w.taps):
                    best.set(c.enter(best.get(), r.read(src, corner + tap), tap))
        return best.get()

    def pool_plane(plan: Planewise, call: Call, plane: Lanes, stop: Lanes, firsts: Lanes) -> None:
        (*_, d, h, w), tables = plan, [firsts + plan.w.outputs * 8]
        for axis in (d, h, w):
            if axis is not d or not square:
                list_starts(
                    r.source,
                    axis,
                    plan.sample(call.src2, plane, axis),
                    tables[-1],
                    c.position,
                    r.lanes,
                )
            tables.append(tables[-1] + axis.outputs * size)
        steps = cut_steps(plan, tables[2], firsts)
        inputs, outputs = d.size * h.size * w.size, d.outputs * h.outputs * w.outputs
        src, dst = bare_arrays(call, stop * inputs, stop * outputs)
        row = Variable(plane * outputs)

        def starts(table: Lanes, axis: SampledAxis) -> Iterable[Lanes]:
            return (load(table, i, c.position).to("int64") for i in counting(0, axis.outputs))

        for front in [word(0)] if square else starts(tables[0], d):
            for top in starts(tables[1], h):
                line = (front * h.size + top) * w.size
                for step in counting(0, steps):
                    first = load(firsts, step)
                    # Lanes past the step hold junk, which this worker's next step overwrites.
                    columns, left = (load(tables[2], first, c.position, n) for n in (r.lanes, 0))
                    corner = opaque(plane * inputs + line + left)
                    r.read_ahead(src, corner)
                    picks = ((columns - left) & (r.lanes - 1)).to("int32")
                    dense = (unrolled if square else looping)(plan, src, corner)
                    best = tuple(member.permute(picks) for member in dense)
                    c.write(dst, row.get() + first, best, columns + line)
                row.add(w.outputs)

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

    def inputs(self) -> Iterator[tuple[Lanes, Lanes]]:
        """Every input under any of the windows, and the lanes whose window holds it."""
        for index in counting(self.lo, self.hi + self.taps):
            yield index, (index.to(self.starts.dtype) - self.starts).bits() < self.taps


@kernel
def planewise_channels(c: Contest) -> Body:
    """For channels last: a task is a vector of one image's channels.

    The planes' windows for one output start about one apart, so every lane
    looks at their union and ignores what lies outside its own.
    """
    lanes = c.r.lanes
    span_bytes = 16 + lanes * size_of(c.position)

    def samples_of(plan: Planewise, call: Call, axis: SampledAxis, plane: Lanes) -> Lanes:
        samples, last = stack_words(lanes), plan.images * plan.channels - 1
        for lane in counting(0, word(lanes)):
            store(samples, lane, plan.sample(call.src2, minimum(plane + lane, last), axis))
        return load(samples, 0, "float64", lanes)

    def span_of(axis: SampledAxis, samples: Lanes, window: Lanes) -> _Span:
        starts = starts_of(c.r.source, axis, window, samples).to(c.position)
        lo, hi = (starts.across(end).first().to("int64") for end in (minimum, maximum))
        return _Span(starts, lo, hi, axis.taps)

    def pool_channels(
        plan: Planewise, call: Call, image: Lanes, channel: Lanes, table: Lanes
    ) -> None:
        _, images, channels, _, d, h, w = plan
        fronts, tops, lefts = (
            samples_of(plan, call, axis, image * channels + channel) for axis in (d, h, w)
        )
        inputs = d.size * h.size * w.size * channels
        outputs = d.outputs * h.outputs * w.outputs * channels
        to = Variable(image * outputs + channel)
        src, dst = bare_arrays(call, images * inputs, (image + 1) * outputs)

        def pool_pixel(front: _Span, top: _Span, left: _Span) -> None:
            best = Variables(c.opening((front.starts * h.size + top.starts) * w.size + left.starts))
            for z, in_d in front.inputs():
                for y, in_h in top.inputs():
                    for x, in_w in left.inputs():
                        position = (z * h.size + y) * w.size + x
                        taps = c.r.read(src, image * inputs + position * channels + channel)
                        best.set(c.enter(best.get(), taps, position, in_d & in_h & in_w))
            # Spare lanes may run on into later pixels only if those are all this task's.
            own_end = to.get() + minimum(channels - channel, lanes)
            end = select(channels <= lanes, (image + 1) * outputs, own_end)
            c.write(dst._replace(end=end), to.get(), best.get())
            to.add(channels)

        for window in counting(0, w.outputs):  # every row needs these
            starts, lo, hi, _ = span_of(w, lefts, window)
            for at, member in ((0, lo), (8, hi), (16, starts)):
                store(table + window * span_bytes + at, 0, member)
        for front in (span_of(d, fronts, window) for window in counting(0, d.outputs)):
            for top in (span_of(h, tops, window) for window in counting(0, h.outputs)):
                for entry in counting(table, table + w.outputs * span_bytes, span_bytes):
                    starts = load(entry + 16, 0, c.position, lanes)
                    pool_pixel(front, top, _Span(starts, load(entry), load(entry, 1), w.taps))

    def walk(plan_address: Lanes, call_address: Lanes, lo: Lanes, hi: Lanes, worker: Lanes) -> None:
        plan, call = read(Planewise, plan_address), read(Call, call_address)
        parts = ceil_div(plan.channels, lanes)
        table = call.scratch + worker * plan.header.scratch_bytes
        for task in counting(lo, hi):
            pool_channels(plan, call, task // parts, task % parts * lanes, table)

    return walk
