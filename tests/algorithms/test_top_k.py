import numpy as np
import pytest

from algorithms.numerics.top_k import top_k, top_k_rows


def by_sorting(scores, k):
    order = np.argsort(-scores, kind="stable")
    return order[scores[order] > -np.inf][:k].tolist()


@pytest.mark.parametrize("size", [0, 1, 5, 64, 65, 1000])
@pytest.mark.parametrize("k", [0, 1, 3, 70, 2000])
def test_top_k_equals_a_stable_sort_less_what_is_ruled_out(size, k):
    rng = np.random.default_rng(size + k)
    for levels in (3, 10**6):
        scores = rng.integers(-levels, levels, size).astype(np.float32)
        scores[rng.random(size) < 0.2] = -np.inf
        scores[rng.random(size) < 0.1] = np.nan
        assert top_k(scores, k).tolist() == by_sorting(scores, k)


def test_a_row_that_runs_out_is_filled_with_minus_one():
    scores = np.array([[1, 3, 2, 0], [-np.inf, 5, -np.inf, np.nan]], np.float32)
    assert top_k_rows(scores, 3).tolist() == [[1, 2, 0], [1, -1, -1]]
