"""A stage and a tile, as a kernel works with them."""

from typing import NamedTuple, TypeVar

from ..reduce.reducer import Reducer, Source, Target
from ..runtime.records import Stage, Strip, Tile, Window
from ..vector import Lanes
from ..vector.records import bytes_in, read, write

_Own = TypeVar("_Own", bound=NamedTuple)


class Along(NamedTuple):
    """The windows of A or of B."""

    table: Lanes
    entries: Lanes
    step: Lanes  # from one tap to the next
    pace: Lanes  # from one window to the next, in a run of alike ones
    stride: Lanes  # the elements from one index to the next
    weights: Lanes

    def window(self, index: Lanes | int) -> Window:
        return read(Window, self.table, index)


class Job(NamedTuple):
    src: Source
    dst: Target
    a: Along
    b: Along
    stage: Stage
    tile: Tile
    strip: Strip


def open_job(r: Reducer, stage_address: Lanes, tile_address: Lanes) -> Job:
    stage, tile = read(Stage, stage_address), read(Tile, tile_address)
    strip = read(Strip, tile.strip)

    def members(first: Lanes, second: Lanes) -> tuple[Lanes, ...]:
        return tuple(first + (second - first) * member for member in range(r.members))

    sources = (
        (tile.src, tile.src2)[: 1 + r.missing.masked] if r.first else members(tile.src, tile.src2)
    )
    targets = (tile.dst, tile.dst2) if r.last else members(tile.dst, tile.dst2)
    views = tile.fetch if r.fetches else None
    return Job(
        Source(sources, tile.src_end, stage.operands, views, tile.src, tile.strides.ahead),
        Target(targets, tile.dst_end, stage.operands, strip.divisors, strip.weights),
        Along(
            stage.a_table,
            stage.a_period,
            stage.a_step,
            stage.a_pace,
            tile.strides.a,
            stage.a_weights,
        ),
        Along(
            tile.b_table, tile.b_count, stage.b_step, stage.b_pace, tile.strides.b, tile.b_weights
        ),
        stage,
        tile,
        strip,
    )


def own_of_stage(record: type[_Own], stage: Lanes) -> _Own:
    return read(record, stage + bytes_in(Stage))


def own_of_strip(record: type[_Own], strip: Lanes) -> _Own:
    return read(record, strip + bytes_in(Strip))


def give_stage(stage: Lanes, own: NamedTuple) -> None:
    write(stage + bytes_in(Stage), own)


def give_strip(strip: Lanes, own: NamedTuple) -> None:
    write(strip + bytes_in(Strip), own)
