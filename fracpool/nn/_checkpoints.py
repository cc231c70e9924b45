"""Recognise a call that activation checkpointing repeats, and recall the step it had.

A checkpoint restores PyTorch's generator, which seeded layers do not draw from, and has no hook
for other state. So each call is noted on the objects that stand for the blocks around it that
may be repeated: the context of an autograd function, as in a reentrant checkpoint or compiled
code, or the object that a non-reentrant checkpoint's hooks share. The notes go when the graph does.
"""

import inspect
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.utils import checkpoint

from ..compat.torch._modes import internal

_NOTES = "_fracpool_steps"
_INTERNALS = (
    "_C._current_autograd_node",
    "_C._current_graph_task_id",
    "_C._is_fwd_grad_enabled",
    "_C._autograd._pop_saved_tensors_default_hooks",
    "_C._autograd._push_saved_tensors_default_hooks",
    "utils.checkpoint._CheckpointFrame",
)
CAN_RECALL = all(map(internal, _INTERNALS))


@dataclass
class _Calls:
    """The calls of one series in one block."""

    steps: list[Tensor] = field(default_factory=list)
    sites: list[int] = field(default_factory=list)  # of each in compiled code, or 0
    repetition: Any = None  # which run of the block `repeated` counts the calls of
    repeated: int = 0


def _pack_hooks() -> list[Any]:
    """The saved-tensor hooks in force, innermost first. PyTorch shows only the top one."""
    autograd, pairs = torch._C._autograd, []
    if not hasattr(autograd, "_top_saved_tensors_default_hooks"):
        return []  # before 2.8 it shows none, so a non-reentrant repeat is refused
    while pair := autograd._top_saved_tensors_default_hooks(True):
        pairs.append(pair)
        autograd._pop_saved_tensors_default_hooks()
    for pair in reversed(pairs):
        autograd._push_saved_tensors_default_hooks(*pair)
    return [pack for pack, _ in pairs]


def _hooked_blocks() -> Iterator[tuple[Any, Any]]:
    """The non-reentrant blocks around this call, each with a mark of its repetition, or None."""
    for hook in _pack_hooks():
        if getattr(hook, "__module__", None) != checkpoint.__name__:
            continue
        for cell in inspect.unwrap(hook).__closure__ or ():
            held = cell.cell_contents
            if isinstance(held, checkpoint._CheckpointFrame):
                yield held, None
            elif isinstance(held, weakref.ref):
                yield held(), weakref.ref(hook)


def _function_contexts() -> Iterator[Any]:
    """The contexts of the autograd functions whose `forward` is running."""
    # Forward-mode autograd is off within those, which spares other calls the search.
    frame = None if torch._C._is_fwd_grad_enabled() else inspect.currentframe()
    # Beyond a backward pass lie blocks that this call, being a repeat, is already noted in.
    while frame is not None and frame.f_code.co_name != "_engine_run_backward":
        code = frame.f_code
        if code.co_name == "forward" and code.co_argcount and code.co_varnames[0] != "self":
            context = frame.f_locals.get(code.co_varnames[0])
            if isinstance(context, BackwardCFunction):
                yield context
        frame = frame.f_back


def remember_step(series: int, site: int, step: Tensor) -> None:
    blocks = list(_function_contexts())
    for block, repetition in _hooked_blocks():
        if repetition is not None:  # the blocks further out are not running for the first time
            break
        blocks.append(block)
    for block in blocks:
        calls = vars(block).setdefault(_NOTES, {}).setdefault(series, _Calls())
        calls.steps.append(step)
        calls.sites.append(site)


def _repeated_block() -> tuple[Any, Any] | None:
    for block, repetition in _hooked_blocks():
        if repetition is not None:
            return block, repetition
    backward_pass = torch._C._current_graph_task_id()
    return None if backward_pass == -1 else (torch._C._current_autograd_node(), backward_pass)


def _repeats_in_order(block: Any) -> bool:
    """Another function's `backward` may repeat calls last first, as a reversible network does."""
    return (
        isinstance(block, checkpoint._CheckpointFrame)
        or getattr(block, "_forward_cls", None) is checkpoint.CheckpointFunction
    )


def earlier_step(series: int, site: int) -> Tensor | None:
    """The step of the call that this one repeats, or None if it is new."""
    found = _repeated_block()
    if found is None:
        return None
    block, repetition = found
    calls = getattr(block, _NOTES, {}).get(series, _Calls())
    if site and calls.sites.count(site) == 1 and not _repeats_in_order(block):
        return calls.steps[calls.sites.index(site)]
    if calls.repetition != repetition:
        calls.repetition, calls.repeated = repetition, 0
    is_ambiguous = len(calls.steps) > 1 and not _repeats_in_order(block)
    if is_ambiguous or calls.repeated == len(calls.steps):
        raise RuntimeError(
            "a seeded fractional pooling layer was called during a backward pass, and cannot "
            "tell which earlier call to repeat the cells of; use torch.utils.checkpoint "
            "(reentrant, before PyTorch 2.8), keep the layer outside the recomputed block, or "
            "give it deterministic=True"
        )
    calls.repeated += 1
    return calls.steps[calls.repeated - 1]
