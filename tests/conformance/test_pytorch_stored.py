"""Files that earlier releases wrote still load, and give the answers they gave then."""

import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from stored.make import STEPS, answers, every_layer, public_functions

import fracpool.nn as ours

STORED = Path(__file__).parent / "stored"
PROGRAMS = sorted(STORED.glob("*/*.pt2"))


@pytest.fixture(params=sorted(path.parent.name for path in STORED.glob("*/expected.pt")))
def release(request):
    return STORED / request.param


def assert_answers(model, release):
    inputs, expected = torch.load(release / "expected.pt")["model"]
    assert model["unseeded"].step == 3
    actual = answers(model, inputs)
    for step in range(STEPS):  # its training cells come from PyTorch's generator now
        assert actual[step].pop("unseeded").shape == expected[step].pop("unseeded").shape
    torch.testing.assert_close(actual, expected)


def test_a_whole_model_goes_on_training(release):
    model = torch.load(release / "model.pt", weights_only=False)
    kinds = {type(layer) for layer in model.values()}
    assert len(kinds & {getattr(ours, n) for n in ours.__all__}) == 21
    assert "FractionalAvgPool2d(" in repr(model)
    assert_answers(model, release)


def test_a_state_dict_resumes_the_seeded_series(release):
    model = every_layer()
    model.load_state_dict(torch.load(release / "state.pt"), strict=True)
    assert_answers(model, release)


def test_pickled_functions_are_todays():
    functions = pickle.loads((STORED / "format-2" / "functions.pickle").read_bytes())
    assert len(functions) == 23 and functions.items() <= public_functions().items()


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_an_exported_program_runs(path):
    program = torch.export.load(path)
    if path.stem not in ("training", "evaluation"):  # the others are named after an op of ours
        op = getattr(torch.ops.fracpool, path.stem).default
        assert op in {node.target for node in program.graph.nodes}
    inputs, expected = torch.load(path.parent / "expected.pt")[path.stem]
    run = program.module()
    torch.testing.assert_close([run(*inputs) for _ in expected], expected, check_stride=True)


def test_the_files_name_no_source_file(release):
    for path in release.glob("*.pt*"):
        with zipfile.ZipFile(path) as archive:
            assert [name for name in archive.namelist() if b".py" in archive.read(name)] == []
