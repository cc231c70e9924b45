"""The one JAX primitive: a step of a pool, on arrays laid out as (batch, *pooled axes, channels).

Its operands are an array, then the pool's input if the step is a derivative of a pool that selects,
and then any fractional cells. Given those others, "backward" and "tangent" are linear in the array
and each other's transposes, which is all that derivatives of any order need.
"""

from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._bridge.pool import Pool, Shape
from . import _stock


class Step(NamedTuple):
    name: Literal["forward", "winners", "backward", "tangent"]
    pool: Pool
    sizes: Shape  # of the result's pooled axes
    dtype: np.dtype[Any]

    @property
    def has_input(self) -> bool:
        return self.pool.selects and self.name in ("backward", "tangent")

    def __call__(self, *operands: Any) -> jax.Array:
        return _pool_p.bind(*operands, step=self)


def _result(array: Any, *others: Any, step: Step) -> Any:
    shape = step.pool.resized(array.shape, step.sizes)
    return array.update(shape=shape, dtype=step.dtype, weak_type=False)


def _fill(step: Step, context: Any, result: Any, *buffers: Any) -> None:
    out, array, *cells = (np.asarray(buffer) for buffer in (result, *buffers))
    x = cells.pop(0) if step.has_input else None
    if step.name == "forward":
        step.pool.forward(array, cells, out)
    elif step.name == "winners":
        out[...] = step.pool.winners(array)
    else:
        getattr(step.pool, step.name)(x, array, cells, out)


def _on_our_kernels(*operands: jax.Array, step: Step) -> jax.Array:
    result = jax.ShapeDtypeStruct(step.pool.resized(operands[0].shape, step.sizes), step.dtype)
    if 0 in result.shape:
        return jnp.zeros(result.shape, result.dtype)
    # XLA's FFI hands over its own buffers, where `pure_callback` would copy them.
    return buffer_callback(partial(_fill, step), result)(*operands)


def _on_jax_ops(array: jax.Array, *others: jax.Array, step: Step) -> jax.Array:
    if step.name == "forward":
        return _stock.forward(step.pool, array, others).astype(step.dtype)
    if step.name == "winners":
        return _stock.winners(step.pool, array).astype(step.dtype)
    x, cells = (others[0], others[1:]) if step.has_input else (None, others)
    tangent = partial(_stock.tangent, step.pool, x, cells)
    if step.name == "tangent":
        return tangent(array)
    zeros = jnp.zeros(step.pool.resized(array.shape, step.sizes), step.dtype)
    return jax.vjp(tangent, zeros)[1](array)[0]


def _lower_for_cpu(context: Any, *operands: Any, step: Step) -> Any:
    # An exported module may be loaded where we are not installed.
    is_exported = context.module_context.lowering_parameters.for_export
    function = _on_jax_ops if is_exported else _on_our_kernels
    return mlir.lower_fun(function, multiple_results=False)(context, *operands, step=step)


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
    return result, step._replace(name="tangent")(change, *fixed)


def _transpose(grad: Any, array: Any, *others: Any, step: Step) -> list[Any]:
    if isinstance(grad, ad.Zero):
        return [None] * (1 + len(others))
    name = "tangent" if step.name == "backward" else "backward"
    transposed = step._replace(name=name, sizes=array.aval.shape[1:-1])  # type: ignore[arg-type]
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
mlir.register_lowering(_pool_p, mlir.lower_fun(_on_jax_ops, multiple_results=False))
mlir.register_lowering(_pool_p, _lower_for_cpu, platform="cpu")
ad.primitive_jvps[_pool_p] = _jvp
ad.primitive_transposes[_pool_p] = _transpose
batching.primitive_batchers[_pool_p] = _batch
