"""Send values to the indices that the caller gives: a maximum's gradient, and unpooling."""

import math
from typing import Any, NamedTuple

import numpy as np

from .._check.arrays import as_array
from .._check.layout import Layout, hashable_axis, layout_of
from .._check.out import check_out
from .._check.reduction import dtype_name
from .._check.values import remembered
from .._containers.masks import Array, split_mask
from .._model.geometry import Shape
from .._model.operations import Sum, native
from .._plan.scatter import Sending
from .._plan.strides import Strided, undoing
from .call import routine_elements
from .prepared import prepared
from .scatter import Sender, converted, sharing_threads, summable
from .spreading import Sums, check_no_wrap, strides_to_sum_in

_INT32, _INT64 = np.dtype(np.int32), np.dtype(np.int64)


class _Call(NamedTuple):
    sums: Sums
    sender: Sender | None  # or None if the result is empty
    nbytes: int
    # If the result needs only to be allocated and filled: its shape in memory, and the way back.
    memory_shape: Shape = ()
    undo: Shape = ()


class _Unpooling:
    """A checked call, ready for any values and indices of its rank and dtypes."""

    def __init__(
        self,
        pooled: Shape,
        dtype: np.dtype[Any],
        index: np.dtype[Any],
        data_format: Any,
        axis: Any,
        adds: bool,
    ) -> None:
        self.name, self.shape_name = ("grad", "input_shape") if adds else ("values", "output_shape")
        if index.kind not in "iu":
            raise TypeError(f"indices must hold integers, not {index}")
        self.layout: Layout = layout_of(pooled, data_format, axis, self.name)
        self.spatial, self.adds = tuple(sorted(self.layout.spatial)), adds
        self.others = [axis for axis in range(len(pooled)) if axis not in self.spatial]
        self.dtype = Sum().result_dtype(dtype) if adds else native(dtype)
        self.working = summable(self.dtype) if adds else self.dtype
        self.index = _INT32 if native(index) == _INT32 else _INT64
        self.job = Sending(
            dtype_name(self.name, self.working),
            self.index.name,
            adds,
            swapped_values=not dtype.isnative and native(dtype) == self.working,
            swapped_indices=not index.isnative and native(index) == self.index,
        )
        self.is_unsigned = native(index) == np.uint64  # and so may pass for -1
        self.converts = not (dtype == self.dtype == self.working and index == self.index)

    def _check_shapes(self, shape: Shape, pooled: Shape, indexed: Shape) -> None:
        if indexed != pooled:
            raise ValueError(f"indices has shape {indexed}, but {self.name} has shape {pooled}")
        if len(shape) != len(pooled) or any(shape[axis] != pooled[axis] for axis in self.others):
            raise ValueError(
                f"{self.shape_name} {shape} must have the batch and channels of {self.name}, "
                f"whose shape {pooled} was {self.layout.reading}"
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
        # The kernel checks them too, but only after it has begun to write.
        if out is not None or self.is_unsigned or 0 in shape:
            self._check_range(data if mask is None else data[~mask], shape)
        if mask is None:
            return data
        dtype = self.index.newbyteorder() if self.job.swapped_indices else self.index
        return np.where(mask, -1, data.astype(self.index)).astype(dtype, copy=False)

    def _prepare(
        self, shape: Shape, pooled: Shape, indexed: Shape, strides: Shape, index_strides: Shape,
        out_strides: Shape | None, threads: int,
    ) -> _Call:  # fmt: skip
        self._check_shapes(shape, pooled, indexed)
        values = Strided(pooled, strides, self.working.itemsize)
        sums = Sums.following(values, self.spatial, shape, self.working, out_strides)
        if 0 in shape:
            return _Call(sums, None, 0)
        indices, first = (
            Strided(pooled, index_strides, self.index.itemsize),
            sums.order.index(self.spatial[0]),
        )
        arrays = values.transposed(sums.order), indices.transposed(sums.order), sums.array
        sender = Sender(self.job, arrays, range(first, first + len(self.spatial)), threads)
        if math.prod(shape) > routine_elements():
            return _Call(sums, sender, sender.nbytes)
        return _Call(sums, sender, sender.nbytes, tuple(sums.array.shape), undoing(sums.order))

    def run(self, values: Array, indices: Array, shape: Shape, out: Any) -> Array:
        if out is not None or self.converts or type(indices) is not np.ndarray:
            return self._run_fully(values, indices, shape, out)
        _, sender, _, memory_shape, undo = prepared(
            _Unpooling._prepare, self, shape, values.shape, indices.shape, values.strides,
            indices.strides, None, sharing_threads(),
        )  # fmt: skip
        if not memory_shape:
            return self._run_fully(values, indices, shape, out)
        result = np.empty(memory_shape, self.dtype)
        if not sender.send(id(values), id(indices), id(result)):
            self._check_range(indices, shape)
        return result.transpose(undo) if undo else result

    def _run_fully(self, values: Array, indices: Array, shape: Shape, out: Any) -> Array:
        if out is not None or type(indices) is not np.ndarray or self.is_unsigned or 0 in shape:
            self._check_shapes(shape, values.shape, indices.shape)
            indices = self._unmasked(values, indices, shape, out)
        values, where = (
            converted(self.name, values, self.working),
            converted("indices", indices, self.index),
        )
        layouts = values.strides, where.strides, strides_to_sum_in(out, self.working)
        key = _Unpooling._prepare, self, shape, values.shape, where.shape
        sums, sender, *_ = prepared(*key, *layouts, sharing_threads())
        result = sums.start(out)
        if sender and not sender.send(id(values), id(where), id(result)):
            self._check_range(indices, shape)
        return sums.deliver(result, self.dtype, out)


_unpooling = remembered(_Unpooling)


def send_to_indices(
    values: Array,
    indices: Any,
    shape: Shape,
    data_format: Any,
    out: Any,
    adds: bool,
    axis: Any = None,
) -> Array:
    """Add or assign `values` at per-plane `indices` in zeros of `shape`."""
    if type(indices) is not np.ndarray or axis is not None:
        indices, axis = as_array("indices", indices), hashable_axis(axis)
    unpooling = _unpooling(values.shape, values.dtype, indices.dtype, data_format, axis, adds)
    if adds and values.dtype.kind in "iu":
        wide = Sum().result_dtype(values.dtype)
        widely = _unpooling(values.shape, wide, indices.dtype, data_format, axis, adds)
        check_no_wrap(values, lambda grad: widely.run(grad, indices, shape, None))
    return unpooling.run(values, indices, shape, out)
