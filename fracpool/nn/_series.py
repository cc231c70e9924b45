"""The seeds of a call's cells: from PyTorch's generator, or from a seeded layer's own series."""

import contextlib
import itertools

import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_innermost_proxy_mode
from torch.utils.checkpoint import checkpoint

from ..compat.torch._modes import internal, is_leaving_python
from ._checkpoints import CAN_RECALL, earlier_step, remember_step

_SEED_LIMIT = 2**32
_outside_transforms = internal("_C._DisableFuncTorch", contextlib.nullcontext)
_is_transformed_tensor = internal("_C._functorch.is_functorch_wrapped_tensor", lambda _: True)
_sites = itertools.count(1)


def signed(seed: int) -> int:
    """The same 64 bits, as a tensor can hold them."""
    return (seed + 2**63) % 2**64 - 2**63


@torch.compiler.assume_constant_result
def has_memory_budget() -> bool:
    """Whether a compiled backward pass may work anything out again from the graph's inputs."""
    budget = internal("_functorch.config.activation_memory_budget", 1)
    is_limited = budget < 1 or internal("_functorch.config.aggressive_recomputation", False)
    return is_limited and torch.is_grad_enabled()


def _draw_for_compiler() -> Tensor:
    """The numbers of `randint`, by an op for which Inductor has no generator of its own."""
    return torch.ops.aten.random.to(torch.empty(2, dtype=torch.int64, device="cpu"), _SEED_LIMIT)


def draw_seeds() -> Tensor:
    if is_leaving_python():
        return torch.randint(_SEED_LIMIT, (2,), device="cpu")
    if torch.compiler.is_dynamo_compiling():
        if has_memory_budget():  # a repeated draw gets its numbers back only within a checkpoint
            return checkpoint(_draw_for_compiler, use_reentrant=False)
        return _draw_for_compiler()
    with _outside_transforms():  # the samples of a `vmap` share their cells, as in a batch
        return torch.randint(_SEED_LIMIT, (2,), device="cpu")


def can_count() -> bool:
    """Whether a repeated call would be recognised. A recorded graph cannot learn of it."""
    if is_leaving_python() or not CAN_RECALL:
        return False
    return torch.compiler.is_dynamo_compiling() or get_innermost_proxy_mode() is None


def _choose_step(step: Tensor, series: int, site: int = 0) -> tuple[Tensor, bool]:
    """The step of this call, and whether the call is a new one."""
    earlier = earlier_step(series, site)
    chosen = step.clone() if earlier is None else earlier
    remember_step(series, site, chosen)
    return chosen, earlier is None


def _choose_step_kernel(step: Tensor, series: int, site: int = 0) -> tuple[Tensor, Tensor]:
    chosen, is_new = _choose_step(step, series, site)
    return chosen.clone(), torch.full_like(step, is_new)


# An op, because compiled code can learn only as it runs that a checkpoint is repeating it.
_OP = "fracpool::choose_step"
_SCHEMA = "(Tensor step, int series, int site=0) -> (Tensor, Tensor)"
torch.library.define(_OP, _SCHEMA, tags=(torch.Tag.pt2_compliant_tag,))
torch.library.impl(_OP, "default", _choose_step_kernel)
torch.library.register_fake(_OP, lambda step, *_: (torch.empty_like(step), torch.empty_like(step)))


@torch.compiler.assume_constant_result
def _new_site() -> int:
    """A number for one call in compiled code, whose backward pass may repeat any of them."""
    return next(_sites)


def take_step(step: Tensor, series: int) -> Tensor:
    """The number of this call. The counter `step` moves on, unless it is a repeat."""
    if torch.compiler.is_compiling():
        chosen, advance = torch.ops.fracpool.choose_step(step, series, _new_site())
        step.add_(advance)
    else:
        # torch.func forbids changing a tensor that it was not given.
        with contextlib.nullcontext() if _is_transformed_tensor(step) else _outside_transforms():
            chosen, is_new = _choose_step(step, series)
            step.add_(int(is_new))
    return chosen if chosen.is_meta else chosen.cpu()
