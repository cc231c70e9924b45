import numpy as np
import pytest

pytest.register_assert_rewrite("kernel_cases", "pytorch_calls")


@pytest.fixture
def rng():
    return np.random.default_rng(0)
