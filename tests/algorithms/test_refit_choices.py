"""A refit on more rows keeps what the first fit chose, and goes on reporting why."""

import numpy as np
import pytest

from algorithms.ensembles.averaging import AveragingRegressor
from algorithms.ensembles.bagging import BaggingRegressor
from algorithms.ensembles.boosting import GradientBoostingRegressor
from algorithms.ensembles.multilabel import MultiLabel
from algorithms.features import Features
from algorithms.svm import classifier
from algorithms.trees.decision_tree import DecisionTreeRegressor

FEATURES = Features.plain(3)
EARLY = "the validation cost stopped falling"
X = np.random.default_rng(0).normal(size=(1000, 3))
Y = X[:, 0] + np.sin(3 * X[:, 1]) + np.random.default_rng(1).normal(size=1000)


def fit_and_refit(estimator, y=Y, rows=600):
    first = estimator.fit(X[:rows], y[:rows])
    return first, first.clone_for_refit().fit(X, y)


@pytest.mark.parametrize(("rows", "reason"), [(600, EARLY), (99, "too few rows")])
def test_boosting_reports_why_its_first_fit_stopped(rows, reason):
    first, refit = fit_and_refit(GradientBoostingRegressor(), rows=rows)
    for model in refit, refit.clone_for_refit().fit(X, Y):
        summary = model.summary(FEATURES)
        assert summary["stopped"].startswith(reason)
        assert summary["iterations"] == first.iterations_
        assert summary["cost_curve"] == first.cost_curve_


def test_a_number_of_rounds_that_the_user_gave_is_reported_as_the_limit():
    early = GradientBoostingRegressor().fit(X, Y).clone_for_refit()
    for model in (
        fit_and_refit(GradientBoostingRegressor(iterations=3))[1],
        early.clone(iterations=2).fit(X, Y),
        early.set_params(iterations=2).fit(X, Y),
    ):
        assert model.stopped_ == "reached the iteration limit"


def test_boosting_inside_another_model_reports_the_true_reason_too():
    averaged = fit_and_refit(AveragingRegressor(members=("gradient_boosting",)))[1]
    assert averaged.summary(FEATURES)["members"][0]["summary"]["stopped"] == EARLY
    labels = fit_and_refit(MultiLabel(base="gradient_boosting"), np.c_[Y > 0, Y > 1])[1]
    assert [member.stopped_ for member in labels.members_] == [EARLY, EARLY]


def test_each_bag_keeps_its_own_choice():
    models = fit_and_refit(BaggingRegressor(base="gradient_boosting", bags=3))
    first, refit = ([member.iterations_ for member in model.members_] for model in models)
    assert len(set(first)) > 1
    assert refit == first


def test_a_tree_keeps_the_alpha_that_cross_validation_chose():
    first, refit = fit_and_refit(DecisionTreeRegressor())
    assert refit.alpha_ == first.alpha_ > 0


@pytest.mark.parametrize("pruning", ["reduced_error", "pre"])
def test_a_tree_pruned_on_held_out_rows_keeps_its_size_and_uses_every_row(pruning):
    first, refit = fit_and_refit(DecisionTreeRegressor(pruning=pruning))
    assert 0.7 * first.leaves_ <= refit.leaves_ <= first.leaves_
    assert refit.summary(FEATURES)["tree"]["rows"] == len(X)


@pytest.mark.parametrize("max_exact_rows", [500, 800])
def test_an_svm_keeps_its_kernel_exact_or_approximate(monkeypatch, max_exact_rows):
    monkeypatch.setattr(classifier, "_MAX_EXACT_ROWS", max_exact_rows)
    models = fit_and_refit(classifier.SupportVectorMachine(), Y > 0)
    first, refit = (model.summary(FEATURES) for model in models)
    assert refit.get("landmarks") == first.get("landmarks")
    assert refit["gamma"] == first["gamma"]
