"""Read ONNX's tensors and window attributes."""

import math
from typing import Any

import numpy as np

from ..._check.arrays import as_plain
from ..._check.layout import Layout
from ..._check.masks import Array
from ..._check.options import PoolingConvention, count_windows
from ..._check.reduction import Describe, dtype_name
from ..._check.values import flag, integers, remembered, shown
from ..._check.windows import RegularRule, Window
from ..._model.geometry import Geometry, Shape
from ..._model.windows import Regular
from ..._plan.pool import Pool

FLOATS = ("float16", "bfloat16", "float32", "float64")

_AUTO_PADS = {"NOTSET": "", "VALID": "VALID", "SAME_UPPER": "SAME", "SAME_LOWER": "SAME_LOWER"}


def tensor(value: Any, dtypes: tuple[str, ...] = FLOATS) -> Array:
    x = value if type(value) is np.ndarray else as_plain("X", value)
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


@remembered
def window_pool(
    shape: Shape,
    window: tuple[Shape, Shape, Shape, Shape],
    auto_pad: Any,
    ceil_mode: Any,
    counts_padding: bool,
    describe: Describe,
    *options: Any,
) -> Pool:
    """`window` is a `window_of`, and `options` are the arguments of `describe`."""
    (taps, strides, dilations, pads), rank = window, len(shape) - 2
    name, r = _native_padding_name(auto_pad), describe(*options)
    # By the specification, auto_pad settles the sizes alone.
    ceiling = flag("ceil_mode", ceil_mode) and not name
    pads = (0,) * len(pads) if name else pads
    pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
    extents = tuple((k - 1) * d + 1 for k, d in zip(taps, dilations, strict=True))
    if any(max(pair) >= extent for pair, extent in zip(pairs, extents, strict=True)):
        raise ValueError(f"pads {pads} must be below the dilated kernel_shape, {extents}")
    layout = Layout("NC" + "DHW"[-rank:].rjust(rank, "D"))
    options = Window(taps, strides, name or pairs, dilations, ceil_mode=ceiling, data_format=layout)
    native = RegularRule(shape, options, counts_padding=counts_padding)

    def rule(shape: Shape, _: None) -> Geometry:
        try:
            return native(shape)
        except ValueError:  # where ONNX may give an empty result
            sizes, outputs = shape[2:], []
        for size, pair, extent, stride in zip(sizes, pairs, extents, strides, strict=True):
            count = count_windows(PoolingConvention(ceiling), size + sum(pair), extent, stride)
            outputs.append(count - (ceiling and (count - 1) * stride >= size + pair[0]))
        if min(outputs) < 0:
            raise ValueError(
                f"kernel_shape {taps} at dilations {dilations} does not fit X of shape {shape} "
                f"with pads {pads}"
            )
        return Geometry.of(shape, [None, None, *map(Regular, sizes, outputs)])

    return Pool(rule, r)


def _whole_planes(shape: Shape, _: None) -> Geometry:
    return Geometry.of(shape, [None, None, *map(Regular.whole, shape[2:])])


@remembered
def global_pool(shape: Shape, describe: Describe, *options: Any) -> Pool:
    return Pool(_whole_planes, describe(*options))
