"""What every algorithm in the catalogue must do. Those with no matrix as input are held to the
same promises through their tasks, in tests/service/test_contract.py."""

import json

import numpy as np
import pytest

from algorithms import catalogue, parallel
from algorithms.errors import FitError, ParameterError
from algorithms.estimator import Estimator
from algorithms.features import Features
from algorithms.parameters import parameter_model, search_space
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.rows import Block, Rows
from algorithms.stored import flatten
from service import glossary
from tests.algorithms.quick import OUTPUTS, quick
from tests.algorithms.saving import reloaded

EVERY = [pytest.param(*entry, id="-".join(entry)) for entry in catalogue.entries()]
ESTIMATORS = [entry for entry in EVERY if issubclass(catalogue.lookup(*entry.values), Estimator)]


def table(count, width=4):
    rng = np.random.default_rng(count)
    X = rng.normal(size=(count, width))
    return X, X[:, 0] + 0.3 * rng.normal(size=count)


def fit(name, task, X, signal, *, weight=None, categories=None, classes=3):
    """Fit behind a pipeline, as the service does. `signal` decides whichever target is needed."""
    codes = np.digitize(signal, [-0.5, 0.5]).astype(np.int32) % classes
    y, labels = signal, None
    if task == "classification" or name == "lda":
        y, labels = codes, np.arange(classes)
    elif task == "multilabel":
        y, labels = np.column_stack([codes > 0, codes > 1]).astype(np.int32), np.arange(2)
    block = Block(X, y, np.ones(len(X)) if weight is None else weight)
    rows = Rows(block, Features.plain(X.shape[1], categories))
    return Pipeline(estimator=quick(name, task, X.shape[1])).fit_rows(rows, labels)


def answers(pipeline, task, X):
    output = getattr(pipeline.estimator, OUTPUTS[task])(pipeline.prepare(X))
    return np.column_stack(output) if isinstance(output, tuple) else output


@pytest.mark.parametrize(("name", "task"), EVERY)
def test_parameters_are_described_and_a_typo_is_named(name, task):
    owner = catalogue.lookup(name, task)
    assert all(field.description for field in parameter_model(owner).model_fields.values())
    assert owner.flexibility in (None, *search_space(owner))
    with pytest.raises(ParameterError, match="did you mean 'seed'"):
        owner.build({"seeed": 1})


@pytest.mark.parametrize(("name", "task"), ESTIMATORS)
class TestEstimator:
    def test_a_seed_gives_the_same_model_on_any_number_of_threads(self, name, task):
        states = []
        for threads in (1, 3):
            with parallel.using(threads=threads):
                states.append(flatten(fit(name, task, *table(4500))))
        assert json.dumps(states[0][0]) == json.dumps(states[1][0])
        np.testing.assert_equal(states[0][1], states[1][1])

    def test_a_loaded_model_answers_as_before_and_a_row_alone_as_in_a_batch(self, name, task):
        X, signal = table(300)
        pipeline = fit(name, task, X, signal)
        loaded, expected = reloaded(pipeline), answers(pipeline, task, X)
        np.testing.assert_array_equal(answers(loaded, task, X), expected)
        alone = np.concatenate([answers(loaded, task, X[[row]]) for row in range(5)])
        np.testing.assert_allclose(alone, expected[:5], rtol=1e-3, atol=1e-5)
        summary = loaded.estimator.summary(loaded.features)
        assert json.dumps(summary, allow_nan=False) != "{}"
        assert summary.keys() - glossary.SUMMARY.keys() == set()

    def test_missing_and_wild_values_get_finite_answers(self, name, task):
        X, signal = table(200)
        X[::9, 1], X[:, 2] = np.nan, np.arange(200) % 5
        pipeline = fit(name, task, X, signal, categories={} if name == "cnn" else {2: 5})
        asked = np.array([[np.nan] * 4, [1e9, -1e9, 0, 1e9], X[1]])
        assert np.isfinite(answers(pipeline, task, asked)).all()

    @pytest.mark.parametrize(
        "case", ["one row", "one column", "one class", "constant", "huge", "zero weights"]
    )
    def test_an_odd_table_gives_finite_answers_or_a_clear_error(self, name, task, case):
        X, signal = table(1 if case == "one row" else 60, 1 if case == "one column" else 4)
        X = {"constant": np.ones_like(X), "huge": 1e12 * (X + [0, 1e3, 0, 0][: X.shape[1]])}.get(
            case, X
        )
        weight = np.arange(len(X)) % 2.0 if case == "zero weights" else None
        signal = np.zeros_like(signal) if case == "one class" else signal
        try:
            pipeline = fit(
                name, task, X, signal, weight=weight, classes=1 if case == "one class" else 3
            )
        except FitError:
            if case in ("one row", "one class", "constant"):
                return
            raise
        assert np.isfinite(answers(pipeline, task, X)).all()
