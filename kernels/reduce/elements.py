"""How each array dtype sits in memory, and becomes lanes that can be computed on."""

import functools

import numpy as np

from ..target import FEATURES, VECTOR_BYTES
from ..vector import Lanes, minimum, select

_HALVES = ("float16", "bfloat16")
_SIGN, _INFINITY = 0x8000_0000, 0x7F80_0000


def stored(dtype: str) -> str:
    """The lane type with the same bits as `dtype`."""
    return "uint16" if dtype in _HALVES else "uint8" if dtype == "bool" else dtype


def decoded(dtype: str) -> str:
    """The narrowest lane type that holds every value of `dtype`."""
    return "float32" if dtype in _HALVES else stored(dtype)


@functools.cache
def size_of(dtype: str) -> int:
    return np.dtype(stored(dtype)).itemsize


@functools.cache
def widened_size_of(dtype: str) -> int:
    """Its size in a permute or beside a position, where lanes have 32 bits or more."""
    return max(size_of(dtype), 4)


@functools.cache
def lanes_of(dtype: str) -> int:
    """How many of its values a register holds."""
    return VECTOR_BYTES // size_of(decoded(dtype))


def is_float(dtype: str) -> bool:
    return "float" in dtype


@functools.cache
def limits(dtype: str) -> tuple[float, float]:
    """The lowest and the highest value."""
    if is_float(dtype):
        return -np.inf, np.inf
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def decode(raw: Lanes, dtype: str) -> Lanes:
    if dtype == "bfloat16":
        return (raw.to("uint32") << 16).view("float32")
    if dtype == "float16":
        if "f16c" not in FEATURES:
            return _widen_half(raw)
        # The mask changes no value. Without it LLVM compares the halves themselves, which is
        # slow and, in older releases, does not raise the flag by which a NaN is noticed.
        return (raw.view("float16").to("float32").bits() & 0xFFFF_E000).view("float32")
    return minimum(raw, 1) if dtype == "bool" else raw  # Pillow's True is 255


def encode(values: Lanes, dtype: str) -> Lanes:
    """Convert for storing, rounding half to even."""
    if dtype == "bfloat16":
        return _narrow_to_bfloat(values.to("float32"))
    if dtype == "float16":
        # Only with F16C, and only from float32: otherwise LLVM calls a helper that is not linked.
        single = values.to("float32")
        return single.to("float16").bits() if "f16c" in FEATURES else _narrow_to_half(single)
    if values.dtype.kind == "f" and not is_float(dtype):
        values = _nearest_integer(values)
    return values.to(stored(dtype))


def _nearest_integer(values: Lanes) -> Lanes:
    """Round values below 2**22 (float32) or 2**51 (float64) by pushing the fraction out."""
    push = values.dtype.type(1.5 * 2.0 ** np.finfo(values.dtype).nmant)
    integer = f"i{values.dtype.itemsize}"
    return (values + push).view(integer) - int(push.view(integer))


def _narrow_to_bfloat(values: Lanes) -> Lanes:
    bits = values.bits()
    rounded = bits + ((bits >> 16) & 1) + 0x7FFF
    return (select(values.isnan(), bits | 0x40_0000, rounded) >> 16).to("uint16")


def _widen_half(raw: Lanes) -> Lanes:
    bits = raw.to("uint32")
    moved = (bits & 0x7FFF) << 13
    # The product rebiases the exponent and normalises subnormals.
    finite = (moved.view("float32") * 2.0**112).bits()
    magnitude = select((bits & 0x7C00) == 0x7C00, moved | _INFINITY, finite)
    return (magnitude | ((bits << 16) & _SIGN)).view("float32")


def _narrow_to_half(values: Lanes) -> Lanes:
    size = abs(values)
    bits = size.bits()
    normal = (bits - (112 << 23) + ((bits >> 13) & 1) + 0xFFF) >> 13
    # Beside 0.5 a float32 has exactly the spacing of float16's subnormals.
    subnormal = (size + 0.5).bits() & 0xFFFF
    half = select(size < 2.0**-14, subnormal, normal)
    half = select(size < 65520.0, half, 0x7C00)
    half = select(~values.isnan(), half, 0x7E00)
    return (half | ((values.bits() & _SIGN) >> 16)).to("uint16")
