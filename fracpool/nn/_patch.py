"""Put fracpool's kernels behind the pooling functions of ``torch.nn.functional``."""

import functools
from typing import Any

import torch

from .._patch import Patch
from ..compat import torch as functional
from ..compat.torch._modes import internal
from ._stand_ins import Function, make_stand_in, tally

# PyTorch makes its Lp pooling from the others, so that needs no patch of its own.
_NAMES = [name for name in functional.__all__ if not name.startswith("lp_pool")]
_stand_ins: set[Function] = set()
_SCRIPT_TABLES = (
    "_jit_internal.boolean_dispatched",
    "jit._builtins._find_builtin",
    "jit._builtins._register_builtin",
)


def _script_as(original: Any, stand_in: Any) -> None:
    """Have TorchScript compile the original wherever it meets the stand-in."""
    dispatched = torch._jit_internal.boolean_dispatched
    if builtin := torch.jit._builtins._find_builtin(original):
        torch.jit._builtins._register_builtin(stand_in, builtin)
    elif original in dispatched:
        dispatched[stand_in] = dispatched[original]
    else:
        stand_in.__prepare_scriptable__ = lambda: original


@functools.cache  # TorchScript knows a built-in by its id, so a stand-in must never be freed
def _stand_in(name: str, original: Function) -> Function:
    if original in _stand_ins:
        return original
    stand_in = functools.update_wrapper(make_stand_in(name, original), original)
    # Pickles and fx graphs refer to it by PyTorch's name, and so do not come to need us.
    stand_in.__module__, stand_in.__qualname__ = torch.nn.functional.__name__, name
    _script_as(original, stand_in)
    _stand_ins.add(stand_in)
    return stand_in


def patch() -> Patch:
    """Run the pooling functions of ``torch.nn.functional`` on fracpool's kernels.

    It takes effect at once, for the process, and reaches PyTorch's pooling layers too, since
    they call those functions. No class changes. Dtypes, strides and errors stay PyTorch's, and
    so does every call that the kernels cannot take or would not speed up.

    Returns
    -------
    Patch
        A handle with ``undo()``, and ``counts`` of the calls: ``"kernels"``, and each reason
        for leaving one to PyTorch. As a context manager, it undoes the patch on exit.

    Examples
    --------
    >>> import torch
    >>> from fracpool.nn import patch
    >>> with patch() as handle:
    ...     y = torch.nn.MaxPool2d(2)(torch.ones(8, 16, 64, 64))
    >>> handle.counts
    Counter({'kernels': 1})
    """
    namespace = torch.nn.functional
    # Without its tables TorchScript would fail on a stand-in, so PyTorch then keeps every call.
    names = _NAMES if None not in map(internal, _SCRIPT_TABLES) else []
    stand_ins = {name: _stand_in(name, getattr(namespace, name)) for name in names}
    return Patch(namespace, stand_ins, tally)
