"""How kernels reach arrays that are not contiguous."""

import enum
import math
from typing import NamedTuple

from .._model.windows import Regular
from ..kernels.runtime.jit import Code
from ..kernels.shape.records import View
from ..kernels.switches import switches
from ..kernels.vector.records import words_in
from ..kernels.views.gather import views
from .choice import Choice
from .fold import Folded
from .strides import Strided, packed, view_record

# A gathered tile may be this part of its array, within these bounds.
GATHERED_SHARE, GATHERED_BYTES = 1 / 8, (256 << 10, 16 << 20)
# About the longest strip.
_STRIP_BYTES = 128 << 10

VIEWS: Code = views()
_NO_VIEW = [0] * words_in(View)


class Reading(enum.Enum):
    IN_PLACE = "read in place"
    WHERE_SAFE = "read in place where its pages allow, and otherwise copied a tile at a time"
    GATHERED = "copied a tile at a time"
    FETCHED = "copied a vector at a time"


class Arrays(NamedTuple):
    """The arrays of a call, with their axes in the kernels' order."""

    src: Strided
    mask: Strided | None
    dst: Strided

    @property
    def reads_view(self) -> bool:
        return any(x.contiguous_from() for x in (self.src, self.mask) if x)

    def joins(self, axis: int, later: int) -> bool:
        return all(x.joins(axis, later) for x in self if x)

    def folded(self, folded: Folded, backward: bool) -> "Arrays":
        inputs = [*folded.outer, *(w.size for w in folded.pooled), folded.channels]
        outputs = [*folded.outer, *(w.outputs for w in folded.pooled), folded.channels]
        sources, results = (outputs, inputs) if backward else (inputs, outputs)

        def fold(x: Strided, sizes: list[int]) -> Strided:
            pairs = zip(folded.axes, sizes, strict=True)
            return Strided(
                sizes, [x.strides[axis] if n > 1 else 0 for axis, n in pairs], x.itemsize
            )

        mask = self.mask and fold(self.mask, sources)
        return Arrays(fold(self.src, sources), mask, fold(self.dst, results))


def _tile_bytes(src: Strided, folded: Folded, backward: bool) -> int:
    """Roughly the most that one tile reads."""
    extents = []
    for w in folded.pooled:
        if not backward:
            extents.append(min(w.extent, w.size))
        elif type(w) is Regular:
            extents.append(min(w.extent // w.stride + 1, w.outputs))
        else:
            extents.append(w.outputs // w.size + 2)
    *lines, taps = extents
    pixel = min(folded.channels * src.itemsize, _STRIP_BYTES)
    row = min(src.shape[-2] * pixel, max(_STRIP_BYTES, 2 * taps * pixel))
    return row * math.prod(
        min(2 * n, size) for n, size in zip(lines[::-1], src.shape[-3::-1], strict=False)
    )


def _is_followed(src: Strided, mask: Strided | None, choice: Choice) -> bool:
    """Whether the kernel can follow the source's strides."""
    run = 1 + choice.has_w + choice.route[0].family.takes_planes
    if src.contiguous_from() > len(src.shape) - run or any(s % src.itemsize for s in src.strides):
        return False
    return mask is None or [s * src.itemsize for s in mask.strides] == src.strides


def _reading(arrays: Arrays, folded: Folded, choice: Choice, block: int) -> Reading:
    src, mask, _ = arrays
    is_followed = _is_followed(src, mask, choice)
    if choice.job.carries_places and arrays.reads_view:
        return Reading.FETCHED  # places are told from addresses
    if 0 in src.shape or (is_followed and not block and min(src.strides) >= 0):
        return Reading.IN_PLACE
    least, most = GATHERED_BYTES
    limit = min(max(math.prod(src.shape) * src.itemsize * GATHERED_SHARE, least), most)
    if _tile_bytes(src, folded, choice.job.r.operation.backward) * switches.shrink > limit:
        return Reading.FETCHED
    return Reading.WHERE_SAFE if is_followed and mask is None else Reading.GATHERED


class Access(NamedTuple):
    reading: Reading
    is_staged: bool  # the result goes through scratch
    record: bytes  # a `kernels.shape.records.Views`
    tables: list[bytes]  # what that points into

    @property
    def copies(self) -> bool:
        return self.reading is not Reading.IN_PLACE or self.is_staged


def access_to(arrays: Arrays, folded: Folded, choice: Choice, compiles: bool) -> Access:
    src, mask, dst = arrays = arrays.folded(folded, choice.job.r.operation.backward)
    block, is_staged = src.block(), bool(dst.contiguous_from())
    tables: list[bytes] = []
    reading = _reading(arrays, folded, choice, block)
    copies = reading is not Reading.IN_PLACE or is_staged
    gather, fetch, put = VIEWS.addresses if compiles and copies else (1, 1, 1)
    words = [
        gather if reading in (Reading.WHERE_SAFE, Reading.GATHERED) else 0,
        fetch if reading is Reading.FETCHED else 0,
        put if is_staged else 0,
        reading in (Reading.IN_PLACE, Reading.WHERE_SAFE) and 0 not in src.shape,
        block,
        *view_record(src, tables),
        *(view_record(mask, tables) if mask else _NO_VIEW),
        *(view_record(dst, tables) if is_staged else _NO_VIEW),
    ]
    return Access(reading, is_staged, packed(words), tables)
