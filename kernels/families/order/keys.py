"""Signed integers that are ordered as the values they stand for, so that a range can be halved."""

import numpy as np

from ...vector import Lanes


def _flipped(bits: Lanes, dtype: np.dtype[np.generic]) -> Lanes:
    """Its own inverse."""
    top = 8 * dtype.itemsize - 1
    if dtype.kind == "f":  # the magnitudes of negative floats run the wrong way
        return bits ^ (bits.signed_shift(top) >> 1)
    return bits ^ -(1 << top) if dtype.kind == "u" else bits


def key_of(values: Lanes) -> Lanes:
    return _flipped(values.view(f"i{values.dtype.itemsize}"), values.dtype)


def value_of(keys: Lanes, dtype: str) -> Lanes:
    return _flipped(keys, np.dtype(dtype)).view(dtype)


def midway(lo: Lanes, hi: Lanes) -> Lanes:
    """Rounded down, and without overflow."""
    return lo + ((hi - lo) >> 1)
