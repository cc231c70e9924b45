"""Run `kernels.planewise`: PyTorch's fractional max pooling."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .._containers.masks import Array
from .._model.geometry import Shape
from .._model.windows import ceil_div, round_up
from .._plan.plan import Plan
from .._plan.strides import address_of, packed
from ..kernels.planewise.gather import planewise_gather
from ..kernels.planewise.maxima import planewise_channels, planewise_rows
from ..kernels.reduce.contest import Contest
from ..kernels.reduce.elements import lanes_of, size_of
from ..kernels.runtime.jit import Code
from ..kernels.target import CACHE_LINE
from .prepared import Report, explaining, report
from .threads import launcher, workers_for

# The windows that networks use, and so worth a kernel each.
UNROLLED = ((2, 2), (3, 3))
# Under a larger one, a gather is slower than a scatter of indices.
PLACED = (2, 2)

_gatherer = functools.cache(planewise_gather)


@functools.cache
def _finder(element: str, position: str, companion: str, square: int | None) -> Code:
    """`square` is None for several channels."""
    contest = Contest.for_maxima(element, companion or "int64", position)
    contest = contest._replace(gives_positions=bool(companion))
    return planewise_channels(contest) if square is None else planewise_rows(contest, square)


class Planes(NamedTuple):
    """A contiguous array as (images, *sizes, channels), and its windows. It is not empty.

    The methods take a float64 sample for each axis of each plane, and the handles of arrays.
    """

    element: str
    images: int
    sizes: Shape
    channels: int
    taps: Shape
    outputs: Shape

    def find(
        self, samples: Array, src: int, maxima: int, winners: int = 0, *, as_places: bool = False
    ) -> None:
        """Fill the maxima and any winners: their int64 positions, or the places for `gather`."""
        element, _, sizes, channels, taps, outputs = self
        position = "int32" if math.prod(sizes) < 2**31 else "int64"
        square = None if channels > 1 else taps[0] if taps in UNROLLED else 0
        # Two words for each window of each axis, or a vector of words for those along W.
        lanes = lanes_of(element)
        words = (lanes + 2) * outputs[-1] if channels > 1 else 2 * (sum(outputs) + lanes)
        assert square or not as_places
        companion = "uint8" if as_places else "int64" if winners else ""
        code = _finder(element, position, companion, square)
        self._run(code, 8 * words, samples, src, 0, maxima, winners)

    def gather(self, samples: Array, grad: int, places: int, result: int) -> None:
        """For one channel of float32 or float64, under `PLACED` windows."""
        # The starts along both axes and a rank for each column, as int32 with margins.
        scratch = 4 * (sum(self.outputs) + self.sizes[-1] + 4 * lanes_of(self.element) + 4)
        self._run(_gatherer(self.element, self.taps[0]), scratch, samples, grad, places, result, 0)

    def _run(self, code: Code, scratch: int, samples: Array, *handles: int) -> None:
        element, images, sizes, channels, taps, outputs = self
        lanes, rank = lanes_of(element), len(sizes)
        work = images * channels * math.prod(outputs) * (math.prod(taps) + 2) * size_of(element)
        header = images * ceil_div(channels, lanes), work, round_up(scratch, CACHE_LINE)
        if explaining():
            return report(Report([code], header[0], workers_for(*header[:2]), header[2], []))
        samples = np.ascontiguousarray(samples)
        words = [
            code.address,
            *header,
            images,
            channels,
            id(samples),
            rank,
            *(1, 1, 1) * (3 - rank),
        ]
        for axis in zip(sizes, outputs, taps, strict=True):
            words += axis
        record = packed(words)
        launcher(Plan(address_of(record), *header, record))(*handles)
