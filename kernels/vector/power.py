"""Powers of float64 vectors. LLVM would call the C library for each lane."""

import functools
import math
import operator

from .lanes import Lanes, clip, constant, select

_BIAS, _FRACTION_BITS = 1023, 52
# Added to a small float, it leaves the nearest integer in the low bits.
_PUSH = 1.5 * 2.0**_FRACTION_BITS
_ROOT_HALF_BITS = 0x3FE6_A09E_667F_3BCD
# Taylor's series, as far as the terms count: of log2((1 + s) / (1 - s)) / s in s * s, and of 2**f.
_LOGARITHM = [2 / math.log(2) / odd for odd in range(1, 22, 2)]
_EXPONENTIAL = [math.log(2) ** n / math.factorial(n) for n in range(14)]


def _polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    """Even and odd terms apart, which halves the chain of dependent steps."""
    square, halves = x * x, []
    for *lower, highest in (coefficients[::2], coefficients[1::2]):
        total = constant(highest, x.dtype, x.count)
        for coefficient in reversed(lower):
            total = total * square + coefficient
        halves.append(total)
    return halves[1] * x + halves[0]


def _log2(x: Lanes) -> tuple[Lanes, Lanes]:
    """A whole number, and the rest, which is at most a half."""
    is_tiny = x < 2.0**-1000
    bits = (x * select(is_tiny, constant(2.0**100, x.dtype), 1)).bits()
    biased = (bits + ((_BIAS << _FRACTION_BITS) - _ROOT_HALF_BITS)) >> _FRACTION_BITS
    mantissa = (bits - ((biased - _BIAS) << _FRACTION_BITS)).view("float64")
    whole = (biased + constant(_PUSH, x.dtype).bits()).view("float64") - (_PUSH + _BIAS)
    s = (mantissa - 1) / (mantissa + 1)
    return select(is_tiny, whole - 100, whole), s * _polynomial(s * s, _LOGARITHM)


def _two_to(pushed: Lanes) -> Lanes:
    return ((pushed.bits() + _BIAS) << _FRACTION_BITS).view("float64")


def power(x: Lanes, exponent: Lanes) -> Lanes:
    """For `x` of at least 0 and a positive exponent. Out of range, it raises the float flags."""
    is_ordinary = (x > 0) & (x < math.inf)
    whole, rest = _log2(select(is_ordinary, x, 1))
    steps = clip((whole + rest) * exponent, -2000, 2000) + _PUSH - _PUSH
    # In this order, and fused, the large parts cancel before they are rounded.
    fraction = clip(rest * exponent + (whole * exponent - steps), -1, 1)
    # Two factors, since one could not reach the ends of the range.
    first = steps * 0.5 + _PUSH
    second = steps - (first - _PUSH) + _PUSH
    result = _polynomial(fraction, _EXPONENTIAL) * _two_to(first) * _two_to(second)
    return select(is_ordinary, result, x)


def whole_power(x: Lanes, times: int) -> Lanes:
    return functools.reduce(operator.mul, [x] * times)


def whole_root(x: Lanes, p: int) -> Lanes:
    """As ``power(x, 1 / p)`` for a `p` of 3 to 8, in a quarter of the steps.

    Newton's method finds the reciprocal, which takes no division, and then mends the root once.
    """
    is_ordinary, is_tiny = (x > 0) & (x < math.inf), x < 2.0**-1000
    scaled = select(is_ordinary, x, 1) * select(is_tiny, constant(2.0 ** (20 * p), x.dtype), 1)
    # A float's bits are nearly its logarithm, so this is within 4%.
    start = int((1 + 1 / p) * (_BIAS - 0.045) * 2**_FRACTION_BITS)
    inverse = (constant(start, "uint64") - (scaled.bits() >> 32) * (2**32 // p)).view("float64")
    error = 0.04
    while error > 1e-9 / p:
        inverse *= whole_power(inverse, p) * scaled * (-1 / p) + (1 + 1 / p)
        error *= error * (p + 1) / 2
    slope = whole_power(inverse, p - 1)
    root = scaled * slope
    root += (scaled - whole_power(root, p)) * slope * (1 / p)
    return select(is_ordinary, root * select(is_tiny, constant(2.0**-20, x.dtype), 1), x)
