"""The examples in the docstrings and in the manual run, and show what they print."""

import doctest
import importlib
import re
from pathlib import Path

import numpy as np
import pytest

import fracpool as fp

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORK = re.compile(r">>> (?:import|from) (?:torch|tensorflow|keras|jax|onnx|fracpool\.nn)")


def failures(text, name):
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "fp": fp}, name, name, 0)
    assert test.examples, f"{name} has no example"
    return doctest.DocTestRunner().run(test).failed


def public_objects(module_name):
    module = importlib.import_module(module_name)
    return [
        pytest.param(getattr(module, name), id=f"{module_name}.{name}")
        for name in module.__all__
        if callable(getattr(module, name))
    ]


DOCUMENTED = [
    item
    for module in ("", ".compat.tf", ".compat.torch", ".compat.onnx")
    for item in public_objects(f"fracpool{module}")
    # Two are namespaces, and the last needs onnx.
    if not item.id.endswith((".nn", ".raw_ops", ".reference_ops"))
]
RAW_OPS = [getattr(fp.compat.tf.raw_ops, n) for n in dir(fp.compat.tf.raw_ops) if n[0] != "_"]


def page_examples(page, needing_frameworks):
    """The page's Python blocks that do, or do not, import a framework."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert all(">>>" in block for block in blocks), "a Python block that is not a session"
    return "\n".join(b for b in blocks if bool(FRAMEWORK.search(b)) == needing_frameworks)


@pytest.mark.parametrize("function", [*DOCUMENTED, *RAW_OPS, fp.PoolingConvention.get_output])
def test_docstring(function):
    assert not failures(function.__doc__, function.__name__)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if page_examples(p, False)], ids=lambda p: p.name
)
def test_page(page):
    assert not failures(page_examples(page, False), page.name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
