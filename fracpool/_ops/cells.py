"""From the arguments of fractional pooling to its cells."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._check.layout import Layout, layout_of
from .._check.reduction import Describe
from .._check.sequences import (
    Gaps,
    cell_counts,
    cell_geometry,
    checked,
    draw,
    even_gaps,
    pack,
    ratios_of,
    seeds_of,
    spatial_ratios,
    unpacked,
)
from .._check.values import flag, integers, remembered
from .._check.windows import check_gradient
from .._model.geometry import Boundaries, Geometry, Shape
from .._model.windows import Ints
from .._plan.template import Resizing
from .._run.pooling import Pooling
from .._run.prepared import prepared


@dataclass(frozen=True, eq=False)
class CellRule:
    layout: Layout
    overlapping: bool

    @functools.cached_property
    def spatial(self) -> Shape:
        return self.layout.spatial

    def given(self, shape: Shape, sequences: Any) -> tuple[Boundaries, Gaps]:
        return checked(sequences, [*map(shape.__getitem__, self.spatial)])

    def __call__(self, shape: Shape, gaps: Gaps) -> Geometry:
        return cell_geometry(shape, self.spatial, self.overlapping, gaps)

    def backward(self, grad_shape: Shape, given: tuple[Shape, Gaps]) -> Geometry:
        geometry = self(*given)
        check_gradient(geometry, grad_shape)
        return geometry


@remembered
def cell_pooling(
    shape: Shape, data_format: Any, axis: Any, overlapping: Any, describe: Describe, *options: Any
) -> tuple[Pooling, CellRule]:
    """A forward call gives the `Gaps` of its cells, and a backward one the input's shape too."""
    r = describe(*options)
    layout = layout_of(shape, data_format, axis, r.operation.shaped_by)
    rule = CellRule(layout, flag("overlapping", overlapping))
    if r.operation.backward:
        resizing = Resizing(None, lambda _, given: sum(given[1], given[0]), rule.spatial)
        return Pooling(rule.backward, r, resizing), rule
    return Pooling(
        rule, r, Resizing(None, lambda shape, gaps: sum(gaps, shape), rule.spatial)
    ), rule


class _Grid(NamedTuple):
    """The spatial sizes, and how they are to be cut."""

    sizes: Shape
    gaps: Gaps
    nbytes: int = 0


def _grid(layout: Layout, shape: Shape, ratios: Any, counts: Any) -> _Grid:
    if counts is None:
        outputs = cell_counts(layout, shape, spatial_ratios(layout, ratios))
    else:
        outputs = layout.spatial_sizes(layout.resized("output_size", shape, counts))
    sizes = layout.spatial_sizes(shape)
    return _Grid(sizes, even_gaps(sizes, outputs))


def forward_cells(
    layout: Layout, shape: Shape, pooling_ratio: Any, output_size: Any, sequences: Any,
    pseudo_random: Any, deterministic: Any, seed: Any, seed2: Any,
) -> tuple[list[Ints], Boundaries, Gaps]:  # fmt: skip
    """The arrays are the caller's to keep."""
    if not type(deterministic) is type(pseudo_random) is bool:
        deterministic = flag("deterministic", deterministic)
        pseudo_random = flag("pseudo_random", pseudo_random)
    seeds = seeds_of(seed, seed2, deterministic)
    if (pooling_ratio is None) + (output_size is None) + (sequences is None) != 2:
        raise ValueError("give exactly one of pooling_ratio, output_size and sequences")
    if sequences is not None:
        boundaries, gaps = checked(sequences, layout.spatial_sizes(shape))
        return unpacked(boundaries), boundaries, gaps
    is_plain = pooling_ratio is None or type(pooling_ratio) is float
    ratios = pooling_ratio if is_plain else ratios_of(pooling_ratio)
    counts = None if output_size is None else integers("output_size", output_size, 0)
    sizes, gaps, _ = prepared(_grid, layout, shape, ratios, counts)
    drawn = draw(sizes, gaps, pseudo_random, seeds)
    return drawn, pack(drawn), gaps
