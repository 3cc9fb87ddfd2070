import numpy as np
import pytest
from scipy.special import softmax

from algorithms.ensembles.averaging import AveragingClassifier, AveragingRegressor
from algorithms.ensembles.weighting import fit_temperature, select_weights
from algorithms.errors import ParameterError
from algorithms.features import Features
from algorithms.linear.logistic import LogisticRegression
from tests.frames import normal


def noisy_members(*deviations):
    y, *noises = normal(20_000, 1 + len(deviations)).T
    return y, y + np.array(deviations)[:, None] * noises


def test_independent_errors_are_weighted_by_their_inverse_variances():
    weights = select_weights(*noisy_members(1, 3**0.5, 100), np.ones(3), budget=3)
    assert weights == pytest.approx([0.75, 0.25, 0], abs=0.03)


def test_a_member_is_dropped_when_the_budget_cannot_pay_for_it():
    y, outputs = noisy_members(1, 1, 1)
    costs = np.array([1, 10, 1])
    assert select_weights(y, outputs, costs, budget=5) == pytest.approx([0.5, 0, 0.5], abs=0.05)
    assert sorted(select_weights(y, outputs, costs, budget=0)) == [0, 0, 1]


def test_log_loss_recovers_the_mixture_that_drew_the_classes():
    outputs = softmax(3 * normal(60_000, 3).reshape(3, -1, 3), axis=2)
    truth = 0.7 * outputs[0] + 0.3 * outputs[1]
    y = (truth.cumsum(axis=1) < np.random.default_rng(1).random((len(truth), 1))).sum(axis=1)
    assert select_weights(y, outputs, np.ones(3), 3) == pytest.approx([0.7, 0.3, 0], abs=0.03)


def test_the_temperature_undoes_overconfidence_once_there_are_rows_to_show_it():
    scores = normal(20_000, 3)
    y = (scores + np.random.default_rng(1).gumbel(size=scores.shape)).argmax(axis=1)
    overconfident = softmax(2 * scores, axis=1)
    assert fit_temperature(y, overconfident, 0.0) == pytest.approx(2, abs=0.1)
    assert fit_temperature(y[:10], overconfident[:10], 0.0) == pytest.approx(1, abs=0.1)


def test_an_average_applies_its_temperature_and_smoothing():
    X = normal(200, 2)
    y, members = X[:, 0] > 0, ("logistic_regression",)
    roots = AveragingClassifier(members=members).fit(X, y).predict_proba(X) ** 0.5
    model = AveragingClassifier(members=members, temperature=2, smoothing=0.1).fit(X, y)
    assert model.predict_proba(X) == pytest.approx(0.9 * roots / roots.sum(1)[:, None] + 0.05)


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression_is_never_certain(classes):
    X = normal(90, 1)
    model = LogisticRegression().fit(X, np.digitize(X[:, 0], [0, 0.5][: classes - 1]))
    probabilities = model.predict_proba([[-1e6], [1e6]])
    assert 0 < probabilities.min() < probabilities.max() < 1


def test_importances_are_the_shares_of_the_variance_that_each_column_explains():
    X = normal(2000, 3)
    model = AveragingRegressor(members=("linear_regression",)).fit(X, X @ [2, 1, 0])
    shares = model.summary(Features.plain(3))["importances"]
    assert shares == pytest.approx({"x0": 0.8, "x1": 0.2, "x2": 0}, abs=0.06)


def test_a_robustly_scaled_member_is_not_ruined_by_a_sentinel():
    X, fresh = normal(1000, 1), normal(200, 1, 1)
    y, X[::200] = X[:, 0].copy(), -9999

    def score(scale):
        member = {"algorithm": "linear_regression", "scale": scale}
        return AveragingRegressor(members=(member,)).fit(X, y).score(fresh, fresh[:, 0])

    assert score("standard") < 0.1
    assert score("robust") > 0.98
    with pytest.raises(ParameterError, match="`scale` is one of"):
        score("wild")
