"""What a launch needs."""

import struct
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

# A `kernels.shape.records.Header`, less its walker.
_HEADER = struct.Struct("8x3q")


@dataclass(slots=True)
class Plan:
    """A job that is ready to run on any arrays of its shapes and strides."""

    address: int  # of a record whose first word is the kernel that walks the tasks
    tasks: int
    work: int  # roughly the bytes that pass through the kernels
    scratch_bytes: int  # per worker
    memory: NDArray[Any] | bytes  # where the record lies


def plan_in(memory: NDArray[Any], address: int) -> Plan:
    tasks, work, scratch_bytes = _HEADER.unpack_from(memory)  # type: ignore[arg-type]
    return Plan(address, tasks, work, scratch_bytes, memory)
