"""The disk cache of compiled kernels.

Numba's own cache keeps an index that concurrent writers corrupt, and notices
changes to one source file only. Here every entry is one checksummed file named
after all that shaped it. Whatever goes wrong is a miss.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import shutil
import sys
import tempfile
import time
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite.binding import llvm_version_info
from numba.core import config
from numba.core.registry import cpu_target

from ..target import IS_ARM, IS_X86, VECTOR_BYTES

_ROOT = Path(__file__).resolve().parents[1]
_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Environments may share a cache, so a new folder spares this many others, if used this lately.
SPARED_FOLDERS, SPARED_SECONDS = 4, 30 * 24 * 3600


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _sources_digest() -> str:
    paths: list[str] = []
    for folder, inner, names in os.walk(_ROOT):
        inner[:] = set(inner) - {"__pycache__"}
        paths += (os.path.join(folder, name) for name in names if name.endswith(".py"))
    try:
        sources = b"".join(map(_read, sorted(paths)))
    except OSError:
        return ""
    return digest(sources)[:16] if sources else ""


# Read on import: after an upgrade, a running process must not file its old code as the new.
_SOURCES = _sources_digest()
# Kernels read Python's objects, whose layout differs between builds of one version.
_PYTHON = (
    sys.implementation.cache_tag,
    EXTENSION_SUFFIXES[:1],
    [kind.__basicsize__ for kind in (object, bytes, tuple)],
)
# Those of Numba's settings that change the code that it makes. Older releases lack some.
_SETTINGS = (
    "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "DEBUG_JIT", "DEBUG_NRT", "DEBUG_ARRAY_OPT_RUNTIME",
    "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML",
)  # fmt: skip


@functools.cache
def folders() -> tuple[Path, ...]:
    """Where entries are looked for. New ones go to the first that takes them."""
    if not _SOURCES:  # a frozen program: an upgrade could not be told from the same version
        return ()
    versions = [module.__version__ for module in (np, numba, llvmlite)], llvm_version_info
    name = f"fracpool-{digest(repr((_SOURCES, _PYTHON, versions)).encode())[:16]}"
    if config.CACHE_DIR:
        return (Path(config.CACHE_DIR, name),)
    user = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    roots = [_ROOT / "__pycache__", Path(user, "fracpool")]
    return tuple(root / name for root in roots if root.is_absolute())


def _all_versions(folder: Path) -> list[Path]:
    return list(folder.parent.glob("fracpool-" + "[0-9a-f]" * 16))


def clear() -> int:
    """Remove the entries of all versions, and tell how many there were."""
    count = 0
    for folder in reversed(folders()):  # the user's own first, as the package's may be read-only
        for version in _all_versions(folder):
            count += len(list(version.glob("*.bin")))
            shutil.rmtree(version)
    return count


def _last_use(folder: Path) -> float:
    """Readers touch the folder. Of those that may not, most file systems note the access."""
    return max([folder.stat().st_mtime, *(path.stat().st_atime for path in folder.glob("*.bin"))])


def _make(folder: Path) -> None:
    """Make a folder if it is new, and then remove those of older versions."""
    if folder.is_dir():
        return
    folder.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):  # another process is at it too
        others = [(_last_use(path), path) for path in _all_versions(folder) if path != folder]
        for rank, (used, other) in enumerate(sorted(others, reverse=True)):
            if rank >= SPARED_FOLDERS or used < time.time() - SPARED_SECONDS:
                shutil.rmtree(other, ignore_errors=True)


def writable_folder() -> Path | None:
    """The folder that takes new entries, found by trying."""
    for folder in folders():
        with contextlib.suppress(OSError):
            _make(folder)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    return None


def _write(path: Path, content: bytes) -> None:
    _make(path.parent)
    draft = path.with_suffix(f".{os.urandom(16).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _paths(key: str) -> list[Path]:
    machine = cpu_target.target_context.codegen().magic_tuple(), IS_X86, IS_ARM, VECTOR_BYTES
    options = [getattr(config, name, None) for name in _SETTINGS]
    name = digest(repr((key, machine, options)).encode())
    return [folder / f"{name}.bin" for folder in folders()]


def fetch(key: str) -> Any:
    """What was stored under a key, or None."""
    for path in _paths(key):
        with contextlib.suppress(Exception):
            content = path.read_bytes()
            checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if hashlib.sha256(payload).digest() == checksum:
                with contextlib.suppress(OSError):
                    os.utime(path.parent)  # for `_last_use`
                return pickle.loads(payload)
    return None


def keep(key: str, value: Any) -> None:
    payload = pickle.dumps(value)
    for path in _paths(key):
        with contextlib.suppress(OSError):
            _write(path, hashlib.sha256(payload).digest() + payload)
            return
