"""SIMD values that read like NumPy and emit LLVM.

A function under `traced` runs once, while the kernel that calls it is being
compiled. Its arguments are `Lanes`, and each operation on them appends an
instruction to that kernel. An ordinary ``if`` in such a function is therefore
decided at compile time and costs nothing at run time.

This is the only module that builds LLVM IR.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numba.np.numpy_support import as_dtype, from_dtype
from numpy.typing import DTypeLike

from .target import NATIVE_BYTES

_BYTE, _INT, _WORD = ir.IntType(8), ir.IntType(32), ir.IntType(64)
_FLOATS = {2: ir.HalfType(), 4: ir.FloatType(), 8: ir.DoubleType()}
_PERMUTES = {32: "llvm.x86.avx2.permd", 64: "llvm.x86.avx512.permvar.si.512"}

# Where instructions go. Numba's compiler lock keeps tracing to one thread.
_code: Any = None


def _llvm_type(dtype: np.dtype[Any], lanes: int | None = None) -> Any:
    if dtype.kind == "f":
        element = _FLOATS[dtype.itemsize]
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if lanes is None else ir.VectorType(element, lanes)


def _call(name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return _code.call(cgutils.get_or_insert_function(_code.module, signature, name), args)


def _arithmetic(on_ints: str, on_floats: str) -> Callable[[Lanes, Any], Lanes]:
    def apply(left: Lanes, right: Any) -> Lanes:
        a, b = _align(left, right)
        if a.dtype.kind != "f":
            return Lanes(getattr(_code, on_ints)(a.value, b.value), a.dtype)
        # The only liberty taken with floats: a product and a sum may round once, not twice.
        return Lanes(getattr(_code, on_floats)(a.value, b.value, flags=["contract"]), a.dtype)

    return apply


def _bitwise(name: str) -> Callable[[Lanes, Any], Lanes]:
    def apply(left: Lanes, right: Any) -> Lanes:
        a, b = _align(left, right)
        if a.dtype.kind == "f":
            return apply(a.bits(), b.bits()).view(a.dtype)
        return Lanes(getattr(_code, name)(a.value, b.value), a.dtype)

    return apply


def _comparison(symbol: str) -> Callable[[Lanes, Any], Any]:
    def apply(left: Lanes, right: Any) -> Lanes:
        a, b = _align(left, right)
        on_floats = _code.fcmp_unordered if symbol == "!=" else _code.fcmp_ordered
        emit = {"f": on_floats, "i": _code.icmp_signed}.get(a.dtype.kind, _code.icmp_unsigned)
        return Lanes(emit(symbol, a.value, b.value), bool)

    return apply


class Lanes:
    """A vector, or a scalar that broadcasts to one, in the kernel being compiled."""

    def __init__(self, value: Any, dtype: DTypeLike) -> None:
        self.value = value
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        self.count: Any = getattr(value.type, "count", None)

    __add__ = _arithmetic("add", "fadd")
    __sub__ = _arithmetic("sub", "fsub")
    __mul__ = _arithmetic("mul", "fmul")
    __truediv__ = _arithmetic("sdiv", "fdiv")
    __and__ = _bitwise("and_")
    __or__ = _bitwise("or_")
    __lshift__ = _bitwise("shl")
    __rshift__ = _bitwise("lshr")
    __eq__: Any = _comparison("==")
    __ne__: Any = _comparison("!=")
    __lt__ = _comparison("<")
    __le__ = _comparison("<=")
    __gt__ = _comparison(">")
    __ge__ = _comparison(">=")

    def __bool__(self) -> bool:
        raise TypeError("a traced value is unknown at compile time; use select() or when()")

    def __invert__(self) -> Lanes:
        return Lanes(_code.not_(self.value), self.dtype)

    def __abs__(self) -> Lanes:
        return self._math("fabs")

    def sqrt(self) -> Lanes:
        return self._math("sqrt")

    def __pow__(self, exponent: Lanes) -> Lanes:
        return self._math("pow", _align(self, exponent)[1])

    def _math(self, name: str, *others: Lanes) -> Lanes:
        suffix = _suffix(self.dtype, self.count)
        args = [operand.value for operand in (self, *others)]
        return Lanes(_call(f"llvm.{name}.{suffix}", self.value.type, *args), self.dtype)

    def isnan(self) -> Lanes:
        return self != self

    def any(self) -> Lanes:
        """Whether any lane of a mask is set."""
        if self.count is None:
            return self
        packed = _code.bitcast(self.value, ir.IntType(self.count))
        return Lanes(_code.icmp_unsigned("!=", packed, packed.type(0)), bool)

    def to(self, dtype: DTypeLike) -> Lanes:
        """Convert by value. Floats do not convert to integers."""
        old, new = self.dtype, np.dtype(dtype)
        if old.kind == "f":
            emit = _code.fpext if new.itemsize > old.itemsize else _code.fptrunc
        elif new.kind == "f":
            emit = _code.sitofp if old.kind == "i" else _code.uitofp
        elif old.kind == "b" or new.itemsize > old.itemsize:
            emit = _code.sext if old.kind == "i" else _code.zext
        else:
            emit = _code.trunc
        return Lanes(emit(self.value, _llvm_type(new, self.count)), new)

    def view(self, dtype: DTypeLike) -> Lanes:
        """Reinterpret the bits."""
        new = np.dtype(dtype)
        count = self.count and self.count * self.dtype.itemsize // new.itemsize
        return Lanes(_code.bitcast(self.value, _llvm_type(new, count)), new)

    def bits(self) -> Lanes:
        return self.view(f"u{self.dtype.itemsize}")

    def splat(self, lanes: int | None) -> Lanes:
        if self.count or lanes is None:
            return self
        blank = ir.Constant(_llvm_type(self.dtype, 1), ir.Undefined)
        return Lanes(_code.insert_element(blank, self.value, _INT(0)), self.dtype).take([0] * lanes)

    def take(self, positions: Iterable[int]) -> Lanes:
        """Shuffle by positions known at compile time."""
        order = vector_of(positions, "int32").value
        return Lanes(_code.shuffle_vector(self.value, self.value, order), self.dtype)

    def halves(self) -> tuple[Lanes, Lanes]:
        middle = self.count // 2
        return self.take(range(middle)), self.take(range(middle, self.count))

    def across(self, combine: Callable[[Lanes, Lanes], Lanes], lanes: int = 1) -> Lanes:
        """Combine the two halves until only so many lanes are left."""
        return self if self.count <= lanes else combine(*self.halves()).across(combine, lanes)

    def first(self) -> Lanes:
        return Lanes(_code.extract_element(self.value, _INT(0)), self.dtype)

    def permute(self, positions: Lanes) -> Lanes:
        """Shuffle 32- or 64-bit lanes by int32 positions known only at run time."""
        width = self.count * self.dtype.itemsize
        if width == NATIVE_BYTES and width in _PERMUTES:
            if self.dtype.itemsize == 8:
                doubled = (positions * 2).take(i // 2 for i in range(2 * self.count))
                positions = doubled + vector_of([0, 1] * self.count, "int32")
            words = self.view("int32").value
            moved = _call(_PERMUTES[width], words.type, words, positions.value)
            return Lanes(moved, "int32").view(self.dtype)
        result = self.value
        for lane in map(_INT, range(self.count)):
            chosen = _code.extract_element(self.value, _code.extract_element(positions.value, lane))
            result = _code.insert_element(result, chosen, lane)
        return Lanes(result, self.dtype)


def constant(number: float, dtype: DTypeLike, lanes: int | None = None) -> Lanes:
    dtype = np.dtype(dtype)
    value = _llvm_type(dtype)(float(number) if dtype.kind == "f" else int(number))
    return Lanes(value, dtype).splat(lanes)


def vector_of(numbers: Iterable[int], dtype: DTypeLike) -> Lanes:
    values = list(numbers)
    return Lanes(ir.Constant(_llvm_type(np.dtype(dtype), len(values)), values), dtype)


def _align(left: Lanes, right: Lanes | float) -> tuple[Lanes, Lanes]:
    """Give the right operand the left one's dtype, and both the same lanes."""
    right = right.to(left.dtype) if isinstance(right, Lanes) else constant(right, left.dtype)
    return left.splat(right.count), right.splat(left.count)


