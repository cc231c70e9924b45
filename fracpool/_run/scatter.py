"""Run `kernels.scatter`."""

from typing import Any

import numpy as np

from .._check.arrays import Array
from .._plan.plan import Plan
from .._plan.scatter import Sending, plan_scatter
from ..kernels.records import SAW_BAD_INDEX
from .threads import NOTHING, execute, threads_at_hand


def summable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which gradients of `dtype` are added."""
    return np.dtype("float32") if dtype.itemsize == 2 else dtype


def narrowed(sums: Array, dtype: np.dtype[Any]) -> Array:
    """Back from `summable`. Like the kernels, it overflows to infinity without a warning."""
    if sums.dtype == dtype:
        return sums
    with np.errstate(over="ignore"):
        return sums.astype(dtype)


class Sender:
    """A `Sending`, and its plan for each number of threads."""

    def __init__(self, job: Sending) -> None:
        self._job, self._plans, self.shares_planes = job, dict[int, Plan](), True

    def send(self, values: Array, indices: Array, result: Array) -> bool:
        """Fill `result`, unless an index lies outside its plane: then return False."""
        threads = threads_at_hand() if self.shares_planes else 1
        if (plan := self._plans.get(threads)) is None:
            plan = plan_scatter(self._job, threads)
            if plan.is_worth_keeping:
                self._plans[threads] = plan
        alarm = execute(plan, values, indices, result, NOTHING)
        if alarm and not alarm & SAW_BAD_INDEX and threads > 1:
            self.shares_planes = False  # these indices stray too far from their rows
            return self.send(values, indices, result)
        return not alarm
