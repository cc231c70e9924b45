"""Tell fracpool's kernels from PyTorch's, which give the same answers."""

import contextlib
import sys

from fracpool.compat.torch import _eager, _kernels, _places, _steps

_ENTRIES = {
    getattr(_kernels, name).__code__: name
    for name in ("pool", "pool_with_indices", "spread", "scatter")
} | {getattr(_places.Placing, name).__code__: name for name in ("find", "gather")}
# The short way skips those.
_SHORT_WAY = {_eager.pool.__code__: "pool", _steps._Average.forward.__code__: "pool"}
_SHORT_WAY[_steps._Average.backward.__code__] = "spread"


@contextlib.contextmanager
def kernels_run():
    """Gives a list, which gains the name of each kernel that this thread runs in the block."""
    names, previous = [], sys.getprofile()

    def note(frame, event, result):
        if event == "call" and frame.f_code in _ENTRIES:
            names.append(_ENTRIES[frame.f_code])
        elif event == "return" and frame.f_code is _kernels.run.__code__:
            name = _SHORT_WAY.get(frame.f_back.f_code)
            names.extend(
                ["pool_with_indices" if isinstance(result, tuple) else name] if name else []
            )

    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(previous)


def patch_every_size(monkeypatch):
    """Make `patch()` take the small inputs too, which it leaves to PyTorch for speed alone."""
    monkeypatch.setattr("fracpool.nn._stand_ins.FEWEST_BYTES", 0)
