import pickle

import numpy as np
import pytest
from scipy import sparse, special
from sklearn.datasets import make_circles, make_classification
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from algorithms import memory
from algorithms.errors import DamagedModelError, FitError, ParameterError
from algorithms.features import Features
from algorithms.optimize.objective import gradient_error
from algorithms.parallel import using
from algorithms.rows import Block, Rows
from algorithms.stored import flatten, restore
from algorithms.svm import classifier
from algorithms.svm.cache import KernelCache
from algorithms.svm.calibration import PlattObjective
from algorithms.svm.classifier import SupportVectorMachine
from algorithms.svm.kernels import Kernel
from algorithms.svm.leave_one_out import leave_one_out_margins
from algorithms.svm.primal import solve_by_newton
from algorithms.svm.smo import solve_by_smo

LIBSVM_NAMES = {"linear": "linear", "polynomial": "poly", "gaussian": "rbf"}


def table(count, classes=2, seed=0, **options):
    X, y = make_classification(
        count, 8, n_informative=5, n_classes=classes, flip_y=0.03, random_state=seed, **options
    )
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def libsvm(kernel, **options):
    return SVC(
        kernel=LIBSVM_NAMES[kernel],
        gamma=0.2,
        coef0=1,
        tol=1e-6,
        decision_function_shape="ovo",
        **options,
    )


@pytest.fixture
def small_budget():
    memory.set_budget(2**24)
    yield
    memory.set_budget(np.inf)


@pytest.mark.parametrize(("count", "classes"), [(200, 2), (300, 4), (2500, 2)])
@pytest.mark.parametrize("kernel", LIBSVM_NAMES)
def test_margins_match_libsvm(kernel, count, classes):
    X, y = table(count, classes)
    weight = np.linspace(0.5, 2, count)
    model = SupportVectorMachine(kernel=kernel, gamma=0.2, tolerance=1e-5).fit(X, y, weight)
    expected = libsvm(kernel).fit(X, y, weight).decision_function(X).reshape(count, -1)
    # With more than two classes, libsvm's margins favour the first of a pair.
    np.testing.assert_allclose(model.margins(X), expected if classes == 2 else -expected, atol=0.01)
    assert model.converged_


@pytest.mark.parametrize("c", [0.01, 1.0])
def test_newtons_plane_is_libsvms(c):
    X, y = table(2000)
    X, signs = X.astype(np.float32), 2.0 * y - 1
    limits = c * np.random.default_rng(0).uniform(0.5, 2, len(y))
    boundary = solve_by_newton(X, signs, limits, 0.01)
    theirs = SVC(kernel="linear").fit(X, y, limits)
    assert boundary.converged
    np.testing.assert_allclose(boundary.margins, theirs.decision_function(X), atol=0.03)
    assert np.mean((boundary.beta != 0) == np.isin(np.arange(len(y)), theirs.support_)) > 0.99


@pytest.mark.parametrize("c", [1.0, 1e9])
def test_many_separable_rows_get_their_plane_at_any_price(c):
    X = np.random.default_rng(0).normal(size=(3000, 3))
    y = X[:, 0] > 0
    X[:, 0] += y
    assert SupportVectorMachine(kernel="linear", c=c).fit(X, y).score(X, y) > 0.99


def test_free_and_bound_support_vectors_are_counted_as_by_libsvm():
    X, y = table(200)
    model = SupportVectorMachine(gamma=0.2, tolerance=1e-6).fit(X, y)
    alpha = np.abs(libsvm("gaussian").fit(X, y).dual_coef_)
    counts = model.summary(Features.plain(8))["support_vectors"]
    assert counts == {"total": alpha.size, "free": (alpha < 1).sum(), "bound": (alpha == 1).sum()}


def test_a_hard_margin_finds_the_textbook_plane():
    # The nearest points of the two classes are (3, 3) and (1, 1); the plane bisects them.
    model = SupportVectorMachine(kernel="linear", margin="hard", tolerance=1e-8)
    summary = model.fit([[3, 3], [4, 3], [1, 1]], [1, 1, -1]).summary(Features.plain(2))
    assert summary["coefficients"] == pytest.approx({"x0": 0.5, "x1": 0.5}, abs=1e-5)
    assert summary["intercept"] == pytest.approx(-2, abs=1e-5)
    assert summary["support_vectors"] == {"total": 2, "free": 2, "bound": 0}


