"""Find the examples of the manual, and run them."""

import doctest
import re
from pathlib import Path

import numpy as np

import fracpool as fp

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FRAMEWORK = re.compile(r">>> (?:import|from) (?:torch|tensorflow|keras|jax|onnx|fracpool\.nn)")


def failures(text, name):
    test = doctest.DocTestParser().get_doctest(text, {"np": np, "fp": fp}, name, name, 0)
    assert test.examples, f"{name} has no example"
    return doctest.DocTestRunner().run(test).failed


def page_examples(page, needing_frameworks):
    """The page's Python blocks that do, or do not, import a framework."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert all(">>>" in block for block in blocks), "a Python block that is not a session"
    return "\n".join(b for b in blocks if bool(FRAMEWORK.search(b)) == needing_frameworks)
