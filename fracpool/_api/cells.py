"""From the arguments of fractional pooling to its cells."""

import functools
from dataclasses import dataclass
from typing import Any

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
from .._model.geometry import CellEdges, Geometry, Shape
from .._model.windows import Ints
from .._plan.pool import Pool
from .._run.cache import cached


@dataclass(frozen=True, eq=False)
class CellRule:
    layout: Layout
    overlapping: bool

    @functools.cached_property
    def spatial(self) -> Shape:
        return self.layout.spatial

    def given(self, shape: Shape, sequences: Any) -> tuple[CellEdges, Gaps]:
        return checked(sequences, [*map(shape.__getitem__, self.spatial)])

    def __call__(self, shape: Shape, gaps: Gaps) -> Geometry:
        return cell_geometry(shape, self.spatial, self.overlapping, gaps)


@remembered
def cell_pool(
    shape: Shape, name: str, data_format: Any, axis: Any, overlapping: Any, describe: Describe,
    *options: Any,
) -> tuple[Pool, CellRule]:  # fmt: skip
    """A call gives the `Gaps` of its cells. `name` is the argument that has this shape."""
    r = describe(*options)
    rule = CellRule(layout_of(shape, data_format, axis, name), flag("overlapping", overlapping))
    return Pool(rule, r), rule


def _grid(layout: Layout, shape: Shape, ratios: Any, counts: Any) -> tuple[Shape, Gaps]:
    """The spatial sizes, and how they are to be cut."""
    if counts is None:
        outputs = cell_counts(layout, shape, spatial_ratios(layout, ratios))
    else:
        outputs = layout.spatial_sizes(layout.resized("output_size", shape, counts))
    sizes = layout.spatial_sizes(shape)
    return sizes, even_gaps(sizes, outputs)


def forward_cells(
    layout: Layout, shape: Shape, pooling_ratio: Any, output_size: Any, sequences: Any,
    pseudo_random: Any, deterministic: Any, seed: Any, seed2: Any,
) -> tuple[list[Ints], CellEdges, Gaps]:  # fmt: skip
    """The arrays are the caller's to keep."""
    if not type(deterministic) is type(pseudo_random) is bool:
        deterministic = flag("deterministic", deterministic)
        pseudo_random = flag("pseudo_random", pseudo_random)
    seeds = seeds_of(seed, seed2, deterministic)
    if (pooling_ratio is None) + (output_size is None) + (sequences is None) != 2:
        raise ValueError("give exactly one of pooling_ratio, output_size and sequences")
    if sequences is not None:
        edges, gaps = checked(sequences, layout.spatial_sizes(shape))
        return unpacked(edges), edges, gaps
    is_plain = pooling_ratio is None or type(pooling_ratio) is float
    ratios = pooling_ratio if is_plain else ratios_of(pooling_ratio)
    counts = None if output_size is None else integers("output_size", output_size, 0)
    sizes, gaps = cached(_grid, layout, shape, ratios, counts)
    drawn = draw(sizes, gaps, pseudo_random, seeds)
    return drawn, pack(drawn), gaps
