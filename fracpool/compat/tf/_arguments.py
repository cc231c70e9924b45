"""Read TensorFlow's window attributes, and refuse what it refuses."""

from functools import partial
from typing import Any

import numpy as np

from ..._check.reduction import Describe, maximum
from ..._check.values import entries, integers, is_sequence, remembered, shown
from ..._check.windows import RegularRule, Window
from ..._model.geometry import Geometry, Shape
from ..._model.windows import Regular
from ..._plan.pool import Pool
from ...kernels.vector import ceil_div
from ._tensors import check_dtype

FLOATS = ("float16", "bfloat16", "float32", "float64")
NUMBERS = (*FLOATS, "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")

_FORMATS = {3: ("NWC", "NCW"), 4: ("NHWC", "NCHW"), 5: ("NDHWC", "NCDHW")}


def listed(name: str, value: Any, length: int, lowest: int = 1) -> Shape:
    """An attribute that must be a list of exactly `length` integers."""
    sizes = integers(name, value, lowest)
    if not isinstance(sizes, tuple):
        raise TypeError(f"{name} must be a list of {length} integers, got {shown(value)}")
    if len(sizes) != length:
        raise ValueError(f"{name} must have {length} entries, got {shown(value)}")
    return sizes


def padding_of(padding: Any) -> Any:
    """`tf.nn`'s padding, a name or a pair per axis, in a form that can be hashed."""
    if isinstance(padding, str) or not is_sequence(padding):
        return padding
    pairs = tuple(integers("padding", pair, 0) for pair in entries("padding", padding))
    if not all(isinstance(pair, tuple) and len(pair) == 2 for pair in pairs):
        raise ValueError(f"padding must hold a [before, after] pair per axis, got {shown(padding)}")
    return pairs


def named_padding(padding: Any) -> str:
    if not isinstance(padding, str):
        raise TypeError(f"padding must be 'VALID' or 'SAME' for this op, got {shown(padding)}")
    return padding


def raw_padding(padding: Any, explicit_paddings: Any) -> Any:
    """The two padding attributes of a raw op, as `padding_of` would give them."""
    if named_padding(padding) == "EXPLICIT":
        flat = listed("explicit_paddings", explicit_paddings, 8, 0)
        return tuple(zip(flat[::2], flat[1::2], strict=True))
    if explicit_paddings is not None and integers("explicit_paddings", explicit_paddings, 0) != ():
        raise ValueError(
            f"explicit_paddings {shown(explicit_paddings)} needs padding 'EXPLICIT', "
            f"got {shown(padding)}"
        )
    return padding


def format_of(shape: Shape, data_format: Any) -> str:
    if len(shape) not in _FORMATS:
        raise ValueError(f"input must have 3, 4 or 5 axes, got shape {shape}")
    last, first = _FORMATS[len(shape)]
    if data_format is None:
        return last
    if not isinstance(data_format, str) or data_format not in (last, first):
        error = ValueError if isinstance(data_format, str) else TypeError
        raise error(
            f"data_format must be {last!r} or {first!r} for shape {shape}, got {shown(data_format)}"
        )
    return data_format


def _per_axis(name: str, value: Any, letters: str) -> Shape:
    given = integers(name, 1 if value is None else value)
    sizes, spatial = given if isinstance(given, tuple) else (given,), len(letters) - 2
    if len(sizes) == len(letters):
        return sizes
    if len(sizes) not in (1, spatial):
        raise ValueError(
            f"{name} must have 1, {spatial} or {len(letters)} entries, got {shown(value)}"
        )
    sizes *= spatial // len(sizes)
    return (1, 1, *sizes) if letters[1] == "C" else (1, *sizes, 1)


def _check_explicit(padding: Any, ksize: Shape, letters: str, is_max: bool) -> None:
    if not isinstance(padding, tuple):
        error = ValueError if isinstance(padding, str) else TypeError
        raise error(f"padding must be 'VALID', 'SAME' or a list of pairs, got {shown(padding)}")
    if not is_max or len(letters) == 5:
        raise ValueError(
            f"padding must be 'VALID' or 'SAME' except in 1-D and 2-D max pooling, got {padding}"
        )
    if len(padding) != len(letters):
        raise ValueError(f"padding must have a pair for each axis of {letters}, got {padding}")
    for letter, pair, taps in zip(letters, padding, ksize, strict=True):
        if max(pair) >= (1 if letter in "NC" else taps):
            raise ValueError(
                f"padding must be 0 on N and C and elsewhere below ksize {ksize}, got {padding}"
            )


