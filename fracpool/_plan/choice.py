"""The choose step: from an outline to its kernels, and to the recipe that the shaper follows."""

import array
import enum
import functools
import math
import struct
from dataclasses import replace

from .._model.operations import Reduction
from ..kernels.cuts import cuts
from ..kernels.families.family import Cutting
from ..kernels.families.fold.signs import signs
from ..kernels.families.routes import Leg, route_of
from ..kernels.families.spec import Spec, as_pooled, visits
from ..kernels.families.variants import is_listed, looping_a, merges_rows
from ..kernels.reduce.elements import decoded, lanes_of, size_of
from ..kernels.reduce.reducer import Reducer
from ..kernels.runtime.jit import Code
from ..kernels.runtime.records import Operands
from ..kernels.runtime.status import SAW_OVERFLOW
from ..kernels.schedule.fold import Traits
from ..kernels.schedule.gather import views
from ..kernels.schedule.outline import Bounds, Outline
from ..kernels.schedule.records import FAST, SIGNS, Copying, Recipe, Tables
from ..kernels.schedule.walk import walker
from ..kernels.switches import on_change
from ..kernels.vector.records import ordered, unpacked, words_in
from .arithmetic import Arithmetic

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
# A tile takes no further row for more work than the first, so that many threads get some.
# Ctrl-C waits for a tile, so even a row is cut at about the second.
AMPLE_TILE_BYTES, MOST_TILE_BYTES = 1 << 20, 16 << 20
# The elements in a strip of windows that are too tall to copy across a whole row.
TALL_STRIP = 128
# The choices that are remembered, of about 10 kB each.
CHOICES = 1 << 10