def joined(left: Lanes, right: Lanes) -> Lanes:
    order = vector_of(range(2 * left.count), "int32").value
    return Lanes(_code.shuffle_vector(left.value, right.value, order), left.dtype)


def select(mask: Lanes, if_set: Lanes, if_clear: Lanes | float) -> Lanes:
    a, b = _align(if_set.splat(mask.count), if_clear)
    return Lanes(_code.select(mask.value, a.value, b.value), a.dtype)


@contextlib.contextmanager
def when(condition: Lanes, likely: bool = False) -> Iterator[None]:
    """Run the body only if a scalar condition holds."""
    with _code.if_then(condition.value, likely=likely):
        yield


class Variable:
    """`Lanes` that can change inside a branch or a loop. It ends up in a register."""

    def __init__(self, initial: Lanes) -> None:
        self._slot, self._model = _stack_slot(initial.value.type), initial
        self.set(initial)

    def get(self) -> Lanes:
        return Lanes(_code.load(self._slot), self._model.dtype)

    def set(self, value: Lanes | float) -> None:
        _code.store(_align(self._model, value)[1].value, self._slot)


@contextlib.contextmanager
def as_long_as(condition: Callable[[], Lanes]) -> Iterator[None]:
    """A while loop at run time."""
    body, after = _code.append_basic_block(), _code.append_basic_block()
    _code.cbranch(condition().value, body, after)
    _code.position_at_end(body)
    yield
    _code.cbranch(condition().value, body, after)
    _code.position_at_end(after)


