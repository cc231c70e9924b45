"""Where the windows start. Every one lies inside its plane."""

from typing import NamedTuple

from ....reduce.elements import decode, decoded, encode
from ....runtime.records import Header
from ....vector import Lanes, clip, counting, load, maximum, select, store, vector_of


class SampledAxis(NamedTuple):
    size: Lanes
    outputs: Lanes
    taps: Lanes


class Planewise(NamedTuple):
    """Call are (images, D, H, W, channels), and each channel of each image is a plane."""

    header: Header
    images: Lanes
    channels: Lanes
    rank: Lanes
    d: SampledAxis
    h: SampledAxis
    w: SampledAxis

    def sample(self, samples: Lanes, plane: Lanes, axis: SampledAxis) -> Lanes:
        """A plane has one for each of its last `rank` axes. Any will do for the D of a 2-D one."""
        back = 3 if axis is self.d else 2 if axis is self.h else 1
        return load(samples, maximum((plane + 1) * self.rank - back, 0), "float64")


def starts_of(element: str, axis: SampledAxis, windows: Lanes, samples: Lanes) -> Lanes:
    """As int64. Like PyTorch, it rounds each operation to the dtype of the input."""

    def rounded(value: Lanes) -> Lanes:
        return decode(encode(value.to(decoded(element)), element), element)

    def scaled(count: Lanes) -> Lanes:
        return rounded(count * pace).to("float64").floor()

    last, gaps, sample = axis.size - axis.taps, axis.outputs - 1, rounded(samples)
    pace = rounded(rounded(last) / rounded(gaps))
    starts = scaled(rounded(rounded(windows) + sample)) - scaled(sample)
    # Rounding alone can push a window off the plane.
    return select(windows < gaps, encode(clip(starts, 0, last), "int64"), last)


def list_starts(
    element: str, axis: SampledAxis, sample: Lanes, table: Lanes, dtype: str, lanes: int
) -> None:
    """Write those of one plane, in whole vectors."""
    for first in counting(0, axis.outputs, lanes):
        windows = vector_of(range(lanes), dtype) + first
        store(table, first, starts_of(element, axis, windows, sample).to(dtype))
