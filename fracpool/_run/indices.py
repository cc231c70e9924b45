"""Send values to the indices that the caller gives: a maximum's gradient, and unpooling."""

import functools
import math
from typing import Any

import numpy as np

from .._check.arrays import (
    Array,
    as_array,
    check_out,
    deliver,
    memory_order,
    plain,
    restored,
    split_mask,
    target_for,
)
from .._check.geometry import CACHED_GEOMETRIES, Shape, layout_of
from .._check.reduction import dtype_name, native, sum_dtype
from .._check.values import remembered
from .._plan.scatter import Sending
from .pooling import KEPT_SHORTCUTS
from .scatter import Sender, narrowed, summable

_sender = functools.lru_cache(maxsize=CACHED_GEOMETRIES)(Sender)


class _Unpooling:
    """A checked call, ready for any values and indices of its shapes and dtypes."""

    def __init__(
        self,
        shape: Shape,
        pooled: Shape,
        indexed: Shape,
        dtype: np.dtype[Any],
        index: np.dtype[Any],
        data_format: Any,
        adds: bool,
    ) -> None:
        self.name, shape_name = ("grad", "input_shape") if adds else ("values", "output_shape")
        if index.kind not in "iu":
            raise TypeError(f"indices must hold integers, not {index}")
        if indexed != pooled:
            raise ValueError(f"indices has shape {indexed}, but {self.name} has shape {pooled}")
        layout = layout_of(pooled, data_format)
        others = [axis for axis in range(len(pooled)) if axis not in layout.spatial]
        if len(shape) != len(pooled) or any(shape[axis] != pooled[axis] for axis in others):
            raise ValueError(
                f"{shape_name} {shape} must have the batch and channels of {self.name}, "
                f"whose shape {pooled} was read as {layout.letters}"
            )
        self.shape, self.spatial, self.adds = shape, layout.spatial, adds
        self.positions = math.prod(layout.spatial_sizes(shape))
        self.dtype = sum_dtype(dtype) if adds else native(dtype)
        # By the strides of both arrays, where the kernel can read them as they lie.
        self._shortcuts: dict[tuple[Shape, Shape], tuple[Sender, Shape, Shape]] = {}

    def check_range(self, indices: Array) -> None:
        for extreme in (int(indices.min()), int(indices.max())) if indices.size else ():
            if not -1 <= extreme < self.positions:
                raise ValueError(
                    f"indices holds {extreme}, but a plane has positions 0 to {self.positions - 1}"
                    ", and -1 for none; are the shape and data_format those of the forward pass?"
                )

    def run(self, values: Array, indices: Array, out: Any) -> Array:
        strides = values.strides, indices.strides
        ordinary = out is None and type(indices) is np.ndarray
        if ordinary and (shortcut := self._shortcuts.get(strides)):
            sender, shape, order = shortcut
            result = np.empty(shape, self.dtype)
            if sender.send(values, indices, result):
                return restored(result, order)

        indices = self._checked(values, indices, out)
        working = summable(self.dtype) if self.adds else self.dtype
        order = memory_order(values, self.spatial)
        result = target_for(out if working == self.dtype else None, self.shape, working, order)
        if result.size:
            index = "int32" if indices.dtype == np.int32 else "int64"
            views = values.transpose(order), indices.transpose(order)
            moved, where = plain(views[0], working), plain(views[1], index)
            first = order.index(self.spatial[0])
            axes, element = range(first, first + len(self.spatial)), dtype_name(self.name, working)
            sender = _sender(Sending(moved.shape, result.shape, axes, element, index, self.adds))
            if not sender.send(moved, where, result):
                self.check_range(indices)
            as_they_lie = moved is views[0] and where is views[1] and working == self.dtype
            if ordinary and as_they_lie and len(self._shortcuts) < KEPT_SHORTCUTS:
                self._shortcuts[strides] = sender, result.shape, order
        return deliver(restored(narrowed(result, self.dtype), order), None, out)

    def _checked(self, values: Array, indices: Array, out: Any) -> Array:
        """Check `out`, and give the indices without a mask."""
        data, mask = split_mask(indices)
        if out is not None:
            check_out(out, self.shape, self.dtype, **{self.name: values, "indices": data})
        unsigned = data.dtype.kind == "u" and data.itemsize == 8  # may pass for -1
        # The kernel checks them too, but only after it has begun to write.
        if out is not None or unsigned or not self.positions:
            self.check_range(data if mask is None else data[~mask])
        return data if mask is None else np.where(mask, -1, data.astype(np.int64))


_unpooling = remembered(CACHED_GEOMETRIES)(_Unpooling)


def send_to_indices(
    values: Array, indices: Any, shape: Shape, data_format: Any, out: Any, adds: bool
) -> Array:
    """Add or assign `values` at per-plane `indices` in zeros of `shape`."""
    indices = as_array("indices", indices)
    arrays = values.shape, indices.shape, values.dtype, indices.dtype
    return _unpooling(shape, *arrays, data_format, adds).run(values, indices, out)
