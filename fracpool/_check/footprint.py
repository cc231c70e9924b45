"""From the caller's footprint to one with an axis for each axis of the array."""

import math
from typing import Any

import numpy as np

from .._model.footprint import Footprint
from .._model.geometry import Geometry
from .._model.windows import Regular
from .arrays import as_plain
from .layout import Layout

# The elements of a footprint, with the gaps of any dilation.
MOST_ELEMENTS = 1 << 24


def _check_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MOST_ELEMENTS:
        raise ValueError(
            f"footprint spans {shape}, which is more than 2**24 elements; use a smaller one, "
            "or ksize for a box"
        )


def footprint_of(given: Any) -> Footprint:
    array = given if type(given) is np.ndarray else as_plain("footprint", given)
    _check_size(array.shape)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"footprint must hold bool, or 0 and 1, not {array.dtype}")
    flags = array.view(np.uint8) != 0 if array.dtype == bool else array != 0
    if array.dtype != bool and (flags != array).any():
        raise ValueError("footprint must hold bool, or only 0 and 1: its taps have no weights")
    footprint = Footprint.of(np.asarray(flags))
    if 1 not in footprint.flags:
        raise ValueError(f"footprint, of shape {array.shape}, must have at least one true element")
    return footprint


def on_all_axes(footprint: Footprint, layout: Layout) -> Footprint:
    spatial, array = layout.spatial, footprint.array
    if array.ndim != len(spatial):
        raise ValueError(
            f"footprint has shape {array.shape}, but must have an axis for each of the "
            f"{len(spatial)} pooled ones of x, which was {layout.reading}"
        )
    padded = array.reshape(array.shape + (1,) * (len(layout.letters) - array.ndim))
    return Footprint.of(np.moveaxis(padded, range(array.ndim), spatial))


def check_span(geometry: Geometry) -> Geometry:
    _check_size(tuple([w.extent for w in geometry.windows if type(w) is Regular]))
    return geometry
