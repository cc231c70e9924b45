"""Tell what a call would do."""

from collections.abc import Callable
from typing import Any

from .._check.values import shown
from .._run.explain import Report, steps_of


def _lines(report: Report, times: int) -> list[str]:
    kernels, missing = " -> ".join(report.kernels), report.uncompiled
    scratch = f"{'at least ' if missing else ''}{report.scratch_bytes:,} bytes per thread"
    return [
        f"kernels: {kernels}" + (f", launched {times} times" if times > 1 else ""),
        f"  tiles:   {report.tiles:,}",
        f"  threads: {report.threads}",
        f"  scratch: {scratch}",
        f"  copies:  {'; '.join(report.copies) or 'none'}",
        f"  compile: {'needed, for ' + ' and '.join(missing) if missing else 'not needed'}",
    ]


class Explanation:
    """The plan of a call. Its text is for people, and may change in any release."""

    def __init__(self, entries: list[Report | str]) -> None:
        lines: list[str] = []
        for index, entry in enumerate(entries):
            if entry not in entries[:index]:
                lines += [entry] if isinstance(entry, str) else _lines(entry, entries.count(entry))
        self._text = "\n".join(lines) or "no kernel runs"

    def __repr__(self) -> str:
        return self._text


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Tell how ``function(*args, **kwargs)`` would pool, without running or compiling a kernel.

    The function is called, and checks its arguments, but its results mean nothing.

    Parameters
    ----------
    function : callable
        One of fracpool's, a facade's too.
    *args, **kwargs
        Its arguments.

    Returns
    -------
    object
        Its ``str`` gives the kernels, tiles, threads, scratch and copies, and whether a
        compile is needed.

    Examples
    --------
    >>> x = np.zeros((8, 112, 112, 64), np.float32)
    >>> print(str(fp.explain(fp.max_pool, x, 3, 2)).splitlines()[0])
    kernels: direct
    """
    if not callable(function):
        raise TypeError(f"function must be one of fracpool's functions, got {shown(function)}")
    return Explanation(steps_of(function, *args, **kwargs))