def _channel_windows(ksize: Shape, strides: Shape, axis: int, shape: Shape) -> Geometry:
    taps = ksize[axis]
    if sum(size > 1 for size in ksize) > 1 or strides[axis] != taps or shape[axis] % taps:
        raise ValueError(
            f"a ksize over channels must divide their number, {shape[axis]}, equal their stride "
            f"and be 1 elsewhere; got ksize {ksize} and strides {strides}"
        )
    windows = Regular(shape[axis], shape[axis] // taps, taps, taps)
    return Geometry.of(shape, [windows if a == axis else None for a in range(len(shape))])


def _geometry(
    native: RegularRule, ksize: Shape, strides: Shape, padding: Any, dilations: Shape, shape: Shape
) -> Geometry:
    """The native windows, except that TensorFlow lets an axis have none."""
    try:
        return native(shape)
    except ValueError:
        letters = native.layout.letters
    outputs = {}
    for axis, size in enumerate(shape):
        if letters[axis] in "NC":
            continue
        pads = sum(padding[axis]) if isinstance(padding, tuple) else 0
        room = size + pads - (ksize[axis] - 1) * dilations[axis] - 1 + strides[axis]
        if padding == "SAME":
            outputs[axis] = ceil_div(size, strides[axis])
        elif room > -strides[axis]:  # its division rounds toward zero
            outputs[axis] = max(room, 0) // strides[axis]
        else:
            raise ValueError(
                f"ksize {ksize} does not fit axis {letters[axis]} of size {size} with padding "
                f"{shown(padding)}; the shape {shape} was read as {letters}"
            )
    return Geometry.of(
        shape, [Regular(n, outputs[a]) if a in outputs else None for a, n in enumerate(shape)]
    )


def window_of(
    shape: Shape, is_max: bool, ksize: Any, strides: Any, padding: Any, data_format: Any,
    dilations: Shape | None = None,
) -> Window:  # fmt: skip
    """With an entry for every axis. `padding` is a `padding_of`."""
    letters = format_of(shape, data_format)
    ksize, strides = _per_axis("ksize", ksize, letters), _per_axis("strides", strides, letters)
    if not (isinstance(padding, str) and padding in ("VALID", "SAME")):
        _check_explicit(padding, ksize, letters, is_max)
    if ksize[0] > 1 or strides[0] > 1:
        raise ValueError(f"ksize {ksize} and strides {strides} must be 1 on the batch axis")
    steps = _per_axis("dilations", dilations, letters)
    return Window(ksize, strides, padding, steps, data_format=letters)


def dilated_sizes(
    spatial: int, window_shape: Any, pooling_type: Any, strides: Any, padding: Any, dilations: Any
) -> tuple[Shape, Shape, Shape]:
    """The taps, strides and dilations of `tf.nn.pool`."""
    if not isinstance(pooling_type, str) or pooling_type not in ("MAX", "AVG"):
        error = ValueError if isinstance(pooling_type, str) else TypeError
        raise error(f"pooling_type must be 'MAX' or 'AVG', got {shown(pooling_type)}")
    taps, ones = listed("window_shape", window_shape, spatial), (1,) * spatial
    steps = ones if strides is None else listed("strides", strides, spatial)
    gaps = ones if dilations is None else listed("dilations", dilations, spatial)
    if gaps != ones and (steps != ones or padding != "VALID"):
        raise ValueError(
            f"dilations {gaps} need strides of 1 and padding 'VALID', got {steps} and "
            f"{shown(padding)}"
        )
    if any(step > size for step, size in zip(steps, taps, strict=True)):
        raise ValueError(f"strides {steps} must not exceed window_shape {taps}")
    return taps, steps, gaps


@remembered
def window_pool(
    shape: Shape, describe: Describe, name: str, dtype: np.dtype[Any], over_channels: bool,
    *arguments: Any,
) -> Pool:  # fmt: skip
    """Check a call on the tensor `name`. The arguments of `window_of` have been made hashable."""
    check_dtype(name, dtype, NUMBERS if describe is maximum else FLOATS)
    window = window_of(shape, describe is maximum, *arguments)
    ksize, strides, channels = window.ksize, window.strides, window.data_format.index("C")
    if ksize[channels] == 1:  # TensorFlow then ignores their stride
        window = window._replace(strides=(*strides[:channels], 1, *strides[channels + 1 :]))
        rule = partial(_geometry, RegularRule(shape, window), *window[:4])
    elif over_channels and len(shape) < 5:
        rule = partial(_channel_windows, ksize, strides, channels)
    else:
        raise ValueError(
            f"ksize must be 1 on the channels except in 1-D and 2-D max_pool, got {ksize}"
        )
    return Pool(lambda shape, _: rule(shape), describe(dtype))
