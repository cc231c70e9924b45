"""Fold the windows of one axis, along a band of parallel lines in scratch.

A tap's lines lie side by side, so following a window costs them all only once.
Before a band's first tap lies one of identities, which is all that an empty window holds.
"""

from collections.abc import Callable
from typing import NamedTuple

from ....reduce.elements import size_of
from ....reduce.reducer import Reducer
from ....runtime.records import Window
from ....schedule.arena import take
from ....vector import (
    Lanes,
    Variable,
    Variables,
    as_long_as,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    select,
    store,
)
from ....vector.records import Address, bytes_in, read, write

# Enough to hide an addition's latency, and few enough to waste little on a plane's last band.
LINES = 4

# A vector for each line.
Taps = tuple[Lanes, ...]


class Span(NamedTuple):
    """A window, in bytes from the first tap of a band."""

    first: Lanes
    stop: Lanes
    to: Lanes  # where its results go
    straddling: Lanes  # the bytes of the spans from here on that hold its last tap


SPAN_BYTES = bytes_in(Span)


class Spans(NamedTuple):
    first: Address
    stop: Address
    step: Lanes  # from one tap to the next


def vector_bytes(r: Reducer) -> int:
    return r.lanes * size_of(r.accumulator)


def list_spans(
    arena: Lanes, r: Reducer, windows: Lanes, count: Lanes, origin: Lanes | int, step: Lanes,
    channels: Lanes, place: Callable[[Lanes], Lanes],
) -> Spans:  # fmt: skip
    """One channel after the other. `place` tells where the results of an output element go."""
    table, tap_bytes = take(arena, count * channels * SPAN_BYTES), LINES * vector_bytes(r)
    pixel, reach = channels * tap_bytes, Variable(0)
    for index in counting(0, count):
        window = read(Window, windows, index)

        def straddles(pivot: Lanes = window.stop) -> Lanes:
            later = read(Window, windows, minimum(reach.get(), count - 1))
            return (reach.get() < count) & (later.first < minimum(pivot, later.stop))

        reach.set(maximum(reach.get(), index + 1))
        with as_long_as(straddles):
            reach.add(1)
        is_empty = window.stop <= window.first
        length = select(is_empty, step, window.stop - window.first) * pixel
        straddling = select(is_empty, 1, reach.get() - index) * SPAN_BYTES
        for channel in map(opaque, counting(0, channels)):
            first = (window.first - origin) * pixel + channel * tap_bytes
            first = select(is_empty, -tap_bytes, first)
            span = Span(first, first + length, place(index * channels + channel), straddling)
            write(table, span, channel * count + index)
    return Spans(table, table + count * channels * SPAN_BYTES, step * pixel)


def _taps(r: Reducer, address: Lanes) -> Taps:
    address = opaque(address)
    return tuple(load(address, line * r.lanes, r.accumulator, r.lanes) for line in range(LINES))


def _keep(address: Lanes, apart: int, taps: Taps) -> None:
    """`apart` counts vectors."""
    address = opaque(address)
    for line, vector in enumerate(taps):
        store(address, line * apart * vector.count, vector)


def _combined(r: Reducer, earlier: Taps, later: Taps) -> Taps:
    return tuple(r.combine((a,), (b,))[0] for a, b in zip(earlier, later, strict=True))


def blank(r: Reducer, start: Lanes, stop: Lanes, step: Lanes | int) -> None:
    for address in counting(start, stop, step):
        _keep(address, 1, r.identity() * LINES)


def fold_apart(
    r: Reducer, spans: Spans, band: Lanes, dst: Lanes, apart: int, ahead: Callable[[], None]
) -> None:
    """Each window on its own. Its results go so many vectors `apart`."""
    for address in counting(spans.first, spans.stop, SPAN_BYTES):
        span = read(Span, address)
        states = Variables(_taps(r, band + span.first))
        for tap in counting(band + span.first + spans.step, band + span.stop, spans.step):
            states.set(_combined(r, states.get(), _taps(r, tap)))
        _keep(dst + span.to, apart, states.get())
        ahead()


def fold_sharing(
    stack: Lanes, r: Reducer, spans: Spans, band: Lanes, dst: Lanes, apart: int,
    ahead: Callable[[], None],
) -> None:  # fmt: skip
    """As `prefix_suffix` does, for windows that slide. The suffixes wait on a stack."""
    first, tap_bytes = Variable(spans.first), LINES * vector_bytes(r)
    with as_long_as(lambda: first.get() < spans.stop):
        leader = read(Span, first.get())
        stop, pivot = first.get() + leader.straddling, band + leader.stop
        states, edge, top = Variables(r.identity() * LINES), Variable(pivot), Variable(stack)
        for back in counting(SPAN_BYTES, leader.straddling + 1, SPAN_BYTES):
            begin = band + read(Span, stop - back).first
            with as_long_as(lambda begin=begin: edge.get() > begin):  # type: ignore[misc]
                edge.set(opaque(edge.get() - spans.step))
                states.set(_combined(r, _taps(r, edge.get()), states.get()))
            _keep(top.get(), 1, states.get())
            top.add(tap_bytes)
        states.set(r.identity() * LINES)
        edge.set(pivot)
        for address in counting(first.get(), stop, SPAN_BYTES):
            span = read(Span, address)
            with as_long_as(lambda end=band + span.stop: edge.get() < end):  # type: ignore[misc]
                states.set(_combined(r, states.get(), _taps(r, edge.get())))
                edge.set(opaque(edge.get() + spans.step))
            top.add(-tap_bytes)
            _keep(dst + span.to, apart, _combined(r, _taps(r, top.get()), states.get()))
            ahead()
        first.set(stop)