def counting(start: Lanes | int, stop: Lanes, step: Lanes | int = 1) -> Iterator[Lanes]:
    """A `range` at run time. The body of the ``for`` is traced once, and must not break."""
    index = Variable(_align(stop, start)[1])
    with as_long_as(lambda: index.get() < stop):
        current = index.get()
        yield current
        index.set(current + step)


class Variables:
    """A tuple of `Lanes` as one `Variable`."""

    def __init__(self, initial: tuple[Lanes, ...]) -> None:
        self._members = [Variable(member) for member in initial]

    def get(self) -> tuple[Lanes, ...]:
        return tuple(member.get() for member in self._members)

    def set(self, values: tuple[Lanes, ...]) -> None:
        for member, value in zip(self._members, values, strict=True):
            member.set(value)


def minimum(a: Lanes, b: Lanes) -> Lanes:
    return select(a < b, a, b)


def maximum(a: Lanes, b: Lanes) -> Lanes:
    return select(a > b, a, b)


def opaque(value: Lanes) -> Lanes:
    """The same integer, hidden from the optimiser."""
    return Lanes(_opaque(value.value), value.dtype)


def _pointer(address: Lanes, index: Lanes | int, dtype: np.dtype[Any]) -> Any:
    base = _code.inttoptr(address.value, _llvm_type(dtype).as_pointer())
    return _code.gep(base, [_align(address, index)[1].value])


def _stack_slot(content: Any) -> Any:
    with _code.goto_entry_block():
        return _code.alloca(content)


def _opaque(value: Any) -> Any:
    """The same value, hidden from the optimiser, which would track it through the hot loops."""
    return _code.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], True)


def _copy(source: Any, target: Any, size: int, lo: Lanes, hi: Lanes) -> None:
    source, target = (
        _opaque(_code.bitcast(p, ir.IntType(8 * size).as_pointer())) for p in (source, target)
    )
    for lane in counting(lo, hi):
        # Opaque, or LLVM makes this a call to memcpy and spills vectors around it.
        at = [opaque(lane).value]
        _code.store(_code.load(_code.gep(source, at), align=1), _code.gep(target, at), align=1)


def _has_masks(dtype: np.dtype[Any]) -> bool:
    """Whether the CPU can load and store just some lanes. If not, LLVM branches on each."""
    return NATIVE_BYTES >= (32 if dtype.itemsize >= 4 else 64)


