"""Run `kernels.indices.scatter`."""

from typing import Any, NamedTuple

import numpy as np

from .._containers.masks import Array
from .._model.geometry import Shape
from .._model.operations import native
from .._plan.plan import Plan
from .._plan.scatter import Scattering, Sending, plan_scatter
from .._plan.strides import Strided
from ..kernels.reduce.elements import size_of
from ..kernels.runtime.records import SAW_BAD_INDEX
from ..kernels.switches import switches
from .prepared import KEPT_PLAN_BYTES, Launch, Report, note, prepared, reports
from .threads import launcher, threads_at_hand, workers_for


def summable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which gradients of `dtype` are added."""
    return np.dtype("float32") if dtype.itemsize == 2 else dtype


def converted(name: str, x: Array, dtype: np.dtype[Any]) -> Array:
    """`x` in either byte order of `dtype`. It overflows to infinity without a warning."""
    if x.dtype is dtype or native(x.dtype) == dtype:
        return x
    note(f"{name} is copied whole, from {x.dtype} to {dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        return x.astype(dtype)


class _Call(NamedTuple):
    launch: Launch | None  # or None if it must be shaped when it runs
    scattering: Scattering
    plan: Plan | None  # kept alive for `launch`

    @property
    def nbytes(self) -> int:
        return self.scattering.bases_bytes if self.plan else 0

    def run(self, values: int, indices: int, result: int) -> int:
        if self.launch:
            return self.launch(values, indices, result, 0)
        if (listed := reports.get()) is None:
            plan = self.scattering.shaped()
            return launcher(plan)(values, indices, result, 0)
        tasks, work, *_ = self.scattering.words
        threads = workers_for(Plan(0, tasks, work, 0, np.empty(0)))
        is_strided = any(self.scattering.words[-3:-1])
        notes = ["a view among the inputs is copied a batch at a time"] * is_strided
        listed.append(Report([self.scattering.code], tasks, threads, 0, notes))
        return 0


def _prepare(
    job: Sending, source: Shape, target: Shape, axes: range, threads: int, *strides: Any
) -> _Call:
    sizes = size_of(job.dtype), size_of(job.index_dtype), size_of(job.dtype)
    arrays = map(Strided, (source, source, target), strides, sizes)
    scattering = plan_scatter(job, source, target, axes, threads, tuple(arrays))
    if scattering.bases_bytes > KEPT_PLAN_BYTES or reports.get() is not None:
        return _Call(None, scattering, None)
    plan = scattering.shaped()
    return _Call(launcher(plan), scattering, plan)


def send(
    job: Sending, source: Shape, target: Shape, axes: range,
    strides: tuple[Shape, Shape, Shape], handles: tuple[int, int, int], threads: int = 0,
) -> int:  # fmt: skip
    """Run once, and return the alarm word. The arrays are the values, the indices and the result."""
    threads = threads or switches.threads or threads_at_hand()
    call: _Call = prepared(_prepare, job, source, target, axes, threads, *strides)
    return call.run(*handles)


def strayed(alarm: int) -> bool:
    """Whether indices lay too far from their rows for threads to share a plane."""
    return bool(alarm) and not alarm & SAW_BAD_INDEX


def send_arrays(
    values: Array, indices: Array, result: Array, axes: range, dtype: str, adds: bool
) -> bool:
    """Fill `result`, unless an index lies outside its plane: then return False."""
    index = "int32" if indices.itemsize == 4 else "int64"
    job = Sending(dtype, index, adds, not values.dtype.isnative, not indices.dtype.isnative)
    strides, handles = (
        (values.strides, indices.strides, result.strides),
        (id(values), id(indices), id(result)),
    )
    runs = reports.get() is None
    for threads in (0, 1):
        if runs and not result.flags.c_contiguous:  # the kernel clears only contiguous memory
            result[...] = 0
        alarm = send(job, values.shape, result.shape, axes, strides, handles, threads)
        if not strayed(alarm):
            break
    if runs and not result.dtype.isnative:
        result.byteswap(inplace=True)
    return not alarm
