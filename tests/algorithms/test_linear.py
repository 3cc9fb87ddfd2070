from typing import get_args

import numpy as np
import pytest
from scipy import sparse, special, stats
from sklearn import linear_model

from algorithms.errors import DamagedModelError, FitError, ParameterError
from algorithms.features import Features
from algorithms.linear.links import IDENTITY, SIGMOID, SOFTMAX
from algorithms.linear.logistic import LogisticRegression
from algorithms.linear.objective import LinearObjective
from algorithms.linear.regression import LinearRegression
from algorithms.optimize.objective import gradient_error
from algorithms.optimize.solvers import DIRECTIONS, Solver
from algorithms.rows import Block, Rows
from algorithms.stored import flatten, restore
from tests.algorithms.sample_rows import block_of, rows_of, streamed

SOLVERS = get_args(Solver)
PENALTIES = [(0, 5), (25, 0), (25, 5)]


def numbers(count=400, width=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, width)) + 0.3 * rng.normal(size=(count, 1))
    return X, 3 + X[:, :3] @ [2, -1, 0.5] + 0.5 * rng.normal(size=count)


def labels(classes=2, count=400, width=6, seed=0):
    X, _ = numbers(count, width, seed)
    noise = np.random.default_rng(seed + 1).gumbel(size=(count, classes))
    return X, (2 * X[:, :classes] + noise).argmax(axis=1).astype(np.int32)


def reference_logistic(l1=0, l2=1):
    return linear_model.LogisticRegression(
        C=1 / (l1 + l2),
        l1_ratio=l1 / (l1 + l2),
        solver="saga" if l1 else "newton-cg",
        tol=1e-10,
        max_iter=10_000,
        random_state=0,
    )


def closeness(solver):
    return 1e-4 if solver in (*DIRECTIONS, "auto", "gradient_descent") else 0.03


@pytest.mark.parametrize(
    ("link", "outputs"), [(IDENTITY, 1), (SIGMOID, 1), (SIGMOID, 3), (SOFTMAX, 3)]
)
def test_gradients_and_hessians_match_finite_differences(link, outputs):
    rng = np.random.default_rng(0)
    sample = Block(*labels(max(outputs, 2), 50, 4), rng.random(50))
    objective = LinearObjective(
        rows=Rows(sample, Features.plain(4)),
        sample=sample,
        total_weight=sample.weight.sum(),
        link=link,
        outputs=outputs,
        lasso=0,
        ridge=2,
    )
    theta, axis = rng.normal(size=(2, objective.size))
    assert gradient_error(objective.evaluate, theta) < 1e-8
    along = lambda t: (objective.evaluate(t)[1] @ axis, objective.hessian(t) @ axis)  # noqa: E731
    assert gradient_error(along, theta) < 1e-8


@pytest.mark.parametrize(("l1", "l2"), PENALTIES)
@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_regression_reaches_the_elastic_net_optimum(solver, l1, l2):
    X, y = numbers()
    model = LinearRegression(solver=solver, l1=l1, l2=l2).fit(X, y)
    expected = linear_model.ElasticNet((l1 + l2) / len(y), l1_ratio=l1 / (l1 + l2), tol=1e-12)
    expected = (expected if l1 else linear_model.Ridge(l2)).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=closeness(solver))
    assert model.intercept_ == pytest.approx(expected.intercept_, abs=closeness(solver))
    assert (expected.coef_ == 0).any() == bool(l1)
    assert (model.coef_[expected.coef_ == 0] == 0).all()


@pytest.mark.parametrize(("l1", "l2"), PENALTIES)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("solver", ["auto", *SOLVERS])
def test_logistic_regression_reaches_the_optimum(solver, classes, l1, l2):
    X, y = labels(classes)
    passes = None if closeness(solver) < 0.01 else 300
    model = LogisticRegression(solver=solver, l1=l1, l2=l2, iterations=passes).fit(X, y)
    expected = reference_logistic(l1, l2).fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X), expected.predict_proba(X), atol=closeness(solver)
    )
    assert (model.coef_[:, 3:][expected.coef_[:, 3:] == 0] == 0).all()


def test_one_vs_all_is_a_binary_model_for_each_class():
    X, y = labels(3)
    probabilities = np.column_stack(
        [reference_logistic().fit(X, y == k).predict_proba(X)[:, 1] for k in range(3)]
    )
    model = LogisticRegression(multiclass="one_vs_all").fit(X, y)
    np.testing.assert_allclose(
        model.predict_proba(X), probabilities / probabilities.sum(axis=1, keepdims=True), atol=1e-6
    )


def test_many_rows_start_from_a_sample_and_still_reach_the_optimum():
    X, y = labels(count=80_000, width=40)
    model = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(model.coef_, reference_logistic().fit(X, y).coef_, atol=1e-4)
    assert model.n_iter_ <= 6


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5}])
def test_class_weights_match_scikit_learn(class_weight):
    X, y = labels()
    y[:200] = 1
    expected = reference_logistic().set_params(class_weight=class_weight).fit(X, y)
    model = LogisticRegression(class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)


