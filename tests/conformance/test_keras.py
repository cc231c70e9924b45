"""The Keras layers on each backend. A process has only one, so each runs `keras_cases.py` anew."""

from pathlib import Path

import programs
import pytest


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_backend(backend):
    cases = Path(__file__).with_name("keras_cases.py")
    options = "-q", "--tb=short", "-p", "no:cacheprovider"
    with programs.start("-m", "pytest", *options, cases, KERAS_BACKEND=backend) as process:
        try:
            report = process.communicate(timeout=programs.TIME_LIMIT)[0]
        finally:
            process.kill()
    assert process.returncode == 0, report
