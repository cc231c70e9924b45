"""Fractional boundaries. The golden ones were drawn by TensorFlow, and may never change."""

import numpy as np
import pytest

import fracpool as fp

GOLDEN = [
    ((10, 13), (1.44, 1.73), (1, 2), False, "0 1 3 4 6 8 10", "0 1 3 5 7 9 11 13"),
    ((10, 13), (1.44, 1.73), (1, 2), True, "0 2 3 5 7 8 10", "0 2 4 5 7 9 11 13"),
    ((12, 17), (2.0, 2.5), (87654321, 42), False, "0 2 4 6 8 10 12", "0 3 6 9 12 14 17"),
    ((12, 17), (2.0, 2.5), (87654321, 42), True, "0 2 4 6 8 10 12", "0 3 6 9 12 15 17"),
    ((14, 11), (1.5, 1.3), (-1, -(2**40)), False, "0 1 3 4 6 8 10 12 13 14", "0 2 3 5 7 8 9 10 11"),
    ((14, 11), (1.5, 1.3), (-1, -(2**40)), True, "0 2 3 5 6 8 10 11 13 14", "0 1 2 4 5 6 8 9 11"),
    ((11, 23), (1.1, 2.3), (0, 7), False, "0 1 2 3 4 5 6 7 9 10 11", "0 2 4 7 9 11 13 16 19 21 23"),
    ((11, 23), (1.1, 2.3), (0, 7), True, "0 1 3 4 5 6 7 8 9 10 11", "0 2 5 7 9 12 14 16 18 21 23"),
]


@pytest.mark.parametrize(("shape", "ratios", "seeds", "pseudo", "rows", "columns"), GOLDEN)
def test_golden_boundaries(shape, ratios, seeds, pseudo, rows, columns):
    options = {"pseudo_random": pseudo, "seed": seeds[0], "seed2": seeds[1]}
    y, *pooled = fp.fractional_max_pool(np.zeros(shape, "float32"), ratios, **options)
    for sequences in (pooled, fp.pooling_sequences(shape, y.shape, **options)):
        assert [" ".join(map(str, sequence)) for sequence in sequences] == [rows, columns]
        assert all(sequence.dtype == np.int64 for sequence in sequences)


@pytest.mark.parametrize(
    ("size", "ratio", "cells"), [(18, 1.2, 14), (30, 1.2, 24), (33, 1.1, 30), (6, 1.2, 5)]
)
def test_the_size_comes_from_a_float32_quotient(size, ratio, cells):
    assert fp.fractional_max_pool(np.zeros(size, "float32"), ratio)[0].shape == (cells,)


@pytest.mark.parametrize("pseudo", [False, True])
def test_cells_cover_the_axis_and_differ_by_at_most_one(pseudo, rng):
    for size in rng.integers(1, 500, 300):
        cells = rng.integers(1, size + 1)
        (sequence,) = fp.pooling_sequences(
            size, cells, pseudo_random=pseudo, seed=size, seed2=cells
        )
        assert (sequence[0], sequence[-1], len(sequence)) == (0, size, cells + 1)
        assert set(np.diff(sequence)) <= {size // cells, size // cells + 1}


def test_zero_seeds_draw_afresh_unless_deterministic():
    def boundaries(**options):
        return fp.fractional_max_pool(np.zeros(300, "float32"), 1.5, **options)[1].tolist()

    assert boundaries() != boundaries()
    assert boundaries(deterministic=True) == boundaries(deterministic=True)
    assert boundaries(seed=3) == boundaries(seed=3, deterministic=True) != boundaries(seed2=3)


def test_changing_returned_boundaries_changes_no_later_call():
    x = np.arange(30, dtype="float32")
    first, sequence = fp.fractional_max_pool(x, 1.5, seed=1)
    kept, sequence[:] = sequence.copy(), 0
    second, again = fp.fractional_max_pool(x, 1.5, seed=1)
    np.testing.assert_array_equal(again, kept)
    np.testing.assert_array_equal(second, first)


def test_overlapping_cells_stop_at_the_end_of_the_axis():
    def mean(values):
        return fp.fractional_avg_pool(values, sequences=[[0, 2, 4]], overlapping=True)[0].tolist()

    assert mean([20, 5, 16, 3, 7]) == [41 / 3, 26 / 3]
    assert mean([20, 5, 16, 3]) == [41 / 3, 19 / 2]


@pytest.mark.parametrize("seed", [2**64, -(2**64), -1, 10**40, np.uint64(2**64 - 1)])
@pytest.mark.parametrize("name", ["seed", "seed2"])
def test_any_integer_seeds(name, seed):
    drawn = [fp.pooling_sequences(90, 61, **{name: seed})[0].tolist() for _ in range(2)]
    pooled = fp.fractional_max_pool(np.ones(90), output_size=61, **{name: seed})[1]
    assert drawn[0] == drawn[1] == pooled.tolist()
