import os
import signal
import time

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

import fracpool as fp

pytestmark = pytest.mark.hosts
TIME_LIMIT = 120


@pytest.fixture(scope="module")
def client():
    loopback = "127.0.0.1:0"  # even with no dashboard there is an HTTP server
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": loopback},
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def test_workers_give_the_result_in_memory(client, rng):
    x = np.ma.masked_less(rng.integers(0, 9, (40, 50)).astype("float32"), 2)
    lazy = da.from_array(x, ((7, 1, 0, 32), 11), asarray=False)
    for pool in (
        lambda a: fp.avg_pool(a, 5, 2, "SAME"),
        lambda a: fp.fractional_max_pool(a, 1.44, overlapping=True, seed=1)[0],
    ):
        assert client.compute(pool(lazy)).result(TIME_LIMIT).tolist() == pool(x).tolist()


def test_a_worker_is_killed_mid_run(client, rng, tmp_path):
    claim, release = tmp_path / "claim", tmp_path / "release"

    def stall_once(block, block_id=None):
        """Hold the worker that first gets a middle chunk of the first pooling."""
        if block_id == (3, 3) and not claim.exists():
            draft = claim.with_suffix(".draft")
            draft.write_text(str(os.getpid()))
            draft.rename(claim)
            while not release.exists():
                time.sleep(0.05)
        return block

    x = rng.integers(0, 99, (60, 60)).astype("float32")
    first = fp.max_pool(da.from_array(x, 10), 3, 1, "SAME")
    lazy = fp.avg_pool(first.map_blocks(stall_once, meta=first._meta), 3, 2, 1)
    workers = set(client.run(os.getpid).values())
    future, deadline = client.compute(lazy), time.monotonic() + TIME_LIMIT
    try:
        while not claim.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        victim = int(claim.read_text())
        assert len(workers) == 2 and victim in workers and not future.done()
        os.kill(victim, getattr(signal, "SIGKILL", signal.SIGTERM))
    finally:
        release.touch()
    expected = fp.avg_pool(fp.max_pool(x, 3, 1, "SAME"), 3, 2, 1)
    np.testing.assert_array_equal(future.result(TIME_LIMIT), expected)
