"""What planning makes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Larger tables take less time to make than to use.
KEPT_TABLE_BYTES = 1 << 20


def address_of(array: NDArray[Any]) -> int:
    return int(array.__array_interface__["data"][0])


class Tables(list[NDArray[Any]]):
    """The records and tables that a plan's addresses point into, kept alive."""

    def add(self, table: Any, dtype: str = "int64") -> int:
        self.append(np.ascontiguousarray(table, dtype))
        return address_of(self[-1])


class Plan(NamedTuple):
    """A job that is ready to run on any arrays of its shape."""

    address: int  # of a record whose first word is the kernel that walks the tasks
    tasks: int
    work: int  # roughly the bytes that pass through the kernels
    scratch_bytes: int  # per worker
    tables: Tables

    @property
    def is_worth_keeping(self) -> bool:
        return sum(table.nbytes for table in self.tables) <= KEPT_TABLE_BYTES
