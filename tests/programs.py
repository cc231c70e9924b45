"""Run a test's program in a process of its own, with a time limit."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import fracpool

TIME_LIMIT = 300


def start(*arguments, root=None, **variables):
    """Start Python on the package under `root`. A variable set to None is removed."""
    root = root or Path(fracpool.__file__).parents[1]
    environment = {**os.environ, "PYTHONPATH": root, **variables}
    return subprocess.Popen(
        [sys.executable, *arguments],
        cwd=root,
        env={name: str(value) for name, value in environment.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process, status=0):
    """What it printed: to stdout if it should succeed, and otherwise to stderr."""
    with process:
        try:
            output, errors = process.communicate(timeout=TIME_LIMIT)
        finally:
            process.kill()
    assert process.returncode == status, errors
    return (errors if status else output).strip()


def run(*parts, **options):
    return finish(start("-c", "\n".join(map(textwrap.dedent, parts)), **options))