def _lanes_within(start: Lanes, end: Lanes, like: DTypeLike, lanes: int) -> Lanes:
    """Which lanes of a vector at `start` lie in [0, end), as a mask that suits `like`."""
    lane = vector_of(range(lanes), f"i{max(np.dtype(like).itemsize, 2)}")
    lo, hi = _within(start, end, lanes)
    return (lane >= lo) & (lane < hi)


def _within(start: Lanes, end: Lanes, lanes: int) -> tuple[Lanes, Lanes]:
    none, every = constant(0, "int64"), constant(lanes, "int64")
    lo, hi = (minimum(maximum(edge - start, none), every) for edge in (none, end))
    return lo, hi


def _suffix(dtype: np.dtype[Any], lanes: int | None) -> str:
    """How the name of an intrinsic spells a type."""
    return (
        f"v{lanes}" if lanes else ""
    ) + f"{'f' if dtype.kind == 'f' else 'i'}{8 * dtype.itemsize}"


def load(
    address: Lanes,
    index: Lanes | int,
    dtype: DTypeLike,
    lanes: int | None = None,
    end: Lanes | None = None,
) -> Lanes:
    """Read elements from `index` on. Those outside [0, end) are not touched, and read as 0."""
    dtype = np.dtype(dtype)
    vector = _llvm_type(dtype, lanes)
    pointer = _code.bitcast(_pointer(address, index, dtype), vector.as_pointer())
    if end is None or lanes is None:
        return Lanes(_code.load(pointer, align=1), dtype)
    value = Variable(constant(0, dtype, lanes))
    start, starts = _align(end, index)[1], maximum(end - (lanes - 1), constant(0, "int64"))
    with _code.if_else((start.bits() < starts).value, likely=True) as (inside, across):
        with inside:
            value.set(Lanes(_code.load(pointer, align=1), dtype))
        with across:
            start = opaque(start)  # or LLVM prepares for this rare branch in the hot loop
            if _has_masks(dtype):
                mask = _lanes_within(start, end, dtype, lanes).value
                name = f"llvm.masked.load.{_suffix(dtype, lanes)}.p0"
                value.set(Lanes(_call(name, vector, pointer, _INT(1), mask, vector(None)), dtype))
            else:
                slot = _stack_slot(vector)
                _code.store(vector(None), slot)
                _copy(pointer, slot, dtype.itemsize, *_within(start, end, lanes))
                value.set(Lanes(_code.load(slot), dtype))
    return value.get()


def store(address: Lanes, index: Lanes | int, values: Lanes, end: Lanes | None = None) -> None:
    """Write elements from `index` on, dropping those from `end` on."""
    vector = values.value.type
    pointer = _code.bitcast(_pointer(address, index, values.dtype), vector.as_pointer())
    if end is None or values.count is None:
        _code.store(values.value, pointer, align=1)
        return
    with _code.if_else((end - values.count >= index).value, likely=True) as (inside, across):
        with inside:
            _code.store(values.value, pointer, align=1)
        with across:
            start, room = constant(0, "int64"), end - opaque(_align(end, index)[1])
            if _has_masks(values.dtype):
                mask = _lanes_within(start, room, values.dtype, values.count).value
                name = f"llvm.masked.store.{_suffix(values.dtype, values.count)}.p0"
                _call(name, ir.VoidType(), values.value, pointer, _INT(1), mask)
            else:
                slot = _stack_slot(vector)
                _code.store(values.value, slot)
                _copy(slot, pointer, values.dtype.itemsize, start, room)


def load_shared(address: Lanes) -> Lanes:
    """Read a word that other threads may be writing."""
    pointer = _pointer(address, 0, np.dtype("int64"))
    return Lanes(_code.load_atomic(pointer, "monotonic", 8), "int64")


def add_shared(address: Lanes, amount: Lanes) -> Lanes:
    """Add to a word that other threads also add to, and return what it was."""
    pointer = _pointer(address, 0, np.dtype("int64"))
    return Lanes(_code.atomic_rmw("add", pointer, amount.value, "monotonic"), "int64")


def set_shared_bits(address: Lanes, bits: Lanes | int) -> None:
    pointer = _pointer(address, 0, np.dtype("int64"))
    _code.atomic_rmw("or", pointer, _align(address, bits)[1].value, "monotonic")


