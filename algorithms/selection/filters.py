"""How much each feature, taken alone, says about the target."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
from scipy import sparse, special

from algorithms.arrays import Array, Floats, Ints, dense
from algorithms.features import Features, Kind
from algorithms.parallel import parallel_map
from algorithms.rows import Block

Score = Literal["mutual_information", "correlation", "chi2"]

_SHUFFLES = 5
_MAX_BINS = 16


def target_matrix(y: Array, classes: Array | None) -> Floats:
    """Turn the target into columns of numbers: itself, its labels, or one-hot classes."""
    if classes is None or y.ndim == 2:
        return y.reshape(len(y), -1).astype(float)
    indicators: Floats = (y[:, None] == np.arange(len(classes))).astype(float)
    return indicators


def filter_scores(
    block: Block, features: Features, classes: Array | None, score: Score, seed: int = 0
) -> Floats:
    """Score each feature of a finite matrix. A higher score says more about the target.

    `correlation` is the absolute Pearson correlation with the target or its best class.
    `mutual_information` (in nats) and `chi2` (per row) come from a contingency table: numbers are
    binned at quantiles, a token is present or not, and the indicators of one column count as one
    variable. Their mean over shuffled targets is subtracted, or else columns with many values would
    win by chance.
    """
    if score == "correlation":
        return _correlations(block, target_matrix(block.y, classes))
    rng, count = np.random.default_rng(seed), len(block.y)
    orders = [np.arange(count), *(rng.permutation(count) for _ in range(_SHUFFLES))]
    targets = (_binned(block.y) if classes is None else block.y).reshape(count, -1).T
    measure = special.rel_entr if score == "mutual_information" else _chi2

    def beyond_chance(rows: Ints, bins: Ints, variables: Ints) -> Floats:
        of = partial(_dependence, measure, block.weight, rows, bins, variables)
        found = np.array([[of(target[order]) for order in orders] for target in targets])
        excess: Floats = (found[:, 0] - found[:, 1:].mean(axis=1)).mean(axis=0)
        return excess

    X = block.X if isinstance(block.X, np.ndarray) else block.X.tocsc()

    def of_number(at: int) -> float:
        bins = _binned(dense(X[:, [at]])[:, 0])
        return float(beyond_chance(orders[0], bins, np.zeros(_MAX_BINS, int))[0])

    scores = np.zeros(len(features))
    binary = np.isin(features.kinds, (Kind.INDICATOR, Kind.COUNT))
    scores[~binary] = parallel_map(of_number, np.flatnonzero(~binary).tolist())
    if binary.any():
        variables = np.unique(feature_groups(features)[binary], return_inverse=True)[1]
        rows, bins = X[:, np.flatnonzero(binary)].nonzero()
        scores[binary] = beyond_chance(rows, bins, variables)[variables]
    return scores


def feature_groups(features: Features) -> Ints:
    """Number the groups of features that are kept or dropped together: columns and tokens."""
    alone = (features.kinds == Kind.COUNT) | (features.sources < 0)
    keys = np.where(alone, len(features.inputs) + np.arange(len(features)), features.sources)
    return np.unique(keys, return_inverse=True)[1]


def _correlations(block: Block, targets: Floats) -> Floats:
    X, shares = block.X, block.weight / block.weight.sum()
    if not sparse.issparse(X):
        X = X - X[0]
    targets = targets - shares @ targets
    variances = np.outer(shares @ (X * X) - (shares @ X) ** 2, shares @ targets**2)
    covariances = np.abs(X.T @ (targets * shares[:, None]))
    best: Floats = (covariances / np.sqrt(np.where(variances > 0, variances, np.inf))).max(axis=1)
    return best


def _binned(values: Floats) -> Ints:
    """Assign each value to a quantile bin. If few values are distinct, each has its own."""
    ordered = np.sort(values)
    edges = ordered[np.append(ordered[1:] != ordered[:-1], False)]
    count = int(np.clip(len(values) ** (1 / 3), 3, _MAX_BINS))
    if len(edges) >= count:
        edges = np.unique(ordered[np.arange(1, count) * len(values) // count])
    return np.searchsorted(edges, values)


def _dependence(
    measure: Callable[[Floats, Floats], Floats],
    weight: Floats,
    rows: Ints,
    bins: Ints,
    variables: Ints,
    target: Ints,
) -> Floats:
    """Compute `measure` on the contingency table of each variable against the target.

    Row `rows[i]` lies in bin `bins[i]`, and bin b belongs to variable `variables[b]`. The rows that
    lie in none of a variable's bins make one more bin.
    """
    shares = weight / weight.sum()
    priors = np.bincount(target, shares)
    cells = bins.astype(int) * len(priors) + target[rows]
    table = np.bincount(cells, shares[rows], len(variables) * len(priors)).reshape(-1, len(priors))
    rest = np.tile(priors, (variables.max() + 1, 1))
    np.subtract.at(rest, variables, table)
    table = np.vstack([table, np.maximum(rest, 0)])
    expected = np.maximum(np.outer(table.sum(axis=1), priors), 1e-300)
    return np.bincount(np.append(variables, range(len(rest))), measure(table, expected).sum(axis=1))


def _chi2(observed: Floats, expected: Floats) -> Floats:
    terms: Floats = (observed - expected) ** 2 / expected
    return terms
