"""The command line: ``python -m fracpool info``, ``check``, ``warmup`` and ``cache clear``."""

import argparse
import platform
import sys
from pathlib import Path

import numba
import numpy as np

from . import __version__, get_num_threads, warmup
from ._selftest import run_trials
from .kernels.runtime.cache import clear, folders, writable_folder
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


def _check() -> None:
    _info()
    failures = 0
    for kernel, outcomes in run_trials():
        wrong = [f"{trial} is WRONG" for trial, is_right in outcomes.items() if not is_right]
        wrong = wrong if outcomes else ["no trial reaches it"]
        print(f"{kernel + ':':20}{'; '.join(wrong) or f'{len(outcomes)} right'}", flush=True)
        failures += bool(wrong)
    if failures:
        sys.exit(f"{failures} of the kernels failed; do not trust fracpool on this machine")
    print("All kernels agree with NumPy.")


def _clear_cache() -> None:
    try:
        print(f"removed {clear()} kernels")
    except OSError as error:
        sys.exit(f"fracpool could not clear its cache: {error}")


def _warmup(dtypes: list[str], parser: argparse.ArgumentParser) -> None:
    # An image whose warm-up was thrown away should fail to build.
    folder = writable_folder()
    if folder is None:
        sys.exit("fracpool has nowhere to write its cache; set NUMBA_CACHE_DIR")
    try:
        warmup(dtypes)
    except (TypeError, ValueError) as error:
        parser.error(str(error))
    print(f"cache: {_describe(folder)}")


def _main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fracpool")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="print versions, vector width, threads and the cache's place")
    commands.add_parser("check", help="compare every kernel with NumPy on this CPU")
    warming = commands.add_parser("warmup", help="compile common kernels into the disk cache")
    warming.add_argument("dtypes", nargs="*", default=["float32"], help="default: float32")
    caching = commands.add_parser("cache", help="'cache clear' removes all compiled kernels")
    caching.add_argument("action", choices=["clear"])
    arguments = parser.parse_args()
    if arguments.command == "warmup":
        _warmup(arguments.dtypes, warming)
    else:
        {"info": _info, "check": _check, "cache": _clear_cache}[arguments.command]()


if __name__ == "__main__":
    _main()
