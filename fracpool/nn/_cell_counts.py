"""How many cells an axis gets, also when its size is traced or symbolic.

The rule is TensorFlow's: the size over the ratio, divided in float32 and rounded down.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental import symbolic_shapes

from .._check.layout import Layout
from .._check.sequences import sizes_for_ratio
from ..compat.torch._modes import is_exporting, is_symbolic

# The integer form of the rule is exact up to here. A longer axis is compiled for its size.
LONGEST_SYMBOLIC_AXIS = 2**16


@functools.lru_cache(maxsize=64)
def _integer_rule(ratio: float) -> tuple[int, int, tuple[tuple[int, int], ...]]:
    """The rule without floats, since symbolic sizes have no float32.

    The count is ``(size * denominator + slack) // numerator``. Slack makes up for quotients that
    float32 rounds up to a whole number; it grows by each ``(from_size, amount)`` that is listed.
    """
    single = np.float32(min(ratio, 2.0**32))
    numerator, denominator = float(single).as_integer_ratio()
    sizes = np.arange(LONGEST_SYMBOLIC_AXIS + 1)
    counts = (sizes.astype(np.float32) / single).astype(np.int64)
    needed = counts * numerator - sizes * denominator
    slack, rises = 0, []
    while (short := np.flatnonzero(needed > slack)).size:
        most = int(needed[short[0] :].min()) + numerator - 1
        rises.append((int(short[0]), most - slack))
        slack = most
    return numerator, denominator, tuple(rises)


@torch.compiler.assume_constant_result
def _constant_rule(ratio: float) -> Any:
    return _integer_rule(ratio)  # the compiler would look through the cache, and trace NumPy


@torch.compiler.assume_constant_result
def _known_counts(ratios: tuple[float, ...], *sizes: int) -> tuple[int, ...]:
    return tuple(sizes_for_ratio(Layout("HW"), sizes, ratios))


def _tensor_count(size: Tensor, ratio: float) -> Tensor:
    return (size.float() / torch.full((), ratio, dtype=torch.float32, device="cpu")).long()


def _exported_count(size: Any, ratio: float) -> Any:
    """A new symbol, which the program works out as it runs."""
    count = _tensor_count(torch.full((), size, device="cpu"), ratio).item()
    torch._check(count >= 1)
    return count


def _compiled_count(size: Any, ratio: float) -> Any:
    """An expression of `size`, since reading a tensor's value would break the graph."""
    numerator, denominator, rises = _constant_rule(ratio)
    slack = sum([amount * torch.sym_min(size // start, 1) for start, amount in rises])
    count = size * denominator // numerator
    # With the slack in it, the expression would multiply in length with each layer. As a
    # condition, it only has the few sizes at which it matters compiled again.
    if (size * denominator + slack) // numerator > count:
        count += 1
    if count < 1:
        raise ValueError(f"pooling_ratio {ratio} leaves nothing of an axis of size {size}")
    return count


def _symbolic_count(size: Any, ratio: float) -> Any:
    ratio = float(symbolic_shapes.guard_scalar(ratio))
    if is_symbolic(size):
        if is_exporting():
            return _exported_count(size, ratio)
        if size <= LONGEST_SYMBOLIC_AXIS:
            return _compiled_count(size, ratio)
    size = operator.index(size)
    return _known_counts((ratio, ratio), size, size)[0]


def cell_counts(sizes: Sequence[Any], ratios: Any, output_size: Any) -> tuple[Any, ...]:
    """The output's height and width. One of `ratios` and `output_size` is None."""
    if torch.jit.is_tracing():  # whose sizes are tensors
        return output_size or tuple(map(_tensor_count, sizes, ratios))
    if output_size is None:
        if torch.compiler.is_compiling() or torch.SymInt in map(type, sizes):
            return tuple([_symbolic_count(sizes[axis], ratios[axis]) for axis in (0, 1)])
        return _known_counts(ratios, *sizes)
    for count, size in zip(output_size, sizes, strict=True):
        if is_exporting() and type(size) is not int:  # it may not be known yet
            torch._check(count <= size)
        elif count > size:
            raise ValueError(
                f"output_size {output_size} must lie between 1 and the input size {tuple(sizes)}"
            )
    return output_size
