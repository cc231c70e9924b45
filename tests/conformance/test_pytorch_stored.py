"""Files that earlier releases wrote still load, and give the answers they gave then."""

import zipfile
from pathlib import Path

import pytest
import torch
from stored.make import STEPS, answers, every_layer

import fracpool.nn as ours

STORED = Path(__file__).parent / "stored"
OPS = ["pool", "pool_with_indices", "spread", "scatter"]


@pytest.fixture(params=sorted(path.parent.name for path in STORED.glob("*/expected.pt")))
def release(request):
    return STORED / request.param


def test_a_whole_model_goes_on_training(release):
    model = torch.load(release / "model.pt", weights_only=False)
    inputs, expected = torch.load(release / "expected.pt")["model"]
    kinds = {type(layer) for layer in model.values()}
    assert len(kinds & {getattr(ours, n) for n in ours.__all__}) == 21
    assert "FractionalAvgPool2d(" in repr(model)
    torch.testing.assert_close(answers(model, inputs), expected)


def test_a_state_dict_resumes_the_seeded_series(release):
    model = every_layer()
    model.load_state_dict(torch.load(release / "state.pt"), strict=True)
    inputs, expected = torch.load(release / "expected.pt")["model"]
    assert model["unseeded"].step == 3
    actual = answers(model, inputs)
    for step in range(STEPS):  # a state dict does not hold the seeds of an unseeded layer
        del actual[step]["unseeded"], expected[step]["unseeded"]
    torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("op", OPS)
def test_an_exported_program_runs(release, op):
    program = torch.export.load(release / f"{op}.pt2")
    assert getattr(torch.ops.fracpool, op).default in {node.target for node in program.graph.nodes}
    inputs, expected = torch.load(release / "expected.pt")[op]
    run = program.module()
    torch.testing.assert_close([run(*inputs) for _ in expected], expected, check_stride=True)


def test_the_files_name_no_source_file(release):
    for path in release.iterdir():
        with zipfile.ZipFile(path) as archive:
            assert [name for name in archive.namelist() if b".py" in archive.read(name)] == []