def _bits(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def _address(words: "array.array[int]") -> int:
    return words.buffer_info()[0]


def operand_words(r: Reduction, window_size: int) -> list[int]:
    return ordered(
        Operands,
        nodata=r.nodata,
        fill=r.fill,
        below_fill=r.beside_fill[0],
        above_fill=r.beside_fill[1],
        too_few=r.min_count - 1,
        **{name: _bits(value) for name, value in r.operation.operands(window_size).items()},
    )


class Reading(enum.Enum):
    """How kernels reach their source."""

    IN_PLACE = "read in place"
    WHERE_SAFE = "read in place where its pages allow, and otherwise copied a tile at a time"
    GATHERED = "copied a tile at a time"
    FETCHED = "copied a vector at a time"


def _spec(r: Reduction, data: bytes) -> Spec:
    numbers, operation = array.array("q", data), r.operation
    words, count = iter(numbers), (len(numbers) - words_in(Outline)) // words_in(Bounds)
    outline, axes = unpacked(Outline, words), tuple([unpacked(Bounds, words) for _ in range(count)])
    return Spec(
        operation="area" if r.by_area else operation.kind,
        source=r.source,
        sink=r.sink,
        missing=r.missing,
        backward=r.backward,
        selects=operation.selects,
        counts=operation.counts,
        in_doubles=operation.in_doubles,
        indices=bool(r.indices),
        values=r.values,
        outline=outline,
        forward_axes=axes,
        axes=as_pooled(axes, r.backward),
        channels=outline.channels,
    )


def _has_w(route: list[Leg]) -> bool:
    return len(route) == 2 or route[0].family.lanes_along != "channels"


def _reading(spec: Spec, route: list[Leg]) -> Reading:
    """The cheapest that is safe."""
    access = spec.outline.access
    is_followed = access.contiguous_axes >= 1 + _has_w(route) + route[0].family.takes_planes
    if access.reads_view and spec.carries_offsets:  # which are told from addresses
        return Reading.FETCHED
    if not access.reads_view or (is_followed and access.is_solid):
        return Reading.IN_PLACE
    if access.has_huge_tiles and not access.is_filled:
        return Reading.FETCHED
    return Reading.WHERE_SAFE if is_followed and not spec.missing.masked else Reading.GATHERED


class Choice:
    """The kernels for one kind of call. Nothing is compiled until `recipe` is asked for."""

    def __init__(self, r: Reduction, outline: bytes, window_size: int) -> None:
        spec = _spec(r, outline)
        self._reading = _reading(spec, route_of(spec))
        self.spec = spec = replace(spec, fetches=self._reading is Reading.FETCHED)
        self._r, self.route, self._window_size = r, route_of(spec), window_size
        self._arithmetic = Arithmetic(spec, r, self.route, window_size)
        self._reducers = self._arithmetic.reducers()
        self._fast = self._codes(FAST)
        self.copies = []
        if self._reading is not Reading.IN_PLACE:
            self.copies.append(f"the input has gaps or a boundary, and is {self._reading.value}")
        if spec.outline.access.writes_view:
            self.copies.append(
                "the result is a view, and is copied out of scratch a tile at a time"
            )
        self.codes = self._fast + [views()] * bool(self.copies)
        family, self.has_w = self.route[-1].family, _has_w(self.route)
        self.has_b = not r.by_area and (
            bool(spec.leading) if len(self.route) == 2 else not self.has_w or family.takes_planes
        )
        self.merges_rows = len(self.route) == 1 and family.merges_seamless and merges_rows(spec)
        self._links = array.array("q", [0] * (2 * SIGNS + 1))
        self._settings = [
            array.array("q", family.settings(stage, reducer))
            for (family, stage), reducer in zip(self.route, self._reducers, strict=True)
        ]
        self.growth = 1  # by which a schedule last outgrew the classifier's guess at its size
        self._recipes: dict[bool, array.array[int]] = {}

    def _codes(self, variant: int) -> list[Code]:
        pairs = zip(self.route, self._arithmetic.reducers(variant), strict=True)
        return [family.code(stage, reducer) for (family, stage), reducer in pairs]

    def _link(self, variant: int) -> None:
        # A walker takes the first address as the sign that both are there.
        for index, code in reversed(list(enumerate(self._codes(variant)))):
            self._links[2 * variant + index] = code.address

    def link(self, alarm: int) -> None:
        """Compile the other variants that a run turned out to need."""
        for variant in range(SIGNS):
            if alarm >> variant & 1:
                self._link(variant)
        if alarm >> SIGNS & 1:
            r, first, stage = self._r, self._reducers[0], self.route[0].stage
            dtype = decoded(r.source)
            reader = first._replace(
                accumulator=dtype, sink=r.sink, lanes=lanes_of(dtype), last=True
            )
            self._links[2 * SIGNS] = signs(reader, looping_a(stage)).address

    @functools.cached_property
    def recipe(self) -> int:
        self._link(FAST)
        return self._recipe(True)

    def draft(self) -> int:
        """A recipe that compiles nothing, and so may lack the families' part in shaping."""
        return self._recipe(not any(code.needs_compiling for code in self.codes))

    def _recipe(self, is_ready: bool) -> int:
        return _address(self._recipes.setdefault(is_ready, self._write_recipe(is_ready)))

    def _tap_cost(self) -> float:
        """The bytes of work for each element, going by how often the kernels meet it."""
        operation, meetings = self._r.operation, 0.0
        for family, stage in self.route:
            meetings += visits(stage.a if family.shares_taps else (*stage.a, stage.own))
        has_powers = operation.operands(0).get("exponent", 1) not in (1, 2)
        return meetings * (POWER_BYTES if has_powers or operation.kind != "states" else TAP_BYTES)

    def _cutting(self) -> Cutting:
        (family, stage), first, w = self.route[0], self._reducers[0], self.spec.last
        size = (
            cuts.direct_tile_bytes // size_of(first.source)
            if first.last
            else cuts.tile_bytes // size_of(first.sink)
        )
        tile = max(size, 1)
        least = math.ceil(STRIP_SHARING * (w.overlap * w.dilation - 1)) if self.has_w else 1 << 40
        ample, most = (math.ceil(n / self._tap_cost()) for n in (AMPLE_TILE_BYTES, MOST_TILE_BYTES))
        usual = Cutting(min(tile, ample), min(STRIP_TILES * tile, most), min(max(least, 1), most))
        cutting, access = family.cutting(stage, first, usual), self.spec.outline.access
        is_tall = access.has_huge_tiles and access.is_filled and cutting.strip
        return cutting._replace(strip=min(cutting.strip, TALL_STRIP)) if is_tall else cutting

    def _tables(self) -> list[int]:
        family, first, last = self.route[-1].family, self._reducers[0], self._reducers[-1]

        def weight_bytes(r: Reducer, has_them: bool) -> int:
            return size_of(r.partial().accumulator) if has_them else 0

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
            covers=self._r.by_area,
        )

    def _copying(self, is_ready: bool) -> list[int]:
        reading, access = self._reading, self.spec.outline.access
        gather, pad_rows, fetch, put = views().addresses if is_ready and self.copies else [1] * 4
        return ordered(
            Copying,
            gather=gather if reading in (Reading.WHERE_SAFE, Reading.GATHERED) else 0,
            pad_rows=pad_rows,
            fetch=fetch if reading is Reading.FETCHED else 0,
            put=put if access.writes_view else 0,
            in_place=access.reads_view and reading in (Reading.IN_PLACE, Reading.WHERE_SAFE),
        )

    def _write_recipe(self, is_ready: bool) -> "array.array[int]":
        spec, r, arithmetic, first = self.spec, self._r, self._arithmetic, self._reducers[0]
        shapings = [
            ((*code.addresses, 0)[1] if is_ready else 0, _address(settings))
            for code, settings in zip(self._fast, self._settings, strict=True)
        ]
        rereads = min(max(sum(bounds.overlap for bounds in spec.axes) / 2, 1), MOST_REREADS)
        writes_pixels = self.route[-1].family.lanes_along == "channels"
        share = UNSHUFFLED_SHARE if spec.kind == "states" and writes_pixels else 1
        fixed, uneven = (1, ()) if arithmetic.weighted else arithmetic.divisors
        recipe = ordered(
            Recipe,
            walker=walker().address if is_ready else 0,
            links=_address(self._links),
            stages=len(self.route),
            first=shapings[0],
            second=shapings[-1],
            a_axes=len(spec.axes) - self.has_b - self.has_w,
            has_b=self.has_b,
            has_w=self.has_w,
            writes_pixels=writes_pixels,
            reads_padding=self.route[0].family.reads_padding,
            copying=self._copying(is_ready),
            tiling=self._cutting(),
            tables=self._tables(),
            cval=r.stored_cval,
            backward=r.backward,
            uneven=sum(varies << axis for axis, varies in enumerate(uneven)),
            divisor=_bits(fixed),
            operands=operand_words(r, self._window_size),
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
            backs_off=not arithmetic.watched & SAW_OVERFLOW,
        )
        return array.array("q", recipe)


class Chooser:
    """For one reduction: what the classifier is to know of it, and the choice for each outline."""

    def __init__(self, r: Reduction) -> None:
        self._r, self.counts_padding = r, getattr(r.operation, "includes_padding", False)
        traits = ordered(
            Traits,
            source_bytes=size_of(r.source),
            lane_bytes=size_of(decoded(r.source)),
            result_bytes=size_of(r.sink),
            masked=r.missing.masked,
            backward=r.backward,
            indices=bool(r.indices),
            small_elements=cuts.small_elements,
            listed_windows=cuts.listed_windows,
            gathered_bytes=cuts.gathered_bytes,
        )
        self.traits = tuple(traits)

    @functools.lru_cache(maxsize=CHOICES)  # noqa: B019
    def choose(self, outline: bytes, window_size: int) -> Choice:
        return Choice(self._r, outline, window_size)


chooser_for = functools.lru_cache(maxsize=CHOICES)(Chooser)
on_change.append(chooser_for.cache_clear)