def float_status() -> Lanes:
    """x86's MXCSR, whose low bits stay set once an operation has raised their exception."""
    slot = _code.bitcast(_stack_slot(_INT), _BYTE.as_pointer())
    _call("llvm.x86.sse.stmxcsr", ir.VoidType(), slot)
    return Lanes(_code.load(_code.bitcast(slot, _INT.as_pointer())), "int32")


def set_float_status(status: Lanes) -> None:
    slot = _stack_slot(_INT)
    _code.store(status.to("int32").value, slot)
    _call("llvm.x86.sse.ldmxcsr", ir.VoidType(), _code.bitcast(slot, _BYTE.as_pointer()))


def prefetch(address: Lanes) -> None:
    """Start fetching a cache line. Any address is safe."""
    pointer = _code.inttoptr(address.value, _BYTE.as_pointer())
    _call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT(0), _INT(3), _INT(1))


def stack_words(count: int) -> Lanes:
    """The address of `count` words in the calling kernel's frame."""
    return Lanes(_code.ptrtoint(_stack_slot(ir.ArrayType(_WORD, count)), _WORD), "int64")


def call(kernel: Lanes, *words: Lanes) -> None:
    """Call the kernel at an address. Numba's convention adds a result and an error slot."""
    slot = stack_words(1)
    call_c(kernel, slot, slot, *words)


def call_c(function: Lanes, *words: Lanes) -> None:
    """Call the C function at an address, with integer arguments."""
    signature = ir.FunctionType(ir.VoidType(), [_WORD] * len(words))
    _code.call(_code.inttoptr(function.value, signature.as_pointer()), [w.value for w in words])


class _Vector(types.Type):
    """Lets `Lanes` live in a kernel's variables between traced calls."""

    def __init__(self, dtype: np.dtype[Any], lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"{dtype.name}x{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, _llvm_type(vector.element, vector.lanes))


def _like(model: Any, members: Iterable[Any]) -> tuple[Any, ...]:
    return model(*members) if hasattr(model, "_fields") else tuple(members)


def _unpack(numba_type: Any, value: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        members = (_unpack(t, _code.extract_value(value, i)) for i, t in enumerate(numba_type))
        return _like(getattr(numba_type, "instance_class", tuple), members)
    is_vector = isinstance(numba_type, _Vector)
    return Lanes(value, numba_type.element if is_vector else as_dtype(numba_type))


def _numba_type(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.BaseTuple.from_types([_numba_type(r) for r in result], type(result))
    return _Vector(result.dtype, result.count) if result.count else from_dtype(result.dtype)


def _pack(context: Any, numba_type: Any, result: Any) -> Any:
    if result is None:
        return context.get_dummy_value()
    if isinstance(result, tuple):
        members = [_pack(context, t, r) for t, r in zip(numba_type, result, strict=True)]
        return context.make_tuple(_code, numba_type, members)
    return result.value


def _placeholder(numba_type: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        return _like(getattr(numba_type, "instance_class", tuple), map(_placeholder, numba_type))
    if isinstance(numba_type, _Vector):
        blank = _llvm_type(numba_type.element, numba_type.lanes)(ir.Undefined)
        return Lanes(blank, numba_type.element)
    return constant(0, as_dtype(numba_type))


def traced(function: Callable[..., Any]) -> Any:
    """Make a function of `Lanes`, and tuples of them, callable from a kernel."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        global _code
        _code = builder
        # Stops LLVM from unrolling loops of two or three taps, which slows them and the compile.
        builder.function.attributes.add("optsize")
        return _pack(context, signature.return_type, function(*_unpack(signature.args[0], args[0])))

    def infer(_context: Any, *args: Any) -> Any:
        # A rehearsal in a throw-away function tells the result's type.
        global _code
        stage = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "rehearsal")
        _code = ir.IRBuilder(stage.append_basic_block())
        plain = [types.unliteral(arg) for arg in args]
        result = _numba_type(function(*map(_placeholder, plain)))
        return result(types.StarArgTuple.from_types(plain)), generate

    infer.__name__ = infer.__qualname__ = getattr(function, "__name__", "traced")
    return intrinsic(infer)
