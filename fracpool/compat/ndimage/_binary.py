"""Binary morphology. Each function is documented in SciPy, under the same name."""

import operator
import sys
from typing import Any

import numpy as np

from ._arguments import Output, Window, axes_of, input_of
from ._grey import Operator, dilate, erode
from ._scipy import NoPooling, or_scipy

# After its first iteration SciPy visits only the moving edge, and so it wins in the end.
MOST_ITERATIONS = 8


def _apply(
    steps: list[Operator], given: Any, structure: Any, iterations: int, mask: Any, output: Any,
    border_value: Any, origin: Any, axes: Any,
) -> Any:  # fmt: skip
    x = input_of(given)
    scipy_waits = isinstance(x, np.ndarray) and "scipy.ndimage" in sys.modules
    if operator.index(iterations) < 1 or (iterations > MOST_ITERATIONS and scipy_waits):
        raise NoPooling("many iterations, or as many as change anything")
    if mask is not None and (mask := input_of(mask)).shape != x.shape:
        raise ValueError(f"mask must have the input's shape, {x.shape}, not {mask.shape}")
    if mask is not None and iterations > 1 and mask.dtype.itemsize > 1:
        raise NoPooling("iterations under a mask that SciPy would narrow to bytes")
    x, axes = x.astype(bool, copy=False), axes_of(axes, x.ndim)
    if structure is None:  # the centre, and its neighbours along the axes
        structure = np.abs(np.indices((3,) * len(axes)) - 1).sum(0) <= 1
    border = operator.index(border_value) != 0
    out = Output.of(output if isinstance(output, np.ndarray) else None, x)
    window = Window.of(x, out, None, structure, "constant", border, origin, axes, separable=False)
    mask = None if mask is None else mask.astype(bool, copy=False)
    for step in steps:
        for _ in range(iterations):
            x = step(x, window) if mask is None else (step(x, window) & mask) | (x & ~mask)
    return out.filled(x)


@or_scipy
def binary_erosion(
    input: Any, structure: Any = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """True where all elements under the structure are."""
    return _apply([erode], input, structure, iterations, mask, output, border_value, origin, axes)


@or_scipy
def binary_dilation(
    input: Any, structure: Any = None, iterations: int = 1, mask: Any = None, output: Any = None,
    border_value: int = 0, origin: Any = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """True where any element under the mirrored structure is."""
    return _apply([dilate], input, structure, iterations, mask, output, border_value, origin, axes)


@or_scipy
def binary_opening(
    input: Any, structure: Any = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Erosions, and then as many dilations."""
    return _apply(
        [erode, dilate], input, structure, iterations, mask, output, border_value, origin, axes
    )


@or_scipy
def binary_closing(
    input: Any, structure: Any = None, iterations: int = 1, output: Any = None, origin: Any = 0,
    mask: Any = None, border_value: int = 0, brute_force: bool = False, *, axes: Any = None,
) -> Any:  # fmt: skip
    """Dilations, and then as many erosions."""
    return _apply(
        [dilate, erode], input, structure, iterations, mask, output, border_value, origin, axes
    )
