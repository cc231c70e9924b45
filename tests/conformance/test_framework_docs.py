"""The examples that need a framework."""

import pytest
from doc_examples import PAGES, failures, page_examples

from fracpool import nn


@pytest.mark.parametrize("page", [p for p in PAGES if page_examples(p, True)], ids=lambda p: p.name)
def test_page(page):
    assert not failures(page_examples(page, True), page.name)


# The other layers are documented by PyTorch.
@pytest.mark.parametrize(
    "item", [nn.FractionalAvgPool2d, nn.FractionalCellMaxPool2d, nn.replace_pools]
)
def test_module_docstring(item):
    assert not failures(item.__doc__, item.__name__)
