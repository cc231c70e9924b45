"""Other libraries' own pooling signatures: ``tf``, ``torch``, ``onnx`` and ``ndimage``.

Each works on arrays without its library, and is imported on first use.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = ["ndimage", "onnx", "tf", "torch"]

if TYPE_CHECKING:
    from . import ndimage, onnx, tf, torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module(f".{name}", __name__)
