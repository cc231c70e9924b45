"""The choose step: from an outline to its kernels, and to the recipe that the shaper follows."""

import array
import functools
import math
import struct

from .._model.operations import Mean, Norm, Quantile, Reduction, Variance
from ..kernels.indices.signs import signs
from ..kernels.reduce.elements import decoded, lanes_of, size_of
from ..kernels.reduce.reducer import Reducer
from ..kernels.runtime.jit import Code
from ..kernels.runtime.records import Operands
from ..kernels.runtime.status import SAW_OVERFLOW
from ..kernels.shape.records import FAST, SIGNS, Recipe, Tables
from ..kernels.switches import on_change, switches
from ..kernels.vector.records import ordered
from ..kernels.walk import walker
from .arithmetic import Arithmetic
from .families.family import Cutting
from .families.variants import is_listed, looping_a, merges_rows
from .job import Job, visits
from .outline import Outline
from .route import route_of

# Scratch rows per tile: with the input streaming past, they should stay in the first cache.
TILE_BYTES = 8 << 10
# Without scratch a tile is only a unit of work, large enough to repay the walk to it.
DIRECT_TILE_BYTES = 32 << 10
# Rows longer than this many tiles are cut into strips.
STRIP_TILES = 2
# Neighbouring strips both read what their windows share: at most one part in so many.
STRIP_SHARING = 4
# Overlapping windows cost more per byte, up to the point where their cost stops growing.
MOST_REREADS = 4
# Where it does not stop, a tap counts as so many bytes of work, or the second in a power or a rank.
TAP_BYTES, POWER_BYTES = 1 / 4, 8
# Kernels that shuffle nothing get through a byte in this share of the others' time.
UNSHUFFLED_SHARE = 1 / 2
# Ctrl-C waits for a tile, so one has at most about this much work.
MOST_TILE_BYTES = 16 << 20
# The choices that are remembered, of about 10 kB each.
CHOICES = 1 << 10


def _bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def _address(words: "array.array[int]") -> int:
    return words.buffer_info()[0]


