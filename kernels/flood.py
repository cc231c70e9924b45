"""Fill each row from one narrow pixel: the gradient of a window that is the whole row."""

from typing import Any

from .jit import kernel_factory
from .records import Strip, Window
from .reducer import Reducer, taken
from .rows import RowKernel
from .taps import Axis
from .vector import Lanes, counting


@kernel_factory
def flood(r: Reducer, channels: int) -> Any:
    results = r.lanes // channels * channels
    pixel = r._replace(lanes=1 << (channels - 1).bit_length())

    def fill(job: Any, strip: Strip, plane: Lanes, row: Lanes, a: Window) -> None:
        total = taken(pixel.read(job, plane), (i % channels for i in range(results)), r.lanes)
        for at in counting(0, strip.dst_length, results):
            r.write(job, row, at, total, a.divisor)

    return RowKernel(r, Axis(), fill).build()
