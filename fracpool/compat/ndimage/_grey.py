"""Grey morphology with flat structures. Each function is documented in SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ... import max_pool, min_pool
from ._arguments import Output, Window, input_of
from ._scipy import NoPooling, or_scipy

Operator = Callable[[Any, Window], Any]


def erode(x: Any, window: Window) -> Any:
    return window.pool(min_pool, x)


def dilate(x: Any, window: Window) -> Any:
    return window.flipped().pool(max_pool, x)


def _open(x: Any, window: Window) -> Any:
    return dilate(erode(x, window), window)


def _close(x: Any, window: Window) -> Any:
    return erode(dilate(x, window), window)


def _unchanged(x: Any, window: Window) -> Any:
    return x


def _apply(
    operator: Operator, less: Operator | None, given: Any, size: Any, footprint: Any,
    structure: Any, output: Any, *placement: Any,
) -> Any:  # fmt: skip
    """The result of `operator`, minus any of `less`."""
    if structure is not None:
        heights = np.asarray(structure, np.float64)
        footprint = np.ones(heights.shape, bool) if footprint is None else footprint
        if heights.any() or heights.shape != np.shape(footprint):
            raise NoPooling("a structure that is not flat")
    x = input_of(given)
    out = Output.of(output, x)
    window = Window.of(x, out, size, footprint, *placement, separable=structure is None)
    result = operator(x, window)
    if less is None:
        return out.filled(result)
    if out.dtype == bool and _unchanged in (operator, less):  # SciPy has no gradient of bool
        return out.filled(result ^ less(x, window))
    return out.filled(result.astype(out.dtype, copy=False) - less(x, window))


@or_scipy
def grey_erosion(
    input: Any, size: Any = None, footprint: Any = None, structure: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The minimum under the structuring element."""
    return _apply(erode, None, input, size, footprint, structure, output, mode, cval, origin, axes)


@or_scipy
def grey_dilation(
    input: Any, size: Any = None, footprint: Any = None, structure: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The maximum under the mirrored structuring element."""
    return _apply(dilate, None, input, size, footprint, structure, output, mode, cval, origin, axes)


@or_scipy
def grey_opening(
    input: Any, size: Any = None, footprint: Any = None, structure: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """An erosion, and then a dilation."""
    return _apply(_open, None, input, size, footprint, structure, output, mode, cval, origin, axes)


@or_scipy
def grey_closing(
    input: Any, size: Any = None, footprint: Any = None, structure: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """A dilation, and then an erosion."""
    return _apply(_close, None, input, size, footprint, structure, output, mode, cval, origin, axes)


@or_scipy
def white_tophat(
    input: Any, size: Any = None, footprint: Any = None, structure: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The input minus its opening."""
    return _apply(
        _unchanged, _open, input, size, footprint, structure, output, mode, cval, origin, axes
    )


@or_scipy
def black_tophat(
    input: Any, size: Any = None, footprint: Any = None, structure: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The input's closing minus the input."""
    return _apply(
        _close, _unchanged, input, size, footprint, structure, output, mode, cval, origin, axes
    )


@or_scipy
def morphological_gradient(
    input: Any, size: Any = None, footprint: Any = None, structure: Any = None, output: Any = None,
    mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, *, axes: Any = None,
) -> Any:  # fmt: skip
    """The dilation minus the erosion."""
    output = output if isinstance(output, np.ndarray) else None  # SciPy ignores a dtype here
    return _apply(
        dilate, erode, input, size, footprint, structure, output, mode, cval, origin, axes
    )
