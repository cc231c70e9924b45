"""The command line: ``python -m fracpool warmup`` and ``python -m fracpool info``."""

import argparse
import platform
import sys
from pathlib import Path

import numba
import numpy as np

from . import __version__, get_num_threads, warmup
from .kernels.runtime.cache import folders, writable_folder
from .kernels.target import VECTOR_BYTES

__all__: list[str] = []


def _describe(folder: Path) -> str:
    return f"{folder} ({len(list(folder.glob('*.bin')))} kernels)"


def _info() -> None:
    writable = writable_folder()
    facts = [
        ("fracpool", __version__),
        ("python", f"{platform.python_version()} on {sys.platform} {platform.machine()}"),
        ("numpy", np.__version__),
        ("numba", numba.__version__),
        ("vector width", f"{8 * VECTOR_BYTES} bits"),
        ("threads", str(get_num_threads())),
        ("cache", _describe(writable) if writable else "nowhere to write; set NUMBA_CACHE_DIR"),
    ]
    for folder in folders():
        if folder != writable and any(folder.glob("*.bin")):
            facts.append(("also read", _describe(folder)))
    for name, value in facts:
        print(f"{name + ':':14}{value}")


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fracpool")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, vector width, threads and the cache's place")
    warming = commands.add_parser("warmup", help="compile common kernels into the disk cache")
    warming.add_argument("dtypes", nargs="*", default=["float32"], help="default: float32")
    arguments = parser.parse_args()
    if arguments.command == "info":
        _info()
        return

    # An image whose warm-up was thrown away should fail to build.
    folder = writable_folder()
    if folder is None:
        sys.exit("fracpool has nowhere to write its cache; set NUMBA_CACHE_DIR")
    try:
        warmup(arguments.dtypes)
    except (TypeError, ValueError) as error:
        warming.error(str(error))
    print(f"cache: {_describe(folder)}")


if __name__ == "__main__":
    _main()
