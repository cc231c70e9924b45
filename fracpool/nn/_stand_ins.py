"""What `patch` puts in place of PyTorch's functions.

A small call must cost what it did, and passing on ``*args`` alone would add a tenth to some. So
each has its signature spelt out, and where it can, makes up for the test of the size by skipping
a layer of PyTorch's own Python. The averages have no such layer: they test the size without a call,
and leave out the arguments that are at their defaults, which PyTorch is slow to parse.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function_unary

from ..compat import torch as functional
from ..compat.torch._modes import internal
from ._suitable import reason_to_leave
from ._tied import Tied

Function = Callable[..., Any]

# The smallest input that is ever worth the way to the kernels. Where PyTorch is quicker, it takes
# this many times as much. These are measured crossovers, which benchmarks/patched.py checks.
FEWEST_BYTES = 2**18
_WINDOWS, _ADAPTIVE, _QUICK, _NEVER = 1, 2, 16, 2**40
_ZERO = 0  # to test by identity, which is quick, and which 0.0 and False fail
_SMALL, _GLOBAL = "small input", "global pooling"

# Every call adds to one entry. A Counter would take twice as long over that.
tally: defaultdict[str, int] = defaultdict(int)


@torch.compiler.assume_constant_result  # so that it runs once, and the code has no side effect
def _count_compilation() -> None:
    tally["compiled"] += 1


def _count(reason: str) -> None:
    if is_dynamo_compiling():
        _count_compilation()
    else:
        tally[reason] += 1


def _is_large(
    input: Any, if_contiguous: int, otherwise: int = _QUICK, reason: str = _SMALL
) -> bool:
    """If not, the call is counted as left to PyTorch."""
    if type(input) is not Tensor or is_dynamo_compiling():
        _count("not a plain tensor")
        return False
    try:
        size = input.nbytes  # because a trace would record the number of elements
    except RuntimeError:  # a sparse tensor
        size, reason = -1, "not a plain tensor"
    if size >= FEWEST_BYTES:
        least = FEWEST_BYTES * (if_contiguous if input.is_contiguous() else otherwise)
        # PyTorch's threads shorten its call, but not our way to the kernels.
        if size >= least and size >= least * min(torch.get_num_threads() // 2, 4):
            return True
    tally[reason] += 1
    return False


def _is_global(output_size: Any) -> bool:
    sizes = output_size if type(output_size) in (tuple, list) else (output_size,)
    return all(type(size) is int and size == 1 for size in sizes)


def _pool(name: str, original: Function, input: Tensor, *args: Any) -> Any:
    reason = reason_to_leave(name, input, args)
    if reason is None:
        try:
            result = getattr(functional, name)(
                Tied.apply(input) if input.requires_grad else input, *args
            )
        except (TypeError, ValueError):
            reason = "arguments"  # PyTorch has its own error for this call, or an answer
        else:
            tally["kernels"] += 1
            return result
    tally[reason] += 1
    return original(input, *args)


def _branches(original: Function) -> tuple[Function, Function]:
    """What PyTorch's function calls with and without `return_indices`."""
    dispatch: Any = internal("_jit_internal.boolean_dispatched").get(original, {})
    return dispatch.get("if_true", original), dispatch.get("if_false", original)


def _max_pool(name: str, original: Function) -> Function:
    with_indices, without = _branches(original)
    has_quick_inference = name == "max_pool1d"

    def stand_in(
        input: Any, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1,
        ceil_mode: Any = False, return_indices: Any = False,
    ) -> Any:  # fmt: skip
        if _is_large(input, _WINDOWS) and (
            not has_quick_inference or input.requires_grad or _is_large(input, _QUICK)
        ):
            window = kernel_size, stride, padding, dilation, ceil_mode
            return _pool(name, original, input, *window, return_indices)
        theirs = with_indices if return_indices else without
        return theirs(input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)

    return stand_in


def _avg_pool1d(name: str, original: Function) -> Function:
    def stand_in(
        input: Any, kernel_size: Any, stride: Any = (), padding: Any = 0, ceil_mode: Any = False,
        count_include_pad: Any = True,
    ) -> Any:  # fmt: skip
        try:
            is_small = (
                type(input) is Tensor and not is_dynamo_compiling() and input.nbytes < FEWEST_BYTES
            )
        except RuntimeError:  # a sparse tensor
            is_small = False
        if is_small and ceil_mode is False and count_include_pad is True:
            tally[_SMALL] += 1
            return original(input, kernel_size, stride, padding)
        if _is_large(input, _WINDOWS):
            window = kernel_size, stride, padding, ceil_mode
            return _pool(name, original, input, *window, count_include_pad)
        return original(input, kernel_size, stride, padding, ceil_mode, count_include_pad)

    return stand_in


