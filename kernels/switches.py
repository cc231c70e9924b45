"""What a developer, or a test, may override. docs/architecture.md lists the switches."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from typing import Any


@dataclasses.dataclass(slots=True)
class Switches:
    family: str = ""  # take this family wherever it can do the job
    without: str = ""  # take this one only where no other can
    dump: str = ""  # a folder for the LLVM and assembly of each kernel
    shrink: int = 1  # lowers the sizes in `cuts.py`
    flags: int = 1  # 0 does without the float status flags, as on CPUs other than x86
    memory: int = 0  # the bytes that the machine is taken to have
    threads: int = 0  # plan a scatter for so many, whatever the machine has


def _parsed(setting: str) -> Switches:
    kinds = {field.name: field.type for field in dataclasses.fields(Switches)}
    try:
        pairs = (part.split("=") for part in setting.split(",") if part)
        return Switches(**{name: kinds[name](value) for name, value in pairs})  # type: ignore[operator]
    except (KeyError, ValueError):
        raise ValueError(
            f"FRACPOOL_DEV must be name=value pairs of {', '.join(kinds)}; got {setting!r}"
        ) from None


switches = _parsed(os.environ.get("FRACPOOL_DEV", ""))
# Each forgets what was planned under other switches.
on_change: list[Callable[[], None]] = []


def _assign(values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(switches, name, value)
    for forget in on_change:
        forget()


@contextlib.contextmanager
def switched(**changes: str | int) -> Iterator[None]:
    """Set switches for the whole process, within a block."""
    before = dataclasses.asdict(switches)
    _assign(changes)
    try:
        yield
    finally:
        _assign(before)
