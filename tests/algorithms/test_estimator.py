"""What `fit` and loading do alike for every estimator."""

import numpy as np
import pytest

from algorithms.errors import FitError
from algorithms.features import Features
from algorithms.linear.logistic import LogisticRegression
from algorithms.trees.decision_tree import DecisionTreeClassifier, DecisionTreeRegressor
from tests.algorithms.saving import reloaded

X = np.eye(3)


@pytest.mark.parametrize("weight", [np.nan, np.inf, -1])
def test_a_weight_that_is_no_amount_is_refused(weight):
    with pytest.raises(FitError, match="one finite weight a row"):
        DecisionTreeRegressor().fit(X, [1, 2, 3], [1, weight, 1])


@pytest.mark.parametrize("gap", [None, np.nan])
@pytest.mark.parametrize(
    ("kind", "known"), [(DecisionTreeRegressor, [1.5, 2]), (DecisionTreeClassifier, ["a", "b"])]
)
def test_a_missing_target_is_refused_in_a_column_of_objects(kind, known, gap):
    with pytest.raises(FitError, match="y holds NaN"):
        kind().fit(X, np.array([*known, gap], object))


@pytest.mark.parametrize("width", [2, 4])
def test_features_must_describe_every_column(width):
    with pytest.raises(FitError, match=f"`features` describes {width}"):
        DecisionTreeRegressor().fit(X, [1, 2, 3], features=Features.plain(width))


def test_an_unfitted_estimator_is_loaded_with_its_parameters():
    assert reloaded(LogisticRegression(l2=7.0)).l2 == 7
