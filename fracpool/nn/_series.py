"""Where a layer's series of cells starts, and how far along it each training call is."""

import hashlib
import threading
from typing import Any

import torch
from torch import Tensor

from ..compat.torch._modes import is_leaving_python
from ._checkpoints import earlier_step, remember_step


def signed(seed: int) -> int:
    """The same 64 bits, as a tensor can hold them."""
    return (seed + 2**63) % 2**64 - 2**63


def _last_seeding() -> list[Any]:
    """Something that changes with each `torch.manual_seed`, even if the seed is the same.

    The CPU's generator keeps no trace of that, but a new callback is queued for each kind of
    accelerator that has not been started.
    """
    trackers = [getattr(device, "_lazy_seed_tracker", None) for device in (torch.cuda, torch.xpu)]
    return [getattr(tracker, "manual_seed_all_cb", None) for tracker in trackers]


_lock = threading.Lock()
_last_generator: Any = None
_seeds_taken = 0


def fresh_seed() -> int:
    """A seed that follows from PyTorch's generator, which is only read."""
    global _last_generator, _seeds_taken
    with _lock, torch._C._DisableTorchDispatch(), torch._C._DisableFuncTorch():
        state = torch.get_rng_state().numpy().tobytes()
        # Layers made with no draw between them see one state, and must still differ.
        generator = state, _last_seeding()
        _seeds_taken = _seeds_taken + 1 if generator == _last_generator else 0
        _last_generator = generator
        digest = hashlib.sha256(state + _seeds_taken.to_bytes(8, "little")).digest()
    return int.from_bytes(digest[:8], "little") >> 1


def _choose_step(step: Tensor, series: int) -> tuple[Tensor, bool]:
    """The step of this call, and whether the call is a new one."""
    earlier = earlier_step(series)
    chosen = step.clone() if earlier is None else earlier
    remember_step(series, chosen)
    return chosen, earlier is None


def _choose_step_kernel(step: Tensor, series: int) -> tuple[Tensor, Tensor]:
    chosen, is_new = _choose_step(step, series)
    return chosen.clone(), torch.full_like(step, is_new)


# An op, because compiled code can learn only as it runs that a checkpoint is repeating it.
_OP = "fracpool::choose_step"
torch.library.define(
    _OP, "(Tensor step, int series) -> (Tensor, Tensor)", tags=(torch.Tag.pt2_compliant_tag,)
)
torch.library.impl(_OP, "default", _choose_step_kernel)
torch.library.register_fake(_OP, lambda step, _: (torch.empty_like(step), torch.empty_like(step)))


def take_step(step: Tensor, series: int) -> Tensor:
    """The number of this training call. The counter `step` moves on, unless it is a repeat."""
    if is_leaving_python():
        chosen = step.clone()
        step.add_(1)
    elif torch.compiler.is_compiling():
        chosen, advance = torch.ops.fracpool.choose_step(step, series)
        step.add_(advance)
    elif torch._C._functorch.is_functorch_wrapped_tensor(step):
        chosen, is_new = _choose_step(step, series)
        step.add_(int(is_new))
    else:
        with torch._C._DisableFuncTorch():  # torch.func forbids changing a captured tensor
            chosen, is_new = _choose_step(step, series)
            step.add_(int(is_new))
    return chosen if chosen.is_meta else chosen.cpu()
