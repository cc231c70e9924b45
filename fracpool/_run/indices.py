"""Send values to the indices that the caller gives: a maximum's gradient, and unpooling."""

import math
from typing import Any

import numpy as np

from .._check.arrays import as_array
from .._check.layout import Layout, layout_of
from .._check.out import check_out
from .._check.reduction import dtype_name
from .._check.values import remembered
from .._containers.masks import Array, split_mask
from .._model.geometry import Shape
from .._model.operations import Sum, native
from .scatter import converted, send_arrays, summable
from .spreading import deliver, order_for, sums_for

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


class _Unpooling:
    """A checked call, ready for any values and indices of its rank and dtypes."""

    def __init__(
        self,
        pooled: Shape,
        dtype: np.dtype[Any],
        index: np.dtype[Any],
        data_format: Any,
        adds: bool,
    ) -> None:
        self.name, self.shape_name = ("grad", "input_shape") if adds else ("values", "output_shape")
        if index.kind not in "iu":
            raise TypeError(f"indices must hold integers, not {index}")
        self.layout: Layout = layout_of(pooled, data_format)
        self.spatial, self.adds = self.layout.spatial, adds
        self.others = [axis for axis in range(len(pooled)) if axis not in self.spatial]
        self.dtype = Sum().result_dtype(dtype) if adds else native(dtype)
        self.working = summable(self.dtype) if adds else self.dtype
        self.element = dtype_name(self.name, self.working)
        self.index = _INT32 if native(index) == _INT32 else _INT64

    def _check_shapes(self, shape: Shape, pooled: Shape, indexed: Shape) -> None:
        if indexed != pooled:
            raise ValueError(f"indices has shape {indexed}, but {self.name} has shape {pooled}")
        if len(shape) != len(pooled) or any([shape[axis] != pooled[axis] for axis in self.others]):
            raise ValueError(
                f"{self.shape_name} {shape} must have the batch and channels of {self.name}, "
                f"whose shape {pooled} was read as {self.layout.letters}"
            )

    def _check_range(self, indices: Array, shape: Shape) -> None:
        positions = math.prod(self.layout.spatial_sizes(shape))
        for extreme in (int(indices.min()), int(indices.max())) if indices.size else ():
            if not -1 <= extreme < positions:
                raise ValueError(
                    f"indices holds {extreme}, but a plane has positions 0 to {positions - 1}"
                    ", and -1 for none; are the shape and data_format those of the forward pass?"
                )

    def _unmasked(self, values: Array, indices: Array, shape: Shape, out: Any) -> Array:
        """Check `out`, and give the indices without a mask."""
        data, mask = split_mask(indices)
        if out is not None:
            check_out(out, shape, self.dtype, **{self.name: values, "indices": data})
        unsigned = data.dtype.kind == "u" and data.itemsize == 8  # may pass for -1
        # The kernel checks them too, but only after it has begun to write.
        if out is not None or unsigned or 0 in shape:
            self._check_range(data if mask is None else data[~mask], shape)
        return data if mask is None else np.where(mask, -1, data.astype(np.int64))

    def run(self, values: Array, indices: Array, shape: Shape, out: Any) -> Array:
        self._check_shapes(shape, values.shape, indices.shape)
        indices, order = (
            self._unmasked(values, indices, shape, out),
            order_for(values, self.spatial),
        )
        sums, first = sums_for(out, shape, self.working, order), order.index(self.spatial[0])
        if sums.size:
            moved = converted(self.name, values, self.working).transpose(order)
            where = converted("indices", indices, self.index).transpose(order)
            axes = range(first, first + len(self.spatial))
            if not send_arrays(moved, where, sums, axes, self.element, self.adds):
                self._check_range(indices, shape)
        return deliver(sums, self.dtype, order, out)


_unpooling = remembered(_Unpooling)


def send_to_indices(
    values: Array, indices: Any, shape: Shape, data_format: Any, out: Any, adds: bool
) -> Array:
    """Add or assign `values` at per-plane `indices` in zeros of `shape`."""
    indices = as_array("indices", indices)
    unpooling = _unpooling(values.shape, values.dtype, indices.dtype, data_format, adds)
    return unpooling.run(values, indices, shape, out)
