"""Anomaly detection by a Gaussian density."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import numpy as np

from algorithms import memory
from algorithms.anomaly.density_kernels import Density, read_numbers, score_rows
from algorithms.anomaly.normal import Gaussian
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.bayes.frequencies import CategorySlots
from algorithms.blockwise import in_blocks
from algorithms.errors import DamagedModelError, FitError
from algorithms.estimator import Explanation, Traits
from algorithms.features import Features, Kind
from algorithms.numerics.moments import ColumnMoments, Moments, require_finite, scatter_block_size
from algorithms.parameters import param
from algorithms.roles import Detector
from algorithms.rows import Block, Rows
from algorithms.stored import learned

_SKEW_SAMPLE = 4096
_EM_ROUNDS = 30
# A constant column gets this share of its value as its deviation, so any change is anomalous.
_CONSTANT_DEVIATION = 1e-6
_PSEUDOCOUNT = 0.01
_NO_CONTRIBUTIONS = np.empty((0, 0))


class GaussianDetector(Detector, tag="gaussian_detector"):
    """Scores a row by how unlikely it is under a bell curve fitted to normal rows.

    The score is −log p(x): a Gaussian density for the numbers, times the frequency of each
    category. A missing number counts as an ordinary one; a category never seen is strange.
    """

    covariance: Literal["diagonal", "full"] = param(
        "diagonal",
        "One Gaussian a column, or one over all, which also notices unusual combinations.",
        search=("diagonal", "full"),
    )
    log_transform: bool = param(
        True,
        "Take the logarithm of columns that are never negative and have a long upper tail.",
        search=(False, True),
    )
    ridge: float = param(
        1e-6,
        "The share of each variance that is added to a full covariance, to keep it invertible.",
        ge=1e-10,
        le=100,
    )

    numbers_: Ints = learned()
    knees_: Floats = learned()
    """A number x above 0 is read as knee · log(1 + x/knee), unless its knee is 0."""
    log_transformed_: list[str] | None = learned()
    """The names of the features that have a knee, or None if the model's file did not say."""
    normal_: Gaussian = learned()
    levels_: CategorySlots = learned()
    counts_: Floats = learned()

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, tf_idf=False, streams=True, online=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        continuous = np.isin(rows.features.kinds, (Kind.NUMBER, Kind.PIXEL))
        self.levels_ = CategorySlots.of(rows.features, np.flatnonzero(~continuous))
        self.numbers_ = np.flatnonzero(continuous)
        self.knees_ = self._find_knees(rows)
        self.log_transformed_ = [rows.features.names[at] for at in self.numbers_[self.knees_ > 0]]

        def statistics(block: Block) -> tuple[ColumnMoments, Floats]:
            return ColumnMoments.of(self._values(block.X), block.weight), self._count(block)

        columns, self.counts_ = rows.total(statistics)
        if not (filled := columns.weight[0] > 0).all():
            self.numbers_, self.knees_ = self.numbers_[filled], self.knees_[filled]
            columns = rows.total(statistics)[0]
        if not len(self.numbers_) and not len(self.counts_):
            raise FitError("No input column has a value in the training rows.")
        constant, sizes = require_finite(columns.variance[0]) == 0, np.abs(columns.mean[0])
        floors = constant * _CONSTANT_DEVIATION * np.where(sizes > 1e-100, sizes, 1)
        self.normal_ = Gaussian(columns=columns, floors=floors, ridge=self.ridge)
        if self.covariance == "full" and len(self.numbers_):
            self._fit_correlations(rows, progress)

    def clone_for_refit(self) -> Self:
        refit = self.clone()
        vars(refit)["_log_columns"] = self.log_transformed_
        return refit

    def _find_knees(self, rows: Rows) -> Floats:
        """Give a knee to each skewed number or, in a refit, to those that the first fit chose."""
        if not self.log_transform:
            return np.zeros(len(self.numbers_))
        X, _, weight = rows.sample(_SKEW_SAMPLE, self.seed)
        if (chosen := vars(self).get("_log_columns")) is None:
            logged = [_is_skewed(X[:, at], weight) for at in self.numbers_]
        else:
            logged = np.isin(rows.features.names, chosen)[self.numbers_].tolist()
        pairs = zip(self.numbers_, logged, strict=True)
        return np.array([_knee(X[weight > 0, at]) if log else 0 for at, log in pairs], float)

    def _fit_correlations(self, rows: Rows, progress: Progress) -> None:
        """Estimate the full covariance in one pass or, if values are missing, by EM."""
        width = len(self.numbers_)
        memory.require(64 * width**2, f"A covariance of {width:,} columns", "make it `diagonal`")

        def expected(normal: Gaussian, block: Block) -> Moments:
            return normal.expected_moments(self._values(block.X), block.weight)

        for step in range(_EM_ROUNDS):
            before = self.normal_
            joint = rows.total(partial(expected, before), scatter_block_size(rows))
            self.normal_ = replace(before, joint=joint)
            progress((step + 1) / _EM_ROUNDS)
            complete = before.columns.weight.min() > joint.weight * (1 - 1e-9)
            if complete or abs(self.normal_.entropy - before.entropy) < 1e-3:
                break

    def scores(self, X: Matrix) -> Floats:
        return in_blocks(self._scores, X)

    def explain(self, X: Matrix) -> Explanation:
        self._scores(X, contributions := np.zeros(X.shape))
        return Explanation(np.array([self._density.base]), contributions[:, :, None], "score")

    def partial_fit_rows(self, block: Block) -> None:
        self.normal_ = self.normal_.updated(self._values(block.X), block.weight)
        self.counts_ = self.counts_ + self._count(block)
        self._forget_cached()

    def summary(self, features: Features) -> dict[str, Any]:
        numbers, normal, logged = features.take(self.numbers_), self.normal_, self.knees_ > 0
        knees = np.where(logged, self.knees_, 1)

        def in_user_units(values: Floats) -> Floats:
            values = np.where(
                logged & (values > 0), knees * np.expm1(logged * values / knees), values
            )
            return np.asarray(values * numbers.scales + numbers.offsets)

        low, high = (
            in_user_units(normal.mean + side * normal.deviations).tolist() for side in (-3, 3)
        )
        return {
            "covariance": self.covariance,
            "typical": numbers.by_name(in_user_units(normal.mean)),
            "normal_range": {
                name: ends for name, *ends in zip(numbers.names, low, high, strict=True)
            },
            "log_transformed": [numbers.names[at] for at in np.flatnonzero(logged)],
            "constant": [numbers.names[at] for at in np.flatnonzero(normal.floors)],
        }

    def parameter_count(self) -> int:
        width = len(self.numbers_)
        pairs = width * (width - 1) // 2 if self.normal_.joint else 0
        return 2 * width + pairs + len(self.counts_) - len(self.levels_.positions)

    def verify(self) -> None:
        width, joint = len(self.numbers_), self.normal_.joint
        if not (
            self.levels_.fits(self.n_features_in_, len(self.counts_))
            and np.isin(self.numbers_, np.arange(self.n_features_in_)).all()
            and self.knees_.shape == self.normal_.mean.shape == (width,)
            and (not joint or joint.scatter.shape == (width, width))
        ):
            raise DamagedModelError("Its Gaussian does not match its features.")

    def _scores(self, X: Matrix, contributions: Floats = _NO_CONTRIBUTIONS) -> Floats:
        score_rows(X, self._density, contributions, scores := np.empty(len(X)))
        return scores

    def _values(self, X: Matrix) -> Floats:
        if len(self.numbers_) == X.shape[1] and not self.knees_.any():
            return np.asarray(X)
        values = np.empty((len(X), len(self.numbers_)))
        read_numbers(X, self.numbers_, self.knees_, values)
        return values

    def _count(self, block: Block) -> Floats:
        return self.levels_.count(block.X, block.weight, np.zeros(len(block.X), np.int32), 1)[:, 0]

    @cached_property
    def _density(self) -> Density:
        normal, levels, owners = self.normal_, self.levels_, self.levels_.owners
        counts = self.counts_ + _PSEUDOCOUNT
        # As in Good-Turing smoothing, the more levels occurred once, the likelier a new one is.
        counts[levels.others] += levels.sums(1.0 * (self.counts_ == 1)) / np.diff(levels.starts)
        frequencies = counts / levels.sums(counts)[owners]
        entropies = -levels.sums(frequencies * np.log(frequencies))
        return Density(
            self.numbers_,
            np.stack([self.knees_, normal.mean, 1 / normal.deviations]),
            normal.precision,
            levels.positions,
            levels.starts,
            -np.log(frequencies) - entropies[owners],
            normal.entropy + float(entropies.sum()),
        )


def _is_skewed(values: Floats, weight: Floats) -> bool:
    """Return whether a column is never negative, and has a marked skew that a logarithm halves."""
    if (values < 0).any():
        return False
    known = np.isfinite(values) & (weight > 0)
    values, weight = values[known], weight[known]
    if not values.any() or (skew := _skew(values / values.max(), weight)) < 1:
        return False
    return abs(_skew(np.log(values + _knee(values)), weight)) < skew / 2


def _knee(values: Floats) -> float:
    """Return a column's typical size, above which the log transform starts to compress it."""
    values = values[np.isfinite(values) & (values >= 0)]
    return float(np.median(values) or values.mean()) if len(values) else 0.0


def _skew(values: Floats, weight: Floats) -> float:
    shares = weight / weight.sum()
    centred = values - shares @ values
    squares = shares * centred * centred
    return float(squares @ centred / squares.sum() ** 1.5) if squares.sum() > 1e-24 else 0.0
