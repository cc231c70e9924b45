"""Loads and stores, which can keep a vector from crossing the ends of an array."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ..target import NATIVE_BYTES
from .control import Variable, counting
from .emit import BYTE, INT, WORD, code, intrinsic_call, llvm_type, stack_slot, type_suffix
from .lanes import Lanes, aligned, clip, constant, maximum, opaque, vector_of, word


def address_at(address: Lanes, index: Lanes | int, dtype: np.dtype[Any]) -> Any:
    base = code.inttoptr(address.value, llvm_type(dtype).as_pointer())
    return code.gep(base, [aligned(address, index)[1].value])


def stack_words(count: int) -> Lanes:
    """The address of `count` words in the calling kernel's frame."""
    return Lanes(code.ptrtoint(stack_slot(ir.ArrayType(WORD, count)), WORD), "int64")


def words_from(address: Lanes) -> Iterator[Lanes]:
    """As `load` gives them, in half the instructions. Records are most of what a compile reads."""
    base = code.inttoptr(address.value, WORD.as_pointer())
    return (
        Lanes(code.load(code.gep(base, [WORD(i)]), align=1), "int64") for i in itertools.count()
    )


def prefetch(address: Lanes) -> None:
    """Start fetching a cache line. Any address is safe."""
    pointer = code.inttoptr(address.value, BYTE.as_pointer())
    intrinsic_call("llvm.prefetch.p0", ir.VoidType(), pointer, INT(0), INT(3), INT(1))


def load(
    address: Lanes,
    index: Lanes | int = 0,
    dtype: DTypeLike = "int64",
    lanes: int = 0,
    end: Lanes | None = None,
) -> Lanes:
    """Read elements from `index` on. Those outside [0, end) are not touched, and read as 0."""
    dtype = np.dtype(dtype)
    pointer = code.bitcast(address_at(address, index, dtype), llvm_type(dtype, lanes).as_pointer())
    if end is None or not lanes:
        return Lanes(code.load(pointer, align=1), dtype)
    zeros, start = constant(0, dtype, lanes), aligned(end, index)[1]
    value, starts = Variable(zeros), maximum(end - (lanes - 1), 0)
    with code.if_else((start.bits() < starts).value, likely=True) as (inside, across):
        with inside:
            value.set(Lanes(code.load(pointer, align=1), dtype))
        with across:
            start = opaque(start)  # or LLVM prepares for this rare branch in the hot loop
            lo, hi = clip(-start, 0, lanes), clip(end - start, 0, lanes)
            value.set(_load_some(pointer, zeros, lo, hi))
    return value.get()


def store(address: Lanes, index: Lanes | int, values: Lanes, end: Lanes | None = None) -> None:
    """Write elements from `index` on, dropping those from `end` on."""
    pointer = code.bitcast(address_at(address, index, values.dtype), values.value.type.as_pointer())
    if end is None or not values.count:
        code.store(values.value, pointer, align=1)
        return
    last_start = end - values.count
    with code.if_else((last_start >= index).value, likely=True) as (inside, across):
        with inside:
            code.store(values.value, pointer, align=1)
        with across:
            _store_some(pointer, values, word(0), maximum(end - opaque(word(index)), 0))


def _has_masks(dtype: np.dtype[Any]) -> bool:
    """Whether the CPU can load and store just some lanes. If not, LLVM would branch on each."""
    return NATIVE_BYTES == 64 or (NATIVE_BYTES == 32 and dtype.itemsize >= 4)


def _mask(like: Lanes, lo: Lanes, hi: Lanes) -> Any:
    lane = vector_of(range(like.count), f"i{max(like.dtype.itemsize, 2)}")
    return ((lane >= lo) & (lane < hi)).value


def _load_some(pointer: Any, others: Lanes, lo: Lanes, hi: Lanes) -> Lanes:
    """Lanes [lo, hi) from memory, and the rest from `others`."""
    if _has_masks(others.dtype):
        name = f"llvm.masked.load.{type_suffix(others.dtype, others.count)}.p0"
        args = pointer, INT(1), _mask(others, lo, hi), others.value
        return Lanes(intrinsic_call(name, others.value.type, *args), others.dtype)
    slot = stack_slot(others.value.type)
    code.store(others.value, slot)
    _copy(pointer, slot, others.dtype, lo, hi)
    return Lanes(code.load(slot), others.dtype)


def _store_some(pointer: Any, values: Lanes, lo: Lanes, hi: Lanes) -> None:
    if _has_masks(values.dtype):
        name = f"llvm.masked.store.{type_suffix(values.dtype, values.count)}.p0"
        intrinsic_call(name, ir.VoidType(), values.value, pointer, INT(1), _mask(values, lo, hi))
        return
    slot = stack_slot(values.value.type)
    code.store(values.value, slot)
    _copy(slot, pointer, values.dtype, lo, hi)


def _copy(source: Any, target: Any, dtype: np.dtype[Any], lo: Lanes, hi: Lanes) -> None:
    # All opaque, or LLVM makes this a call to memcpy and spills vectors around it.
    source, target = (opaque(Lanes(code.ptrtoint(p, WORD), "int64")) for p in (source, target))
    for lane in map(opaque, counting(lo, hi)):
        store(target, lane, load(source, lane, f"u{dtype.itemsize}"))
