"""Windows of any shape: the true elements of a box."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .geometry import Geometry, Shape
from .windows import Ints, Regular

Bools = NDArray[np.bool_]


class Footprint(NamedTuple):
    shape: Shape
    flags: bytes

    @classmethod
    def of(cls, array: Bools) -> "Footprint":
        return cls(array.shape, array.tobytes())

    @property
    def array(self) -> Bools:
        return np.frombuffer(self.flags, bool).reshape(self.shape)

    @property
    def taps(self) -> int:
        return self.flags.count(1)

    def real_taps(self, geometry: Geometry, distinct: bool = False) -> Ints:
        """Of each window, in an array that broadcasts to the result. Or of each `distinct` one."""
        counts: Ints = self.array.astype(np.int64)
        for axis, w in enumerate(geometry.windows):
            if isinstance(w, Regular):
                ends = w.real_ends(distinct)
                sums = np.cumsum(np.insert(counts, 0, 0, axis), axis)
                counts = sums.take(ends[1], axis) - sums.take(ends[0], axis)
        return counts


def runs_along(taps: Bools, axis: int) -> tuple[Ints, Ints]:
    """The index of each run's first element, and the runs' lengths."""
    edges = np.diff(np.moveaxis(taps, axis, -1).view(np.int8), prepend=0, append=0)
    starts, stops = np.argwhere(edges > 0), np.argwhere(edges < 0)
    order = [*range(axis), -1, *range(axis, taps.ndim - 1)]
    return starts[:, order], stops[:, -1] - starts[:, -1]


def covering_boxes(taps: Bools) -> Sequence[Sequence[int]]:
    """Few boxes whose union it is, each as a first index and a length for every axis."""
    boxes, left = [], taps.copy()
    starts, lengths = runs_along(taps, taps.ndim - 1)
    for run in np.argsort(-lengths, kind="stable"):
        box = [slice(at, at + 1) for at in starts[run].tolist()]
        box[-1] = slice(box[-1].start, box[-1].start + int(lengths[run]))
        if not left[tuple(box)].any():
            continue
        for axis in reversed(range(taps.ndim - 1)):  # grow it as far as it stays inside
            others = tuple(each for each in range(taps.ndim) if each != axis)
            gaps = np.flatnonzero(~taps[(*box[:axis], slice(None), *box[axis + 1 :])].all(others))
            ends = [-1, *gaps.tolist(), taps.shape[axis]]
            after = int(np.searchsorted(ends, box[axis].start))
            box[axis] = slice(ends[after - 1] + 1, ends[after])
        left[tuple(box)] = False
        boxes.append([*itertools.chain(*((part.start, part.stop - part.start) for part in box))])
    return boxes


def bands_of(taps: Bools, rows: int) -> NDArray[np.uint8]:
    """Groups of so many rows, with at most one run in each. No side may exceed 255.

    Each has its first row's index, padded to `rows` bytes, and then the runs' starts and lengths.
    """
    starts, lengths = runs_along(taps, taps.ndim - 1)
    bands, earlier = dict[tuple[int, ...], list[list[int]]](), Counter[tuple[int, ...]]()
    for (*outer, row, start), length in zip(starts.tolist(), lengths.tolist(), strict=True):
        index = [*outer, row - row % rows]
        earlier[(*outer, row)] += 1
        blank = [index + [0] * (rows - len(index)), [0] * rows, [0] * rows]
        band = bands.setdefault((*index, earlier[(*outer, row)]), blank)
        band[1][row % rows], band[2][row % rows] = start, length
    return np.array([*bands.values()], np.uint8).reshape(len(bands), -1)
