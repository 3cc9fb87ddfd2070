"""The models built on the layer stack: how they train, stop and answer."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss

from algorithms import memory, parallel
from algorithms.errors import FitError, ParameterError
from algorithms.features import Features
from algorithms.neural.autoencoder import Autoencoder, AutoencoderDetector
from algorithms.neural.cnn import ConvolutionalNetwork
from algorithms.neural.estimator import DEFAULT_LEARNING_RATES
from algorithms.neural.mlp import MLPClassifier, MLPLabeller, MLPRegressor
from algorithms.neural.rbf import RBFNetworkClassifier, RBFNetworkRegressor
from algorithms.neural.training import rate_factor, shard_count
from algorithms.rows import Block, Rows, StreamedRows
from algorithms.stored import flatten, restore

RINGS, RING = make_circles(400, noise=0.08, factor=0.4, random_state=0)
PLANE = np.random.default_rng(0).normal(size=(400, 3))
QUICK = {"hidden": (16,), "iterations": 40, "patience": None}


def block(X, codes):
    return Block(np.float32(X), np.int32(codes), np.ones(len(X)))


def summary(model):
    return model.summary(Features.plain(model.n_features_in_))


def strokes(count, seed, side=12):
    """Noisy images from 0 to 255, with one level (class 0) or upright (class 1) line anywhere."""
    rng = np.random.default_rng(seed)
    images, codes = rng.uniform(0, 80, (count, side, side)), np.arange(count) % 2
    for image, code, pixel in zip(images, codes, rng.integers(side, size=count), strict=True):
        (image.T if code else image)[pixel] = 255
    return images.reshape(count, -1), codes


@pytest.mark.parametrize(
    "params",
    [
        *({"activation": name, "learning_rate": 0.03} for name in ("tanh", "sigmoid", "maxout")),
        *({"solver": rule} for rule in DEFAULT_LEARNING_RATES),
        {"batch_norm": True, "dropout": 0.1},
        {"schedule": "cosine", "averaging": False},
    ],
    ids=str,
)
def test_a_hidden_layer_separates_rings(params):
    model = MLPClassifier(**QUICK, **params).fit(2 * RINGS[:300], RING[:300])
    assert model.score(2 * RINGS[300:], RING[300:]) > 0.95


WHOLE_BATCH = {"hidden": (), "batch_size": 400, "iterations": 400, "patience": None, "l2": 50}


def test_without_hidden_layers_it_finds_weighted_ridge_regression():
    y, weight = PLANE @ [3e6, -1e6, 0] + 5e9, np.arange(400) % 3
    model = MLPRegressor(**WHOLE_BATCH, solver="sgd").fit(PLANE, y, weight)
    expected = Ridge(alpha=50).fit(PLANE, y, weight).predict(PLANE)
    np.testing.assert_allclose(model.predict(PLANE), expected, atol=1e-3 * y.std())


def test_without_hidden_layers_each_label_is_a_logistic_regression():
    labels = PLANE[:, :2] > [0, 0.5]
    model = MLPLabeller(**WHOLE_BATCH, solver="sgd", learning_rate=1).fit(PLANE, labels)
    for label, probabilities in zip(labels.T, model.predict_proba(PLANE).T, strict=True):
        expected = LogisticRegression(C=1 / 50, tol=1e-8).fit(PLANE, label).predict_proba(PLANE)
        np.testing.assert_allclose(probabilities, expected[:, 1], atol=1e-3)


@pytest.mark.parametrize("batch_norm", [False, True])
def test_early_stopping_keeps_the_best_epoch_and_a_refit_repeats_it(batch_norm):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(500, 20))
    codes = X[:, 0] + rng.normal(size=500) > 0
    seen, held = block(X[:200], codes[:200]), block(X[200:], codes[200:])
    model = MLPClassifier(hidden=(32,), l2=0, batch_norm=batch_norm)
    model.fit_rows(Rows(seen, Features.plain(20), held), np.arange(2))

    reported = summary(model)
    curve = reported["validation_cost_curve"]
    assert reported["stopped"] == "the validation cost stopped falling"
    assert reported["epochs"] == np.argmin(curve) + 1 < len(curve) < 50
    assert log_loss(held.y, model.predict_proba(held.X)) == pytest.approx(min(curve), rel=1e-4)
    again = model.clone_for_refit().fit(seen.X, seen.y)
    np.testing.assert_array_equal(again.network_.weights, model.network_.weights)


def test_the_stopping_reason_says_when_the_weights_are_not_those_of_the_last_epoch():
    rng = np.random.default_rng(1)
    X, codes = rng.normal(size=(400, 20)), rng.integers(2, size=400)
    rows = Rows(block(X[:200], codes[:200]), Features.plain(20), block(X[200:], codes[200:]))
    model = MLPClassifier(l2=0, iterations=20, patience=20).fit_rows(rows, np.arange(2))
    refit = model.clone_for_refit().fit(X, codes)

    assert summary(model)["epochs"] == summary(refit)["epochs"] < 20
    assert summary(model)["stopped"].endswith("but an earlier epoch was better")
    assert summary(refit)["stopped"] == "reached the epoch that it was told to stop after"
    assert summary(MLPClassifier(**QUICK).fit(X, codes))["stopped"] == "reached the iteration limit"


def test_a_refit_keeps_the_size_of_the_network_that_was_measured():
    X = np.random.default_rng(0).normal(size=(200, 9))
    rbf = RBFNetworkRegressor().fit(X[:100], X[:100, 0])
    refit = summary(rbf.clone_for_refit().fit(X, X[:, 0]))
    assert (refit["units"], refit["gamma"]) == (40, rbf.gamma_)

    # More rows can bring more categories, and so more features.
    autoencoder = Autoencoder(iterations=1).fit(X[:, :8])
    assert autoencoder.clone_for_refit().fit(X).transform(X).shape == (200, 2)


def test_without_validation_rows_it_does_not_learn_noise_by_heart():
    rng = np.random.default_rng(2)
    X, codes = rng.normal(size=(300, 20)), rng.integers(2, size=300)
    assert MLPClassifier(l2=0, iterations=40, patience=None).fit(X, codes).score(X, codes) == 1
    assert MLPClassifier(l2=0).fit(X, codes).score(X, codes) < 0.85


def test_every_epoch_reports_its_progress_and_cost():
    reports = []
    model = MLPClassifier(**QUICK).fit(
        RINGS, RING, progress=lambda *reported: reports.append(reported)
    )
    fractions, costs = zip(*reports, strict=True)
    assert fractions == pytest.approx(np.arange(1, 41) / 40)
    assert list(costs) == summary(model)["cost_curve"]
    matrices = [layer[0] for layer in model.network_.stack.split(model.network_.weights)]
    penalty = sum((matrix**2).sum() for matrix in matrices) / (2 * len(RING))
    assert costs[-1] == pytest.approx(log_loss(RING, model.predict_proba(RINGS)) + penalty, rel=0.1)


def test_schedules_have_their_stated_shapes():
    assert [rate_factor("cosine", done) for done in (0, 0.5, 1)] == pytest.approx([1, 0.5, 0])
    cycle = [rate_factor("one_cycle", done) for done in (0, 0.2, 0.6, 1)]
    assert cycle == pytest.approx([0.05, 1, 0.5, 0])


def test_averaging_steadies_a_noisy_descent():
    y = PLANE[:, 0] + np.random.default_rng(3).normal(size=400)
    best = Ridge().fit(PLANE, y).predict(PLANE)
    noisy = MLPRegressor(**QUICK | {"hidden": ()}, solver="sgd", learning_rate=0.2, batch_size=4)
    last, averaged = (
        np.std(noisy.clone(averaging=on).fit(PLANE, y).predict(PLANE) - best)
        for on in (False, True)
    )
    assert averaged < last / 3


def test_streamed_rows_are_learned_a_shard_at_a_time():
    whole = block(2 * RINGS, RING)
    rows = StreamedRows(lambda at: whole.take(slice(at, None, 4)), [100] * 4, Features.plain(2))
    rows.whole = None
    assert MLPClassifier(**QUICK).fit_rows(rows, np.arange(2)).score(2 * RINGS, RING) > 0.95


def test_shards_add_up_to_the_whole_batch_on_any_number_of_threads(monkeypatch):
    X = np.random.default_rng(4).normal(size=(500, 200))
    model = MLPRegressor(hidden=(200,), batch_size=256, iterations=3, patience=None, solver="sgd")

    def weights(threads):
        with parallel.using(threads=threads):
            return model.fit(X, X[:, 0]).network_.weights

    alone = weights(1)
    assert shard_count(model.network_.stack, 256) > 1
    np.testing.assert_array_equal(weights(3), alone)
    monkeypatch.setattr("algorithms.neural.training.shard_count", lambda *_: 1)
    np.testing.assert_allclose(weights(1), alone, atol=1e-5)


def test_a_rate_that_is_too_high_is_named():
    with pytest.raises(FitError, match="diverged at learning_rate 50"):
        MLPRegressor(solver="sgd", learning_rate=50).fit(PLANE, PLANE[:, 0])


def test_a_network_too_large_for_memory_is_refused_with_the_estimate():
    memory.set_budget(2**30)
    try:
        with pytest.raises(FitError, match=r"4,295,360,514 weights .* needs about [\d,]{7} MB"):
            MLPClassifier(hidden=(65_536, 65_536)).fit(RINGS, RING)
    finally:
        memory.set_budget(math.inf)


@pytest.mark.parametrize(
    "model",
    [
        MLPClassifier(activation="maxout", dropout=0.2, batch_norm=True),
        MLPRegressor(),
        Autoencoder(noise=0.1),
        ConvolutionalNetwork(rotation=10, flip=True),
    ],
    ids=lambda model: type(model).__name__,
)
def test_the_gradient_check_is_reported_on_request(model):
    X, codes = strokes(20, seed=0)
    model = model.clone(gradient_check=True, iterations=1).fit(X / 255, codes)
    check = summary(model)["gradient_check"]
    assert check["passed"]
    assert 0 < check["relative_error"] < 1e-5


def test_an_rbf_network_with_a_unit_a_row_is_kernel_ridge_regression():
    X = PLANE[:40]
    y = np.sin(2 * X[:, 0]) + X[:, 1]
    model = RBFNetworkRegressor(clusters=40, gamma=0.5, l2=0.1).fit(X, y)
    level = model.predict([[1e3, 0, 0]])
    oracle = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(X, y - level)
    np.testing.assert_allclose(model.predict(PLANE), oracle.predict(PLANE) + level, atol=1e-4)


def test_an_rbf_network_answers_many_rows_as_it_does_each_alone():
    X = np.random.default_rng(6).normal(size=(1100, 2))
    model = RBFNetworkRegressor(clusters=20).fit(X, np.sin(X[:, 0]))
    alone = [model.predict(row[None])[0] for row in X[::50]]
    np.testing.assert_allclose(model.predict(X)[::50], alone, atol=1e-8)


def test_an_rbf_network_separates_rings():
    assert RBFNetworkClassifier().fit(RINGS[:300], RING[:300]).score(RINGS[300:], RING[300:]) > 0.97


def arc(count, seed):
    angle = np.random.default_rng(seed).uniform(-2, 2, count)
    return np.column_stack([np.cos(angle), np.sin(angle), np.cos(2 * angle)]) * 50 + 1000


@pytest.mark.parametrize("noise", [0, 0.1])
def test_an_autoencoder_follows_a_curve_that_pca_cannot(noise):
    seen, fresh = arc(400, seed=0), arc(100, seed=1)
    models = Autoencoder(components=1, noise=noise, iterations=100), PCA(1)
    ours, linear = (
        np.mean((model.fit(seen).inverse_transform(model.transform(fresh)) - fresh) ** 2)
        for model in models
    )
    assert models[0].transform(fresh).shape == (100, 1)
    assert ours < linear / 10


def test_the_detector_blames_the_column_that_breaks_the_pattern():
    rng = np.random.default_rng(5)
    X = rng.normal(size=(500, 1)) + 0.05 * rng.normal(size=(500, 5))
    model = AutoencoderDetector(iterations=60).fit(X)
    odd = np.float32([[1, 1, 1, -1, 1], [50, 50, 50, 50, 50]])
    assert model.scores(odd).min() > np.quantile(model.scores(np.float32(X)), 0.99)
    reasons = model.explain(odd).contributions[:, :, 0]
    assert reasons[0].argmax() == 3
    np.testing.assert_allclose(reasons.sum(axis=1), model.scores(odd))


@pytest.fixture(scope="module")
def cnn():
    return ConvolutionalNetwork(iterations=20).fit(*strokes(60, seed=0))


def test_a_cnn_finds_a_line_wherever_it_lies(cnn):
    assert cnn.score(*strokes(200, seed=1)) > 0.97
    assert summary(cnn)["shape"] == [12, 12, 1]


def test_a_cnn_learns_the_same_from_pixels_in_any_unit():
    X, codes = strokes(40, seed=0)
    model = ConvolutionalNetwork(iterations=2, solver="sgd", learning_rate=0.001)
    probabilities = [model.fit(X / unit, codes).predict_proba(X / unit) for unit in (1, 255)]
    np.testing.assert_allclose(*probabilities, atol=1e-3)


def test_a_loaded_cnn_answers_rows_alike_from_many_threads(cnn):
    X = np.float32(strokes(120, seed=2)[0])
    loaded = restore(*flatten(cnn))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(loaded.probabilities, np.split(X, np.cumsum(range(1, 15)))))
    np.testing.assert_allclose(np.concatenate(answers), cnn.probabilities(X), atol=1e-5)


def test_a_cnn_takes_a_list_of_layers_and_a_shape():
    layers = [{"type": "convolution", "filters": 4}, {"type": "relu"}, {"type": "max_pool"}]
    model = ConvolutionalNetwork.build({"layers": layers, "shape": [6, 8, 3], "iterations": 1})
    model.fit(*strokes(20, seed=0))
    assert model.parameter_count() == (3 * 3 * 3 + 1) * 4 + (3 * 4 * 4 + 1) * 2
    with pytest.raises(FitError, match="makes 144 values, but the rows have 100"):
        model.fit(*strokes(20, seed=0, side=10))
    with pytest.raises(ParameterError, match=r"Layer 4 of `layers`.*did you mean 'relu'"):
        ConvolutionalNetwork.build({"layers": [*layers, {"type": "rellu"}]})
