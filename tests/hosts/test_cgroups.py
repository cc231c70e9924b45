"""A container's limits on CPU time and memory, read from made-up control groups."""

import sys

import pytest
from programs import POOLING, WATCHING, run

from fracpool import _cgroups
from fracpool._threads import system

pytestmark = [
    pytest.mark.hosts,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux has control groups"),
]
V2 = "/ {}/v2 rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"


def v1(controllers, root="/", folder="v1"):
    return f"{root} {{}}/{folder} ro - cgroup cgroup rw,{controllers}"


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": "100000"}


def lay_out(folder, membership, mount, files):
    mounts = f"20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 {mount.format(folder)}"
    for name, content in {"cgroup": membership, "mountinfo": mounts, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content + "\n")
    return f"""
        import pathlib, fracpool._cgroups

        fracpool._cgroups._PROCESS = pathlib.Path({str(folder)!r})
    """


@pytest.mark.parametrize(
    ("membership", "mount", "files", "expected"),
    [
        ("0::/", V2, {"v2/cpu.max": "250000 100000"}, 3),
        ("0::/", V2, {"v2/cpu.max": "max 100000"}, sys.maxsize),
        ("0::/a/b", V2, {"v2/a/cpu.max": "50000 100000", "v2/a/b/cpu.max": "400000 100000"}, 1),
        ("0::/a/b", V2, {"v2/a/b/cpu.max": "400000 100000", "v2/c/cpu.max": "100000 100000"}, 4),
        ("2:cpuset:/\n1:cpu,cpuacct:/docker/1f", v1("cpu,cpuacct"), quota("v1", "200000"), 2),
        ("1:cpuacct,cpu:/a", v1("cpuacct,cpu", "/a", "cpu,cpuacct"), quota("cpu,cpuacct", "1"), 1),
        ("1:cpu:/docker/1f/job", v1("cpu", "/docker/1f"), quota("v1/job", "300000"), 3),
        ("1:cpu:/ours", v1("cpu", "/theirs"), quota("v1", "100000"), sys.maxsize),
        ("1:cpu:/", v1("cpu"), quota("v1", "-1"), sys.maxsize),
        ("junk", V2, {}, sys.maxsize),
    ],
)
def test_the_quota_is_read_from_either_kind_of_cgroup(
    membership, mount, files, expected, tmp_path, monkeypatch
):
    lay_out(tmp_path, membership, mount, files)
    monkeypatch.setattr(_cgroups, "_PROCESS", tmp_path)
    monkeypatch.setattr(_cgroups, "_folders", _cgroups._folders.__wrapped__)
    assert system.cpu_quota.__wrapped__() == expected


@pytest.mark.skipif(system.cpus() < 2, reason="one CPU leaves nothing to limit")
def test_a_quota_holds_until_set_num_threads(tmp_path):
    files = quota("cpu,cpuacct", "100000")
    container = lay_out(tmp_path, "1:cpuacct,cpu:/", v1("cpuacct,cpu", "/", "cpu,cpuacct"), files)
    program = """
        print(fp.get_num_threads(), threads_of(pool))
        fp.set_num_threads(2)
        print(threads_of(pool))
    """
    output = run(container, POOLING, WATCHING, program, OMP_NUM_THREADS=None)
    assert output.split() == ["1", "1", "2"]


@pytest.mark.parametrize(
    ("membership", "mount", "file", "no_limit"),
    [
        ("0::/pod/app", V2, "v2/pod/memory.max", "max"),
        ("4:memory:/pod/app", v1("memory"), "v1/pod/memory.limit_in_bytes", 2**63 - 4096),
    ],
)
def test_an_output_beyond_the_memory_limit_is_refused_until_that_is_lifted(
    membership, mount, file, no_limit, tmp_path
):
    container = lay_out(tmp_path, membership, mount, {file: str(280 << 20)})
    program = f"""
        import numpy as np, fracpool as fp

        def unpool():
            return fp.max_unpool(np.ones(1, "f4"), np.zeros(1, int), (300 << 18,)).nbytes >> 20

        try:
            unpool()
        except ValueError as error:
            print("cannot fit in memory" in str(error))
        pathlib.Path({str(tmp_path / file)!r}).write_text("{no_limit}")
        print(unpool())
    """
    assert run(container, program).split() == ["True", "300"]
