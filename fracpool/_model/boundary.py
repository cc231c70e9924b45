"""What the padding of an axis holds, by SciPy's names."""

import numpy as np

from .windows import Ints, Regular, Windows

BOUNDARIES = ("reflect", "mirror", "nearest", "wrap")

# One for each axis of an array. None is the rule that padding is no value.
Boundary = tuple[str | None, ...]


def sources(name: str, size: int, start: int, stop: int) -> Ints:
    """The element at each place from `start` to `stop`, which may lie far outside the axis."""
    places = np.arange(start, stop, dtype=np.int64)
    if name == "nearest":
        return places.clip(0, size - 1)
    if name == "wrap":
        return places % size
    repeats_end = name == "reflect"
    period = max(2 * (size - 1 + repeats_end), 1)
    places %= period
    return np.minimum(places, period - repeats_end - places)


def cut_filled(w: Windows, name: str | None, lo: int, hi: int) -> tuple[slice | Ints, Windows]:
    """The inputs of windows [lo, hi), listed if padding is among them, and those windows."""
    if not (name and type(w) is Regular):
        start, part = w.cut(lo, hi)
        return slice(start, start + part.size), part
    start, size = lo * w.stride - w.before, (hi - lo - 1) * w.stride + w.extent
    is_inside = 0 <= start <= w.size - size
    inputs = slice(start, start + size) if is_inside else sources(name, w.size, start, start + size)
    return inputs, w._replace(size=size, outputs=hi - lo, before=0)
