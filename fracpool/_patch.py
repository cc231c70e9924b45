"""The handle that a framework's `patch()` returns."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

_lock = threading.Lock()
_active: list[Patch] = []  # oldest first


class Patch:
    """Replaces attributes of `namespace` at once, until `undo()` or the end of a `with` block.

    Patches may nest and may be undone in any order: the newest that remains is in effect.
    The replacements count their calls in `tally`, which all patches of a namespace share.
    """

    def __init__(
        self,
        namespace: object,
        replacements: dict[str, Callable[..., Any]],
        tally: Mapping[str, int],
    ) -> None:
        self._namespace, self._tally, self._counted_before = namespace, tally, Counter(dict(tally))
        with _lock:
            self._replaced = {name: getattr(namespace, name) for name in replacements}
            for name, replacement in replacements.items():
                setattr(namespace, name, replacement)
            _active.append(self)

    @property
    def counts(self) -> Counter[str]:
        """The calls under this patch: ``"kernels"``, and each reason for leaving one."""
        return Counter(dict(self._tally)) - self._counted_before

    def undo(self) -> None:
        """Put back what this patch replaced. A second call does nothing."""
        with _lock:
            if self not in _active:
                return
            position = _active.index(self)
            del _active[position]
            self._tally = dict(self._tally)  # later calls are not this patch's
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
