"""Which element each position of a filled axis stands for, and copies that follow from that."""

from collections.abc import Iterator
from typing import NamedTuple

from ..vector import (
    Lanes,
    Variable,
    Variables,
    as_long_as,
    maximum,
    minimum,
    routine,
    select,
    when,
    word,
)
from ..vector.records import on_stack, read, write
from .windows import Fill

# What padding holds, by SciPy's names. The numbers of the modes start with 1.
PAD_MODES = ("reflect", "mirror", "nearest", "wrap", "constant")
REFLECT, MIRROR, NEAREST, WRAP, CONSTANT = range(1, 6)


class Segment(NamedTuple):
    """A run of positions whose elements are evenly spaced."""

    first: Lanes  # of those elements
    step: Lanes  # 1, -1 or 0
    length: Lanes


@routine
def _find_segment(to: Lanes, mode: Lanes, size: Lanes, position: Lanes) -> None:
    found = Variables(Segment(position, word(1), size - position))
    with when(position.bits() >= size):
        end, endless = select(position < 0, 0, size - 1), select(position < 0, -position, 1 << 62)
        found.set(Segment(end, word(0), endless))
        with when((mode != NEAREST) & (mode != CONSTANT) & (size > 1)):
            repeats_end = word(mode == REFLECT)
            period = select(mode == WRAP, size, 2 * (size - 1 + repeats_end))
            at = (position % period + period) % period
            rising = Segment(at, word(1), size - at)
            falling = Segment(period - repeats_end - at, word(-1), period - at)
            first, step, length = (
                select(at < size, a, b) for a, b in zip(rising, falling, strict=True)
            )
            found.set(
                Segment(first, step, select(position < 0, minimum(length, -position), length))
            )
    write(to, Segment(*found.get()))


def segment_at(fill: Fill, position: Lanes) -> Segment:
    """The run that starts at a position, which counts from the first real element."""
    address = on_stack(Segment(position, position, position))
    _find_segment(address, fill.mode, fill.size, position)
    return read(Segment, address)


def segments(fill: Fill, start: Lanes, count: Lanes) -> Iterator[tuple[Lanes, Segment]]:
    """Those of `count` positions from `start` on, each after the number of positions before it."""
    done = Variable(0)
    with as_long_as(lambda: done.get() < count):
        before, segment = done.get(), segment_at(fill, start + done.get())
        length = minimum(segment.length, count - before)
        yield before, segment._replace(length=length)
        done.add(length)


def is_constant(fill: Fill, segment: Segment) -> Lanes:
    return (fill.mode == CONSTANT) & (segment.step == 0)


def overhang(fill: Fill, start: Lanes, count: Lanes) -> tuple[Lanes, Lanes]:
    """How many of some positions lie before the real ones, and how many after them."""
    return maximum(-start, 0), maximum(start + count - fill.size, 0)


def is_closed(fill: Fill, start: Lanes, count: Lanes) -> Lanes:
    """Whether the padding among some positions repeats only real ones among them."""
    lead, trail = overhang(fill, start, count)
    real = count - lead - trail
    repeats = (real == fill.size) | ((fill.mode != WRAP) & (maximum(lead, trail) < real))
    return repeats & (fill.mode != CONSTANT)
