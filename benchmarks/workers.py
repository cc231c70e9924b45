"""Each engine lives in a process of its own, which is stopped between its turns.

Otherwise one engine's idle thread pool would spin on the cores of the next.
"""

import multiprocessing
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from engines import ENGINES, to_array
from workloads import Workload

TURN_SECONDS = 0.03
# The elements of a result that are compared: a prime stride meets every channel and edge.
SAMPLE_STRIDE = 101


def median_time(call: Callable[[], Any], seconds: float = TURN_SECONDS) -> float:
    times, end = list[float](), time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _serve(engine: str, pipe: Any) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the frameworks greet on standard error
    call: Any = None
    while True:
        workload = pipe.recv()
        if workload is None:
            pipe.send(median_time(call))
            continue
        try:
            call = ENGINES[engine](workload, *workload.arrays())
            result = to_array(engine, workload, call()) if call else None
            pipe.send(None if result is None else np.array(result.ravel()[::SAMPLE_STRIDE]))
        except Exception as error:
            pipe.send(f"{type(error).__name__}: {error}")


class Worker:
    def __init__(self, engine: str, tree: Path | None = None) -> None:
        """`tree` holds the fracpool that the process is to import."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, name=engine, args=(engine, theirs), daemon=True
        )
        with mock.patch.object(sys, "path", [str(tree), *sys.path] if tree else sys.path):
            self._process.start()
        theirs.close()

    def _ask(self, message: Workload | None) -> Any:
        assert self._process.pid
        os.kill(self._process.pid, signal.SIGCONT)
        try:
            self._pipe.send(message)
            answer = self._pipe.recv()
        except (ConnectionError, EOFError):
            self._process.join()
            raise RuntimeError(
                f"{self._process.name} exited with {self._process.exitcode}"
            ) from None
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def load(self, workload: Workload) -> Any:
        """A sample of the result, None if there is no such operation, or an error's text."""
        return self._ask(workload)

    def take_turn(self) -> float:
        """The median time of the loaded call."""
        return float(self._ask(None))

    def close(self) -> None:
        self._process.kill()
        self._process.join()