class Choice:
    """The kernels for one kind of call. Nothing is compiled until `recipe` is asked for."""

    def __init__(self, outline: Outline, r: Reduction, window_size: int, fetches: bool) -> None:
        self.job = job = Job.of(outline, r, fetches)
        self.route, self._window_size = route_of(job), window_size
        self._arithmetic = Arithmetic(job, self.route, window_size)
        self._reducers = self._arithmetic.reducers()
        self.codes = self._codes(FAST)
        family = self.route[-1].family
        self.has_w = len(self.route) == 2 or family.lanes_along != "channels"
        self.has_b = not r.by_area and (
            bool(job.leading) if len(self.route) == 2 else not self.has_w or family.takes_planes
        )
        self.merges_rows = len(self.route) == 1 and family.merges_seamless and merges_rows(job)
        self._links = array.array("q", [0] * (2 * SIGNS + 1))
        self._settings = [
            array.array("q", family.settings(stage, reducer))
            for (family, stage), reducer in zip(self.route, self._reducers, strict=True)
        ]
        self._recipes: dict[bool, array.array[int]] = {}

    def _codes(self, care: int) -> list[Code]:
        pairs = zip(self.route, self._arithmetic.reducers(care), strict=True)
        return [family.code(stage, reducer) for (family, stage), reducer in pairs]

    def _link(self, care: int) -> None:
        # A walker takes the first address as the sign that both are there.
        for index, code in reversed(list(enumerate(self._codes(care)))):
            self._links[2 * care + index] = code.address

    def link(self, alarm: int) -> None:
        """Compile the careful kernels that a run turned out to need."""
        for care in range(SIGNS):
            if alarm >> care & 1:
                self._link(care)
        if alarm >> SIGNS & 1:
            r, first, stage = self.job.r, self._reducers[0], self.route[0].stage
            dtype = decoded(r.source)
            reader = first._replace(
                accumulator=dtype, sink=r.sink, lanes=lanes_of(dtype), last=True
            )
            self._links[2 * SIGNS] = signs(reader, looping_a(stage)).address

    @functools.cached_property
    def recipe(self) -> int:
        self._link(FAST)
        return self.draft()

    def draft(self) -> int:
        """A recipe that compiles nothing, and so may lack the families' part in shaping."""
        is_ready = not any(code.needs_compiling for code in self.codes)
        return _address(self._recipes.setdefault(is_ready, self._write_recipe(is_ready)))

    def _tap_cost(self) -> float:
        """The bytes of work for each element, going by how often the kernels meet it."""
        operation, meetings = self.job.r.operation, 0.0
        for family, stage in self.route:
            meetings += visits(stage.a if family.shares_taps else (*stage.a, stage.own))
        has_powers = isinstance(operation, Norm) and operation.p not in (1, 2)
        return meetings * (POWER_BYTES if has_powers or self.job.kind == "order" else TAP_BYTES)

    def _cutting(self) -> Cutting:
        (family, stage), first, w = self.route[0], self._reducers[0], self.job.last
        size = (
            DIRECT_TILE_BYTES // size_of(first.source)
            if first.last
            else TILE_BYTES // size_of(first.sink)
        )
        tile = max(size // switches.shrink, 1)
        least = math.ceil(STRIP_SHARING * (w.overlap * w.dilation - 1)) if self.has_w else 1 << 40
        most = math.ceil(MOST_TILE_BYTES / self._tap_cost())
        usual = Cutting(*(min(n, most) for n in (tile, STRIP_TILES * tile, max(least, 1))))
        return family.cutting(stage, first, usual)

    def _tables(self) -> list[int]:
        family, first, last = self.route[-1].family, self._reducers[0], self._reducers[-1]

        def weight_bytes(r: Reducer, has_them: bool) -> int:
            return size_of(r.briefly().accumulator) if has_them else 0

        return ordered(
            Tables,
            lists_taps=is_listed(self.route[0].stage),
            lists_windows=self.has_w and family.lists_windows,
            pads_rows=family.pads_rows and not last.first,
            line_weights=weight_bytes(first, first.weighted),
            pixel_weights=weight_bytes(last, last.weighted and not last.first),
            column_weights=weight_bytes(
                first, first.weighs_columns and self.route[0].family.lists_divisors
            ),
            column_divisors=size_of(last.operation.quotient)
            if last.lanewise and family.lists_divisors
            else 0,
            covers=self.job.r.by_area,
        )

    def _operands(self) -> list[int]:
        r, operation = self.job.r, self.job.r.operation
        p = operation.p if isinstance(operation, Norm) else 1
        per_present, per_real, per_window = 1, 0, 0
        if isinstance(operation, Mean) and operation.divisor:
            per_present, per_window = 0, operation.divisor
        elif isinstance(operation, Mean) and operation.includes_padding:
            per_real, per_window = -1, self._window_size
        reals = {"per_present": per_present, "per_real": per_real, "per_window": per_window}
        reals |= {"exponent": p, "root": 1 / p}  # type: ignore[dict-item]
        return ordered(
            Operands,
            nodata=r.nodata,
            fill=r.fill,
            below_fill=r.beside_fill[0],
            above_fill=r.beside_fill[1],
            too_few=r.least - 1,
            ddof=_bits(operation.ddof if isinstance(operation, Variance) else 0),
            quantile=_bits(operation.q if isinstance(operation, Quantile) else 0),
            **{name: _bits(value) for name, value in reals.items()},
        )

    def _write_recipe(self, is_ready: bool) -> "array.array[int]":
        job, r, arithmetic, first = self.job, self.job.r, self._arithmetic, self._reducers[0]
        shapings = [
            ((*code.addresses, 0)[1] if is_ready else 0, _address(settings))
            for code, settings in zip(self.codes, self._settings, strict=True)
        ]
        rereads = min(max(sum(bounds.overlap for bounds in job.axes) / 2, 1), MOST_REREADS)
        writes_pixels = self.route[-1].family.lanes_along == "channels"
        share = UNSHUFFLED_SHARE if job.kind == "states" and writes_pixels else 1
        fixed, uneven = (1, ()) if arithmetic.weighted else arithmetic.divisors
        recipe = ordered(
            Recipe,
            walker=walker().address if is_ready else 0,
            links=_address(self._links),
            stages=len(self.route),
            first=shapings[0],
            second=shapings[-1],
            a_axes=len(job.axes) - self.has_b - self.has_w,
            has_b=self.has_b,
            has_w=self.has_w,
            writes_pixels=writes_pixels,
            reads_padding=self.route[0].family.reads_padding,
            tiling=self._cutting(),
            tables=self._tables(),
            backward=r.operation.backward,
            uneven=sum(varies << axis for axis, varies in enumerate(uneven)),
            divisor=_bits(fixed),
            operands=self._operands(),
            lanes=first.lanes,
            members=first.members,
            masked=r.missing.masked,
            source_bytes=size_of(r.source),
            carried_bytes=size_of(arithmetic.carried),
            result_bytes=size_of(r.sink),
            source_cost=_bits(max(size_of(r.source) * rereads * share, self._tap_cost())),
            result_cost=_bits(size_of(r.sink) * share + (size_of(r.indices) if r.indices else 0)),
            watched=arithmetic.watched,
            orders=arithmetic.has_ordered_form,
            stays_careful=not arithmetic.watched & SAW_OVERFLOW,
        )
        return array.array("q", recipe)


choose = functools.lru_cache(maxsize=CHOICES)(Choice)
on_change.append(choose.cache_clear)
