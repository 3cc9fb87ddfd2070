"""A calibrated combination of anomaly detectors that notice different things.

Each measurement is first standardised for its row's context (`context.py`), so that a small group
is judged by its own habits. Then four verdicts are reached, and the highest counts:

- the row is far from its neighbours, and from the core of all rows, or somewhat off in several
  measurements (`profile.py`);
- one measurement is extreme;
- one measurement is far from what the others predict;
- the context itself is rare.

Cross-validation gives the verdicts of rows that the detectors have not seen. These put the verdicts
on one scale, and turn the highest into the score: −log₁₀ of the share of new rows that reach it.
"""

import math
from typing import Any, Self

import numpy as np
from scipy.special import bdtrc

from algorithms.anomaly.context import MIN_GROUP_ROWS, Context
from algorithms.anomaly.ensemble_kernels import (
    CONDITIONAL,
    DISTANT,
    MAHALANOBIS,
    PREDICTED,
    RARE,
    SEVERAL,
    calibrate,
)
from algorithms.anomaly.profile import Profile
from algorithms.arrays import Floats, Ints, Matrix
from algorithms.base import Progress
from algorithms.blockwise import in_blocks
from algorithms.errors import DamagedModelError, FitError, ParameterError, suggestion
from algorithms.estimator import Explanation, Traits
from algorithms.features import Features, Kind
from algorithms.parallel import parallel_map
from algorithms.parameters import param
from algorithms.roles import Detector
from algorithms.rows import Rows
from algorithms.stored import learned

_MAX_ROWS = 50_000
_MIN_ROWS_IF_WIDE = 2000
_MAX_CELLS = 2_000_000
_FOLDS = 5
# Only as many folds are fitted as it takes to score this many rows.
_CALIBRATION_ROWS = 10_000
_KNOTS = 48
_WHOLE_ROW_WEIGHTS = {DISTANT: 1.0, MAHALANOBIS: 1.0, SEVERAL: 0.5}
# Verdicts are 0 for the median row and 1 at the 99th percentile. Those on one measurement rank
# rows less well than the first does, so they start this much lower and count only when clear.
_HANDICAP = 0.7
# A group is judged more leniently if, beyond chance, over this share of it is in the same top share
# of all rows. A smaller group is not, since it may well be a group of anomalies.
_HIGH_SHARE = 0.05
_SIGNIFICANCE = 0.001
_MIN_EVENED_ROWS = 30
# A context of this rarity gets a verdict of 1.
_NOTABLE_RARITY = 2.5
# A measurement with a larger error is expected at its prediction, and any other at its centre.
_CLEAR_ERROR = 3
# A prediction beyond this many times the usual reach comes from other values that are wrong too.
_MAX_REACHES = 2
# In place of a rare category, the usual one is expected unless another lowers the score this much.
_CLEAR_GAIN = 1
_MAX_TRIED_LEVELS = 50