def test_class_weights_name_classes_as_json_spells_them():
    X, y = labels()
    by_text = LogisticRegression(class_weight={"true": 3}).fit(X, y == 1)
    by_row = LogisticRegression().fit(X, y, 1 + 2 * y)
    np.testing.assert_allclose(by_text.coef_, by_row.coef_)
    with pytest.raises(ParameterError, match="'fruad', which is not a class; did you mean 'fraud'"):
        LogisticRegression(class_weight={"fruad": 3}).fit(X, np.array(["fine", "fraud"])[y])


@pytest.mark.parametrize("solver", ["auto", *DIRECTIONS])
def test_the_units_and_origins_of_columns_do_not_matter(solver):
    X, y = numbers()
    X = np.round(X * 256) / 256
    moved = X * [1e-8, 1e12, 1, 1, 1e3, 1] + [0, 0, 1e9, -1e6, 1.7e12, 0]
    expected = linear_model.LinearRegression().fit(X, y).predict(X)
    model = LinearRegression(solver=solver).fit(moved, y + 1e9)
    np.testing.assert_allclose(model.predict(moved) - 1e9, expected, atol=1e-4)
    probabilities = [
        LogisticRegression(solver=solver, l2=0).fit(rows, labels()[1]).predict_proba(rows)
        for rows in (X, moved)
    ]
    np.testing.assert_allclose(*probabilities, atol=1e-4)


def test_repeated_and_constant_columns_share_their_weight_or_get_none():
    x = np.random.default_rng(0).normal(size=50)
    model = LinearRegression().fit(np.column_stack([x, x, np.full(50, 0.1)]), 4 * x + 1)
    np.testing.assert_allclose([*model.coef_, model.intercept_], [2, 2, 0, 1], atol=1e-9)
    assert np.isfinite(model.log_likelihood_)


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_the_noise_variance_and_likelihood_are_those_of_the_residuals(solver):
    X, y = numbers()
    model = LinearRegression(solver=solver, l1=3, l2=10).fit(X, y)
    residuals = y - model.predict(X)
    assert model.noise_variance_ == pytest.approx(np.mean(residuals**2))
    assert model.log_likelihood_ == pytest.approx(
        stats.norm.logpdf(residuals, 0, residuals.std()).sum()
    )


@pytest.mark.parametrize("solver", ["auto", "newton", "adam"])
@pytest.mark.parametrize("model", [LinearRegression, LogisticRegression])
def test_sparse_rows_give_the_same_model(model, solver):
    X, y = labels(3)
    X[np.abs(X) < 1] = 0
    weight = np.linspace(0, 2, len(y))
    fits = [
        model(solver=solver, iterations=20).fit(rows, y, weight)
        for rows in (X, sparse.csr_array(X))
    ]
    np.testing.assert_allclose(fits[0].coef_, fits[1].coef_, atol=1e-7)
    np.testing.assert_allclose(fits[1].predict(sparse.csr_array(X)), fits[1].predict(X))


def test_wide_sparse_rows_are_solved_iteratively():
    rng = np.random.default_rng(0)
    X = sparse.random_array((500, 50_000), density=4e-4, rng=rng, format="csr")
    y = X @ rng.normal(size=50_000)
    model = LinearRegression(tolerance=1e-7).fit(X, y)
    expected = linear_model.Ridge(1.0, tol=1e-10).fit(X, y)
    assert model.n_iter_ > 1
    np.testing.assert_allclose(model.coef_, expected.coef_, atol=0.01)
    assert len(model.summary(Features.plain(50_000))["coefficients"]) == 1000
    with pytest.raises(FitError, match="use solver 'lbfgs'"):
        LinearRegression(solver="newton").fit(X, y)


@pytest.mark.parametrize(
    ("model", "classes", "tolerance"),
    [
        (LinearRegression(), None, 1e-10),
        (LogisticRegression(class_weight="balanced"), np.arange(3), 1e-8),
        (LogisticRegression(solver="minibatch"), np.arange(3), 0.03),
    ],
)
def test_streamed_rows_give_the_same_model(model, classes, tolerance):
    X, y = numbers(900) if classes is None else labels(3, 900)
    in_memory = model.clone().fit_rows(rows_of(X, y), classes)
    in_shards = model.clone().fit_rows(streamed(X, y), classes)
    np.testing.assert_allclose(in_shards.coef_, in_memory.coef_, atol=tolerance)


def test_stochastic_descent_reports_the_mean_loss_of_each_thousand_steps():
    X, y = numbers(2500)
    model = LinearRegression(solver="sgd", iterations=4).fit(X, y)
    assert len(model.cost_curve_) == 10
    assert model.cost_curve_[-1] == pytest.approx(0.5**2 / 2, rel=0.2)


