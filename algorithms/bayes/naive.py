"""Naive Bayes on numbers, categories and word counts at once."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from algorithms.arrays import Floats, Ints, Matrix, Sparse, as_matrix, dense
from algorithms.base import Progress
from algorithms.bayes.evidence_kernels import Likelihoods, posteriors, split_sparse
from algorithms.bayes.frequencies import CategorySlots
from algorithms.bayes.odds import as_log_odds
from algorithms.blockwise import in_blocks
from algorithms.errors import DamagedModelError
from algorithms.estimator import Explanation, Traits
from algorithms.features import Features, Kind
from algorithms.numerics.moments import MAX_ONLINE_DEVIATIONS, ColumnMoments, require_finite
from algorithms.parameters import param
from algorithms.roles import Classifier
from algorithms.rows import Block, Rows, merge
from algorithms.stored import learned

# This share of a column's variance over all classes is added to its variance in each class.
_MIN_VARIANCE = 1e-9
# Online learning counts a token at most this often in a row, so one text cannot wreck a model.
_MAX_ONLINE_COUNT = 10
_MAX_SHOWN = 20
_NO_CONTRIBUTIONS = np.empty((0, 0, 0))


class NaiveBayes(Classifier, tag="naive_bayes"):
    """Multiplies the evidence of each column, as if columns were independent within a class.

    p(c | x) ∝ p(c) Π p(xⱼ | c), with a Gaussian for a number, frequencies for a category and a
    multinomial over words. A missing or unseen value is no evidence either way.
    """

    flexibility: ClassVar[str] = "smoothing"

    smoothing: float = param(
        1.0,
        "Laplace smoothing: imagined rows added to every count, the priors' too, and to every "
        "variance. 0 takes the rows as they are.",
        ge=0,
        le=1e9,
        search=(10.0, 1.0, 0.1, 0.01),
    )

    cells_: Ints = learned()
    """The features that are not tokens. `numbers_` and `levels_` hold positions in this list."""
    tokens_: Ints = learned()
    numbers_: Ints = learned()
    levels_: CategorySlots = learned()
    class_counts_: Floats = learned()
    moments_: ColumnMoments = learned()
    level_counts_: Floats = learned()
    token_counts_: Floats = learned()

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, sparse=True, tf_idf=False, streams=True, online=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        counted = rows.features.kinds == Kind.COUNT
        self.cells_, self.tokens_ = np.flatnonzero(~counted), np.flatnonzero(counted)
        cells = rows.features.take(self.cells_)
        continuous = np.isin(cells.kinds, (Kind.NUMBER, Kind.PIXEL))
        self.numbers_ = np.flatnonzero(continuous)
        self.levels_ = CategorySlots.of(cells, np.flatnonzero(~continuous))
        statistics = rows.total(lambda block: self._statistics(block, *self._split(block.X)))
        self._set_statistics(statistics)
        require_finite(self.moments_.pooled().scatter)

    def partial_fit_rows(self, block: Block) -> None:
        cells, numbers, tokens = self._split(block.X)
        means, variances = self._gaussians()
        reach = MAX_ONLINE_DEVIATIONS * np.sqrt(variances[block.y])
        numbers = np.clip(numbers, means[block.y] - reach, means[block.y] + reach)
        if tokens is not None:
            tokens = tokens.minimum(_MAX_ONLINE_COUNT)
        before = self.class_counts_, self.moments_, self.level_counts_, self.token_counts_
        self._set_statistics(merge(before, self._statistics(block, cells, numbers, tokens)))

    def probabilities(self, X: Matrix) -> Floats:
        return in_blocks(self._posteriors, X)

    def explain(self, X: Matrix) -> Explanation:
        shape = X.shape[0], len(self.cells_), len(self.classes_)
        self._posteriors(X, cell_contributions := np.zeros(shape))
        parts = np.zeros((*X.shape, len(self.classes_)))
        parts[:, self.cells_] = cell_contributions
        parts[:, self.tokens_] = dense(X[:, self.tokens_])[:, :, None] * self._token_log_likelihoods
        return as_log_odds(self._likelihoods.log_priors, parts)

    def summary(self, features: Features) -> dict[str, Any]:
        labels, cells = list(map(str, self.classes_.tolist())), features.take(self.cells_)

        def by_class(values: Any) -> dict[str, Any]:
            return dict(zip(labels, values, strict=True))

        numbers, (means, variances) = cells.take(self.numbers_), self._gaussians()
        probabilities, frequencies = np.exp(self._level_log_likelihoods()), {}
        for at, start in zip(self.levels_.positions, self.levels_.starts, strict=False):
            names = cells.levels.get(at, ["0", "1"])[:_MAX_SHOWN]
            frequencies[cells.names[at]] = {
                name: by_class(probabilities[start + code].tolist())
                for code, name in enumerate(names)
            }
        logs = self._token_log_likelihoods
        lifts = logs - logs.mean(axis=1, keepdims=True)
        telling = self.tokens_[np.argsort(-lifts, axis=0, kind="stable")[:_MAX_SHOWN]].T
        return {
            "priors": by_class(np.exp(self._likelihoods.log_priors).tolist()),
            "means": by_class(map(numbers.by_name, means * numbers.scales + numbers.offsets)),
            "deviations": by_class(map(numbers.by_name, np.sqrt(variances) * numbers.scales)),
            "frequencies": frequencies,
            "telling_words": by_class([features.names[at] for at in row] for row in telling),
        }

    def parameter_count(self) -> int:
        free_levels = len(self.level_counts_) - 2 * len(self.levels_.positions)
        free_tokens = max(int(self.token_counts_.any(axis=1).sum()) - 1, 0)
        return len(self.classes_) * (1 + 2 * len(self.numbers_) + free_levels + free_tokens) - 1

    def verify(self) -> None:
        count, everything = len(self.classes_), np.sort(np.append(self.cells_, self.tokens_))
        if not (
            np.array_equal(everything, np.arange(self.n_features_in_))
            and np.isin(self.numbers_, np.arange(len(self.cells_))).all()
            and self.levels_.fits(len(self.cells_), len(self.level_counts_))
            and self.class_counts_.shape == self.level_counts_.shape[1:] == (count,)
            and self.moments_.mean.shape == (count, len(self.numbers_))
            and self.token_counts_.shape == (len(self.tokens_), count)
        ):
            raise DamagedModelError("Its counts do not match its features and classes.")

    def _split(self, X: Matrix) -> tuple[Floats, Floats, Sparse | None]:
        """Split `X` into the features that are not tokens, the numbers among them, and tokens."""
        tokens = sparse.csr_array(X[:, self.tokens_]) if len(self.tokens_) else None
        cells = as_matrix(X if tokens is None else X[:, self.cells_])
        return cells, cells.take(self.numbers_, 1) if len(self.levels_.positions) else cells, tokens

    def _statistics(self, block: Block, cells: Floats, numbers: Floats, tokens: Sparse) -> Any:
        (_, y, weight), count = block, len(self.classes_)
        token_counts = np.zeros((0, count))
        if tokens is not None:
            members = sparse.csr_array((weight, y, np.arange(len(y) + 1)), shape=(len(y), count))
            token_counts = (tokens.T @ members).toarray(order="C")
        return (
            np.bincount(y, weight, count),
            ColumnMoments.of(numbers, weight, y, count),
            self.levels_.count(cells, weight, y, count),
            token_counts,
        )

    def _set_statistics(self, statistics: tuple[Floats, ColumnMoments, Floats, Floats]) -> None:
        self.class_counts_, self.moments_, self.level_counts_, self.token_counts_ = statistics
        self._forget_cached()

    def _posteriors(self, X: Matrix, parts: Floats = _NO_CONTRIBUTIONS) -> Floats:
        evidence = np.zeros((X.shape[0], len(self.classes_)))
        if len(self.tokens_) and isinstance(X, np.ndarray):
            X = as_matrix(sparse.csr_array(X), keep_sparse=True)
        if isinstance(X, np.ndarray):
            cells = X
        else:
            cells = np.zeros((X.shape[0], len(self.cells_)))
            csr = X.data, X.indices, X.indptr
            split_sparse(*csr, self._places, self._token_log_likelihoods, cells, evidence)
        posteriors(cells, self._likelihoods, parts, evidence)
        return evidence

    def _substitute_classes(self) -> Ints:
        """Map each class to the one whose likelihoods it uses.

        A class without rows uses those of the commonest class, so with its small prior it never
        wins.
        """
        counts = self.class_counts_
        return np.where(counts > 0, np.arange(len(counts)), counts.argmax())

    def _gaussians(self) -> tuple[Floats, Floats]:
        """Compute the means and variances, as classes by numbers.

        Smoothing pulls each variance towards the pooled variance within classes.
        """
        moments, overall = self.moments_, self.moments_.pooled()
        usual = moments.scatter.sum(axis=0) / np.maximum(overall.weight, 1e-300)
        weights = np.maximum(moments.weight + self.smoothing, 1e-300)
        variances = (moments.scatter + self.smoothing * usual) / weights
        variances = np.where(moments.weight > 0, variances, overall.variance)
        means = np.where(moments.weight > 0, moments.mean, overall.mean)
        return means, variances + _MIN_VARIANCE * overall.variance

    def _level_log_likelihoods(self) -> Floats:
        """Compute log p(level | class), as slots by classes. A level that no row had gets 0."""
        seen = self.level_counts_.sum(axis=1, keepdims=True) > 0
        seen[self.levels_.others] = False
        counts = seen * (self.level_counts_ + self.smoothing)
        logs: Floats = seen * _log_ratio(counts, self.levels_.sums(counts)[self.levels_.owners])
        return logs

    @cached_property
    def _token_log_likelihoods(self) -> Floats:
        seen = self.token_counts_.any(axis=1, keepdims=True)
        counts = seen * (self.token_counts_ + self.smoothing)
        logs: Floats = seen * _log_ratio(counts, counts.sum(axis=0))
        return logs.take(self._substitute_classes(), 1)

    @cached_property
    def _places(self) -> Ints:
        places = np.empty(self.n_features_in_, int)
        places[self.cells_] = np.arange(len(self.cells_))
        places[self.tokens_] = ~np.arange(len(self.tokens_))
        return places

    @cached_property
    def _likelihoods(self) -> Likelihoods:
        counts, (means, variances) = self.class_counts_ + self.smoothing, self._gaussians()
        varied = (variances > 1e-300).all(axis=0)
        variances = np.where(varied, variances, 1)
        gaussians = np.stack([means, varied / (2 * variances), -np.log(variances) / 2])
        return Likelihoods(
            _log_ratio(counts, counts.sum()),
            self.numbers_,
            gaussians.take(self._substitute_classes(), 1),
            self.levels_.positions,
            self.levels_.starts,
            self._level_log_likelihoods().take(self._substitute_classes(), 1),
        )


def _log_ratio(parts: Floats, wholes: Floats) -> Floats:
    """Compute log(parts / wholes), kept finite so that impossible classes can be compared."""
    logs: Floats = np.log(np.maximum(parts / np.maximum(wholes, 1e-300), 1e-300))
    return logs
