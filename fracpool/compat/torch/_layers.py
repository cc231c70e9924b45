"""PyTorch's pooling arguments as a `Layer`, and the shapes that it accepts.

`torch.compile` traces this module, perhaps with symbolic sizes: so it is plain
arithmetic, without caches or NumPy.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._check.values import LIMIT, entries, flag, integer, is_sequence, real, shown
from ..._model.geometry import Shape

# As an adaptive output size: that of the input.
KEEP = -1

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_NUMBERS = (*_FLOATS, "uint8", "int8", "int16", "int32", "int64")
_ELEMENTS = {"max": _NUMBERS, "avg": (*_FLOATS, "int64")}


class Layer(NamedTuple):
    """One pooling operation, in terms that a custom op's schema can carry.

    ==============  ==================================================================
    kind            numbers: `rank` of each before the semicolon, then single ones
    ==============  ==================================================================
    max             kernel, stride, padding, dilation; ceil mode
    avg             kernel, stride, padding, dilation; ceil mode, counts pads, divisor
    adaptive_max    output size
    adaptive_avg    output size
    fractional_max  output size, kernel
    fractional_avg  output size; pseudo-random, overlapping
    cell_max        output size; pseudo-random, overlapping
    unpool          output size
    ==============  ==================================================================
    """

    kind: str
    rank: int
    numbers: Shape

    def group(self, index: int) -> Shape:
        return self.numbers[index * self.rank : (index + 1) * self.rank]


def per_axis(name: str, value: Any, rank: int, lowest: int = 1) -> Shape:
    """One integer, alone or in a sequence, or one per spatial axis."""
    if type(value) is int and lowest <= value < LIMIT:
        return (value,) * rank
    members = tuple([_integer(name, member, lowest) for member in _members(name, value)])
    if len(members) == 1:
        return members * rank
    if len(members) != rank:
        raise ValueError(f"{name} must be one integer or a sequence of {rank}, got {shown(value)}")
    return members


def _members(name: str, value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return value
    return entries(name, value) if is_sequence(value) else (value,)


def _integer(name: str, value: Any, lowest: int) -> int:
    return value if type(value) is int and lowest <= value < LIMIT else integer(name, value, lowest)


def _kernel_and_stride(rank: int, kernel_size: Any, stride: Any) -> tuple[Shape, Shape]:
    kernel = per_axis("kernel_size", kernel_size, rank)
    if stride is None or (isinstance(stride, (tuple, list)) and not stride):
        return kernel, kernel
    return kernel, per_axis("stride", stride, rank)


def _window(
    rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any
) -> Shape:
    kernel, strides = _kernel_and_stride(rank, kernel_size, stride)
    pads, steps = per_axis("padding", padding, rank, 0), per_axis("dilation", dilation, rank)
    return (*kernel, *strides, *pads, *steps, int(flag("ceil_mode", ceil_mode)))


def max_layer(rank: int, *window: Any) -> Layer:
    return Layer("max", rank, _window(rank, *window))


def avg_layer(
    rank: int,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_include_pad: Any,
    divisor_override: Any = None,
) -> Layer:
    divisor = 0
    if divisor_override is not None:
        divisor = integer("divisor_override", divisor_override, 1 - 2**63, 2**63)
        if not divisor:
            raise ValueError("divisor_override must not be 0; pass None to count the elements")
    window = _window(rank, kernel_size, stride, padding, 1, ceil_mode)
    return Layer("avg", rank, (*window, int(flag("count_include_pad", count_include_pad)), divisor))


def one_each(name: str, value: Any, rank: int) -> Any:
    """One bare value for all axes, or a sequence with one for each."""
    if isinstance(value, (int, float)) or not (isinstance(value, tuple) or is_sequence(value)):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(f"{name} must be one number or a sequence of {rank}, got {shown(value)}")
    return value


def adaptive_layer(kind: str, rank: int, output_size: Any) -> Layer:
    if output_size is None:
        raise TypeError("output_size must be an integer or a sequence, got None")
    sizes = one_each("output_size", output_size, rank)
    numbers = [KEEP if size is None else _integer("output_size", size, 0) for size in sizes]
    return Layer(kind, rank, tuple(numbers))


def fractional_max_layer(
    rank: int, shape: Sequence[int], kernel_size: Any, output_size: Any, output_ratio: Any
) -> Layer:
    check_rank(rank, shape)
    if output_size is None:
        if output_ratio is None:
            raise ValueError("give output_size or output_ratio; both are None")
        output_size = []
        for axis, given in enumerate(one_each("output_ratio", output_ratio, rank)):
            ratio = given if isinstance(given, float) else real("output_ratio", given)
            size = shape[axis - rank]
            if not 0 <= size * ratio < LIMIT:
                raise ValueError(
                    f"output_ratio must leave between 0 and {size} of an axis of that size, "
                    f"got {shown(output_ratio)}"
                )
            output_size.append(int(size * ratio))
    sizes = per_axis("output_size", output_size, rank, 0)
    return Layer("fractional_max", rank, sizes + per_axis("kernel_size", kernel_size, rank))


def unpool_layer(
    rank: int, shape: Sequence[int], kernel_size: Any, stride: Any, padding: Any, output_size: Any
) -> Layer:
    check_rank(rank, shape)
    kernel, strides = _kernel_and_stride(rank, kernel_size, stride)
    pads = per_axis("padding", padding, rank, 0)
    sizes = [(shape[i - rank] - 1) * strides[i] + kernel[i] - 2 * pads[i] for i in range(rank)]
    if output_size is not None:
        given = [_integer("output_size", size, 0) for size in _members("output_size", output_size)]
        given = given[2:] if len(given) == rank + 2 else given
        if len(given) != rank or any(abs(given[i] - sizes[i]) >= strides[i] for i in range(rank)):
            raise ValueError(
                f"output_size must differ from {tuple(sizes)} by less than the stride "
                f"{strides} on each axis, got {shown(output_size)}"
            )
        sizes = given
    if any(size < 1 for size in sizes):
        raise ValueError(
            f"padding {pads} leaves an output of size {tuple(sizes)}; each must be at least 1"
        )
    return Layer("unpool", rank, tuple(sizes))


def check_rank(rank: int, shape: Sequence[int]) -> None:
    if len(shape) - rank not in (1, 2):
        axes = ", ".join("DHW"[-rank:])
        raise ValueError(f"input must have shape (N, C, {axes}) or (C, {axes}), got {tuple(shape)}")


def _count_windows(layer: Layer, axis: int, size: int) -> int:
    taps, stride, pad, step = (layer.group(i)[axis] for i in range(4))
    if pad > taps // 2:
        raise ValueError(
            f"padding must be at most half of kernel_size {layer.group(0)}, got {layer.group(2)}"
        )
    room = size + 2 * pad - (taps - 1) * step - 1
    if layer.numbers[4 * layer.rank]:
        # The ceiling, short of a window that would start in the trailing padding.
        room += min(stride - 1, (taps - 1) * step - pad)
    if room < 0 or (layer.kind == "avg" and layer.rank == 3 and size < taps):
        raise ValueError(
            f"kernel_size {layer.group(0)}, with dilation {layer.group(3)} and padding "
            f"{layer.group(2)}, does not fit an input axis of size {size}; use a smaller one"
        )
    return room // stride + 1


def _output_size(layer: Layer, axis: int, size: int) -> int:
    if layer.kind in ("max", "avg"):
        return _count_windows(layer, axis, size)
    outputs = layer.numbers[axis]
    if layer.kind == "fractional_max":
        most = size - layer.group(1)[axis] + (layer.rank == 2)
        if outputs > most:
            raise ValueError(
                f"output_size {layer.group(0)} is too large: with kernel_size {layer.group(1)}, "
                f"an input axis of size {size} gives at most {max(most, 0)}"
            )
    return size if outputs == KEEP else outputs


def output_shape(layer: Layer, shape: Sequence[int], element: str) -> Shape:
    """The shape of the result, if PyTorch would take this input."""
    check_rank(layer.rank, shape)
    elements = _ELEMENTS.get(layer.kind, _FLOATS)
    if element not in elements:
        raise TypeError(f"input must have one of the dtypes {', '.join(elements)}; got {element}")
    leading, sizes = shape[: -layer.rank], shape[-layer.rank :]
    if any(size == 0 for size in (leading[-1], *sizes)):
        raise ValueError(f"input may be empty only along its batch axis, got shape {tuple(shape)}")
    return (*leading, *(_output_size(layer, axis, size) for axis, size in enumerate(sizes)))


def check_indices(shape: Sequence[int], indices_shape: Sequence[int], element: str) -> None:
    if element != "int64":
        raise TypeError(f"indices must have dtype int64, got {element}")
    if tuple(indices_shape) != tuple(shape):
        raise ValueError(
            f"indices must have the shape of input, {tuple(shape)}; got {tuple(indices_shape)}"
        )


def samples_shape(rank: int, shape: Sequence[int]) -> Shape:
    return shape[0] if len(shape) == rank + 2 else 1, shape[-rank - 1], rank


def are_channels_last(shape: Sequence[int], strides: Sequence[int], rank: int) -> bool:
    """Whether strides rise from C through the spatial axes to N. A tie means no, as in PyTorch."""
    if len(shape) != rank + 2:
        return False
    reach = strides[1]
    for axis in (1, *range(rank + 1, 1, -1)):
        if not 0 < reach <= strides[axis]:
            return False
        reach = strides[axis] * shape[axis]
    return bool(strides[1] < reach <= strides[0])
