"""Let a Numba kernel call a function of `Lanes`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numba.np.numpy_support import as_dtype, from_dtype

from .emit import code, llvm_type
from .lanes import Lanes, constant


class _Vector(types.Type):
    """Lets `Lanes` live in a kernel's variables between traced calls."""

    def __init__(self, dtype: np.dtype[Any], lanes: int) -> None:
        self.element, self.lanes = dtype, lanes
        super().__init__(f"{dtype.name}x{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, llvm_type(vector.element, vector.lanes))


def _like(model: Any, members: Iterable[Any]) -> tuple[Any, ...]:
    return model(*members) if hasattr(model, "_fields") else tuple(members)


def _unpack(numba_type: Any, value: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        members = (_unpack(t, code.extract_value(value, i)) for i, t in enumerate(numba_type))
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
        return context.make_tuple(code.builder, numba_type, members)
    return result.value


def _placeholder(numba_type: Any) -> Any:
    if isinstance(numba_type, types.BaseTuple):
        return _like(getattr(numba_type, "instance_class", tuple), map(_placeholder, numba_type))
    if isinstance(numba_type, _Vector):
        blank = llvm_type(numba_type.element, numba_type.lanes)(ir.Undefined)
        return Lanes(blank, numba_type.element)
    return constant(0, as_dtype(numba_type))


def traced(function: Callable[..., Any]) -> Any:
    """Make a function of `Lanes`, and tuples of them, callable from a kernel."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        code.builder = builder
        # Stops LLVM from unrolling loops of two or three taps, which slows them and the compile.
        builder.function.attributes.add("optsize")
        return _pack(context, signature.return_type, function(*_unpack(signature.args[0], args[0])))

    def infer(_context: Any, *args: Any) -> Any:
        # A rehearsal in a throw-away function tells the result's type.
        stage = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), []), "rehearsal")
        code.builder = ir.IRBuilder(stage.append_basic_block())
        plain = [types.unliteral(arg) for arg in args]
        result = _numba_type(function(*map(_placeholder, plain)))
        return result(types.StarArgTuple.from_types(plain)), generate

    infer.__name__ = infer.__qualname__ = getattr(function, "__name__", "traced")
    return intrinsic(infer)
