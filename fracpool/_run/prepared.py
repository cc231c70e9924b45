"""Prepared calls, and the one cache that keeps them."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..kernels.runtime.jit import Code
from ..kernels.switches import on_change

# The cache holds this much, and a call counts as at least the second. When full, it starts afresh.
CACHE_BYTES, LEAST_BYTES = 16 << 20, 32 << 10
# Plans over this size are shaped again on every call.
KEPT_PLAN_BYTES = 4 << 20

# Takes the handles of a source, its mask or indices, a result, and its mask or indices.
# Returns the alarm word. `kernels.runtime.launch` tells what a handle is.
Launch = Callable[[int, int, int, int], int]


class Report(NamedTuple):
    """What one launch would do."""

    codes: list[Code]
    tasks: int
    threads: int
    scratch_bytes: int  # per thread
    notes: list[str]


# While `explain` runs a function, calls are prepared afresh, and report here instead of running.
reports: ContextVar[list[Report | str] | None] = ContextVar("reports", default=None)


def note(text: str) -> None:
    """Tell `explain` of something that is done outside the kernels."""
    if (listed := reports.get()) is not None:
        listed.append(text)


class _Cache(dict[Hashable, Any]):
    nbytes = 0

    def clear(self) -> None:
        self.nbytes = 0
        super().clear()


_calls = _Cache()
on_change.append(_calls.clear)


def prepared(*key: Any) -> Any:
    """``function(*arguments)``, remembered. The key is the function and then its arguments.

    What it returns has `nbytes`, and is never changed.
    """
    call = _calls.get(key)
    if reports.get() is not None:
        return key[0](*key[1:])
    if call is None:
        call = key[0](*key[1:])
        size = max(call.nbytes, LEAST_BYTES)
        if _calls.nbytes + size > CACHE_BYTES:
            _calls.clear()
        _calls[key], _calls.nbytes = call, _calls.nbytes + size
    return call
