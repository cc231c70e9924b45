"""Modules that most programs never need, and whose import would delay every first result."""

import importlib
from typing import Any

from .jit import first_use


class Deferred:
    """Stands for a module, which is imported when something of it is first asked for."""

    def __init__(self, name: str, package: str | None) -> None:
        self._where = name, package

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools that inspect every object must not cause an import
            raise AttributeError(name)
        with first_use():
            setattr(self, name, value := getattr(importlib.import_module(*self._where), name))
        return value
