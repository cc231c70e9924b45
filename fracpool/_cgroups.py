"""The limits that Linux's control groups, and so containers, put on this process."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")


def _lines(name: str) -> list[str]:
    return (_PROCESS / name).read_text(errors="replace").splitlines()


@functools.cache
def _folders() -> list[Path]:
    """Those of this process's groups, and of their ancestors, whose limits bind it too."""
    folders = []
    with contextlib.suppress(OSError, ValueError):
        groups: dict[str, Path] = {}
        for line in _lines("cgroup"):
            _, controllers, path = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), Path(path))  # v2 lists none: ""
        for line in _lines("mountinfo"):
            if " - cgroup" not in line:
                continue
            _, _, _, root, mount, *_, options = line.split()
            for controller in [""] if " - cgroup2 " in line else options.split(","):
                # A container mounts only its own part of the tree.
                if controller in groups and groups[controller].is_relative_to(root):
                    own = groups[controller].relative_to(root)
                    folders += [mount / group for group in (own, *own.parents)]
    return folders


def limits(*names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each group that sets a limit in them."""
    for folder in _folders():
        with contextlib.suppress(OSError, ValueError):  # no limit is "max" in v2, and -1 in v1
            numbers = [int(word) for name in names for word in (folder / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers
