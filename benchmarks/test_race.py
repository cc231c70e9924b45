"""Time every engine on every workload, once its result has been checked."""

import numpy as np
import pytest

ROUNDS = 5
# A rival this much slower than the fastest in its first turns gets no more. One turn is too few:
# a stall in it would hand the row to a slower rival.
FAR_BEHIND, FIRST_TURNS = 2.5, 2


class ReportedClock:
    """Moves by the times that workers report, so that pytest-benchmark records those."""

    now = 0.0

    def __call__(self):
        return self.now


clock = ReportedClock()
_raced = {}


def checked(workers, workload):
    """The engines that can run a workload. Ours must agree with a rival, and they with ours."""
    samples = {engine: worker.load(workload) for engine, worker in workers.items()}
    ours = samples.pop("fracpool")
    assert isinstance(ours, np.ndarray), ours
    missing = [
        text for text in samples.values() if isinstance(text, str) and "ModuleNotFound" in text
    ]
    assert not missing, missing
    samples.pop("copy")
    tolerance = {"float32": 1e-4, "float16": 4e-3}.get(workload.dtype, 1)  # rivals round otherwise
    agreeing = [
        engine
        for engine, theirs in samples.items()
        if isinstance(theirs, np.ndarray)
        and theirs.shape == ours.shape
        and np.allclose(theirs.astype(float), ours.astype(float), rtol=0, atol=tolerance)
    ]
    assert agreeing, "no rival confirms the result"
    return agreeing


def race(workers, workload):
    """Each engine's turns. They alternate, so that a noisy moment falls on all alike."""
    rivals = checked(workers, workload)
    turns = {engine: [] for engine in ["fracpool", "copy", *rivals]}
    for engine in [*turns] * FIRST_TURNS:
        turns[engine].append(workers[engine].take_turn())
    limit = FAR_BEHIND * min(min(turns[engine]) for engine in rivals)
    close = [engine for engine in turns if engine not in rivals or min(turns[engine]) <= limit]
    for engine in close * (ROUNDS - FIRST_TURNS):
        turns[engine].append(workers[engine].take_turn())
    return turns


@pytest.mark.benchmark(timer=clock)
def test_pooling(benchmark, workers, group, workload, engine):
    if workload not in _raced:
        _raced[workload] = race(workers, workload)
    turns = list(_raced[workload].get(engine, ()))
    if not turns:
        pytest.skip(f"{engine} has no such operation, or gives another result")

    def replay():
        clock.now += turns.pop()

    benchmark.group = f"{workload.name} {workload.layout}"
    benchmark.extra_info.update(set=group, engine=engine)
    benchmark.pedantic(replay, rounds=len(turns))
