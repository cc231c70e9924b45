"""The Keras layers on each backend. A process has only one, so each runs `keras_cases.py` anew."""

from pathlib import Path

import programs
import pytest


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_backend(backend):
    cases = Path(__file__).with_name("keras_cases.py")
    options = "-q", "--tb=short", "-p", "no:cacheprovider"
    variables = {"KERAS_BACKEND": backend, "TF_ENABLE_ONEDNN_OPTS": 0}
    with programs.start("-m", "pytest", *options, cases, **variables) as process:
        try:
            report = process.communicate(timeout=programs.TIME_LIMIT)[0]
        finally:
            process.kill()
    assert process.returncode == 0, report
