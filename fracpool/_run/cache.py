"""The one cache of what is planned. A key is a function and its arguments, or a fingerprint."""

from collections.abc import Hashable
from contextvars import ContextVar
from typing import Any

from ..kernels.switches import on_change

# It starts afresh when it holds this much.
CACHE_BYTES = 32 << 20
# Bytes charged for each entry, beside the `nbytes` of its tables.
ENTRY_BYTES = 4 << 10
# The keys that are known to have come once.
SEEN_KEYS = 1 << 13


class Cache(dict[Hashable, Any]):
    def __init__(self) -> None:
        self._nbytes, self._seen = 0, dict[int, Any]()

    def forget(self) -> None:
        self._nbytes = 0
        self._seen.clear()
        self.clear()

    def fill(self, key: tuple[Any, ...]) -> Any:
        """Make the value of a key that is missing."""
        value = key[0](*key[1:])
        if self.recurs(key):
            self.keep(key, value, getattr(value, "nbytes", 0))
        return value

    def recurs(self, key: Hashable, identified: Any = None) -> bool:
        """Only a key that comes twice is worth keeping.

        Others would push those out, and keep the allocator and the garbage collector busy.
        What a key tells by identity is held, lest a new object take its address and seem the same.
        """
        if (digest := hash(key)) in self._seen:
            return True
        if len(self._seen) >= SEEN_KEYS:
            self._seen.clear()
        self._seen[digest] = identified
        return False

    def keep(self, key: Hashable, value: Any, nbytes: int) -> None:
        if (nbytes := nbytes + ENTRY_BYTES) <= CACHE_BYTES // 4:
            if self._nbytes + nbytes > CACHE_BYTES:
                self._nbytes = 0
                self.clear()
            self[key], self._nbytes = value, self._nbytes + nbytes


_cache = Cache()
on_change.append(_cache.forget)
# `explain` puts another in its place.
cache_in_use: ContextVar[Cache] = ContextVar("cache_in_use", default=_cache)
current_cache = cache_in_use.get


def cached(*key: Any) -> Any:
    """``function(*arguments)``, remembered."""
    cache = current_cache()
    return cache.get(key) or cache.fill(key)
