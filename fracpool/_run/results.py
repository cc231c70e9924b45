"""Hand a result to the caller."""

from typing import Any

from .._containers.masks import Array, is_masked, masked_like
from .prepared import explaining


def with_mask(result: Array, mask: Array | None, out: Any, x: Any = None) -> Array:
    """What the caller gets for the input `x`. `result` is already in `out`, if there is one."""
    if out is None:
        return result if mask is None else masked_like([x], result, mask)
    if is_masked(out) and not explaining():
        out.mask = False if mask is None else mask
    return out
