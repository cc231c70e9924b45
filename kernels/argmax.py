"""Find the position of each window's winner, visiting its taps in row-major order.

The first of equal extremes wins, and so does the last NaN. Positions are flat
within ``A x B x W``, and -1 where a window holds nothing.
"""

from functools import partial
from typing import Any

from .elements import is_float
from .jit import kernel_factory
from .pick import Step, step_at
from .records import Window, open_job, read_strip, read_window, word
from .reducer import Reducer
from .taps import Axis, next_slice
from .vector import Lanes, constant, select, store, traced

Best = tuple[Lanes, Lanes]  # the leading values and their positions


@kernel_factory
def argmax(r: Reducer, narrow: bool, position: str, index: str, values: bool) -> Any:
    """Lanes run along a pixel's channels or, if `narrow`, along the steps of `pick`.

    Positions are tracked as `position` and stored as `index`.
    """
    lanes, read_ahead = r.lanes, traced(r.read_ahead)
    read_entry = traced(partial(step_at, lanes)) if narrow else read_window
    advance = traced(partial(next_slice, Axis(pooled=True)))

    @traced
    def locate(job: Any, entry: Step | Window, number: Lanes) -> tuple[Lanes, ...]:
        """Where an entry's taps start and stop, where its results go, and its first pixel."""
        if isinstance(entry, Step):
            stop = entry.src_at + entry.taps * job.w_step
            return entry.src_at, stop, entry.dst_at, constant(0, "int64")
        start, stop = entry.first * job.channels, entry.stop * job.channels
        return start, stop, number * job.channels, entry.first

    @traced
    def nobody(first_position: Lanes) -> Best:
        # Without missing data the first tap leads from the start, even if it is -inf.
        start = constant(-1, position) if r.counts else first_position.to(position)
        return r.identity()[0], start.splat(lanes)

    @traced
    def contest(job: Any, best: Best, at: Lanes, entry: Any, tap: Lanes, where: Lanes) -> Best:
        taps = r.read(job, at)
        if narrow:
            taps = tuple(member.permute(entry.positions) for member in taps)
        wins = r.beats(taps[0], best[0])
        if is_float(r.source):
            wins |= taps[0].isnan()
        if r.counts:
            wins = (wins | (best[1] < 0)) & (taps[1] != 0)
        if narrow:
            wins &= entry.counts > tap
        return select(wins, taps[0], best[0]), select(wins, where.to(position), best[1])

    @traced
    def write(job: Any, to: Lanes, best: Best, entry: Any, filled: Lanes) -> None:
        leaders, where = best
        found = filled.splat(lanes) & (where >= 0)
        if narrow:
            found &= entry.counts > 0
            where += entry.pixels
        store(job.dst2, to, select(found, where, -1).to(index), job.dst_end)
        if values:
            r.deliver(job, to, leaders, found.to("uint8"))

    def argmax(stage: int, tile: int) -> None:
        job = open_job(stage, tile)
        strip = read_strip(job.strip)
        first_pixel, dilation = strip.src_at // job.channels, job.w_step // job.channels
        run = 1 if narrow else job.channels
        plane, phase, row = job.src_at, job.phase, job.dst_at
        for _ in range(job.slices):
            a = read_window(job.a_table, phase)
            for b_index in range(job.b_count):
                b = read_window(job.b_table, b_index)
                filled = (a.first < a.stop) & (b.first < b.stop)
                top = (word(job.a_rows, a.first) * job.b_size + b.first) * job.w_size
                for number in range(strip.entries):
                    entry = read_entry(strip.table, number)
                    start, stop, to, pixel = locate(job, entry, number)
                    pixel += first_pixel
                    channel = 0
                    while channel < run:
                        best = nobody(top + pixel)
                        a_tap = a.first
                        while a_tap < a.stop:
                            line = word(job.a_rows, a_tap) * job.b_size + b.first
                            last_line = line + b.stop - b.first
                            while line < last_line:
                                origin = plane + line * job.b_stride + channel
                                at, tap, where = origin + start, 0, line * job.w_size + pixel
                                while at < origin + stop:
                                    read_ahead(job, at)
                                    best = contest(job, best, at, entry, tap, where)
                                    at += job.w_step
                                    where += dilation
                                    tap += 1
                                line += job.b_step
                            a_tap += job.a_step
                        write(job, row + to + channel, best, entry, filled & (start < stop))
                        channel += lanes
                row += job.dst_pitch
            plane, phase = advance(job, plane, phase)

    return argmax
