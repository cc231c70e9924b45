"""The strips that rows are cut into, and the tables that the last stage reads along each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._check.windows import Regular, Windows
from ..kernels.elements import size_of
from ..kernels.records import Strip
from .factors import divisors, shares, weights
from .plan import Tables
from .precision import Arithmetic
from .route import Route
from .tables import outer_product, step_table, window_table
from .tiling import MARGIN, cut_rows


def make_strips(route: Route, arithmetic: Arithmetic, tables: Tables) -> list[Strip]:
    w, channels, cuts = route.w, route.channels, cut_rows(route, arithmetic.stages[0])
    if w is None:
        return [Strip(lo, hi - lo, lo, hi - lo) for lo, hi in cuts]
    maker = _Maker(route, w, arithmetic, tables)
    if route.along == "stencil":
        return [maker.flat_plane()]
    strips, made = [], dict[Windows, Strip]()  # the inner strips of a regular axis share tables
    for lo, hi in cuts:
        origin, part = w.cut(lo, hi)
        if part not in made:
            made[part] = maker.strip(part)
        strip = made[part]
        strips.append(
            strip._replace(src_at=origin * channels, dst_at=lo * channels, first_pixel=origin)
        )
    return strips


class _Maker:
    def __init__(self, route: Route, w: Windows, arithmetic: Arithmetic, tables: Tables) -> None:
        self.route, self.w, self.arithmetic, self.tables = route, w, arithmetic, tables
        self.first, self.last = arithmetic.stages[0], arithmetic.stages[-1]
        self.integer = f"i{size_of(self.last.accumulator)}"  # as wide as the lanes that it masks

    def per_element(self, per_pixel: NDArray[Any], dtype: str, spare: int = 0) -> int:
        values = per_pixel.repeat(self.route.channels)
        return self.tables.add(np.concatenate([values, np.ones(spare + MARGIN)]), dtype)

    def strip(self, part: Windows) -> Strip:
        channels, along, whole = self.route.channels, self.route.along, self.w
        factors = divisors(self.arithmetic, part, whole)
        strip = Strip(
            src_at=0,
            src_length=part.size * channels,
            dst_at=0,
            dst_length=part.outputs * channels,
            divisors=self.per_element(factors, self.last.quotient) if self.last.lanewise else 0,
            weights=self.weights(part),
        )
        if along in ("shift", "unzip") and whole.regular and part.regular:
            return self.padded(strip, whole.regular, part.regular)
        if along in ("pick", "argmax_steps"):
            steps = step_table(part, channels, self.last.lanes)
            return strip._replace(table=self.tables.add(steps), entries=len(steps) - 1)
        if along == "flood":
            return strip
        return strip._replace(
            table=self.tables.add(window_table(part, factors)), entries=part.outputs
        )

    def weights(self, part: Windows) -> int:
        if not self.first.weighs_columns:
            return weights(self.tables, self.last, (part,))
        # `pick` reads all its taps before it masks them.
        spare = max(self.w.longest - 1, 0) * self.w.step * self.route.channels
        return self.per_element(shares((part,)), self.first.briefly().accumulator, spare)

    def padded(self, strip: Strip, whole: Regular, part: Regular) -> Strip:
        trimmed, channels = whole.trimmed(), self.route.channels
        lead = (part.before - whole.before + trimmed.before) * channels
        trail = (part.after - whole.after + trimmed.after) * channels
        if self.route.along == "shift" or max(whole.before, whole.after) <= 0:
            return strip._replace(lead=lead, trail=trail)
        # For `unzip`: -1 for each element of the row, and 0 in the padding and beyond.
        start, stop = max(lead, 0), max(lead, 0) + strip.src_length
        marks = np.zeros(stop + max(trail, 0) + 2 * MARGIN, self.integer)
        marks[start:stop] = -1
        table = self.tables.add(marks, self.integer) + start * marks.itemsize
        return strip._replace(lead=lead, trail=trail, table=table)

    def flat_plane(self) -> Strip:
        """For `stencil`, whose tables have an entry for each element of a plane."""
        stage, row, axes = self.last, self.route.src_row, (self.route.b, self.w)
        columns = np.arange(self.route.b.size * row + stage.lanes) % row
        strip = Strip(0, row, 0, row, table=self.tables.add(columns, self.integer))
        if stage.lanewise:
            factors = outer_product([divisors(self.arithmetic, windows) for windows in axes])
            strip = strip._replace(divisors=self.per_element(factors, stage.quotient))
        if stage.weighs_columns:  # blanked taps are weighed too, so there is a row on either side
            factors = np.append(np.ones(self.w.size), shares(axes))
            table = self.per_element(factors, stage.accumulator, row)
            strip = strip._replace(weights=table + row * size_of(stage.accumulator))
        return strip
