from functools import reduce
from operator import add

import numpy as np
import pytest
from sklearn import metrics as oracle

from algorithms.metrics import thresholds
from algorithms.metrics.accumulators import (
    BinaryAccumulator,
    ClassAccumulator,
    MultiLabelAccumulator,
    RegressionAccumulator,
)
from algorithms.metrics.clustering import silhouette
from algorithms.parallel import chunks


def in_pieces(kind, *arrays, size=37, **others):
    """The sum of the accumulators of a few rows at a time."""
    parts = chunks(len(arrays[0]), size) or [slice(0)]
    return reduce(add, (kind.of(*(array[part] for array in arrays), **others) for part in parts))


def classification_metrics(codes, probabilities, predicted, positive):
    return in_pieces(ClassAccumulator, codes, probabilities, predicted, positive=positive).metrics()


def classification_curves(codes, probabilities, predicted, positive):
    return in_pieces(ClassAccumulator, codes, probabilities, predicted, positive=positive).curves()


def regression_metrics(y, predicted):
    return in_pieces(RegressionAccumulator, y, predicted).metrics()


def detection_metrics(truth, scores, threshold):
    return BinaryAccumulator.of(truth, scores, scores > threshold).metrics()


def tied_scores(seed, count=200):
    rng = np.random.default_rng(seed)
    truth = rng.random(count) < 0.3
    return truth, np.round(rng.normal(truth * 1.5), 1)


def answers(classes, count=500):
    rng = np.random.default_rng(classes)
    codes = rng.integers(classes, size=count)
    votes = rng.integers(1, 9, (count, classes)) + 3 * np.eye(classes)[codes]
    probabilities = votes / votes.sum(axis=1, keepdims=True)
    return codes, probabilities, probabilities.argmax(axis=1)


@pytest.mark.parametrize("positive", [0, 1])
def test_two_class_metrics_match_scikit_learn(positive):
    codes, probabilities, predicted = answers(2)
    truth, flagged, scores = codes == positive, predicted == positive, probabilities[:, positive]
    assert classification_metrics(codes, probabilities, predicted, positive) == pytest.approx(
        {
            "accuracy": oracle.accuracy_score(codes, predicted),
            "balanced_accuracy": oracle.balanced_accuracy_score(codes, predicted),
            "precision": oracle.precision_score(truth, flagged),
            "recall": oracle.recall_score(truth, flagged),
            "f1": oracle.f1_score(truth, flagged),
            "roc_auc": oracle.roc_auc_score(truth, scores),
            "average_precision": oracle.average_precision_score(truth, scores),
            "log_loss": oracle.log_loss(codes, probabilities),
        }
    )


def test_many_classes_are_averaged_even_if_one_is_never_predicted():
    codes, probabilities, predicted = answers(5)
    predicted[predicted == 4] = 0
    found = classification_metrics(codes, probabilities, predicted, None)
    expected = oracle.precision_recall_fscore_support(
        codes, predicted, average="macro", zero_division=0
    )
    assert [found["precision"], found["recall"], found["f1"]] == pytest.approx(expected[:3])
    assert found["roc_auc"] == pytest.approx(
        oracle.roc_auc_score(codes, probabilities, multi_class="ovr")
    )


def test_a_label_that_the_model_does_not_know_is_a_mistake_but_no_class():
    codes, probabilities, predicted = answers(3)
    codes[0] = -1
    found = classification_metrics(codes, probabilities, predicted, None)
    recall = oracle.recall_score(codes, predicted, labels=[0, 1, 2], average="macro")
    assert [found["balanced_accuracy"], found["recall"]] == pytest.approx([recall, recall])
    assert found["accuracy"] == pytest.approx(oracle.accuracy_score(codes, predicted))


def test_a_probability_of_zero_costs_what_it_does_in_scikit_learn():
    codes, _, predicted = answers(3)
    certain = np.eye(3)[predicted]
    found = classification_metrics(codes, certain, predicted, None)
    assert found["log_loss"] == pytest.approx(oracle.log_loss(codes, certain))


def test_what_the_rows_leave_undefined_is_none():
    codes, probabilities = np.zeros(3, int), np.tile([0.9, 0.1], (3, 1))
    found = classification_metrics(codes, probabilities, codes, 1)
    defined = [name for name, value in found.items() if value is not None]
    assert defined == ["accuracy", "log_loss", "balanced_accuracy"]
    assert classification_metrics(codes, probabilities, codes, 0)["roc_auc"] is None
    assert classification_curves(codes, probabilities, codes, 0)["roc_curve"] is None
    nothing = classification_metrics(codes[:0], probabilities[:0], codes[:0], None)
    assert set(nothing.values()) == {None}
    assert regression_metrics(np.full(3, 0.1), np.zeros(3))["r2"] is None
    assert silhouette(np.eye(3), codes, 0) is None


