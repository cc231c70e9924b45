"""Values, and the operations on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from ..target import FEATURES, IS_ARM, NATIVE_BYTES
from .emit import INT, WORD, code, intrinsic_call, llvm_type, type_suffix

_Number = TypeVar("_Number", "Lanes", int)

_PERMUTES = {
    32: "llvm.x86.avx2.permd",
    64: "llvm.x86.avx512.permvar.si.512",
    128: "llvm.x86.avx512.vpermi2var.d.512",
}
_LOOKUPS = {32: "llvm.x86.avx2.pshuf.b", 64: "llvm.x86.avx512.pshuf.b.512"}


def _arithmetic(on_ints: str, on_floats: str) -> Callable[[Lanes, Lanes | float], Lanes]:
    def apply(left: Lanes, right: Lanes | float) -> Lanes:
        a, b = aligned(left, right)
        if a.dtype.kind != "f":
            return Lanes(getattr(code, on_ints)(a.value, b.value), a.dtype)
        # The only liberty taken with floats: a product and a sum may round once, not twice.
        return Lanes(getattr(code, on_floats)(a.value, b.value, flags=["contract"]), a.dtype)

    return apply


def _bitwise(name: str) -> Callable[[Lanes, Lanes | int], Lanes]:
    def apply(left: Lanes, right: Lanes | int) -> Lanes:
        a, b = aligned(left, right)
        if a.dtype.kind == "f":
            return apply(a.bits(), b.bits()).view(a.dtype)
        return Lanes(getattr(code, name)(a.value, b.value), a.dtype)

    return apply


def _comparison(symbol: str) -> Callable[[Lanes, Lanes | float], Lanes]:
    def apply(left: Lanes, right: Lanes | float) -> Lanes:
        a, b = aligned(left, right)
        on_floats = code.fcmp_unordered if symbol == "!=" else code.fcmp_ordered
        emit = {"f": on_floats, "i": code.icmp_signed}.get(a.dtype.kind, code.icmp_unsigned)
        return Lanes(emit(symbol, a.value, b.value), bool)

    return apply


class Lanes:
    """A vector, or a scalar that broadcasts to one, in the kernel being compiled."""

    def __init__(self, value: Any, dtype: DTypeLike) -> None:
        self.value = value
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.count: int = getattr(value.type, "count", 0)  # 0 for a scalar

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("", "fdiv")
    # As in C, these round toward zero.
    __floordiv__ = _arithmetic("sdiv", "")
    __mod__ = _arithmetic("srem", "")
    __and__ = _bitwise("and_")
    __or__ = _bitwise("or_")
    __xor__ = _bitwise("xor")
    __lshift__ = _bitwise("shl")
    __rshift__ = _bitwise("lshr")
    __eq__ = _comparison("==")  # type: ignore[assignment]
    __ne__ = _comparison("!=")  # type: ignore[assignment]
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __bool__(self) -> bool:
        raise TypeError("a traced value is unknown at compile time; use select() or when()")

    def __invert__(self) -> Lanes:
        return Lanes(code.not_(self.value), self.dtype)

    def __neg__(self) -> Lanes:
        return self * -1

    def __abs__(self) -> Lanes:
        return self._math("fabs") if self.dtype.kind == "f" else maximum(self, -self)

    def byteswap(self) -> Lanes:
        return self.bits()._math("bswap").view(self.dtype)

    def trailing_zeros(self) -> Lanes:
        return self._math("cttz", constant(False, bool))

    def leading_zeros(self) -> Lanes:
        return self._math("ctlz", constant(False, bool))

    def sqrt(self) -> Lanes:
        return self._math("sqrt")

    def floor(self) -> Lanes:
        return self._math("floor")

    def ceil(self) -> Lanes:
        return self._math("ceil")

    def rint(self) -> Lanes:
        return self._math("rint")

    def signed_shift(self, places: int) -> Lanes:
        """As ``>>``, but with copies of the top bit coming in."""
        return Lanes(code.ashr(self.value, aligned(self, places)[1].value), self.dtype)

    def _math(self, name: str, *others: Lanes) -> Lanes:
        suffix = type_suffix(self.dtype, self.count)
        args = [operand.value for operand in (self, *others)]
        return Lanes(intrinsic_call(f"llvm.{name}.{suffix}", self.value.type, *args), self.dtype)

    def isnan(self) -> Lanes:
        return self != self

    def any(self) -> Lanes:
        """Whether any lane of a mask is set."""
        if not self.count:
            return self
        packed = code.bitcast(self.value, ir.IntType(self.count))
        return Lanes(code.icmp_unsigned("!=", packed, packed.type(0)), bool)

    def packed(self) -> Lanes:
        """A mask of up to 64 lanes as the bits of a word."""
        return Lanes(code.zext(code.bitcast(self.value, ir.IntType(self.count)), WORD), "int64")

    def population(self) -> Lanes:
        """How many of a mask's lanes are set, of up to 64."""
        return self.packed().ones()

    def ones(self) -> Lanes:
        return self._math("ctpop")

    def nth_one(self, n: Lanes) -> Lanes:
        """The position of a word's set bit that has `n` others below it."""
        if "bmi2" in FEATURES:
            bit = intrinsic_call("llvm.x86.bmi.pdep.64", WORD, (word(1) << n).value, self.value)
            return Lanes(bit, "int64").trailing_zeros()
        position = word(0)
        for width in (32, 16, 8, 4, 2, 1):
            below = (self & (word(1) << position + width) - 1).ones()
            position += select(below <= n, width, 0)
        return position

    def to(self, dtype: DTypeLike) -> Lanes:
        """Convert by value. Floats do not convert to integers."""
        old, new = self.dtype, np.dtype(dtype)
        if old.kind == "f":
            emit = code.fpext if new.itemsize > old.itemsize else code.fptrunc
        elif new.kind == "f":
            emit = code.sitofp if old.kind == "i" else code.uitofp
        elif old.kind == "b" or new.itemsize > old.itemsize:
            emit = code.sext if old.kind == "i" else code.zext
        else:
            emit = code.trunc
        return Lanes(emit(self.value, llvm_type(new, self.count)), new)

    def view(self, dtype: DTypeLike) -> Lanes:
        """Reinterpret the bits."""
        new = np.dtype(dtype)
        count = self.count and self.count * self.dtype.itemsize // new.itemsize
        return Lanes(code.bitcast(self.value, llvm_type(new, count)), new)

    def bits(self) -> Lanes:
        return self.view(f"u{self.dtype.itemsize}")

    def splat(self, lanes: int) -> Lanes:
        if self.count or not lanes:
            return self
        blank = ir.Constant(llvm_type(self.dtype, 1), ir.Undefined)
        return Lanes(code.insert_element(blank, self.value, INT(0)), self.dtype).take([0] * lanes)

    def take(self, positions: Iterable[int]) -> Lanes:
        """Shuffle by positions known at compile time."""
        order = vector_of(positions, "int32").value
        return Lanes(code.shuffle_vector(self.value, self.value, order), self.dtype)

    def halves(self) -> tuple[Lanes, Lanes]:
        middle = self.count // 2
        return self.take(range(middle)), self.take(range(middle, self.count))

    def across(self, combine: Callable[[Lanes, Lanes], Lanes], lanes: int = 1) -> Lanes:
        """Combine the two halves until only so many lanes are left."""
        return self if self.count <= lanes else combine(*self.halves()).across(combine, lanes)

    def first(self) -> Lanes:
        return Lanes(code.extract_element(self.value, INT(0)), self.dtype)

    def permute(self, positions: Lanes) -> Lanes:
        """Shuffle by positions known only at run time.

        Quick for 16 bytes, and for a register of 32- or 64-bit lanes with int32 positions.
        There may be twice as many lanes as positions.
        """
        size, width = self.dtype.itemsize, self.count * self.dtype.itemsize
        if self.count > positions.count and not (width == 128 == 2 * NATIVE_BYTES and size >= 4):
            lower, upper = (half.permute(positions & half.count - 1) for half in self.halves())
            return select(positions < self.count // 2, lower, upper)
        # Every 64-bit Arm has NEON, though LLVM lists no features on some systems.
        if width == 16 and (IS_ARM or "ssse3" in FEATURES):
            if size > 1:  # each position becomes those of its lane's bytes
                unit = min(size, 4)
                spread = positions.to(f"u{unit}").take(i * unit // size for i in range(16 // unit))
                firsts = spread * int.from_bytes(bytes([size] * unit), "little")
                positions = firsts + vector_of((i % size for i in range(16)), "u1").view(f"u{unit}")
            name = "llvm.aarch64.neon.tbl1.v16i8" if IS_ARM else "llvm.x86.ssse3.pshuf.b.128"
            positions = positions.view("uint8") if size > 1 else positions.to("uint8")
            table, places = self.view("uint8").value, positions.value
            return Lanes(intrinsic_call(name, table.type, table, places), "uint8").view(self.dtype)
        if positions.count * size == NATIVE_BYTES and width in _PERMUTES and size >= 4:
            if size == 8:
                doubled = (positions * 2).take(i // 2 for i in range(2 * positions.count))
                positions = doubled + vector_of([0, 1] * positions.count, "int32")
            words = self.view("int32")
            first, *second = (table.value for table in (words.halves() if width > 64 else [words]))
            moved = intrinsic_call(_PERMUTES[width], first.type, first, positions.value, *second)
            return Lanes(moved, "int32").view(self.dtype)
        result = self.value
        for lane in map(INT, range(self.count)):
            chosen = code.extract_element(self.value, code.extract_element(positions.value, lane))
            result = code.insert_element(result, chosen, lane)
        return Lanes(result, self.dtype)

    def lookup(self, positions: Lanes) -> Lanes:
        """The entries of a table of LOOKUP_BYTES at any number of positions, and 0 beyond it."""
        if self.count == 64 == positions.count:
            name, table = "llvm.x86.avx512.permvar.qi.512", self.value
            found = Lanes(intrinsic_call(name, table.type, table, positions.value), "u1")
            return select(positions < 64, found, 0)
        if positions.count > NATIVE_BYTES:
            return joined(*map(self.lookup, positions.halves()))
        if positions.count == 16:
            return select(positions < 16, self.permute(positions & 15), 0)
        tables = self.take(lane % 16 for lane in range(positions.count)).value
        places = (minimum(positions, 16) + 0x70).value  # with its top bit set, one picks 0
        return Lanes(intrinsic_call(_LOOKUPS[positions.count], tables.type, tables, places), "u1")


def constant(number: float, dtype: DTypeLike, lanes: int = 0) -> Lanes:
    dtype = np.dtype(dtype)
    value = llvm_type(dtype)(float(number) if dtype.kind == "f" else int(number))
    return Lanes(value, dtype).splat(lanes)


def word(number: Lanes | int) -> Lanes:
    """A scalar int64: a size, an offset or an address."""
    return number.to("int64") if isinstance(number, Lanes) else constant(number, "int64")


def vector_of(numbers: Iterable[int], dtype: DTypeLike) -> Lanes:
    values = list(numbers)
    return Lanes(ir.Constant(llvm_type(np.dtype(dtype), len(values)), values), dtype)


def aligned(left: Lanes, right: Lanes | float) -> tuple[Lanes, Lanes]:
    """Give the right operand the left one's dtype, and both the same lanes."""
    right = right.to(left.dtype) if isinstance(right, Lanes) else constant(right, left.dtype)
    return left.splat(right.count), right.splat(left.count)


def joined(left: Lanes, right: Lanes) -> Lanes:
    order = vector_of(range(2 * left.count), "int32").value
    return Lanes(code.shuffle_vector(left.value, right.value, order), left.dtype)


def select(mask: Lanes, if_set: Lanes | int, if_clear: Lanes | float) -> Lanes:
    """A plain `if_set` is a word."""
    if_set = if_set if isinstance(if_set, Lanes) else word(if_set)
    a, b = aligned(if_set.splat(mask.count), if_clear)
    return Lanes(code.select(mask.value, a.value, b.value), a.dtype)


def minimum(a: Lanes, b: Lanes | float) -> Lanes:
    return select(a < b, a, b)


def maximum(a: Lanes, b: Lanes | float) -> Lanes:
    return select(a > b, a, b)


def clip(value: Lanes, lowest: Lanes | int, highest: Lanes | int) -> Lanes:
    return maximum(minimum(value, highest), lowest)


def ceil_div(a: _Number, b: _Number | int) -> _Number:
    """For lanes, `a` must be at least 0."""
    return (a + b - 1) // b


def round_up(value: _Number, multiple: _Number | int) -> _Number:
    return ceil_div(value, multiple) * multiple


def opaque(integer: Lanes) -> Lanes:
    """The same value, hidden from the optimiser, which would track it through the hot loops."""
    signature = ir.FunctionType(integer.value.type, [integer.value.type])
    return Lanes(code.asm(signature, "", "=r,0", [integer.value], True), integer.dtype)
