"""Take in the caller's arrays, and hand results back in the caller's form."""

import functools
import math
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .geometry import Shape
from .reduction import dtype_name, native
from .values import shown

Array = NDArray[Any]

# Below this, an allocation is simply tried.
_SURELY_FITS = 1 << 28


def is_dask(x: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(x, module.Array)


def is_masked(x: Any) -> bool:
    # Asking `np.ma` imports it, so rule out the common cases first.
    is_subclass = type(x) is not np.ndarray and isinstance(x, np.ndarray)
    return is_subclass and isinstance(x, np.ma.MaskedArray)


def _unlabelled(x: Any) -> Any:
    """The array inside an xarray object: converting the whole would compute a Dask array."""
    module = sys.modules.get("xarray")
    return x.data if module and isinstance(x, (module.DataArray, module.Variable)) else x


def as_array(name: str, x: Any) -> Array:
    """A plain or a masked array of a supported dtype, without a copy if there is a way."""
    if type(x) is np.ndarray or is_masked(x):
        array = x
    elif is_dask(_unlabelled(x)):
        raise TypeError(
            f"{name} is a Dask array, which only forward pooling takes; compute it first"
        )
    else:
        try:
            by_dlpack = hasattr(x, "__dlpack__") and not hasattr(x, "__array__")
            array = np.from_dlpack(x) if by_dlpack else np.asarray(x)
        except MemoryError:
            raise ValueError(f"{name} does not fit in memory as an array") from None
        except Exception as error:  # whatever a foreign array raises
            kind = ValueError if isinstance(error, ValueError) else TypeError
            raise kind(f"{name} cannot be read as an array on the CPU: {error}") from error
    dtype_name(name, array.dtype)
    return array


def as_input(x: Any) -> Any:
    """As `as_array`, but a Dask array stays one."""
    if type(x) is np.ndarray:
        return x
    x = _unlabelled(x)
    if not is_dask(x):
        return as_array("x", x)
    if any(map(math.isnan, x.shape)):
        raise ValueError(
            f"x has unknown chunk sizes, shape {x.shape}; call x.compute_chunk_sizes()"
        )
    return x


def as_gradient(grad: Any, name: str = "grad") -> Array:
    """A masked gradient is no gradient."""
    array = as_array(name, grad)
    return np.ma.filled(array, 0) if is_masked(array) else array


def split_mask(x: Array) -> tuple[Array, Array | None]:
    return (np.asarray(np.ma.getdata(x)), np.ma.getmaskarray(x)) if is_masked(x) else (x, None)


@functools.cache
def _memory_bytes() -> float:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, OSError, ValueError):
        return math.inf


def check_fits(shape: Shape, itemsize: int, what: str = "the output") -> None:
    # Not left to the allocator, which may promise more than the machine has.
    size = math.prod(shape) * itemsize
    if size > _SURELY_FITS and size > _memory_bytes():
        raise ValueError(_too_large(what, shape, size))


def _too_large(what: str, shape: Shape, size: int) -> str:
    return (
        f"{what}, of shape {shape}, needs {size / 2**30:.3g} GiB and cannot fit in memory; "
        "check ksize, strides, padding and any output size, or pool a Dask array"
    )


def allocate(shape: Shape, dtype: Any, what: str = "the output") -> Array:
    itemsize = np.dtype(dtype).itemsize
    check_fits(shape, itemsize, what)
    try:
        return np.empty(shape, dtype)
    except (MemoryError, ValueError):
        raise ValueError(_too_large(what, shape, math.prod(shape) * itemsize)) from None


def is_plain(x: Array) -> bool:
    """Whether kernels can use the array as it is. They do not need it aligned."""
    return x.flags.c_contiguous and x.dtype.isnative


def plain(x: Array, dtype: Any = None) -> Array:
    if is_plain(x) and (dtype is None or x.dtype == dtype):
        return x
    copy = allocate(x.shape, native(x.dtype) if dtype is None else dtype, "a contiguous copy of x")
    copy[...] = x
    return copy


def memory_order(x: Array, together: Shape = ()) -> Shape:
    """The transposition that makes `x` C-contiguous, if one does.

    The axes in `together` stay adjacent and in order, even if that means a copy.
    """
    order = axes = tuple(range(x.ndim))
    if not x.flags.c_contiguous:
        by_stride = tuple(sorted(axes, key=lambda axis: -x.strides[axis]))
        if x.transpose(by_stride).flags.c_contiguous:
            order = by_stride
    if not together:
        return order
    first = order.index(together[0])
    if order[first : first + len(together)] == together:
        return order
    return (*axes[: together[0]], *together, *(a for a in axes[together[0] :] if a not in together))


@functools.lru_cache(maxsize=256)
def undoing(order: Shape) -> Shape:
    """The inverse of a transposition, or () if it moves nothing."""
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return () if inverse == sorted(order) else tuple(inverse)


def restored(array: Array, order: Shape) -> Array:
    """Undo ``transpose(order)``."""
    return array.transpose(undo) if (undo := undoing(order)) else array


def _overlaps(a: Array, b: Array) -> bool:
    try:
        return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def is_ready(out: Any, shape: Shape, dtype: np.dtype[Any]) -> bool:
    """Whether kernels can write such a result straight into `out`."""
    return type(out) is np.ndarray and (out.shape, out.dtype) == (shape, dtype) and out.flags.carray


def check_out(out: Any, shape: Shape, dtype: np.dtype[Any], **inputs: Array) -> None:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, got {shown(out)}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has shape {shape}")
    if native(out.dtype) != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    if out.size and any(step == 0 and n > 1 for step, n in zip(out.strides, shape, strict=True)):
        raise ValueError("out is a broadcast view, whose elements overlap; pass a real array")
    for name, array in inputs.items():
        if _overlaps(out, array):
            raise ValueError(f"out overlaps {name} in memory; pass a separate array")


def check_out_mask(out: Array, x: Array) -> None:
    """If `x` has a mask, `out` needs one of its own."""
    if not is_masked(x):
        return
    if not is_masked(out):
        raise TypeError("out must be a masked array, because x is one")
    if _overlaps(np.asarray(np.ma.getmask(out)), np.ma.getmaskarray(x)):
        raise ValueError("out shares its mask with x; give it a mask of its own")


def target_for(out: Array | None, shape: Shape, dtype: Any, order: Shape) -> Array:
    """Where kernels write a result of `shape` as transposed by `order`: in `out`, if they can."""
    if out is not None and is_plain(direct := np.asarray(out).transpose(order)):
        return direct
    return allocate(tuple(shape[axis] for axis in order), dtype)


def deliver(result: Array, mask: Array | None, out: Array | None) -> Array:
    """Give the caller the result, in `out` if there is one."""
    if out is None:
        return result if mask is None else np.ma.MaskedArray(result, mask)
    if not np.may_share_memory(result, out):
        np.asarray(out)[...] = result
    if is_masked(out):
        out.mask = False if mask is None else mask  # type: ignore[attr-defined]
    return out
