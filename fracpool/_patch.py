"""The handle that a framework's `patch()` returns."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

_lock = threading.Lock()
_active: list[Patch] = []  # oldest first


class Patch:
    """Replaces attributes of `namespace` at once, until `undo()` or the end of a `with` block.

    Patches may nest and may be undone in any order: the newest that remains is in effect.
    """

    def __init__(self, namespace: object, replacements: dict[str, Callable[..., Any]]) -> None:
        self._namespace = namespace
        with _lock:
            self._replaced = {name: getattr(namespace, name) for name in replacements}
            for name, replacement in replacements.items():
                setattr(namespace, name, replacement)
            _active.append(self)

    def undo(self) -> None:
        """Put back what this patch replaced. A second call does nothing."""
        with _lock:
            if self not in _active:
                return
            position = _active.index(self)
            del _active[position]
            newer = [patch for patch in _active[position:] if patch._namespace is self._namespace]
            for name, replaced in self._replaced.items():
                cover = next((patch for patch in newer if name in patch._replaced), None)
                if cover is None:
                    setattr(self._namespace, name, replaced)
                else:
                    # The newer patch stays in effect, and must not bring ours back when it ends.
                    cover._replaced[name] = replaced

    def __enter__(self) -> Patch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.undo()
