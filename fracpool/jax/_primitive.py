"""The one JAX primitive: a step of a pool, on arrays laid out as (batch, *pooled axes, channels).

Its operands are an array, then the pool's input if the step is a derivative of a pool that selects,
and then any fractional cells. Given those others, "backward" and "tangent" are linear in the array
and each other's transposes, which is all that derivatives of any order need.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._bridge.spec import PoolSpec
from .._model.geometry import Shape
from .._types import Array
from . import _ffi, _stock
from ._route import is_for_xla


@dataclass(frozen=True)  # JAX refers to it weakly, which a tuple would not allow
class Step:
    name: Literal["forward", "winners", "backward", "tangent"]
    pool: PoolSpec
    sizes: Shape  # of the result's pooled axes
    dtype: np.dtype[Any]

    @property
    def has_input(self) -> bool:
        return self.pool.selects and self.name in ("backward", "tangent")

    def input_and_cells(self, others: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
        return (others[0], others[1:]) if self.has_input else (None, others)

    def __call__(self, *operands: Any) -> jax.Array:
        return _pool_p.bind(*operands, step=self)


def _result(array: Any, *others: Any, step: Step) -> Any:
    shape = step.pool.resized(array.shape, step.sizes)
    return array.update(shape=shape, dtype=step.dtype, weak_type=False)


def _fill(step: Step, out: Array, array: Array, *others: Array) -> None:
    x, rows = step.input_and_cells(others)
    cells = [copies[0] for copies in rows]
    if step.name == "forward":
        step.pool.forward(array, cells, out)
    elif step.name == "winners":
        out[...] = step.pool.winners(array)
    else:
        getattr(step.pool, step.name)(x, array, cells, out)


def _on_our_kernels(context: Any, operands: Any, step: Step, devices: int) -> Any:
    values, types = list(operands), list(context.avals_in)
    # XLA splits the first axis of every operand, so the cells get a row for each device.
    in_rows = mlir.lower_fun(lambda edges: jnp.broadcast_to(edges, (devices, *edges.shape)), False)
    for number in range(1 + step.has_input, len(operands)):
        edges = types[number]
        types[number] = jax.core.ShapedArray((devices, *edges.shape), edges.dtype)
        own_context = context.replace(avals_in=[edges], avals_out=[types[number]])
        (values[number],) = in_rows(own_context, operands[number])
    return _ffi.lower(context.replace(avals_in=types), repr(step), partial(_fill, step), *values)


def _on_jax_ops(array: jax.Array, *others: jax.Array, step: Step) -> jax.Array:
    result = _result(jax.typeof(array), step=step)
    if 0 in (*array.shape, *result.shape):
        return jnp.zeros(result.shape, result.dtype)
    if step.name == "forward":
        return _stock.forward(step.pool, array, others).astype(step.dtype)
    if step.name == "winners":
        return _stock.winners(step.pool, array).astype(step.dtype)
    x, cells = step.input_and_cells(others)
    tangent = partial(_stock.tangent, step.pool, x, cells)
    if step.name == "tangent":
        return tangent(array)
    return jax.linear_transpose(tangent, result)(array)[0]


_lower_to_jax_ops = mlir.lower_fun(_on_jax_ops, multiple_results=False)


def _devices(module: Any) -> int:
    """Among how many XLA itself shares out an op. Under `shard_map`, that is done already."""
    axes = module.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        return math.prod(n for name, n in axes.mesh.shape.items() if name not in axes.manual_axes)
    return axes.num_devices if isinstance(axes, mlir.ShardingContext) else 1


def _lower_for_cpu(context: Any, *operands: Any, step: Step) -> Any:
    try:  # JAX tells these in no documented way
        is_exported = context.module_context.lowering_parameters.for_export
        devices = _devices(context.module_context)
    except AttributeError:
        return _lower_to_jax_ops(context, *operands, step=step)
    shapes = context.avals_in[0].shape, context.avals_out[0].shape
    x, y = reversed(shapes) if step.name == "backward" else shapes
    # An exported module may be loaded where we are not installed.
    if (
        is_exported
        or 0 in x + y
        or not _ffi.is_usable()
        or is_for_xla(step.pool, step.name, x, y, devices)
    ):
        return _lower_to_jax_ops(context, *operands, step=step)
    return _on_our_kernels(context, operands, step, devices)


@lru_cache(maxsize=256)
def _compiled(step: Step) -> Any:
    return jax.jit(step.__call__)


def _run_eagerly(*operands: jax.Array, step: Step) -> jax.Array:
    with jax.disable_jit(False):
        return _compiled(step)(*operands)


def _jvp(operands: Any, changes: Any, *, step: Step) -> tuple[Any, Any]:
    result, others, change = step(*operands), operands[1:], changes[0]
    if isinstance(change, ad.Zero) or not jnp.issubdtype(step.dtype, jnp.floating):
        return result, ad.Zero(jax.typeof(result).to_tangent_aval())
    if step.name != "forward":
        return result, step(change, *others)
    fixed = operands if step.pool.selects else others
    return result, replace(step, name="tangent")(change, *fixed)


def _transpose(grad: Any, array: Any, *others: Any, step: Step) -> list[Any]:
    if isinstance(grad, ad.Zero):
        return [None] * (1 + len(others))
    name = "tangent" if step.name == "backward" else "backward"
    transposed = replace(step, name=name, sizes=array.aval.shape[1:-1])  # type: ignore[arg-type]
    return [transposed(grad, *others), *[None] * len(others)]


def _batch(operands: Any, axes: Any, *, step: Step) -> tuple[jax.Array, int]:
    pairs = list(zip(operands, axes, strict=True))
    count = next(operand.shape[axis] for operand, axis in pairs if axis is not None)

    def leading(operand: jax.Array, axis: int | None) -> jax.Array:
        if axis is None:
            return jnp.broadcast_to(operand, (count, *operand.shape))
        return jnp.moveaxis(operand, axis, 0)

    arrays = 1 + step.has_input
    if any(axis is not None for axis in axes[arrays:]):  # each member has its own cells
        return jax.lax.map(lambda member: step(*member), [leading(*pair) for pair in pairs]), 0
    stacked = [leading(*pair) for pair in pairs[:arrays]]
    result = step(*(jax.lax.collapse(array, 0, 2) for array in stacked), *operands[arrays:])
    return result.reshape(*stacked[0].shape[:2], *result.shape[1:]), 0


_pool_p = Primitive("fracpool")
_pool_p.def_impl(_run_eagerly)
_pool_p.def_abstract_eval(_result)
mlir.register_lowering(_pool_p, _lower_to_jax_ops)
mlir.register_lowering(_pool_p, _lower_for_cpu, platform="cpu")
ad.primitive_jvps[_pool_p] = _jvp
ad.primitive_transposes[_pool_p] = _transpose
batching.primitive_batchers[_pool_p] = _batch
