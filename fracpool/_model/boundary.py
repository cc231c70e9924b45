"""What the padding of an axis holds, by SciPy's names."""

import numpy as np

from .windows import Ints, Regular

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


def filled(w: Regular, lo: int, hi: int) -> tuple[int, Regular]:
    """As `Regular.cut`, but taking the padding for inputs."""
    size = (hi - lo - 1) * w.stride + w.extent
    return lo * w.stride - w.before, w._replace(size=size, outputs=hi - lo, before=0)
