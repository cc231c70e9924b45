"""Random calls of PyTorch's pooling functions."""

import math

import torch

from fracpool.compat import torch as ours

FORMATS = {2: torch.channels_last, 3: torch.channels_last_3d}
TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 4e-2}


def random_call(name, r):
    """An input and options, of which about one set in four is invalid."""
    family, rank = name[:-2], int(name[-2])

    def sizes(lo, hi):
        return r.choice([r.randint(lo, hi), tuple(r.randint(lo, hi) for _ in range(rank))])

    fractional = family == "fractional_max_pool"
    leading = r.choice([(2, 3), (2, 3), (1, 2), (2, 1), (3,), (3,), (1, 17), (0, 2)])
    longest = {1: 20, 2: 10, 3: 6}[rank]
    shape = (*leading, *(r.randint(4 if fractional else 1, longest) for _ in range(rank)))
    if r.random() < 0.03:
        shape = r.choice([shape[-rank:], (1, 1, *shape)])

    # Each dtype compiles kernels of its own, so the rarer ones keep to two axes.
    dtypes = [torch.float32] * 4
    if rank == 2:
        dtypes += [torch.float64, torch.float16, torch.bfloat16]
        dtypes += [] if family == "lp_pool" else [torch.int64, r.choice([torch.uint8, torch.bool])]
    x = torch.randint(-9, 10, shape).to(r.choice(dtypes))  # with many ties
    if x.is_floating_point():
        x = (x.abs() + 1) / 4 if family == "lp_pool" else x / 4
        if "max" in family and r.random() < 0.25:
            x[torch.rand(shape) < 0.3] = r.choice([math.nan, -math.inf, math.inf])
    if r.random() < 0.15:
        x = x.repeat_interleave(2, -1)[..., ::2]
    elif rank > 1 and len(shape) == rank + 2 and r.random() < 0.5:
        x = x.contiguous(memory_format=FORMATS[rank])

    options = {}
    if not family.startswith("adaptive"):
        options["kernel_size"] = sizes(0 if r.random() < 0.05 else 1, 3)
    if family in ("max_pool", "avg_pool", "lp_pool", "max_unpool") and r.random() < 0.7:
        options["stride"] = sizes(1, 3)
    if family in ("max_pool", "avg_pool", "max_unpool") and r.random() < 0.4:
        options["padding"] = sizes(-1 if r.random() < 0.1 else 0, 1)
    if family in ("max_pool", "avg_pool", "lp_pool"):
        options["ceil_mode"] = r.random() < 0.5
    if family.endswith("max_pool"):
        options["return_indices"] = r.random() < 0.6
    if family == "max_pool" and r.random() < 0.3:
        # PyTorch's backward pass writes out of bounds for a window that holds only padding.
        options["dilation"] = sizes(1, 2) if min(shape[-rank:]) > 1 else 1
    if family == "avg_pool":
        options["count_include_pad"] = r.random() < 0.5
        if rank > 1 and r.random() < 0.25:
            options["divisor_override"] = r.choice([-2, 0, 1, 5])
    if family == "lp_pool":
        options["norm_type"] = r.choice([1, 2, 3, 1.5, -1, math.inf, -math.inf])
        if rank == 1:
            options["kernel_size"] = r.randint(1, 3)
    if family.startswith("adaptive"):
        options["output_size"] = sizes(1, 7)
        if rank > 1 and r.random() < 0.2:
            options["output_size"] = (None, *(r.randint(1, 4) for _ in range(rank - 1)))
    if family == "max_unpool":
        # Distinct in each plane, since PyTorch does not promise which duplicate stays.
        order = torch.rand(shape).flatten(-rank).argsort().view(shape)
        options["indices"] = order + r.choice([0, 0, 0, 1, -1])
        if r.random() < 0.3:
            options.update(kernel_size=2, stride=2, padding=0)
            options["output_size"] = [2 * n + r.choice([-1, 0, 1, 1, 2]) for n in shape[-rank:]]
    if fractional:
        if r.random() < 0.5:
            options["output_size"] = sizes(1, longest // 2)
        else:
            options["output_ratio"] = tuple(r.uniform(0.3, 0.8) for _ in range(rank))
        if r.random() < 0.7:
            planes = (1, *leading)[-2:]
            options["_random_samples"] = (torch.rand(*planes, rank) * 0.9).to(x.dtype)
    return x, options


def outcome(function, x, options, seed, differentiate):
    x = x.detach().requires_grad_(differentiate)
    torch.manual_seed(seed)
    results = function(x, **options)
    results = list(results) if isinstance(results, tuple) else [results]
    if differentiate:
        grad = torch.randint(1, 5, results[0].shape).to(x.dtype)
        results += torch.autograd.grad(results[0], x, grad)
    return results


def telling_strides(x):
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


def differentiable_call(name):
    """A function of one float64 tensor, and its argument."""
    family, rank = name[:-2], int(name[-2])
    torch.manual_seed(0)
    x = torch.rand(1, 2, *(4, 4, 5)[-rank:], dtype=torch.float64) + 0.5
    arguments = {
        "max_pool": (3, 2, 1),
        "avg_pool": (3, 2, 1, True),
        "adaptive_max_pool": (3,),
        "adaptive_avg_pool": (3,),
        "lp_pool": (2, 2),
        "max_unpool": (torch.rand(x.shape).flatten(2).argsort().view(x.shape), 2),
        "fractional_max_pool": (2, 2, None, False, torch.rand(1, 2, rank, dtype=x.dtype)),
    }[family]
    return lambda x, module=ours: getattr(module, name)(x, *arguments), x.requires_grad_()
