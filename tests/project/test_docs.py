"""The examples in the docstrings and in the manual run, and show what they print."""

import importlib
import re

import pytest
from doc_examples import PAGES, failures, page_examples

import fracpool as fp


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
