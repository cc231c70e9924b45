"""What an import finds, from a clone's root and on a Python that we cannot serve."""

import os
import shutil

import pytest
from programs import finish, start

import fracpool.kernels

pytestmark = pytest.mark.hosts


@pytest.fixture
def clones(tmp_path):
    """Two roots with our `kernels/`, as with a second working tree."""
    ignored = shutil.ignore_patterns("__pycache__")
    for root in "ab":
        shutil.copytree(fracpool.kernels.__path__[0], tmp_path / root / "kernels", ignore=ignored)
    return tmp_path / "a", tmp_path / "b"


def test_a_clone_does_not_hide_another_package_called_kernels(clones, tmp_path):
    (theirs := tmp_path / "site/kernels").mkdir(parents=True)
    (theirs / "__init__.py").write_text("from kernels.layer import Mode")
    (theirs / "layer.py").write_text("Mode = 'theirs'")
    program = "import kernels.layer; from kernels import Mode; print(Mode, kernels.__file__)"
    path = os.pathsep.join(map(str, [clones[1], theirs.parent]))
    output = finish(start("-S", "-c", program, root=clones[0], PYTHONPATH=path))
    assert output == f"theirs {theirs / '__init__.py'}"


def test_without_one_it_shows_an_empty_package(clones):
    """transformers imports any `kernels` that it finds, and goes by its version."""
    program = "import kernels; assert not hasattr(kernels, '__version__'); import kernels.switches"
    errors = finish(start("-S", "-c", program, root=clones[0], PYTHONPATH=None), status=1)
    assert "No module named 'kernels.switches'" in errors


def test_a_32_bit_python_is_refused():
    program = "import sys; sys.maxsize = 2**31 - 1; import fracpool"
    assert "ImportError: fracpool needs a 64-bit Python" in finish(start("-c", program), status=1)


def test_the_exit_reads_no_freed_memory():
    program = "import numpy as np, fracpool as fp; print(fp.max_pool(np.ones(4), 2))"
    poisoned = {"PYTHONMALLOC": "malloc", "MALLOC_PERTURB_": 255}  # by glibc, as it is freed
    assert finish(start("-c", program, **poisoned)) == "[1. 1.]"


def test_a_maximum_imports_no_kernels_of_other_kinds():
    program = (
        "import sys, numpy as np, fracpool as fp; fp.max_pool(np.ones(4), 2); print(*sys.modules)"
    )
    loaded = set(finish(start("-c", program)).split())
    assert {
        name.split(".")[3] for name in loaded if name.count(".") > 3 and "families" in name
    } == {"fold"}