def test_a_hard_margin_solves_xor_with_a_kernel_and_fails_without():
    X, y = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), ["same", "other", "other", "same"]
    model = SupportVectorMachine(kernel="polynomial", degree=2, gamma=1, margin="hard").fit(X, y)
    assert model.predict(X).tolist() == y
    assert model.margins(np.array([[2.0, 3]]))[0, 0] == pytest.approx(2 * 3, abs=0.02)
    with pytest.raises(FitError, match="No hard margin was found between 'other' and 'same'"):
        SupportVectorMachine(kernel="linear", margin="hard").fit(X, y)


@pytest.mark.parametrize("params", [{"coef0": -1}, {"gamma": -1}, {"degree": 2.5}, {"degree": 0}])
def test_parameters_that_break_mercers_condition_are_refused(params):
    with pytest.raises(ParameterError, match=next(iter(params))):
        SupportVectorMachine.build({"kernel": "polynomial", **params})


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_the_iteration_limit_is_reported(kernel):
    model = SupportVectorMachine(kernel=kernel, c=1e5, iterations=1).fit(*table(1000))
    assert model.summary(Features.plain(8))["stopped"] == "reached the iteration limit"


@pytest.mark.parametrize("count", [400, 1500])
def test_a_large_c_on_overlapping_classes_reaches_the_optimum(count):
    X, y = table(count, class_sep=0.5)
    model = SupportVectorMachine(kernel="linear", c=100).fit(X, y)
    exact = SVC(kernel="linear", C=100).fit(X, y)
    assert model.converged_
    assert np.mean((model.margins(X)[:, 0] > 0) == exact.predict(X)) > 0.98


@pytest.mark.usefixtures("small_budget")
def test_a_cache_that_overflows_still_gives_the_right_rows():
    rng = np.random.default_rng(0)
    X, residuals, expected = rng.normal(size=(2100, 3)), np.zeros(2100), np.zeros(2100)
    cache = KernelCache(X, Kernel(name="gaussian", gamma=0.5))
    for size in rng.integers(1, 100, 20):
        rows, moves = rng.choice(150, size, replace=False), rng.normal(size=size)
        cache.subtract(rows, moves, residuals)
        expected -= moves @ rbf_kernel(X[rows], X, gamma=0.5)
    np.testing.assert_allclose(residuals, expected, atol=1e-9)


def test_left_out_margins_are_close_to_those_of_real_refits():
    X, y = table(150)
    signs, limits, kernel = 2.0 * y - 1, np.full(150, 3.0), Kernel(name="gaussian", gamma=0.2)
    boundary = solve_by_smo(X, signs, limits, kernel, 1e-6, 10**6, lambda fraction: None)
    refits = [libsvm("gaussian", C=3).fit(np.delete(X, i, 0), np.delete(y, i)) for i in range(150)]
    truth = signs * [refit.decision_function(X[[i]])[0] for i, refit in enumerate(refits)]
    error = np.abs(leave_one_out_margins(X, signs, limits, kernel, boundary) - truth).mean()
    assert error < np.abs(signs * boundary.margins - truth).mean() / 5


def test_the_calibration_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    margins, y = rng.normal(size=(40, 3)), np.arange(40) % 3
    margins[np.arange(40), y] = 0
    assert (
        gradient_error(PlattObjective(margins, y, rng.random(40)).evaluate, rng.normal(size=4))
        < 1e-8
    )


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("c", [1, 100])
def test_probabilities_are_calibrated_and_as_accurate_as_votes(c, classes):
    gains = []
    # On one table, the two rules differ by up to a point either way.
    for seed in range(4):
        X, y = table(4000, classes, seed)
        probabilities = SupportVectorMachine(c=c).fit(X[:1000], y[:1000]).predict_proba(X[1000:])
        accuracy = np.mean(probabilities.argmax(axis=1) == y[1000:])
        assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.05)
        gains.append(accuracy - SVC(C=c).fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]))
    assert np.mean(gains) > -0.003


def test_features_that_tell_nothing_give_the_shares_of_the_classes():
    model = SupportVectorMachine().fit(np.ones((100, 2)), np.arange(100) < 20)
    assert model.predict_proba([[1, 1]])[0, 1] == pytest.approx(0.2, abs=0.03)


