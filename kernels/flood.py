"""Fill each row from one element: the gradient of a window that is the whole row."""

from typing import Any

from .jit import kernel_factory
from .records import Strip, Window
from .reducer import Reducer
from .rows import RowKernel
from .taps import Axis
from .vector import Lanes, counting


@kernel_factory
def flood(r: Reducer) -> Any:
    def fill(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        (value,) = r._replace(lanes=1).read(job._replace(src_end=None), plane)
        for at in counting(0, strip.dst_length, r.lanes):
            r.write(job, row, at, (value.first().splat(r.lanes),), a.divisor)

    return RowKernel(r, Axis(), fill).build()
