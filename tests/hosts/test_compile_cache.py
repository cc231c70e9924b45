"""The disk cache of compiled kernels, and the commands that fill and describe it."""

import os
import shutil
import time
from pathlib import Path

import pytest
from programs import finish, run, start

import fracpool as fp

pytestmark = pytest.mark.hosts
COUNTING = """
import fracpool as fp, numpy as np
from unittest import mock
from numba.core.codegen import CPUCodeLibrary as Library

def compiles(call):
    with mock.patch.object(Library, "finalize", side_effect=Library.finalize, autospec=True) as spy:
        call()
    return spy.called

def draw():  # the cheapest kernel to compile
    assert fp.pooling_sequences(10, 6, seed=1, seed2=2)[0].tolist() == [0, 1, 3, 4, 6, 8, 10]
"""
DRAW = COUNTING + "print(compiles(draw))"
# Python 3.14 and 3.14t have one `cache_tag`, but not one suffix for extensions.
OTHER_BUILD = """
import importlib.machinery

importlib.machinery.EXTENSION_SUFFIXES.insert(0, ".cpython-314x.so")
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the package, and a home, both without a cache."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(fp.__file__).parent, tmp_path / "fracpool", ignore=ignored)
    if not (kernels := tmp_path / "fracpool/kernels").is_dir():
        shutil.copytree(Path(fp.kernels.__file__).parent, kernels, ignore=ignored)
    return {"root": tmp_path, "NUMBA_CACHE_DIR": None, "XDG_CACHE_HOME": tmp_path / "home"}


def block(folder):
    """Put a file where a folder should go. Permissions would not stop root."""
    folder.touch()


def entries(folder):
    return sorted(folder.rglob("*.bin"))


def test_a_damaged_entry_is_replaced(tmp_path):
    assert run(DRAW, NUMBA_CACHE_DIR=tmp_path) == "True"
    (entry,) = entries(tmp_path)
    entry.write_bytes(entry.read_bytes()[:-100])
    assert [run(DRAW, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)] == ["True", "False"]


def test_a_read_only_install_caches_in_the_home(install, tmp_path):
    block(tmp_path / "fracpool/kernels/__pycache__")
    assert [run(DRAW, **install) for _ in range(2)] == ["True", "False"]
    assert len(entries(tmp_path / "home")) == 1


def test_with_nowhere_to_write_calls_work_and_warmup_says_so(install, tmp_path):
    block(tmp_path / "fracpool/kernels/__pycache__")
    block(tmp_path / "home")
    assert run(DRAW, **install) == "True"
    assert "nowhere to write" in finish(start("-m", "fracpool", "info", **install))
    assert "nowhere to write" in finish(start("-m", "fracpool", "warmup", **install), status=1)


def test_an_upgrade_never_runs_old_code_even_if_it_happens_under_a_process(install):
    upgrade = """
        with open("fracpool/kernels/vector/lanes.py", "a") as source:
            source.write("# a new release")
        draw()
    """
    run(COUNTING, upgrade, **install)
    assert run(DRAW, **install) == "True"


def test_processes_may_compile_at_once(tmp_path):
    def program(*dtypes):
        return COUNTING + (
            f"def pool():\n  for dtype in {dtypes}:\n"
            "    assert fp.max_pool(np.array([-3, -1, -2], dtype), 3).tolist() == [-1]\n"
            "print(compiles(pool))"
        )

    racers = [start("-c", program(dtype), NUMBA_CACHE_DIR=tmp_path) for dtype in ("i8", "f8", "f8")]
    assert "True" in [finish(racer) for racer in racers]
    assert run(program("i8", "f8"), NUMBA_CACHE_DIR=tmp_path) == "False"
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == list(tmp_path.rglob("*.bin"))


def test_a_warmup_on_one_cpu_serves_common_calls_on_many(tmp_path):
    output = finish(
        start("-m", "fracpool", "warmup", NUMBA_CACHE_DIR=tmp_path, NUMBA_NUM_THREADS=1)
    )
    assert f"({len(entries(tmp_path))} kernels)" in output
    program = """
        import numba

        def train():
            for layout, shape in [("NHWC", (4, 112, 112, 64)), ("NCHW", (4, 32, 112, 112))]:
                x, options = np.ones(shape, "float32"), {"data_format": layout}
                for window in [(2,), (3, 2, 1)]:
                    fp.max_pool_grad(x, fp.max_pool(x, *window, **options), *window, **options)
                    fp.avg_pool_grad(shape, fp.avg_pool(x, *window, **options), *window, **options)
                assert (fp.fractional_avg_pool(x, 1.5, **options)[0] == 1).all()

        fp.set_num_threads(3)
        print(compiles(train), bool(numba.threading_layer()))
    """
    assert run(COUNTING, program, NUMBA_CACHE_DIR=tmp_path, NUMBA_NUM_THREADS=3) == "False True"


def age(folder, days):
    for path in [*entries(folder), folder]:
        os.utime(path, (time.time() - days * 86400,) * 2)


def plant(folder, days_ago=0):
    folder.mkdir()
    (folder / "entry.bin").touch()
    age(folder, days_ago)
    return folder


@pytest.mark.parametrize(("ages", "spared"), [([1, 2, 3, 4, 5, 6], 4), ([29, 31], 1)])
def test_the_folders_of_other_versions_do_not_pile_up(ages, spared, tmp_path):
    others = [plant(tmp_path / f"fracpool-{days:016x}", days) for days in ages]
    foreign = plant(tmp_path / "fracpool-notes", 99)
    run(DRAW, NUMBA_CACHE_DIR=tmp_path)
    assert [folder for folder in others if folder.exists()] == others[:spared]
    assert entries(foreign)


def test_a_folder_that_is_only_read_is_spared(tmp_path):
    run(DRAW, NUMBA_CACHE_DIR=tmp_path)
    (folder,) = tmp_path.iterdir()
    age(folder, 40)
    assert run(DRAW, NUMBA_CACHE_DIR=tmp_path) == "False"
    for entry in entries(folder):  # as on a file system that notes no accesses
        os.utime(entry, (0, 0))
    run(OTHER_BUILD, DRAW, NUMBA_CACHE_DIR=tmp_path)
    assert entries(folder)
    assert len(list(tmp_path.iterdir())) == 2


def test_so_is_one_whose_readers_may_not_touch_it(tmp_path):
    folder = plant(tmp_path / f"fracpool-{0:016x}", 40)
    os.utime(folder / "entry.bin", (time.time(), 0))
    run(DRAW, NUMBA_CACHE_DIR=tmp_path)
    assert entries(folder)


def test_code_is_not_shared_between_builds_or_settings(tmp_path):
    assert [run(DRAW, NUMBA_CACHE_DIR=tmp_path) for _ in range(2)] == ["True", "False"]
    other_llvm = "import llvmlite.binding as llvm; llvm.llvm_version_info += (1,)"
    for change in (OTHER_BUILD, other_llvm):
        assert run(change, DRAW, NUMBA_CACHE_DIR=tmp_path) == "True"
    assert run(DRAW, NUMBA_CACHE_DIR=tmp_path, NUMBA_LOOP_VECTORIZE=0) == "True"


def test_clear_removes_our_entries_and_no_others(tmp_path):
    run(DRAW, NUMBA_CACHE_DIR=tmp_path)
    plant(tmp_path / f"fracpool-{0:016x}")
    foreign = plant(tmp_path / "fracpool-notes")
    output = finish(start("-m", "fracpool", "cache", "clear", NUMBA_CACHE_DIR=tmp_path))
    assert output == "removed 2 kernels"
    assert entries(tmp_path) == [foreign / "entry.bin"]


def test_a_clone_without_symlinks_runs_from_its_root(install, tmp_path):
    (link := tmp_path / "fracpool/kernels").rename(tmp_path / "kernels")
    link.write_text("../kernels")
    program = "draw(); print(fp.kernels.__file__)"
    assert Path(run(COUNTING, program, **install)) == tmp_path / "kernels/__init__.py"


def test_warmup_refuses_an_unknown_dtype():
    assert "'float33'" in finish(start("-m", "fracpool", "warmup", "float33"), status=2)


def test_info_describes_the_installation(tmp_path):
    output = finish(start("-m", "fracpool", "info", NUMBA_CACHE_DIR=tmp_path, NUMBA_NUM_THREADS=1))
    facts = {name: value.strip() for name, value in (s.split(":", 1) for s in output.splitlines())}
    assert (facts["fracpool"], facts["threads"]) == (fp.__version__, "1")
    assert facts["vector width"] in ("128 bits", "256 bits", "512 bits")
    assert facts["cache"].startswith(str(tmp_path))
