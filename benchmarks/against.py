"""Time the working tree beside another, in alternating turns, and check that they agree.

python benchmarks/against.py OTHER_TREE [--sets networks,unlike] [--only REGEX]
"""

import argparse
import contextlib
import itertools
import re
import statistics
from pathlib import Path

import numpy as np
from workers import Worker
from workloads import SETS, Workload

ROUNDS = 7


def seconds(workers: list[Worker], workload: Workload) -> list[float] | None:
    """Each tree's quietest turn, or None if the other lacks the call."""
    ours, theirs = (worker.load(workload) for worker in workers)
    if isinstance(ours, str):
        raise RuntimeError(f"{workload.name}: {ours}")
    if isinstance(theirs, str):
        return None
    np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=2e-3, err_msg=workload.name)
    turns = [[worker.take_turn() for worker in workers] for _ in range(ROUNDS)]
    return np.min(turns, axis=0).tolist()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tree", type=Path, help="a folder that holds fracpool/ and kernels/")
    parser.add_argument("--sets", default="networks", help=f"some of {','.join(SETS)}")
    parser.add_argument("--only", default="", help="a pattern for the rows' names")
    args = parser.parse_args()
    if not (args.tree / "fracpool" / "__init__.py").is_file():
        parser.error(f"{args.tree} holds no fracpool")

    print("| Workload | This tree, ms | The other, ms | Speed-up |\n| --- | ---: | ---: | ---: |")
    with contextlib.ExitStack() as stack:
        trees = Path(__file__).resolve().parents[1], args.tree.resolve()
        workers = [stack.enter_context(contextlib.closing(Worker("fracpool", t))) for t in trees]
        for group in args.sets.split(","):
            speedups = []
            for workload, first in itertools.product(SETS[group], (False, True)):
                workload = workload._replace(channels_first=first)
                name = f"{workload.name} {workload.layout}"
                if re.search(args.only, name) and (times := seconds(workers, workload)):
                    ours, theirs = (1e3 * time for time in times)
                    speedups.append(theirs / ours)
                    print(f"| {name} | {ours:.3g} | {theirs:.3g} | {speedups[-1]:.2f}x |")
            if speedups:
                mean = statistics.geometric_mean(speedups)
                print(f"| **{group.capitalize()}** | | | **{mean:.2f}x** |", flush=True)


if __name__ == "__main__":
    main()
