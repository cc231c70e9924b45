"""Arrays laid against inaccessible pages, so that a stray load or store is a crash."""

import ctypes
import mmap
import sys

import numpy as np

PAGE = mmap.PAGESIZE
_PROT_NONE, _PAGE_NOACCESS = 0, 1


def _protect(address):
    address, size = ctypes.c_void_p(address), ctypes.c_size_t(PAGE)
    if sys.platform == "win32":
        before = ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(address, size, _PAGE_NOACCESS, before)
    else:
        assert ctypes.CDLL(None).mprotect(address, size, _PROT_NONE) == 0


def guarded(values, at_end):
    """A copy of `values` that ends, or starts, exactly where the accessible memory does."""
    return guarded_like(np.array(values, order="C"), at_end)


def guarded_like(view, at_end, gaps=0xFF):
    """A copy of a view with its strides, in memory where only the pages of its elements exist.

    The gaps are filled with a byte: by default, floats there are NaN and unsigned integers huge.
    """
    steps = (np.arange(n) * stride for n, stride in zip(view.shape, view.strides, strict=True))
    offsets = np.ravel(sum(np.ix_(*steps))) if view.size else np.zeros(1, int)
    span = offsets.max() - offsets.min() + view.itemsize
    pages = -(-span // PAGE) + 2
    memory = mmap.mmap(-1, pages * PAGE)
    np.frombuffer(memory, np.uint8)[:] = gaps
    first = int(((pages - 1) * PAGE - span if at_end else PAGE) - offsets.min())
    copy = np.ndarray(view.shape, view.dtype, memory, first, view.strides)
    copy[...] = view
    held = np.concatenate([first + offsets, first + offsets + view.itemsize - 1]) // PAGE
    for page in np.setdiff1d(np.arange(pages), held):
        _protect(ctypes.addressof(ctypes.c_char.from_buffer(memory)) + int(page) * PAGE)
    return copy
