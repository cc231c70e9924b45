"""Run `kernels.indices.scatter`."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from .._containers.masks import Array
from .._model.operations import native
from .._plan.scatter import Scattering, Sending, plan_scatter
from .._plan.strides import Strided
from ..kernels.runtime.records import SAW_BAD_INDEX
from ..kernels.switches import switches
from .prepared import Launch, Report, explaining, report
from .threads import launcher, threads_at_hand, workers_for


def summable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which gradients of `dtype` are added."""
    return np.dtype("float32") if dtype.itemsize == 2 else dtype


def converted(name: str, x: Array, dtype: np.dtype[Any]) -> Array:
    """`x` in either byte order of `dtype`. It overflows to infinity without a warning."""
    if x.dtype is dtype or native(x.dtype) == dtype:
        return x
    report(f"{name} is copied whole, from {x.dtype} to {dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        return x.astype(dtype)


def sharing_threads() -> int:
    """The threads to plan for: unlike tiles, the bands of a plane depend on them."""
    return switches.threads or threads_at_hand()


def _report(scattering: Scattering, arrays: tuple[Strided, ...], *_: int) -> int:
    tasks, work = scattering.words[:2]
    is_strided = any(array.contiguous_from() for array in arrays[:2])
    notes = ["a view among the inputs is copied a batch at a time"] * is_strided
    report(Report([scattering.code], tasks, workers_for(tasks, work), 0, notes))
    return 0


@dataclass(slots=True)
class Sender:
    """A scatter that is prepared for its values, indices and result. It is never changed."""

    job: Sending
    arrays: tuple[Strided, Strided, Strided]
    axes: range  # those that positions count over
    threads: int
    launch: Launch = field(init=False)
    kept: object = None  # what `launch` points into
    nbytes: int = 0

    def __post_init__(self) -> None:
        scattering = plan_scatter(self.job, self.arrays, self.axes, self.threads)
        if explaining():
            self.launch = partial(_report, scattering, self.arrays)
        else:
            plan = scattering.shaped()
            self.launch, self.kept, self.nbytes = (
                launcher(plan),
                (scattering, plan),
                len(plan.memory),
            )

    def send(self, values: int, indices: int, result: int) -> bool:
        """Fill a result, which is zero if it is a view. False means an index outside its plane."""
        alarm = self.launch(values, indices, result, 0)
        if alarm and not alarm & SAW_BAD_INDEX:  # they stray too far for threads to share a plane
            return Sender(self.job, self.arrays, self.axes, 1).send(values, indices, result)
        return not alarm
