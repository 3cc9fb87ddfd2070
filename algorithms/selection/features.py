"""Feature selection: by a filter, by wrapping the estimator, or embedded in an L1 penalty.

Features are kept or dropped in groups. A group is all the features of one of the user's columns, or
a single token.
"""

from functools import partial
from typing import Literal

import numpy as np

from algorithms.arrays import Array, Floats, Ints, as_matrix
from algorithms.errors import FitError, ParameterError
from algorithms.estimator import Estimator
from algorithms.features import Features
from algorithms.numerics.moments import Moments
from algorithms.optimize.quadratic import solve_lasso
from algorithms.parallel import parallel_map, single_threaded_blas
from algorithms.roles import Classifier, Labeller, Regressor
from algorithms.rows import Block, Rows
from algorithms.selection.filters import Score, feature_groups, filter_scores, target_matrix

Method = Literal["filter", "forward", "l1"]

# Forward selection fits a model for every candidate at every step, so both are bounded.
_FORWARD_ROWS = 4000
_FORWARD_CANDIDATES = 40
_FOLDS = 3
_LASSO_FEATURES = 1000
_LASSO_PENALTIES = np.geomspace(0.99, 1e-4, 50)


def select(
    block: Block,
    features: Features,
    classes: Array | None,
    method: Method = "filter",
    k: int | None = None,
    score: Score = "mutual_information",
    estimator: Estimator | None = None,
    seed: int = 0,
) -> Ints:
    """Return the sorted positions of the features in the best `k` groups.

    Args:
        block: The rows, finite and scaled.
        classes: The classes that the target's codes refer to, or None for a number.
        method: How to choose. Without `k`, `filter` keeps the better half, `forward` stops when no
            group clearly helps, and `l1` takes the penalty with the best Bayesian information
            criterion.
        score: The filter's score, which also shortlists candidates for the other methods.
        estimator: The estimator that forward selection fits.
    """
    if classes is not None and block.y.ndim == 1 and (block.y < 0).any():
        block = block.take(np.flatnonzero(block.y >= 0))
    if (block.y == block.y[:1]).all():
        raise FitError("Selecting features needs a target that varies: leave out `select`.")
    group = feature_groups(features)
    if k is not None and k > group.max():
        return np.arange(len(features))
    with single_threaded_blas:
        scores = filter_scores(block, features, classes, score, seed)
        ranking = _ranked(scores, group)
        if method == "filter":
            kept = ranking[: k or (len(ranking) + 1) // 2]
        elif method == "forward":
            sample = Rows(block, features).sample(_FORWARD_ROWS, seed)
            candidates = ranking[: max(_FORWARD_CANDIDATES, 2 * (k or 0))].tolist()
            kept = _forward(sample, features, classes, estimator, candidates, k, seed)
        else:
            shortlist = np.argsort(-scores, kind="stable")[: max(_LASSO_FEATURES, 2 * (k or 0))]
            columns = block._replace(X=block.X[:, shortlist])
            kept = _lasso(columns, classes, group[shortlist], k)
    return np.flatnonzero(np.isin(group, kept if len(kept) else ranking[0]))


def _ranked(scores: Floats, group: Ints) -> Ints:
    """Order the groups by the score of their best feature."""
    ordered = group[np.argsort(-scores, kind="stable")]
    ranking: Ints = ordered[np.sort(np.unique(ordered, return_index=True)[1])]
    return ranking


def _forward(
    block: Block,
    features: Features,
    classes: Array | None,
    estimator: Estimator | None,
    candidates: list[int],
    k: int | None,
    seed: int,
) -> Ints:
    """Add, one at a time, the group that most lowers the estimator's cross-validated error."""
    if not isinstance(estimator, Classifier | Labeller | Regressor):
        raise ParameterError("Forward selection needs an algorithm that predicts: use `filter`.")
    group, targets = feature_groups(features), target_matrix(block.y, classes)
    traits = estimator.traits
    folds = np.random.default_rng(seed).permutation(len(targets)) % _FOLDS

    def errors(chosen: list[int], added: int) -> Floats:
        positions = np.flatnonzero(np.isin(group, [*chosen, added]))
        X = as_matrix(block.X[:, positions], traits.dtype, keep_sparse=traits.sparse)
        predicted = np.empty_like(targets)
        for fold in np.unique(folds):
            test, train = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            rows = Rows(block._replace(X=X).take(train), features.take(positions))
            model = estimator.clone().fit_rows(rows, classes)
            output = model.values if isinstance(model, Regressor) else model.probabilities
            predicted[test] = output(X[test]).reshape(len(test), -1)
        squared: Floats = block.weight * np.square(predicted - targets).sum(axis=1)
        return squared

    chosen: list[int] = []
    current = None
    while candidates and len(chosen) != k:
        candidate_errors = parallel_map(partial(errors, chosen), candidates)
        best = int(np.argmin(np.sum(candidate_errors, axis=1)))
        if k is None and current is not None:
            gains = current - candidate_errors[best]
            if gains.mean() <= gains.std() / np.sqrt(len(gains)):
                break
        current = candidate_errors[best]
        chosen.append(candidates.pop(best))
    return np.array(chosen)


def _lasso(block: Block, classes: Array | None, group: Ints, k: int | None) -> Ints:
    """Follow the lasso path of a least-squares fit, and return the groups that enter it."""
    moments, shares = Moments.of(block.X, block.weight), block.weight / block.weight.sum()
    targets = target_matrix(block.y, classes)
    targets = targets[:, np.ptp(targets, axis=0) > 0]
    targets = targets - shares @ targets
    targets /= np.sqrt(np.maximum(shares @ targets**2, 1e-300))
    variances = moments.covariance.diagonal()
    deviations = np.sqrt(np.where(variances > 1e-20, variances, np.inf))
    correlations = moments.covariance / deviations / deviations[:, None]
    covariances = block.X.T @ (targets * shares[:, None])
    target_correlations = np.ascontiguousarray(covariances.T / deviations)

    theta, count = np.zeros(target_correlations.shape), len(targets)
    kept, best_criterion = group[:0], np.inf
    for penalty in np.abs(target_correlations).max() * _LASSO_PENALTIES:
        for start, with_target in zip(theta, target_correlations, strict=True):
            gradient = correlations @ start - with_target
            start[:] = solve_lasso(correlations, gradient, start, np.full(len(start), penalty))
        active = theta.any(axis=0)
        entered = _ranked(np.abs(theta).max(axis=0)[active], group[active])
        if k is not None:
            if len(kept := entered[:k]) == k:
                break
            continue
        explained = np.vecdot(theta, 2 * target_correlations - theta @ correlations)
        unexplained = np.maximum(1 - explained, 1e-12)
        criterion = count * np.log(unexplained).sum() + np.log(count) * np.count_nonzero(theta)
        if criterion < best_criterion:
            kept, best_criterion = entered, criterion
        if active.sum() > count / 2:
            break
    return kept
