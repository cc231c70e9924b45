"""What a launch needs."""

import struct
from typing import Any, NamedTuple

from numpy.typing import NDArray

# A `kernels.shape.records.Header`, less its walker.
_HEADER = struct.Struct("8x3q")


class Plan(NamedTuple):
    """A job that is ready to run on any arrays of its shapes and strides."""

    address: int  # of a record whose first word is the kernel that walks the tasks
    tasks: int
    work: int  # roughly the bytes that pass through the kernels
    scratch_bytes: int  # per worker
    memory: NDArray[Any]  # where the record lies


def plan_in(memory: NDArray[Any], address: int) -> Plan:
    return Plan._make((address, *_HEADER.unpack_from(memory.data), memory))
