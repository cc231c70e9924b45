"""Fractional cells that are drawn inside a framework's graph, from its own random numbers."""

from typing import Any

import numpy as np

from .._check.values import entries, is_sequence, real, shown


def ratios_of(pooling_ratio: Any) -> float | tuple[float, ...]:
    given = entries("pooling_ratio", pooling_ratio) if is_sequence(pooling_ratio) else None
    ratios = tuple(real("pooling_ratio", r) for r in ([pooling_ratio] if given is None else given))
    if not all(1 <= ratio < 2**64 for ratio in ratios):
        raise ValueError(
            "pooling_ratio is input size over output size, so finite and at least 1; "
            f"got {shown(pooling_ratio)}"
        )
    return ratios[0] if given is None else ratios


def even_widths(size: int, count: int) -> Any:
    """The widths of `count` cells, with the larger ones spread evenly."""
    return np.diff(np.arange(count + 1, dtype=np.int64) * size // count).astype(np.int32)


def random_boundaries(xp: Any, widths: Any, uniform: Any, pseudo_random: bool) -> Any:
    """Shuffle `even_widths`, or rotate them, which keeps them even. `uniform` has their shape."""
    order = xp.argsort(uniform)
    if pseudo_random:
        positions = xp.cumsum(xp.ones_like(order))
        order = (positions + order[0]) % positions[-1]
    # This changes no width. Under `shard_map`, JAX's argsort forgets that it differs by device.
    widths = xp.where(uniform >= 0, widths, 0)
    ends = xp.cumsum(xp.take(widths, order, axis=0))
    return xp.concatenate([xp.zeros_like(ends[:1]), ends], axis=0)
