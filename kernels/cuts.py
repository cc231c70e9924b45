"""The sizes at which work is cut up. With `shrink`, small arrays have seams too."""

import dataclasses
from typing import Any

from .switches import on_change, switches


def _size(usual: int, power: int = 1) -> Any:
    """It is divided by this power of `shrink`."""
    return dataclasses.field(default=usual, metadata={"power": power})


@dataclasses.dataclass(slots=True)
class Cuts:
    # Jobs this small take microseconds on any kernel, and a specialised one far longer to compile.
    small_elements: int = _size(1 << 12)
    # A worker is worth waking for this much work; a launch costs some microseconds.
    worker_bytes: int = _size(192 << 10, 3)

    # Scratch rows per tile: with the input streaming past, they should stay in the first cache.
    tile_bytes: int = _size(8 << 10)
    # Without scratch a tile is only a unit of work, large enough to repay the walk to it.
    direct_tile_bytes: int = _size(32 << 10)
    # A stack's input and output should stay in the first cache while the next one's arrive.
    stack_bytes: int = _size(16 << 10)
    # The inputs and outputs of a tile of `batch_lanes`: enough to repay clearing its work area.
    batch_tile_bytes: int = _size(64 << 10)
    # Those of `stencil`, whose passes overlap in all but the first and last turn of a tile.
    stencil_tile_bytes: int = _size(128 << 10)
    # The elements of a row that a tile of many rows takes, if it may have to be copied.
    copied_strip: int = _size(1 << 11)
    # A tile of a view may always be copied if it is no larger than this.
    gathered_bytes: int = _size(256 << 10)

    # The inputs of a band of `cell_gradient`, which must repay setting up its steps.
    band_bytes: int = _size(32 << 10)

    # The states that `accumulate` visits again and again: a quarter of the first cache.
    running_bytes: int = _size(8 << 10)
    # The part of each row that `prefix_suffix` carries through all the windows at a time.
    suffix_bytes: int = _size(4 << 10)
    # From this length on, scratch rows of a few windows outgrow the caches.
    huge_taps: int = _size(1 << 14, 3)
    # The vectors in a block of `scan`, unless the totals of a window's blocks would outnumber them.
    block_vectors: int = _size(1 << 10, 3)
    # The values that a hash table has room for, however short of its window that is.
    tallied_values: int = _size(1 << 15, 3)
    # Offsets within a larger plane take 64 bits in `scatter`.
    narrow_offsets: int = _size(2**31, 4)

    # All the tables of a block of `chords`, which should stay in the second cache.
    table_block_bytes: int = _size(256 << 10, 2)
    # A block of `network`, whose results and sorted lines take as much again.
    network_block_bytes: int = _size(32 << 10)
    # The fewest elements that are ranked together.
    ranked_elements: int = _size(1 << 9)
    # And that share column histograms, which each row of a block has to start summing anew.
    counted_elements: int = _size(1 << 15, 2)
    # A block of more elements is cut up, even if much is then copied twice.
    largest_block: int = _size(1 << 20)
    # Each quantile takes a block's worth of scratch, so their number times a window's is bounded.
    layered_taps: int = _size(1 << 22, 2)

    # Longer axes are never a stage's B, whose windows are all listed.
    listed_windows: int = _size(1 << 16)
    # A call whose tables would be larger is shaped and run a piece at a time.
    table_bytes: int = _size(8 << 20)
    # A new shape gets up to so much for its tables at once, if its like outgrew their first guess.
    ample_table_bytes: int = _size(256 << 10)
    # What a piece may list of windows or taps, at up to 200 bytes each.
    piece_entries: int = _size(1 << 15)

    # A region's temporaries should stay in a cache, but it must repay being planned.
    region_elements: int = _size(1 << 19, 2)
    # Those of a gradient, which are several and float64.
    block_elements: int = _size(1 << 17, 2)
    # The inputs of a region of two passes, as far as its windows allow.
    pass_elements: int = _size(1 << 21, 2)
    # An input that repays cutting its few windows into slabs.
    slab_elements: int = _size(1 << 22, 2)
    # And one that does if they are searched or leave out elements, which takes far longer.
    searched_elements: int = _size(1 << 19, 2)
    # The most rows in a region, if they are short.
    region_rows: int = _size(1 << 15)
    # Indices per thread between finding them and using them: they should still be in its cache.
    region_winners: int = _size(1 << 16, 2)


def _shrink() -> None:
    for field in dataclasses.fields(Cuts):
        usual: Any = field.default
        setattr(cuts, field.name, max(usual // switches.shrink ** field.metadata["power"], 1))


cuts = Cuts()
_shrink()
on_change.append(_shrink)
