"""TensorFlow's fractional pooling boundaries, bit for bit, from Philox4x32-10."""

import math
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from ..runtime.jit import entry, helper, kernel
from ..runtime.launch import BYTES_HEADER
from ..vector import Body, Lanes, Variable, clip, counting, load, maximum, minimum, select

# All uint64: beside a signed integer, Numba would make the result signed.
_LOW, _HALF = np.uint64(0xFFFF_FFFF), np.uint64(32)
_MULTIPLIER_0, _MULTIPLIER_1 = np.uint64(0xD251_1F53), np.uint64(0xCD9E_8D57)
_KEY_STEP_0, _KEY_STEP_1 = np.uint64(0x9E37_79B9), np.uint64(0xBB67_AE85)


@helper
def _philox(seed: Any, seed2: Any, block: int) -> tuple[Any, ...]:
    """The four 32-bit words of a block."""
    counter = np.uint64(block)
    c0, c1, c2, c3 = counter & _LOW, counter >> _HALF, seed2 & _LOW, seed2 >> _HALF
    key0, key1 = seed & _LOW, seed >> _HALF
    for _ in range(10):
        p, q = _MULTIPLIER_0 * c0, _MULTIPLIER_1 * c2
        c0, c1, c2, c3 = (q >> _HALF) ^ c1 ^ key0, q & _LOW, (p >> _HALF) ^ c3 ^ key1, p & _LOW
        key0, key1 = (key0 + _KEY_STEP_0) & _LOW, (key1 + _KEY_STEP_1) & _LOW
    return np.int64(c0), np.int64(c1), np.int64(c2), np.int64(c3)


@entry((numba.int64[::1], numba.int64, numba.boolean, numba.uint64, numba.uint64, numba.int64))
def fill_sequence(
    sequence: NDArray[Any], size: int, pseudo_random: bool, seed: Any, seed2: Any, block: int
) -> int:
    """Fill one axis's boundaries from `block` on, and return the next unused block."""
    cells = sequence.size - 1
    short, long_cells = size // cells, size % cells
    sequence[0] = 0
    if pseudo_random and long_cells:
        words = _philox(seed, seed2, block)
        uniform = ((words[0] % 2**20) * 2**32 + words[1]) / 2.0**52
        ratio = size / cells
        phase = uniform * min((short + 2) / ratio - 1, (size + 1 - short) / ratio - (cells - 1))
        for i in range(1, cells):
            sequence[i] = math.ceil(ratio * (i + phase)) - 1
        sequence[cells] = size
        return block + 1

    # Shuffle the cell sizes, then sum them. If they are all equal this is the regular grid.
    for i in range(cells):
        sequence[i + 1] = short + 1 if i < long_cells else short
    words = _philox(seed, seed2, block)
    for i in range(cells):
        if i % 4 == 0:
            words = _philox(seed, seed2, block + i // 4)
        other = i + 1 + words[i % 4] % (cells - i)
        chosen = sequence[other]
        sequence[other] = sequence[i + 1]
        sequence[i + 1] = sequence[i] + chosen
    return block + (1 if pseudo_random else (cells + 3) // 4)


@kernel
def cell_lengths() -> Body:
    def measure(packed: Lanes, count: Lanes, size: Lanes) -> Lanes:
        """The shortest cell times 2**32 plus the longest, each at most 2**31 - 1.

        It is 0 unless the boundaries, whose bytes have the `id` `packed`, rise strictly within
        [0, size].
        """
        boundaries, shortest, longest = packed + BYTES_HEADER, Variable(2**31 - 1), Variable(0)
        for index in counting(1, count):
            ends = (clip(load(boundaries, index - n), -1, size + 1) for n in (0, 1))
            length = next(ends) - next(ends)
            shortest.set(minimum(shortest.get(), length))
            longest.set(maximum(longest.get(), minimum(length, 2**31 - 1)))
        inside = (load(boundaries) >= 0) & (load(boundaries, count - 1) <= size)
        return select(inside & (shortest.get() > 0), shortest.get() << 32 | longest.get(), 0)

    return measure