def _avg_pool(name: str, original: Function) -> Function:
    def stand_in(
        input: Any, kernel_size: Any, stride: Any = (), padding: Any = 0, ceil_mode: Any = False,
        count_include_pad: Any = True, divisor_override: Any = None, *, out: Any = None,
    ) -> Any:  # fmt: skip
        if out is not None:
            _count("arguments")
            window = kernel_size, stride, padding, ceil_mode
            return original(input, *window, count_include_pad, divisor_override, out=out)
        try:
            is_small = (
                type(input) is Tensor and not is_dynamo_compiling() and input.nbytes < FEWEST_BYTES
            )
        except RuntimeError:  # a sparse tensor
            is_small = False
        if (
            is_small
            and ceil_mode is False
            and count_include_pad is True
            and divisor_override is None
        ):
            tally[_SMALL] += 1
            if padding is not _ZERO:
                return original(input, kernel_size, stride, padding)
            if stride is not kernel_size:
                return original(input, kernel_size, stride)
            return original(input, kernel_size)
        if _is_large(input, _WINDOWS):
            window = kernel_size, stride, padding, ceil_mode
            return _pool(name, original, input, *window, count_include_pad, divisor_override)
        return original(
            input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
        )

    return stand_in


def _adaptive_max_pool(name: str, original: Function) -> Function:
    with_indices, without = _branches(original)

    def stand_in(input: Any, output_size: Any, return_indices: Any = False) -> Any:
        if _is_large(input, _ADAPTIVE) and (
            not _is_global(output_size) or _is_large(input, _ADAPTIVE, _NEVER, _GLOBAL)
        ):
            return _pool(name, original, input, output_size, return_indices)
        return (with_indices if return_indices else without)(input, output_size, return_indices)

    return stand_in


def _adaptive_avg_pool(name: str, original: Function) -> Function:
    is_pytorchs = getattr(original, "__globals__", None) is vars(torch.nn.functional)
    op = internal(f"_C._nn.{name}", original) if is_pytorchs else original

    def stand_in(input: Any, output_size: Any) -> Any:
        # PyTorch turns a global average into a mean, which is as quick as ours.
        if _is_large(input, _ADAPTIVE) and (
            not _is_global(output_size) or _is_large(input, _NEVER, _NEVER, _GLOBAL)
        ):
            return _pool(name, original, input, output_size)
        if type(output_size) is int and not has_torch_function_unary(input):
            return op(input, output_size)
        return original(input, output_size)

    return stand_in


def _fractional_max_pool(name: str, original: Function) -> Function:
    with_indices, without = _branches(original)

    def stand_in(
        input: Any, kernel_size: Any, output_size: Any = None, output_ratio: Any = None,
        return_indices: Any = False, _random_samples: Any = None,
    ) -> Any:  # fmt: skip
        args = input, kernel_size, output_size, output_ratio, return_indices, _random_samples
        if _is_large(input, _QUICK):
            return _pool(name, original, *args)
        return (with_indices if return_indices else without)(*args)

    return stand_in


def _max_unpool(name: str, original: Function) -> Function:
    def stand_in(
        input: Any, indices: Any, kernel_size: Any, stride: Any = None, padding: Any = 0,
        output_size: Any = None,
    ) -> Any:  # fmt: skip
        if _is_large(input, _QUICK):
            return _pool(name, original, input, indices, kernel_size, stride, padding, output_size)
        return original(input, indices, kernel_size, stride, padding, output_size)

    return stand_in


_MAKERS = {
    "max_pool": _max_pool,
    "avg_pool1d": _avg_pool1d,
    "avg_pool": _avg_pool,
    "adaptive_max_pool": _adaptive_max_pool,
    "adaptive_avg_pool": _adaptive_avg_pool,
    "fractional_max_pool": _fractional_max_pool,
    "max_unpool": _max_unpool,
}


def make_stand_in(name: str, original: Function) -> Function:
    return (_MAKERS.get(name) or _MAKERS[name[:-2]])(name, original)
