"""The native gradients of norms, and with missing data, against PyTorch's autograd."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import fracpool as fp

SHAPE, PLANAR = (2, 3, 150, 171), {"data_format": "NCHW"}  # more than one block
every_window = pytest.mark.parametrize("window", [(2, 2, 0), (3, 1, 1), (5, 3, 2)])


def autograd(forward, x, rng):
    """A gradient of the output, and that of the input."""
    leaf = torch.tensor(x, requires_grad=True)
    output = forward(leaf)
    grad = rng.normal(size=output.shape)
    output.backward(torch.tensor(grad))
    return grad, leaf.grad.numpy()


@every_window
@pytest.mark.parametrize("p", [0.5, 1, 2, 3, 7.5, np.inf])
def test_norms(window, p, rng):
    def forward(x):
        ksize, stride, pad = window
        taps = F.pad(x, [pad] * 4).unfold(2, ksize, stride).unfold(3, ksize, stride)
        return torch.linalg.vector_norm(taps, p, (4, 5))

    x = rng.normal(size=SHAPE) * (rng.random(SHAPE) < 0.8)
    grad, expected = autograd(forward, x, rng)
    np.testing.assert_allclose(fp.lp_pool_grad(x, grad, p, *window, **PLANAR), expected, 1e-9, 1e-9)


@every_window
def test_maxima_without_nan(window, rng):
    x = np.where(rng.random(SHAPE) < 0.5, rng.normal(size=SHAPE), np.nan)
    grad, expected = autograd(
        lambda x: F.max_pool2d(torch.where(x.isnan(), -torch.inf, x), *window), x, rng
    )
    result = fp.max_pool_grad(x, grad, *window, **PLANAR, skip_nan=True)
    np.testing.assert_allclose(result, expected, atol=1e-13)


def masked_mean(pool, present):
    weights = torch.tensor(present, dtype=torch.float64)
    return lambda x: pool(x * weights) / pool(weights).clamp(min=1e-9)


@every_window
def test_averages_of_the_present(window, rng):
    present = rng.random(SHAPE) < 0.5
    forward = masked_mean(lambda x: F.avg_pool2d(x, *window), present)
    grad, expected = autograd(forward, np.ones(SHAPE), rng)
    result = fp.avg_pool_grad(SHAPE, grad, *window, **PLANAR, present=present)
    np.testing.assert_allclose(result, expected, atol=1e-13)


def test_adaptive_averages_of_the_present(rng):
    present = rng.random(SHAPE) < 0.5
    forward = masked_mean(lambda x: F.adaptive_avg_pool2d(x, (41, 100)), present)
    grad, expected = autograd(forward, np.ones(SHAPE), rng)
    result = fp.adaptive_avg_pool_grad(SHAPE, grad, **PLANAR, present=present)
    np.testing.assert_allclose(result, expected, atol=1e-13)
