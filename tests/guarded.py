"""Arrays laid against inaccessible pages, so that a stray load or store is a crash."""

import ctypes
import mmap

import numpy as np

_PROT_NONE = 0


def guarded(values, at_end):
    """A copy of `values` that ends, or starts, exactly where the accessible memory does."""
    pages = -(-max(values.nbytes, 1) // mmap.PAGESIZE)
    memory = mmap.mmap(-1, (pages + 2) * mmap.PAGESIZE)
    start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    libc = ctypes.CDLL(None, use_errno=True)
    for page in (0, pages + 1):
        address = ctypes.c_void_p(start + page * mmap.PAGESIZE)
        if libc.mprotect(address, ctypes.c_size_t(mmap.PAGESIZE), _PROT_NONE):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    offset = (pages + 1) * mmap.PAGESIZE - values.nbytes if at_end else mmap.PAGESIZE
    copy = np.ndarray(values.shape, values.dtype, memory, offset)
    copy[...] = values
    return copy
