import numpy as np
import pytest

from algorithms.features import Features
from algorithms.neural.embedding import RankScaler
from algorithms.neural.tabular import TabularNetworkRegressor
from algorithms.rows import Block, Rows

FEATURES = Features.plain(2, {1: 30})


def table(count, seed=0):
    """A wave over a very skewed number, which is sometimes missing, and a category's effect."""
    rng = np.random.default_rng(seed)
    number, level = rng.normal(size=count), rng.integers(30, size=count)
    number[::10] = np.nan
    y = np.nan_to_num(np.sin(3 * number), nan=2) + np.cos(level**2)
    return np.column_stack([np.exp(4 * number), level]), y


def test_a_number_is_given_its_rank_and_a_category_its_code():
    X = np.column_stack([np.arange(1001.0) ** 3, np.arange(1001) % 30])
    scaler = RankScaler.fit(Rows(Block(X, X[:, 0], np.ones(len(X))), FEATURES))
    inputs = scaler.apply(np.array([[-5, 7], [300**3, 0], [1e300, 29], [np.nan, np.nan]]))
    assert inputs[:, 1] == pytest.approx([0, 0.3, 1, -1], abs=0.001)
    assert inputs[:, 3].tolist() == [7, 0, 29, -1]
    assert inputs[2, 0] == pytest.approx(4)


def test_it_learns_skewed_numbers_gaps_and_categories_as_they_are():
    model = TabularNetworkRegressor(hidden=(32,), iterations=30, patience=None, learning_rate=0.01)
    assert model.fit(*table(2000), features=FEATURES).score(*table(500, 1)) > 0.95


def test_the_embedding_has_the_gradient_of_finite_differences():
    model = TabularNetworkRegressor(
        hidden=(4,), embedding=1, grids=(1, 2), iterations=1, gradient_check=True
    )
    X, y = table(50)
    X[:, 1] %= 2
    assert model.fit(X, y, features=Features.plain(2, {1: 2})).gradient_error_ < 1e-5
