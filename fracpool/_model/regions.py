"""Cut a job into regions, for those that need temporary arrays or gain from staying in a cache."""

import itertools
import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .geometry import Geometry, Shape
from .windows import Windows

Slices = tuple[slice, ...]


class Region(NamedTuple):
    outputs: Slices
    inputs: Slices  # all that those windows hold
    own: Slices  # the part of those that no other region owns, if the inputs were cut
    geometry: Geometry

    @property
    def inner(self) -> Slices:
        """Where its own part lies in its inputs."""
        pairs = zip(self.own, self.inputs, strict=True)
        return tuple(slice(own.start - at.start, own.stop - at.start) for own, at in pairs)


def _over_outputs(w: Windows | None, lo: int, hi: int) -> tuple[Any, ...]:
    """One axis of a region."""
    origin, part = w.cut(lo, hi) if w else (lo, None)
    inputs = slice(origin, origin + part.size if part else hi)
    return slice(lo, hi), inputs, inputs, part


def _over_inputs(w: Windows | None, start: int, stop: int) -> tuple[Any, ...]:
    """The same for the windows that reach into some inputs, or nothing if none does."""
    if w is None:
        return _over_outputs(w, start, stop)

    def inputs_of(index: int) -> slice:
        return _over_outputs(w, index, index + 1)[1]

    lo = bisect_left(range(w.outputs), True, key=lambda index: inputs_of(index).stop > start)
    hi = bisect_left(range(w.outputs), True, key=lambda index: inputs_of(index).start >= stop)
    if lo >= hi:
        return ()
    outputs, inputs, _, part = _over_outputs(w, lo, hi)
    return outputs, inputs, slice(max(start, inputs.start), min(stop, inputs.stop)), part


def split(
    geometry: Geometry, order: Shape, most: int, windows: int = 1, inputs: Sequence[slice] = ()
) -> Iterator[Region]:
    """Regions of about `most` elements, cut along the first axes of `order` that make them so.

    Neighbours both read what their windows share, so none spans less than so many `windows`.
    The outputs are cut, or for a gradient, which is to write each element once, the given `inputs`.
    """
    whole = inputs or [slice(0, size) for size in geometry.out_shape]
    steps = [part.stop - part.start for part in whole]
    if 0 in steps:
        return
    weights = [max(w.size // w.outputs, 1) if w and not inputs else 1 for w in geometry.windows]
    for axis in order:
        w, others = geometry.windows[axis], math.prod(steps + weights) // steps[axis]
        least = windows * w.extent // weights[axis] if w else 1
        steps[axis] = min(steps[axis], max(most // others, least, 1))
    over = _over_inputs if inputs else _over_outputs
    axes = (
        [over(w, at, min(at + step, part.stop)) for at in range(part.start, part.stop, step)]
        for w, part, step in zip(geometry.windows, whole, steps, strict=True)
    )
    for parts in itertools.product(*(filter(None, axis) for axis in axes)):
        yield _joined(parts)


def _joined(parts: Sequence[tuple[Any, ...]]) -> Region:
    outputs, sources, own, cut = zip(*parts, strict=True) if parts else [()] * 4
    shape = tuple([part.stop - part.start for part in sources])
    return Region(outputs, sources, own, Geometry.of(shape, cut))


def region_of(geometry: Geometry, outputs: Sequence[range]) -> Region:
    pairs = zip(geometry.windows, outputs, strict=True)
    return _joined([_over_outputs(w, part.start, part.stop) for w, part in pairs])


def whole_of(shape: Shape) -> Slices:
    return tuple([slice(0, size) for size in shape])
