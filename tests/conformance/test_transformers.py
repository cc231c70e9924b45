"""transformers looks for a package called `kernels`, and a clone's root has ours."""

import importlib.metadata
from pathlib import Path

from programs import run

CLONE = Path(__file__).resolve().parents[2]


def test_models_import_with_the_clones_root_on_the_path():
    program = """
        import importlib.util, os

        assert os.path.samefile(importlib.util.find_spec("kernels").origin, "kernels/__init__.py")
        from transformers import ResNetModel
        import fracpool, kernels

        print(hasattr(kernels, "get_kernel"))
    """
    has_hugging_faces = any(importlib.metadata.distributions(name="kernels"))
    assert run(program, root=CLONE) == str(has_hugging_faces)
