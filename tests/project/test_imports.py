"""Imports point one way, and the adapters know little of the core."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import fracpool

PACKAGE = Path(fracpool.__file__).parent
# From the top down.
ADAPTERS = ["__main__", "_selftest", "keras", "nn", "tensorflow", "jax", "compat", "_bridge"]
CORE = ["_patch", "_api", "_types", "_containers", "_plan", "_run", "_threads", "_check", "_model"]
KERNELS = ["families", "schedule", "loops", "reduce", "views", "runtime", "vector"]
LAYERS = [*ADAPTERS, *CORE, "_cgroups", *(f"kernels.{name}" for name in KERNELS), "kernels"]


def modules():
    for folder, package in (
        (PACKAGE, "fracpool"),
        (fracpool.kernels.__path__[0], "fracpool.kernels"),
    ):
        for path in Path(folder).rglob("*.py"):
            if (parts := path.relative_to(folder).with_suffix("").parts)[0] != "kernels":
                yield ".".join((package, *parts)), path


def imports():
    """For each module, those of the package that it imports anywhere."""
    paths, graph = dict(modules()), {}
    for name, path in paths.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                relative = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(relative, name.rpartition(".")[0])
                for alias in node.names:
                    places = f"{base}.{alias.name}", f"{base}.{alias.name}.__init__", base
                    found.add(next((p for p in places if p in paths), f"{base}.__init__"))
        graph[name] = found
    return graph


def depth(module):
    inner = module.removeprefix("fracpool.") + "."
    return next((n for n, layer in enumerate(LAYERS) if inner.startswith(layer + ".")), None)


def test_no_import_runs_in_a_circle():
    graph = imports()
    del graph["fracpool.__init__"]  # it hands out the adapters when they are first asked for
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 200


def test_no_import_runs_upward():
    pairs = [(a, b) for a, found in imports().items() for b in found]
    ranked = [(a, b) for a, b in pairs if None not in (depth(a), depth(b))]
    assert len(ranked) > 0.9 * len(pairs)
    assert not [(a, b) for a, b in ranked if depth(b) < depth(a)]


def test_the_adapters_know_the_core_by_its_pools():
    known = {
        module.removeprefix("fracpool.")
        for name, found in imports().items()
        if name.split(".")[1] in ADAPTERS[2:]
        for module in found
        if module.split(".")[1] in ("_plan", "_run", "_threads")
    }
    assert known == {"_plan.pool", "_plan.addressed", "_plan.planewise", "_plan.unpool"}
