"""The private module paths that pickles of format 1 name, and where each leads today."""

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

_MOVED = {
    "fracpool._adaptive": "fracpool",
    "fracpool._fractional": "fracpool",
    "fracpool._gradients": "fracpool",
    "fracpool._regular": "fracpool",
    "fracpool._warmup": "fracpool",
    "fracpool.compat._tf_fractional": "fracpool.compat.tf._fractional",
    "fracpool.compat._tf_raw_ops": "fracpool.compat.tf._raw_ops",
}


def _find(home: str, name: str) -> Any:
    if name.startswith("_"):  # tools that inspect every module must not cause an import
        raise AttributeError(name)
    return getattr(importlib.import_module(home), name)


def register_moved_modules() -> None:
    for old, home in _MOVED.items():
        sys.modules[old] = module = ModuleType(old)
        vars(module)["__getattr__"] = partial(_find, home)
