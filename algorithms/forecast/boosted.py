"""One boosted model for all series and all steps ahead, which is a feature like the lags."""

from typing import ClassVar

import numpy as np

from algorithms.arrays import Floats
from algorithms.base import Progress
from algorithms.ensembles.boosting import GradientBoostingRegressor
from algorithms.errors import DamagedModelError
from algorithms.forecast.base import Forecaster
from algorithms.forecast.lags import Lags
from algorithms.forecast.panel import Panel, Queries, ranges
from algorithms.parameters import param
from algorithms.stored import learned

_MIN_VALUES = 30
# A value is the target of up to this many examples, each from another origin.
_EXAMPLES_PER_VALUE = 4
_VALUES_PER_LEAF = 10
# A scaled target is clipped here, since a series that was nearly constant may give any number.
_MAX_TARGET = 20
# Huber's loss resists outliers. With this share of zeros, it would take real demand for those.
_INTERMITTENT_SHARE = 0.1


class BoostedForecaster(Forecaster, tag="boosted_forecaster"):
    """Gradient boosting over all series at once, on their scaled lags, the calendar and the columns
    that are known in advance. It is strongest with many series, or with daily and shorter steps."""

    reads_known: ClassVar[bool] = True

    iterations: int = param(150, "How many trees.", ge=1, le=5000, search=(50, 150, 400))
    learning_rate: float = param(0.1, "How much of each tree's correction is kept.", gt=0, le=1)
    leaves: int = param(16, "The most leaves in a tree.", ge=2, le=4096, search=(6, 16, 48))
    examples: int = param(
        40_000, "The most pairs of an origin and a step to learn from.", ge=100, le=10**7
    )

    trees_: GradientBoostingRegressor | None = learned()
    """It is None if there were too few values, and then the seasonal base is the forecast."""

    def learn(self, panel: Panel, progress: Progress) -> None:
        queries, repeats = self._draw_examples(panel)
        lags, self.trees_ = Lags(panel, queries), None
        varies = lags.scale > 0
        if varies.sum() < _MIN_VALUES * repeats:
            return
        actuals = panel.actuals(queries)
        targets = (actuals - lags.base)[varies] / lags.scale[varies]
        self.trees_ = GradientBoostingRegressor(
            iterations=self.iterations,
            learning_rate=self.learning_rate,
            leaves=self.leaves,
            min_leaf=round(_VALUES_PER_LEAF * repeats),
            column_share=0.5,
            loss="squared" if np.mean(actuals == 0) > _INTERMITTENT_SHARE else "huber",
            seed=self.seed,
        ).fit(lags.features()[varies], targets.clip(-_MAX_TARGET, _MAX_TARGET), progress=progress)

    def _draw_examples(self, panel: Panel) -> tuple[Queries, float]:
        """Draw values and origins before them. Return these, and how often a value recurs."""
        rng = np.random.default_rng(self.seed)
        cells = ranges(panel.bounds[:-1] + 2, np.maximum(panel.ends - 2, 0))
        cells = cells[~np.isnan(panel.values[cells])]
        count = min(self.examples, len(cells) * min(_EXAMPLES_PER_VALUE, self.horizon_))
        drawn = cells[np.arange(count) * len(cells) // max(count, 1)]
        if count < len(cells):
            drawn = np.sort(rng.choice(cells, count, replace=False))
        series = np.searchsorted(panel.bounds, drawn, side="right") - 1
        places = drawn - panel.bounds[series]
        # Origins with less than a season behind them are drawn only where there are no others.
        room = np.maximum(places - panel.grid.seasons[-1], 1)
        ahead = rng.integers(np.minimum(room, self.horizon_))
        return panel.queries_at(series, places - ahead, ahead), max(count / max(len(cells), 1), 1)

    def _values(self, panel: Panel, queries: Queries) -> Floats:
        lags = Lags(panel, queries)
        if self.trees_ is None:
            return np.asarray(lags.base)
        if (features := lags.features()).shape[1] != self.trees_.n_features_in_:
            raise DamagedModelError("Its trees were grown for other steps or known columns.")
        values: Floats = lags.base + lags.scale * self.trees_.values(features)
        return values
