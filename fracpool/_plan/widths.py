"""How many lanes a stage's vectors have."""

from .._check.windows import Regular, ceil_div
from ..kernels.elements import size_of
from ..kernels.target import VECTOR_BYTES
from .choice import FUSED_TAPS, UNROLLED_TAPS
from .route import Leg, Route, most_taps

# The registers in a vector: each total, and its companion, must stay in registers.
# Only powers of two: LLVM carries other sizes across a branch lane by lane.
WIDTHS = (4, 2, 1)
# The code around a vector costs about as much as this many registers of work.
LOOP_COST, UNROLLED_LOOP_COST = 2.0, 0.3
# From this length on, `sweep` takes one window at a time in its widest vector.
SWEPT_REGISTERS = 26


def _registers(leg: Leg, length: int, lanes: int) -> int:
    """The width that covers a run most cheaply."""
    loop_cost = UNROLLED_LOOP_COST if leg.windows.longest <= UNROLLED_TAPS else LOOP_COST
    return min(WIDTHS, key=lambda width: ceil_div(length, width * lanes) * (width + loop_cost))


def _covering(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _for_strided_row(leg: Leg, w: Regular, lanes: int) -> int:
    """A vector of results takes `stride` times its registers of input."""
    row = w.outputs * leg.run
    registers = min(_registers(leg, row, lanes), max(WIDTHS[0] // w.stride, 1))
    if w.stride > 1 and registers == 1:
        lanes = min(lanes, _covering(row))
    return max(lanes * registers, _covering(leg.run) if w.stride > 1 else 1)


def lanes_for(route: Route, leg: Leg, dtype: str) -> int:
    lanes = VECTOR_BYTES // size_of(dtype)
    if route.general or leg.kernel.startswith("argmax"):
        lanes = min(lanes, VECTOR_BYTES // 4)  # positions take 32 bits, whatever the values take
    if route.general:
        return lanes
    match leg.kernel:
        case "fold" | "slide" | "pile":
            return lanes * _registers(leg, leg.run, lanes)
        case "argmax_runs":  # unrolled code needs the registers for its positions
            widest = WIDTHS[1] if most_taps(route.axes) <= FUSED_TAPS else WIDTHS[0]
            return lanes * min(_registers(leg, leg.run, lanes), widest)
        case "shift" | "unzip" if leg.windows.regular:
            return _for_strided_row(leg, leg.windows.regular, lanes)
        case "sweep" if leg.windows.longest >= SWEPT_REGISTERS * lanes:
            return lanes * WIDTHS[0]
    return lanes
