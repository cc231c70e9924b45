"""Hold back Ctrl-C during a compile, and leave the host's own handling of it as it was."""

import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

_SIGACTION_BYTES = 256  # more than any system's


def _saved_c_handler() -> Callable[[], Any]:
    """A function that puts back what the system now does on Ctrl-C."""
    if sys.platform == "win32":
        get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
        handler = ctypes.c_void_p(get(signal.SIGINT))
        return partial(ctypes.pythonapi.PyOS_setsig, signal.SIGINT, handler)
    sigaction, action = ctypes.PyDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    sigaction(signal.SIGINT, None, action)
    return partial(sigaction, signal.SIGINT, action, None)


def _set_python_handler(handler: Callable[[int, Any], Any]) -> None:
    """`signal.signal` also replaces the C handler, which may be one that Python never saw."""
    restore = _saved_c_handler()
    try:
        signal.signal(signal.SIGINT, handler)
    finally:
        restore()


@contextlib.contextmanager
def interrupt_deferred() -> Iterator[None]:
    """LLVM calls back into Python, where a `KeyboardInterrupt` would be lost, and the code too."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    interrupts = []
    try:
        _set_python_handler(lambda number, _: interrupts.append(number))
        yield
    finally:
        _set_python_handler(signal.default_int_handler)
    if interrupts:
        raise KeyboardInterrupt
