import itertools

import pytest
from engines import RIVALS
from workers import Worker
from workloads import SETS


def pytest_addoption(parser):
    parser.addoption("--rivals", action="store_true", help="race the frameworks instead of NumPy")
    parser.addoption("--sets", default="networks", help=f"some of {','.join(SETS)}")


def engine_names(config):
    return ["fracpool", "copy", *(RIVALS if config.getoption("rivals") else ["numpy"])]


def pytest_generate_tests(metafunc):
    rows = []
    for group in metafunc.config.getoption("sets").split(","):
        for workload, first in itertools.product(SETS[group], (False, True)):
            workload = workload._replace(channels_first=first)
            for engine in engine_names(metafunc.config):
                name = f"{workload.name} {workload.layout} {engine}"
                rows.append(pytest.param(group, workload, engine, id=name))
    metafunc.parametrize(("group", "workload", "engine"), rows)


@pytest.fixture(scope="session")
def workers(pytestconfig):
    started = {engine: Worker(engine) for engine in engine_names(pytestconfig)}
    yield started
    for worker in started.values():
        worker.close()
