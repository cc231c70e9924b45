"""Prepared calls, and the one cache that keeps them."""

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..kernels.runtime.jit import Code
from ..kernels.switches import on_change

# The cache holds this much, and starts afresh when it is full. A call counts as its tables, and
# as the second for all else.
CACHE_BYTES, CALL_BYTES = 32 << 20, 4 << 10
SEEN_CALLS = 1 << 12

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


class Reports:
    """What a call would do: its launches, and in words what is done outside the kernels."""

    def __init__(self) -> None:
        self.entries: list[Report | str] = []


# While `explain` runs a function, calls are prepared afresh, and report here instead of running.
reports: ContextVar[Reports | None] = ContextVar("reports", default=None)
explaining = reports.get


def report(entry: Report | str) -> None:
    if listener := explaining():
        listener.entries.append(entry)


class _Cache(dict[Hashable, Any]):
    nbytes = 0

    def clear(self) -> None:
        self.nbytes = 0
        super().clear()


_calls = _Cache()
_seen: set[int] = set()
on_change.extend([_calls.clear, _seen.clear])
remembered_call = _calls.get


def prepared(*key: Any) -> Any:
    """``function(*arguments)``, remembered. The key is the function and then its arguments.

    What it returns has `nbytes`, and is never changed.
    """
    if explaining():
        return key[0](*key[1:])
    call = _calls.get(key)
    return prepare_anew(key) if call is None else call


def prepare_anew(key: tuple[Any, ...]) -> Any:
    call = key[0](*key[1:])
    # Only a call that comes twice is kept. Shapes and cells that never recur would otherwise push
    # out those that do, and keep the allocator and the garbage collector busy.
    if (digest := hash(key)) not in _seen:
        if len(_seen) >= SEEN_CALLS:
            _seen.clear()
        _seen.add(digest)
    elif call.nbytes <= CACHE_BYTES // 4 and not explaining():
        remember(key, call)
    return call


def remember(key: Hashable, call: Any) -> None:
    if _calls.nbytes + call.nbytes + CALL_BYTES > CACHE_BYTES:
        _calls.clear()
    _calls[key], _calls.nbytes = call, _calls.nbytes + call.nbytes + CALL_BYTES