class AnomalyEnsemble(Detector, tag="anomaly_ensemble"):
    """Notices an extreme value, a row far from its neighbours, a value that the other columns
    predict badly, and a rare combination of categories. It judges each row by what is normal for
    its categories and its time. One new row in 100 scores over 2, and one in 1,000 over 3."""

    context: tuple[str, ...] = param(
        (),
        "Numeric columns that set what is normal, such as the hour. Categories always do, and the "
        "service adds dates and times.",
    )
    prototypes: int = param(
        128, "The most cluster centres that stand in for a row's neighbours.", ge=1, le=1024
    )
    components: int = param(
        6,
        "The most Gaussians in the mixture that predicts each number from the others.",
        ge=1,
        le=32,
        search=(1, 6, 16),
    )

    context_: Context = learned()
    profile_: Profile = learned()
    weights_: Floats = learned()
    offsets_: Floats = learned()
    """The verdicts are the detectors' raw scores times `weights_`, plus these."""
    leniencies_: Floats = learned()
    """For each cell of the context, what the verdicts on its rows' measurements are divided by."""
    knots_: Floats = learned()
    levels_: Floats = learned()
    """The score of a row whose highest verdict is at each of the knots."""
    context_inputs_: list[str] = learned()
    """Those of the `context` columns that were among the features."""

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, tf_idf=False, streams=True)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        features, X = rows.features, self._sample(rows)
        is_context = self._find_context(features)
        numbers = int(np.count_nonzero(features.kinds[~is_context] == Kind.NUMBER))

        def fit(X: Floats) -> tuple[Context, Profile]:
            context = Context.fit(X, features, is_context)
            deviations = context.standardise(X, cells := context.cells(X))[0]
            sizes = numbers, self.prototypes, self.components
            return context, Profile.fit(deviations, context.single(cells), *sizes, self.seed)

        def score_fold(fold: int) -> Floats:
            held_out = np.arange(len(X)) % _FOLDS == fold
            context, profile = fit(X[~held_out])
            return _detect(context, profile, X[held_out], context.cells(X[held_out]))

        folds = min(_FOLDS, math.ceil(_FOLDS * _CALIBRATION_ROWS / len(X)))
        unseen = np.concatenate(parallel_map(score_fold, range(folds)))
        progress(folds / (folds + 1))
        self.context_, self.profile_ = fit(X)
        cells = self.context_.cells(np.concatenate([X[fold::_FOLDS] for fold in range(folds)]))
        self.weights_, self.offsets_ = _common_scale(unseen)
        self.leniencies_ = np.ones(len(self.context_.shifts))
        self._fit_leniencies(self._verdicts(unseen, cells), self.context_.single(cells))
        self.knots_, self.levels_ = _tail(self._verdicts(unseen, cells).max(axis=1))
        progress(1.0)

    def clone_for_refit(self) -> Self:
        """Leave out the context columns that feature selection dropped."""
        return self.clone(context=tuple(self.context_inputs_))

    def scores(self, X: Matrix) -> Floats:
        return in_blocks(self._scores, X)

    def threshold_for(self, share: float) -> float:
        return -math.log10(share)

    def explain(self, X: Matrix) -> Explanation:
        """Divide each score among the features, by their part in the verdict that decided it."""
        parts = self._evidence(X)[0] + 1e-12
        parts *= (self.scores(X) / parts.sum(axis=1))[:, None]
        return Explanation(np.zeros(1), parts[:, :, None], "score")

    def expected(self, X: Matrix) -> Floats:
        return self._evidence(X)[1]

    def summary(self, features: Features) -> dict[str, Any]:
        context = self.context_
        names = [features.names[at] for at in context.positions]
        terms = zip(context.terms, np.split(context.shifts, context.starts[1:-1]), strict=True)
        return {
            "context": names,
            "normal_depends_on": [
                [names[axis] for axis in term if axis >= 0]
                for term, shifts in terms
                if term[0] >= 0 and shifts.any()
            ],
            "prototypes": len(self.profile_.prototypes),
            "components": len(self.profile_.means),
        }

    def verify(self) -> None:
        read = np.append(self.context_.measured, self.context_.positions)
        if not (
            np.array_equal(np.sort(read), np.arange(self.n_features_in_))
            and self.profile_.limits.shape[1] == len(self.context_.measured)
            and 0 <= self.profile_.term < len(self.context_.terms)
            and 0 < len(self.knots_) == len(self.levels_)
        ):
            raise DamagedModelError("Its detectors do not match its features.")

    def _sample(self, rows: Rows) -> Floats:
        """Draw shuffled rows, each with a chance in proportion to its weight."""
        size = min(_MAX_ROWS, max(_MIN_ROWS_IF_WIDE, _MAX_CELLS // len(rows.features)))
        X, _, weight = rows.sample(size, self.seed)
        rng = np.random.default_rng(self.seed)
        # The heaviest tenth are all kept, or one very heavy row would leave no others.
        heavy = np.quantile(weight[weight > 0], 0.9) if weight.any() else 1
        kept = np.flatnonzero(rng.random(len(X)) * heavy < weight)
        if len(kept) < 2 * MIN_GROUP_ROWS:
            raise FitError(
                f"{len(kept)} sample(s) are too few to calibrate on: give {2 * MIN_GROUP_ROWS} "
                "rows or more, or use isolation_forest."
            )
        return np.asarray(X[rng.permutation(kept)])

    def _find_context(self, features: Features) -> Ints:
        """Return the mask of the context features."""
        for name in self.context:
            if name not in features.inputs:
                hint = suggestion(name, features.inputs)
                raise ParameterError(f"`context` names {name!r}, which is not an input{hint}")
        sources = np.flatnonzero([name in self.context for name in features.inputs])
        self.context_inputs_ = [features.inputs[at] for at in sources if at in features.sources]
        is_named = np.isin(features.sources, sources) & (features.kinds == Kind.NUMBER)
        return np.asarray(is_named | np.isin(features.kinds, (Kind.CATEGORY, Kind.INDICATOR)))

    def _fit_leniencies(self, verdicts: Floats, cells: Ints) -> None:
        """Find the groups that get clearly more than their share of high verdicts, and even it."""
        highest = verdicts[:, :RARE].max(axis=1)
        high = np.quantile(highest, 1 - _HIGH_SHARE)
        counts = np.bincount(cells.ravel())
        highs = np.bincount(cells[highest > high].ravel(), minlength=len(counts))
        is_harsh = bdtrc(highs - 1, counts, _HIGH_SHARE) < _SIGNIFICANCE
        for cell in np.flatnonzero(is_harsh & (counts >= _MIN_EVENED_ROWS) & (high > 0)):
            own = np.quantile(highest[(cells == cell).any(axis=1)], 1 - _HIGH_SHARE)
            self.leniencies_[cell] = own / high

    def _scores(self, X: Matrix) -> Floats:
        cells = self.context_.cells(X)
        verdicts = self._verdicts(_detect(self.context_, self.profile_, X, cells), cells)
        return calibrate(verdicts, self.knots_, self.levels_)

    def _verdicts(self, raw: Floats, cells: Ints) -> Floats:
        verdicts: Floats = raw @ self.weights_ + self.offsets_
        verdicts[:, :RARE] /= self.leniencies_[cells].max(axis=1, keepdims=True)
        return verdicts

    def _evidence(self, X: Matrix) -> tuple[Floats, Floats]:
        """Return how much each feature is to blame, and the value that was expected of it."""
        context, rows = self.context_, np.arange(len(X))
        cells = context.cells(X)
        verdicts = self._verdicts(_detect(context, self.profile_, X, cells), cells)
        deviations, centres, scales = context.standardise(X, cells)
        layers = np.nan_to_num(self.profile_.explain(deviations, cells))
        blame, expected = np.zeros(X.shape), X.copy()
        # A clear verdict on one measurement says more than a higher one on the whole row does.
        specific = verdicts[:, :RARE] + _HANDICAP
        specific[:, DISTANT] = verdicts[:, DISTANT].clip(max=1)
        blame[:, context.measured] = layers[rows, specific.argmax(axis=1)] ** 2
        predicted = layers[:, PREDICTED]
        is_plausible = np.abs(predicted) * self.profile_.limits.min(axis=0) < _MAX_REACHES
        predicted *= is_plausible & (layers[:, CONDITIONAL] > _CLEAR_ERROR)
        expected[:, context.measured] = context.restore(centres + scales * predicted)

        # In a context that is hardly known, the measurements are off for that reason.
        rarities = context.rarities[cells]
        is_rare = (verdicts[:, RARE] >= verdicts.max(axis=1).clip(max=1)) & rarities.any(axis=1)
        rare, terms = rows[is_rare], rarities[is_rare].argmax(axis=1)
        culprits = context.positions[context.terms[terms, 0]]
        blame[rare] = 0
        blame[rare, culprits], expected[rare, culprits] = 1, context.usual[cells[rare, terms]]
        for culprit in np.unique(culprits).tolist():
            own = rare[culprits == culprit]
            expected[own, culprit] = self._fitting_levels(X[own], culprit, expected[own, culprit])
        return blame, expected

    def _fitting_levels(self, X: Floats, category: int, usual: Floats) -> Floats:
        """Return each row's `usual` level of a category, or one that clearly suits it better."""
        best, lowest = usual.copy(), self._scores_with(X, category, usual) - _CLEAR_GAIN
        if (count := self.context_.level_count(category)) <= _MAX_TRIED_LEVELS:
            for level in range(count):
                scores = self._scores_with(X, category, level)
                best[scores < lowest], lowest = level, np.minimum(scores, lowest)
        return best

    def _scores_with(self, X: Floats, feature: int, values: Floats | int) -> Floats:
        changed = X.copy()
        changed[:, feature] = values
        return self._scores(changed)


def _detect(context: Context, profile: Profile, X: Floats, cells: Ints) -> Floats:
    """Return the raw scores, as rows by detectors."""
    raw = profile.detect(context.standardise(X, cells)[0], cells)
    raw[:, RARE] = context.rarities[cells].max(axis=1)
    return raw


def _common_scale(raw: Floats) -> tuple[Floats, Floats]:
    """Find the weights and offsets that turn raw scores into comparable verdicts."""
    weights = np.eye(raw.shape[1], RARE + 1)
    for detector, weight in _WHOLE_ROW_WEIGHTS.items():
        weights[detector, DISTANT] = weight / _spread(raw[:, detector], 0.9)
    weights /= _spread(raw @ weights, 0.99)
    # Errors of prediction have the longest tail, which would fill the top of the ranking.
    weights[:, CONDITIONAL] /= _spread(raw @ weights, 0.998)[CONDITIONAL]
    # A little of the first verdict orders the rows whose contexts are equally rare.
    weights[:, RARE] = weights[:, DISTANT] / 10
    offsets = -np.median(raw @ weights, axis=0) - _HANDICAP * (np.arange(RARE + 1) != DISTANT)
    weights[RARE, RARE] = (1 + _HANDICAP) / _NOTABLE_RARITY
    return weights, offsets


def _spread(scores: Floats, quantile: float) -> Floats:
    """Measure from each column's median up to its `quantile`, or give 1 if they are the same."""
    middle, high = np.quantile(scores, [0.5, quantile], axis=0)
    return np.where(high > middle + 1e-6, high - middle, 1)


def _tail(verdicts: Floats) -> tuple[Floats, Floats]:
    """Return rising verdicts, and −log₁₀ of the share of new rows that should reach each."""
    levels = np.linspace(0, math.log10((len(verdicts) + 1) / 2), _KNOTS)
    # With Weibull's positions, a new row exceeds a quantile as often as it should, on average.
    knots = np.quantile(verdicts, 1 - 10**-levels, method="weibull")
    knots, first = np.unique(knots, return_index=True)
    return knots, levels[first]