def test_a_class_that_the_model_lacks_counts_as_a_mistake():
    found = classification_metrics(np.array([1, -1]), np.eye(2)[[1, 1]], np.array([1, 1]), 1)
    assert (found["accuracy"], found["precision"]) == (0.5, 0.5)
    assert 10 < found["log_loss"] < np.inf


def test_thinned_curves_keep_their_area():
    rng = np.random.default_rng(0)
    codes = (rng.random(20_000) < 0.02).astype(int)
    chance = 1 / (1 + np.exp(-rng.normal(2 * codes - 2)))
    predicted = (chance > 0.5).astype(int)
    curves = classification_curves(codes, np.c_[1 - chance, chance], predicted, 1)
    rate, recall = curves["roc_curve"].values()
    assert len(rate) <= 201
    assert oracle.auc(rate, recall) == pytest.approx(oracle.roc_auc_score(codes, chance), abs=1e-3)
    assert curves["confusion_matrix"] == oracle.confusion_matrix(codes, predicted).tolist()


@pytest.mark.parametrize("share", [0.5, 0.001])
def test_a_sketch_of_more_rows_than_it_holds_keeps_its_areas(share):
    rng = np.random.default_rng(0)
    truth = rng.random(500_000) < share
    scores = rng.normal(3 * truth)
    accumulator = in_pieces(BinaryAccumulator, truth, scores, scores > 1, size=10_000, shared_by=16)
    assert len(accumulator.sketch.curve().scores) < 40_000
    found = accumulator.metrics()
    assert found["roc_auc"] == pytest.approx(oracle.roc_auc_score(truth, scores), abs=1e-5)
    exact = oracle.average_precision_score(truth, scores)
    assert found["average_precision"] == pytest.approx(exact, abs=3e-4)


def test_multilabel_metrics_match_scikit_learn():
    truth, scores = (values.reshape(50, 4) for values in tied_scores(0))
    chance = 1 / (1 + np.exp(-scores))
    found = in_pieces(MultiLabelAccumulator, truth.astype(int), chance, chance > 0.6).metrics()
    assert found["accuracy"] == oracle.accuracy_score(truth, chance > 0.6)
    assert found["hamming_loss"] == oracle.hamming_loss(truth, chance > 0.6)
    for name, average in ("f1", "micro"), ("macro_f1", "macro"):
        assert found[name] == pytest.approx(oracle.f1_score(truth, chance > 0.6, average=average))


def test_regression_metrics_match_scikit_learn():
    y, predicted = np.random.default_rng(0).normal(1e6, size=(2, 100))
    assert regression_metrics(y, predicted) == pytest.approx(
        {
            "rmse": oracle.root_mean_squared_error(y, predicted),
            "mae": oracle.mean_absolute_error(y, predicted),
            "r2": oracle.r2_score(y, predicted),
        }
    )


def test_silhouette_matches_scikit_learn_and_its_sample_is_close():
    rng = np.random.default_rng(0)
    labels = np.append(7, rng.integers(3, size=2999))
    X = rng.normal(3 * labels[:, None], size=(3000, 2))
    exact = oracle.silhouette_score(X[:400], labels[:400])
    assert silhouette(X[:400], labels[:400], 0) == pytest.approx(exact)
    whole = oracle.silhouette_score(X[1:], labels[1:])
    assert silhouette(X[1:], labels[1:], 0) == pytest.approx(whole, abs=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_thresholds_are_as_good_as_brute_force(seed):
    truth, scores = tied_scores(seed)
    every = [detection_metrics(truth, scores, value - 0.01) for value in np.unique(scores)]

    def at(threshold):
        return detection_metrics(truth, scores, threshold)

    assert at(thresholds.best_f1(truth, scores))["f1"] == max(cut["f1"] for cut in every)
    for search, held, freed in (
        (thresholds.for_precision, "precision", "recall"),
        (thresholds.for_recall, "recall", "precision"),
    ):
        found = at(search(truth, scores, 0.7))
        assert found[held] >= 0.7
        assert found[freed] == max(cut[freed] for cut in every if cut[held] >= 0.7)


def test_a_threshold_lies_midway_and_never_splits_a_tie():
    scores = np.array([1.0, 2, 2, 2, 6])
    assert thresholds.for_share(scores, 0.2) == thresholds.for_share(scores, 0.6) == 4
    assert thresholds.for_share(scores, 0.8) == 1.5
    assert not (scores > thresholds.for_share(scores, 0.01)).any()
    assert (scores > thresholds.for_share(scores, 1)).all()
    close = np.array([np.nextafter(1.0, 0), 1.0])
    assert (close > thresholds.best_f1(np.array([0, 1]), close)).tolist() == [False, True]


def test_a_goal_out_of_reach_has_no_threshold():
    scores = np.arange(4.0)
    assert thresholds.for_precision(np.array([1, 0, 0, 0]), scores, 0.5) is None
    assert thresholds.best_f1(np.zeros(4), scores) is None
