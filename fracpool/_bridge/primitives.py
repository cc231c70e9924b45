"""Pooling built from a framework's own gathers, for where it has no op and our kernels cannot run.

`xp` is a namespace with NumPy's names for the few functions used here, and `cast`.
"""

from typing import Any, NamedTuple


class Spans(NamedTuple):
    """The windows along one axis: the first and last element of each, and the most taps of any."""

    first: Any
    last: Any
    taps: int
    step: int = 1


def cells(xp: Any, boundaries: Any, size: Any, widest: int, overlapping: bool) -> Spans:
    """Fractional cells on an axis of `size`, whose boundaries are at most `widest` apart."""
    if overlapping:
        return Spans(boundaries[:-1], xp.minimum(boundaries[1:], size - 1), widest + 1)
    return Spans(boundaries[:-1], boundaries[1:] - 1, widest)


def _tap(xp: Any, x: Any, axis: int, spans: Spans, number: int) -> Any:
    """A window that is too short for this tap repeats its last element."""
    return xp.take(x, xp.minimum(spans.first + number * spans.step, spans.last), axis=axis)


def at_winners(xp: Any, x: Any, payload: Any, spans: dict[int, Spans], largest: bool = True) -> Any:
    """Read `payload` where `x` has each window's first extreme, or its last NaN."""
    # The last axis goes first, so that ties are settled in row-major order.
    for axis in sorted(spans, reverse=True):
        best, picked = (_tap(xp, array, axis, spans[axis], 0) for array in (x, payload))
        for number in range(1, spans[axis].taps):
            new, offered = (_tap(xp, array, axis, spans[axis], number) for array in (x, payload))
            wins = (new > best if largest else new < best) | (new != new)
            best, picked = xp.where(wins, new, best), xp.where(wins, offered, picked)
        x, payload = best, picked
    return payload


def averages(xp: Any, x: Any, spans: dict[int, Spans]) -> Any:
    for axis, along in spans.items():
        column = (-1,) + (1,) * (len(x.shape) - axis - 1)
        lengths = xp.reshape(along.last - along.first + 1, column)
        total = _tap(xp, x, axis, along, 0)
        for number in range(1, along.taps):
            total = xp.where(lengths > number, total + _tap(xp, x, axis, along, number), total)
        x = total / xp.cast(lengths, x.dtype)
    return x
