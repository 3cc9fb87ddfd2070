from itertools import permutations

import numpy as np
import pytest
from scipy import sparse

from algorithms.arrays import dense
from algorithms.numerics.shapley import orders, sampled_shapley

SOURCES = np.array([0, 1, 1, 2, 3])


def by_every_order(function, row, reference):
    credit = np.zeros(4)
    for order in permutations(range(4)):
        mixed = reference.copy()
        for input in order:
            before = function(mixed)[0]
            mixed[0, input == SOURCES] = row[input == SOURCES]
            credit[input] += (function(mixed)[0] - before) / 24
    return credit


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_pairwise_interactions_get_their_exact_shapley_values(form):
    rng = np.random.default_rng(0)
    X, reference, weights = (rng.normal(size=(rows, 5)) for rows in (3, 1, 5))

    def quadratic(rows):
        return np.einsum("ri,ij,rj->r", dense(rows), weights, dense(rows))

    base, contributions = sampled_shapley(quadratic, form(X), form(reference), SOURCES, 4)

    np.testing.assert_allclose(base, quadratic(reference)[0])
    np.testing.assert_allclose(
        contributions, [by_every_order(quadratic, row, reference) for row in X]
    )


@pytest.mark.parametrize("inputs", [1, 2, 30, 1000])
def test_the_work_is_bounded_but_for_two_permutations_of_the_inputs(inputs):
    walks = orders(inputs)
    assert walks.size <= max(256, 2 * inputs)
    assert (np.sort(walks) == np.arange(inputs)).all()
