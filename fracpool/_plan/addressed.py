"""Programs for the tensors of a framework, which allocates their results and gives addresses.

Strides count elements here, and a result is dense in the given order of its axes. The caller runs
each step with `Program.launch_at`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from .._check.memory import check_fits
from .._model.geometry import Shape
from .._model.strides import dense_strides
from .._run.cache import cached as cached
from .._run.cache import current_cache as current_cache
from .._run.program import Buffer, Kernels, Program
from .._threads.launcher import follow_for_tensors as follow_for_tensors
from .direct import Layouts
from .pool import Pool
from .scatter import Operand, plan_sending, sharing_threads
from .winners import passes_by_places
from .winners import repays_placing as repays_placing

# From a source's shape and strides to the order of the result's axes in memory.
Ordering = Callable[[Shape, Shape], Shape]


def _in_bytes(strides: Shape, dtype: np.dtype[Any]) -> Shape:
    return tuple([step * dtype.itemsize for step in strides])


def _dense(program: Program, order: Shape) -> Program:
    if program.launch is None:
        check_fits(program.shape, program.dtype.itemsize)
    program.strides = dense_strides(program.shape, order, 1)
    return program


def _plan_pass(pool: Pool, shape: Shape, given: Any, strides: Shape, ordering: Ordering) -> Program:
    order, strides = ordering(shape, strides), _in_bytes(strides, pool.reduction.dtype)
    return _dense(pool.plan(tuple(shape), given, strides, Layouts(order=order)), order)


def pass_at(pool: Pool, shape: Shape, given: Any, strides: Shape, ordering: Ordering) -> Program:
    """`Pool.forward` as one launch, or none if the result is empty."""
    key, cache = (_plan_pass, pool, shape, given, strides, ordering), current_cache()
    return cache.get(key) or cache.fill(key)


def _plan_places(pool: Pool, shape: Shape, order: Shape) -> Program:
    geometry, r = pool.rule(shape, None), pool.reduction
    program = Program(geometry.out_shape, r.dtype, Buffer.of(geometry.out_shape, order, r.dtype))
    if passes := passes_by_places(geometry.transposed(order), r.source, True):
        program.steps = [Kernels(launch) for launch in passes]
    return _dense(program, order)


def places_at(pool: Pool, shape: Shape, order: Shape) -> Program:
    """For the maximum of a dense source: the two `Passes` by places, or no steps if none suit."""
    return cached(_plan_places, pool, shape, order)


def _plan_scatter(
    dtype: np.dtype[Any], adds: bool, sizes: Shape, order: Shape, threads: int, source: Shape,
    *strides: Shape,
) -> Program:  # fmt: skip
    values, indices = (
        Operand(tuple(source), _in_bytes(steps, kind), kind)
        for steps, kind in zip(strides, (dtype, np.dtype(np.int64)), strict=True)
    )
    first = len(source) - len(sizes)
    shape, spatial = (*source[:first], *sizes), tuple(range(first, len(source)))
    layouts = Layouts(order=order)
    program = plan_sending("", spatial, dtype, adds, shape, values, indices, layouts, threads)
    return _dense(program, order)


def scatter_at(
    dtype: np.dtype[Any], adds: bool, sizes: Shape, order: Shape, *layouts: Shape
) -> Program:
    """Send values to int64 indices in planes of `sizes`.

    The layouts are the shape of both, and the strides of each.
    """
    return cached(_plan_scatter, dtype, adds, sizes, order, sharing_threads(), *layouts)
