"""Active learning: which rows' labels would teach a classifier most."""

from typing import Literal

import numpy as np
from scipy import special

from algorithms.arrays import Floats, Ints, Matrix
from algorithms.ensembles.bagging import BaggingClassifier
from algorithms.errors import ParameterError
from algorithms.estimator import Traits
from algorithms.features import Features
from algorithms.numerics.distances import Centers
from algorithms.parallel import chunks
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.preprocessing.tabular import TabularPreprocessor
from algorithms.roles import Classifier, Labeller
from algorithms.rows import Block, Rows

Strategy = Literal["uncertainty", "margin", "committee"]

_COMMITTEE_SIZE = 7
# Rows are near-duplicates when closer than this share of the usual distance between two rows.
_NEAR_DUPLICATE = 0.05
_BLOCK_ROWS = 512


def query(
    model: Pipeline, X: Matrix, n: int, strategy: Strategy = "margin", labelled: Rows | None = None
) -> tuple[Ints, Floats]:
    """Pick `n` raw rows to label next. Return their positions and scores, the best first.

    `uncertainty` is 1 − the highest probability, and `margin` is 1 − its lead over the second.
    `committee` is the disagreement of models fitted to samples of the raw `labelled` rows. A
    near-duplicate of a chosen row comes only after all other rows.
    """
    if not X.shape[0]:
        return np.empty(0, int), np.empty(0)
    X = model.prepare(X)
    if strategy == "committee":
        scores = _disagreement(model, X, labelled)
    else:
        probabilities = model.estimator.probabilities(X)
        if isinstance(model.estimator, Labeller):
            probabilities = np.stack([probabilities, 1 - probabilities], axis=2)
        ordered = np.sort(probabilities)
        second = ordered[..., -2:-1].sum(axis=-1) if strategy == "margin" else 0
        scores = (1 - ordered[..., -1] + second).reshape(len(probabilities), -1).mean(axis=1)
    chosen = _distinct(_scaled(X, model.features), np.argsort(-scores, kind="stable"), n)
    return chosen, scores[chosen]


def _disagreement(model: Pipeline, X: Matrix, labelled: Rows | None) -> Floats:
    """Compute the entropy of a bagged committee's votes on each row."""
    estimator = model.estimator
    if labelled is None or not isinstance(estimator, Classifier):
        raise ParameterError("A committee needs a classifier and its labelled rows: use `margin`.")
    rows = labelled.map_matrix(model.prepare, model.features)
    committee = BaggingClassifier(
        base=estimator.clone_for_refit(), bags=_COMMITTEE_SIZE, seed=estimator.seed
    )
    votes = np.zeros((X.shape[0], len(estimator.classes_)))
    for voter in committee.fit_rows(rows, estimator.classes_).members_:
        votes[np.arange(len(votes)), voter.probabilities(X).argmax(axis=1)] += 1 / _COMMITTEE_SIZE
    entropies: Floats = special.entr(votes).sum(axis=1)
    return entropies


def _scaled(X: Matrix, features: Features) -> Matrix:
    """Standardise the rows for measuring distances, since the estimator may take raw ones."""
    count = X.shape[0]
    rows = Rows(Block(X := X.astype(float), np.zeros(count), np.ones(count)), features)
    preprocessor = TabularPreprocessor.fit(rows, Traits(sparse=True), "standard", flag_missing=True)
    return preprocessor.apply(X)


def _distinct(X: Matrix, order: Ints, n: int) -> Ints:
    """Take the first `n` rows in `order`, skipping each that is near an earlier choice."""
    sample = X[:: max(1, len(order) // _BLOCK_ROWS)]
    near = _NEAR_DUPLICATE**2 * np.median(Centers(sample).squared_distances(sample)) + 1e-9
    chosen: list[int] = []
    for part in chunks(len(order), _BLOCK_ROWS):
        rows = order[part]
        if chosen:
            rows = rows[Centers(X[chosen]).nearest(X[rows])[1] > near]
        if len(rows):
            close = Centers(X[rows]).squared_distances(X[rows]) <= near
            skipped = np.zeros(len(rows), bool)
            for at, row in enumerate(rows.tolist()):
                if not skipped[at]:
                    chosen.append(row)
                    skipped |= close[at]
        if len(chosen) >= n:
            break
    return np.append(chosen, order[~np.isin(order, chosen)])[:n]