@pytest.mark.parametrize("solver", ["gradient_descent", "sgd", "momentum"])
@pytest.mark.parametrize("model", [LinearRegression, LogisticRegression])
def test_too_high_a_rate_fails_with_advice(model, solver):
    with pytest.raises(FitError, match="diverged at learning_rate"):
        model(solver=solver, learning_rate=5000, iterations=20).fit(*labels())


def test_a_rate_is_refused_by_a_solver_that_would_ignore_it():
    with pytest.raises(ParameterError, match="takes no learning_rate"):
        LogisticRegression.build({"learning_rate": 0.1})


@pytest.mark.parametrize("present", [[0], [1], [0, 2], [1, 2, 3]])
@pytest.mark.parametrize("multiclass", ["softmax", "one_vs_all"])
def test_a_class_without_rows_gets_almost_no_probability(present, multiclass):
    X, codes = labels(len(present))
    classes = np.arange(max(*present, 1) + 1)
    rows = Rows(block_of(X, np.array(present, np.int32)[codes]), Features.plain(6))
    probabilities = (
        LogisticRegression(multiclass=multiclass).fit_rows(rows, classes).probabilities(X)
    )
    np.testing.assert_allclose(probabilities[:, present].sum(axis=1), 1, atol=1e-6)
    assert np.mean(probabilities[:, present].argmax(axis=1) == codes) > 0.7


def test_absurd_features_still_get_probabilities():
    model = LogisticRegression().fit(*labels(3))
    probabilities = model.probabilities(np.array([[1e308, -1e308, 1e308, 0, 0, 0]]))
    assert probabilities.sum() == pytest.approx(1)


def test_the_summary_is_in_the_users_units():
    X, _ = numbers(width=3)
    features = Features.plain(3)
    features.offsets, features.scales = np.array([10.0, 0, -5]), np.array([2.0, 100, 1])
    y = 7 + (X * features.scales + features.offsets) @ [1, 2, 3]
    summary = LinearRegression().fit(X, y).summary(features)
    assert summary["intercept"] == pytest.approx(7)
    assert summary["coefficients"] == pytest.approx({"x0": 1, "x1": 2, "x2": 3})


def test_contributions_add_up_to_the_output():
    X, y = labels()
    regression, logistic = LinearRegression().fit(X, y), LogisticRegression().fit(X, y)
    base, parts, _ = regression.explain(X)
    np.testing.assert_allclose((base + parts.sum(axis=1))[:, 0], regression.values(X))
    base, parts, _ = logistic.explain(X)
    np.testing.assert_allclose(special.expit(base + parts.sum(axis=1)), logistic.probabilities(X))


def test_weights_of_the_wrong_shape_are_refused_on_loading():
    model = LogisticRegression().fit(*labels())
    model.coef_ = np.zeros((1, 60))
    with pytest.raises(DamagedModelError):
        restore(*flatten(model))


class TestOnline:
    def test_new_rows_improve_a_model_trained_on_few(self):
        X, y = labels(3, 6000, 20)
        model = LogisticRegression().fit(X[:20], y[:20])
        before = model.score(X[4000:], y[4000:])
        model.partial_fit_rows(block_of(X[20:4000], y[20:4000]))
        batch = reference_logistic().fit(X[:4000], y[:4000]).score(X[4000:], y[4000:])
        assert before + 0.05 < batch - 0.02 < model.score(X[4000:], y[4000:])

    def test_regression_follows_a_drift_even_from_an_exact_fit(self):
        X, _ = numbers(8000)
        model = LinearRegression().fit(X[:100], X[:100, 0])
        model.partial_fit_rows(block_of(X, 5 - X[:, 0]))
        np.testing.assert_allclose([model.intercept_, model.coef_[0]], [5, -1], atol=0.3)

    def test_a_new_word_counts_at_once(self):
        words = sparse.eye_array(1000, format="csr")
        model = LogisticRegression().fit(words[np.arange(400) % 2], np.arange(400) % 2)
        model.partial_fit_rows(block_of(words[[700] * 10], np.ones(10, np.int32)))
        assert model.predict_proba(words[[700]])[0, 1] > 0.8

    @pytest.mark.parametrize("size", [1, 30, 1e6, 1e200])
    def test_one_wild_row_barely_moves_the_model(self, size):
        (X, y), codes = numbers(), labels()[1]
        regression, logistic = LinearRegression().fit(X, y), LogisticRegression().fit(X, codes)
        values, probabilities = regression.values(X), logistic.probabilities(X)
        wild = np.array([[size, -size, 0, 0, 0, 0]], float)
        regression.partial_fit_rows(block_of(wild, np.array([-1e12])))
        logistic.partial_fit_rows(block_of(wild, np.array([1], np.int32)))
        assert np.sqrt(np.mean((regression.values(X) - values) ** 2)) < 0.1
        assert np.abs(logistic.probabilities(X) - probabilities).max() < 0.05
        regression.partial_fit_rows(block_of(X[:20], y[:20]))
        assert regression.noise_variance_ < 0.5
