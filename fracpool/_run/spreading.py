"""What the gradients of a maximum share: a result that is summed in the order of their source."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._check.memory import SURELY_FITS, allocate, check_fits
from .._containers.masks import Array
from .._model.geometry import Shape
from .._plan.strides import Strided, dense_strides, keeping_together, memory_orders, undoing
from ..kernels.switches import switches
from .prepared import explaining
from .results import with_mask
from .scatter import converted


def strides_to_sum_in(out: Any, working: np.dtype[Any]) -> Shape | None:
    """Those of `out`, if there is one and it has the dtype that sums are made in."""
    return out.strides if out is not None and out.itemsize == working.itemsize else None


def check_no_wrap(grad: Array, send: Callable[[Array], Array]) -> None:
    """Refuse integers whose sums, as `send` makes them, would wrap round in 64 bits."""
    if grad.size << 8 * grad.itemsize < 2**63 or explaining():
        return
    if max(-int(grad.min()), int(grad.max())) * grad.size < 2**63:
        return
    # The sums of the upper halves cannot wrap, and tell those of the whole within their count.
    wide = grad.astype(np.uint64 if grad.dtype.kind == "u" else np.int64)
    sums, upper = send(wide), send(wide >> 32)
    if (abs((sums >> 32).astype(np.int64) - upper.astype(np.int64)) >= 2**31).any():
        raise ValueError(
            f"grad adds up to more than {sums.dtype} can hold at one element; pass it as floats"
        )


class Sums(NamedTuple):
    """Where a call's result is summed."""

    order: Shape  # in which the kernels take the axes
    array: Strided  # as transposed by that
    dtype: np.dtype[Any]
    is_in_out: bool

    @classmethod
    def following(
        cls,
        x: Strided,
        together: Shape,
        shape: Shape,
        dtype: np.dtype[Any],
        out_strides: Shape | None,
    ) -> "Sums":
        if not out_strides:
            check_fits(shape, dtype.itemsize)
        order = keeping_together(memory_orders(x)[1], together)
        strides = out_strides or dense_strides(shape, order, dtype.itemsize)
        return cls(
            order,
            Strided(shape, strides, dtype.itemsize).transposed(order),
            dtype,
            bool(out_strides),
        )

    def start(self, out: Any) -> Array:
        """The array to hand to the kernel."""
        if not self.is_in_out:
            shape = self.array.shape
            fits = self.array.strides[0] * shape[0] <= (switches.memory or SURELY_FITS)
            return np.empty(shape, self.dtype) if fits else allocate(tuple(shape), self.dtype)
        sums = np.asarray(out)
        # The kernel clears only what is contiguous.
        if self.array.contiguous_from() and not explaining():
            sums[...] = 0
        return sums

    def deliver(self, sums: Array, dtype: np.dtype[Any], out: Any) -> Array:
        if self.is_in_out:
            if not sums.dtype.isnative and not explaining():
                sums.byteswap(inplace=True)
            return with_mask(sums, None, out)
        result = converted("the result", sums, dtype)
        result = result.transpose(undo) if (undo := undoing(self.order)) else result
        if out is not None and not explaining():
            np.asarray(out)[...] = result
        return with_mask(result, None, out)