def test_class_weights_raise_the_recall_of_a_rare_class():
    X, y = table(3000, weights=[0.93], class_sep=0.5)
    plain, balanced = (
        SupportVectorMachine(class_weight=weight).fit(X[:1000], y[:1000]).predict(X[1000:])
        for weight in (None, "balanced")
    )
    assert balanced[y[1000:] == 1].mean() > plain[y[1000:] == 1].mean() + 0.2


def test_landmarks_take_over_on_many_rows_and_keep_the_curve(monkeypatch):
    monkeypatch.setattr(classifier, "_MAX_EXACT_ROWS", 1000)
    X, y = make_circles(4000, noise=0.15, factor=0.5, random_state=0)
    model = SupportVectorMachine().fit(X[:2000], y[:2000])
    assert model.summary(Features.plain(2))["landmarks"] == 1000
    expected = SVC().fit(X[:2000], y[:2000]).decision_function(X[2000:])
    np.testing.assert_allclose(model.margins(X[2000:])[:, 0], expected, atol=0.3)


@pytest.mark.usefixtures("small_budget")
def test_landmarks_that_will_not_fit_are_refused_with_the_estimate():
    with pytest.raises(FitError, match=r"2,000 landmarks needs about \d+ MB"):
        SupportVectorMachine(landmarks=2000).fit(*table(3000))


@pytest.mark.parametrize(
    "params",
    [{"kernel": name} for name in LIBSVM_NAMES] + [{"kernel": "gaussian", "landmarks": 50}],
)
def test_wide_sparse_rows_give_the_same_margins(params):
    X, y = table(900, 3)
    wide = sparse.hstack([X, sparse.csr_array((900, 2000))], "csr")
    model = SupportVectorMachine(gamma=0.2, tolerance=1e-4, **params)
    from_sparse, from_dense = model.clone().fit(wide, y), model.clone().fit(X, y)
    np.testing.assert_allclose(
        from_sparse.predict_proba(wide), from_dense.predict_proba(X), atol=0.02
    )


@pytest.mark.parametrize("kernel", ["linear", "gaussian"])
def test_the_origin_of_the_columns_does_not_matter(kernel):
    X, y = table(300)
    near, far = (SupportVectorMachine(kernel=kernel).fit(rows, y) for rows in (X, X + 1e9))
    np.testing.assert_allclose(near.predict_proba(X), far.predict_proba(X + 1e9), atol=0.03)


def test_threads_do_not_change_the_model():
    X, y = table(4500)
    with using(threads=1):
        serial = SupportVectorMachine().fit(X, y)
    with using(threads=3):
        threaded = SupportVectorMachine().fit(X, y)
    np.testing.assert_array_equal(serial.coef_, threaded.coef_)


@pytest.mark.parametrize("present", [[1], [0, 3], [0, 2, 3]])
@pytest.mark.parametrize("kernel", LIBSVM_NAMES)
def test_a_class_without_rows_gets_no_probability(kernel, present):
    codes = np.arange(60) % len(present)
    X = codes[:, None] + np.random.default_rng(0).normal(0, 0.1, (60, 2))
    y = np.array(present, np.int32)[codes]
    rows = Rows(Block(X, y, np.ones(60)), Features.plain(2))
    probabilities = (
        SupportVectorMachine(kernel=kernel).fit_rows(rows, np.arange(4)).probabilities(X)
    )
    np.testing.assert_allclose(probabilities[:, present].sum(axis=1), 1)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), y)


def test_a_plane_explains_its_log_odds():
    X, y = table(200)
    model = SupportVectorMachine(kernel="linear").fit(X, y)
    base, parts, _ = model.explain(X)
    np.testing.assert_allclose(special.expit(base + parts.sum(axis=1)), model.probabilities(X))


def test_a_model_that_has_predicted_can_be_pickled():
    X, y = table(100)
    probabilities = (model := SupportVectorMachine().fit(X, y)).predict_proba(X)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), probabilities)


def test_boundaries_of_unknown_classes_are_refused_on_loading():
    model = SupportVectorMachine().fit(*table(100))
    model.present_ = np.array([0, 7])
    with pytest.raises(DamagedModelError):
        restore(*flatten(model))
