"""Pooling over fractional cells from PyTorch's own ops, for wherever the kernels cannot run.

The cells are those of the kernels, bit for bit. Sizes may be symbolic or traced, so
nothing here loops or branches on one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

_WORD = 2**32
_MULTIPLIERS = 0xD251_1F53, 0xCD9E_8D57
_KEY_STEPS = 0x9E37_79B9, 0xBB67_AE85


def _halves(number: Tensor) -> tuple[Tensor, Tensor]:
    low = number & (_WORD - 1)
    return low, (number - low) // _WORD


def _product(word: Tensor, multiplier: int) -> tuple[Tensor, Tensor]:
    """The low and the high word. A negative multiplier keeps the product within int64."""
    low, high = _halves(word * (multiplier - _WORD))
    return low, high + word


def _philox(seeds: Tensor, blocks: Tensor) -> Tensor:
    """Philox4x32-10: the four words of each block, in one row."""
    low, high = _halves(seeds)
    rounds = torch.arange(10, device=seeds.device)
    keys0 = (low[0] + rounds * _KEY_STEPS[0]) & (_WORD - 1)
    keys1 = (high[0] + rounds * _KEY_STEPS[1]) & (_WORD - 1)
    zeros = torch.zeros_like(blocks)
    c0, c1, c2, c3 = blocks, zeros, zeros + low[1], zeros + (high[1] & (_WORD - 1))
    for i in range(10):
        (p_low, p_high), (q_low, q_high) = map(_product, (c0, c2), _MULTIPLIERS)
        c0, c1, c2, c3 = q_high ^ c1 ^ keys0[i], q_low, p_high ^ c3 ^ keys1[i], p_low
    return torch.stack([c0, c1, c2, c3], 1).flatten()


def _shuffled(cells: Tensor, partners: Tensor, count: Tensor) -> Tensor:
    """The order left by exchanging each of `cells` in turn with its partner, at or after it."""
    # What lies at i when its turn comes was put there by the last earlier turn that chose i.
    choosers = torch.where(partners == cells, -1, cells)
    chooser = torch.full_like(partners, -1).scatter_reduce(0, partners, choosers, "amax")
    origin = torch.where(chooser < 0, cells, chooser)
    for _ in range(31):  # each round doubles how far those chains are followed
        origin = origin.gather(0, origin)
    # A turn takes what the previous turn with the same partner left there, if there was one.
    turns = (partners * count + cells).argsort()
    previous = turns.gather(0, (cells - 1).clamp(min=0))
    chosen = partners.gather(0, turns)
    is_again = (cells > 0) & (partners.gather(0, previous) == chosen)
    taken = torch.where(is_again, origin.gather(0, previous), chosen)
    return torch.zeros_like(taken).scatter(0, turns, taken)


def _random_ends(cells: Tensor, size: Tensor, count: Tensor, words: Tensor) -> Tensor:
    order = _shuffled(cells, cells + words % (count - cells), count)
    return (size // count + (order < size % count).long()).cumsum(0)


def _pseudo_random_ends(cells: Tensor, size: Tensor, count: Tensor, words: Tensor) -> Tensor:
    short, ratio = size // count, size.double() / count.double()
    uniform = ((words[0] % 2**20) * _WORD + words[1]).double() / 2.0**52
    room = (size + 1 - short).double() / ratio - (count - 1).double()
    phase = uniform * torch.minimum((short + 2).double() / ratio - 1, room)
    ends = (ratio * ((cells + 1).double() + phase)).ceil().long() - 1
    ends = torch.where(cells == count - 1, size, ends)
    return torch.where(size % count == 0, (cells + 1) * short, ends)


def cell_ends(
    sizes: Sequence[Any], counts: Sequence[Any], seeds: Tensor, pseudo_random: bool
) -> list[Tensor]:
    """Where each cell ends, for the rows and for the columns."""
    device = seeds.device
    zero = torch.zeros((), dtype=torch.int64, device=device)
    # More blocks than random cells need, so that their number is never the special size 1.
    blocks = 2 if pseudo_random else counts[0] + counts[1]
    words = _philox(seeds, torch.arange(blocks, device=device))
    first_word = zero
    ends: list[Tensor] = []
    for size, count in zip(sizes, counts, strict=True):
        if torch.jit.is_tracing():  # a trace keeps no checks, but this fails if too few fit
            cells = torch.arange(size, device=device).narrow(0, 0, count)
        else:
            cells = torch.arange(count, device=device)
        size, count = zero + size, zero + count
        if pseudo_random:
            ends.append(_pseudo_random_ends(cells, size, count, words[4 * len(ends) :]))
        else:
            ends.append(_random_ends(cells, size, count, words.gather(0, first_word + cells)))
            first_word = (count + 3) // 4 * 4
    return ends


def _sum_cells(x: Tensor, ends: Tensor, overlapping: bool) -> tuple[Tensor, Tensor]:
    """The sums of the cells along the last axis, and their sizes."""
    size = x.shape[-1]
    marks = ends.new_zeros(size + 1).scatter(0, ends, torch.ones_like(ends))
    owners = marks.cumsum(0)[:-1]
    sums = x.new_zeros((*x.shape[:-1], ends.shape[0])).scatter_add(-1, owners.expand_as(x), x)
    taps = torch.zeros_like(ends).scatter_add(0, owners, torch.ones_like(owners))
    if not overlapping:
        return sums, taps
    has_next = ends < size
    following = x.index_select(-1, torch.where(has_next, ends, 0))
    return sums + torch.where(has_next, following, 0), taps + has_next.long()


def average_cells(x: Tensor, rows: Tensor, columns: Tensor, overlapping: bool) -> Tensor:
    wide = x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
    sums, heights = _sum_cells(wide.transpose(-1, -2), rows, overlapping)
    sums, widths = _sum_cells(sums.transpose(-1, -2), columns, overlapping)
    means = sums / (heights[:, None] * widths)
    return means if wide is x else means.to(x.dtype)


def _max_along_rows(x: Tensor, ends: Tensor, overlapping: bool) -> Tensor:
    size, count = x.shape[-1], ends.shape[0]
    earlier = torch.arange(count, device=x.device) - 1
    starts = torch.where(earlier < 0, 0, ends.gather(0, earlier.clamp(min=0)))
    lasts = torch.where(ends < size, ends, ends - 1) if overlapping else ends - 1
    # Every cell gets the most taps that any can have, by repeating its last one.
    taps = starts[:, None] + torch.arange(size // count + 2, device=x.device)
    # Not `amax`, which shares a gradient among ties.
    return x[..., torch.minimum(taps, lasts[:, None])].max(-1).values


def max_cells(x: Tensor, rows: Tensor, columns: Tensor, overlapping: bool) -> Tensor:
    # Along the rows first, so that a tie goes to the first element in row-major order.
    maxima = _max_along_rows(x, columns, overlapping).transpose(-1, -2)
    return _max_along_rows(maxima, rows, overlapping).transpose(-1, -2).contiguous()
