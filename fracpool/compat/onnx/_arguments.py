"""Read ONNX's tensors and window attributes."""

import math
from typing import Any

import numpy as np

from ..._check.arrays import Array, as_array
from ..._check.geometry import CACHED_GEOMETRIES, Geometry, Shape, window_geometry
from ..._check.options import Facade, PoolingConvention, count_windows
from ..._check.reduction import dtype_name, reduction
from ..._check.values import flag, integers, remembered, shown
from ..._check.windows import Regular
from ..._run.pooling import Pooling

FLOATS = ("float16", "bfloat16", "float32", "float64")

_AUTO_PADS = {"NOTSET": "", "VALID": "VALID", "SAME_UPPER": "SAME", "SAME_LOWER": "SAME_LOWER"}


def tensor(value: Any, dtypes: tuple[str, ...] = FLOATS) -> Array:
    x = value if type(value) is np.ndarray else np.asarray(as_array("X", value))
    if dtype_name("X", x.dtype) not in dtypes:
        raise TypeError(f"X has dtype {x.dtype}, but this op takes {', '.join(dtypes)}")
    if x.ndim < 3:
        raise ValueError(f"X must have axes N, C and at least one more, got shape {x.shape}")
    if not math.prod(x.shape[1:]):
        raise ValueError(f"X may be empty only on its batch axis, got shape {x.shape}")
    return x


def attribute(name: str, value: Any, length: int, default: int | None = None) -> Shape:
    """A list of `length` integers. Its default is also the lowest value it may hold."""
    if value is None and default is not None:
        return (default,) * length
    values = integers(name, value, 1 if default is None else default)
    if not isinstance(values, tuple):
        raise TypeError(f"{name} must be a list of {length} integers, got {shown(value)}")
    if len(values) != length:
        raise ValueError(
            f"{name} must have {length} entries for the spatial axes of X, got {shown(value)}"
        )
    return values


def window_of(
    x: Array, kernel_shape: Any, strides: Any, dilations: Any, pads: Any
) -> tuple[Shape, Shape, Shape, Shape]:
    spatial = x.ndim - 2
    return (
        attribute("kernel_shape", kernel_shape, spatial),
        attribute("strides", strides, spatial, 1),
        attribute("dilations", dilations, spatial, 1),
        attribute("pads", pads, 2 * spatial, 0),
    )


def _native_padding_name(auto_pad: Any) -> str:
    name = auto_pad.decode(errors="replace") if isinstance(auto_pad, bytes) else auto_pad
    if isinstance(name, str) and name in _AUTO_PADS:
        return _AUTO_PADS[name]
    error = ValueError if isinstance(name, str) else TypeError
    raise error(f"auto_pad must be one of {', '.join(_AUTO_PADS)}; got {shown(auto_pad)}")


@remembered(CACHED_GEOMETRIES)
def window_pooling(
    kind: str,
    parameter: Any,
    dtype: np.dtype[Any],
    shape: Shape,
    window: tuple[Shape, Shape, Shape, Shape],
    auto_pad: Any,
    ceil_mode: Any,
) -> Pooling:
    """`kind` and `parameter` are those of `reduction`, and `window` is a `window_of`."""
    (taps, strides, dilations, pads), sizes = window, shape[2:]
    name, r = _native_padding_name(auto_pad), reduction(kind, dtype, parameter)
    # By the specification, auto_pad settles the sizes alone.
    ceiling = flag("ceil_mode", ceil_mode) and not name
    pads = (0,) * len(pads) if name else pads
    pairs = tuple(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))
    extents = tuple((k - 1) * d + 1 for k, d in zip(taps, dilations, strict=True))
    if any(max(pair) >= extent for pair, extent in zip(pairs, extents, strict=True)):
        raise ValueError(f"pads {pads} must be below the dilated kernel_shape, {extents}")

    if not name.startswith("SAME"):
        rounding = PoolingConvention.FULL if ceiling else PoolingConvention.VALID
        outputs = []
        for size, pair, extent, stride in zip(sizes, pairs, extents, strides, strict=True):
            count = count_windows(rounding, size + sum(pair), extent, stride)
            outputs.append(count - (ceiling and (count - 1) * stride >= size + pair[0]))
        if min(outputs) < 0:
            raise ValueError(
                f"kernel_shape {taps} at dilations {dilations} does not fit X of shape {shape} "
                f"with pads {pads}"
            )
        if 0 in outputs:  # an empty result, where the native functions would refuse
            return Pooling(Geometry(shape, [None, None, *map(Regular, sizes, outputs)]), r)

    options = PoolingConvention.VALID, ceiling, Facade.CHANNELS_FIRST, parameter is Facade.PADDED
    return Pooling(window_geometry(shape, taps, strides, name or pairs, dilations, *options), r)
