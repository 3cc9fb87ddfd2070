"""Exponential smoothing and Theta, which fit each series on its own.

Theta is simple smoothing of the seasonally adjusted values, with a drift of half their slope
(Hyndman and Billah, 2003). So both are forms of the one model in `state_space`.
"""

from collections import Counter
from typing import Any, Literal

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.base import Progress
from algorithms.errors import DamagedModelError
from algorithms.forecast.base import Forecaster
from algorithms.forecast.grid import MAX_SEASON
from algorithms.forecast.panel import Panel, Queries
from algorithms.forecast.state_space import (
    LENGTH,
    MULTIPLIES,
    PERIOD,
    PHI,
    SLOPE,
    choose_forms,
    extrapolate,
)
from algorithms.parallel import chunks, parallel_imap
from algorithms.parameters import param
from algorithms.stored import learned, read_only

_SERIES_PER_TASK = 32
# Only this many of the latest steps count, or this many of the longest season if that is more.
_WINDOW_STEPS, _WINDOW_SEASONS = 364, 8
# A series that has grown by this factor since it was fitted may now show a trend or a season.
_REFIT_GROWTH = 1.5
# For each kind of trend, its share of the slope and where the search for β and φ starts.
_TRENDS = {"none": (0, 0, 1), "damped": (1, 0.05, 0.95), "linear": (1, 0.05, 1)}


class SmoothingForecaster(Forecaster, tag="smoothing_forecaster"):
    """Keeps a form for each series. One that it does not know is fitted when it is asked for."""

    forms_: Floats = learned()
    """The form of each series, by its key. A series with none has a `LENGTH` of 0."""

    def learn(self, panel: Panel, progress: Progress) -> None:
        self.forms_ = np.zeros((panel.keys.max(initial=0) + 1, LENGTH + 1))
        series, parts = np.arange(len(panel)), chunks(len(panel), _SERIES_PER_TASK)
        fitted = parallel_imap(lambda at: self._choose(panel, series[at], panel.ends[at]), parts)
        for part, forms in zip(parts, fitted, strict=True):
            self.forms_[panel.keys[part]] = forms
            progress(part.stop / len(panel))

    def verify(self) -> None:
        periods = self.forms_[self.forms_[:, LENGTH] != 0, PERIOD]
        if (
            self.forms_.shape[1] != LENGTH + 1
            or not np.isin(periods, range(1, MAX_SEASON + 1)).all()
        ):
            raise DamagedModelError("Its smoothing has a season of no length.")

    def _candidates(self, seasons: list[int]) -> list[tuple[float, ...]]:
        """List the forms to try, without their `LENGTH`. The first must have no season."""
        raise NotImplementedError

    def _choose(self, panel: Panel, series: Ints, origins: Ints) -> Floats:
        candidates = np.array([(*form, 0) for form in self._candidates(panel.grid.seasons)], float)
        forms = np.zeros((len(series), LENGTH + 1))
        choose_forms(*_stretches(panel, series, origins), candidates, forms)
        return forms

    def _values(self, panel: Panel, queries: Queries) -> Floats:
        (firsts,) = np.nonzero(queries.opens_origin())
        series, origins = queries.series[firsts], queries.origins[firsts]
        keys = panel.keys[series]
        forms = self.forms_.take(keys, axis=0, mode="clip")
        is_stale = (keys >= len(self.forms_)) | (origins >= _REFIT_GROWTH * forms[:, LENGTH])
        if (is_stale := is_stale | (origins < 2 * forms[:, PERIOD])).any():
            forms[is_stale] = self._choose(panel, series[is_stale], origins[is_stale])
        bounds, found = np.append(firsts, len(queries.ahead)), np.empty(len(queries.ahead))
        extrapolate(*_stretches(panel, series, origins), forms, bounds, queries.ahead, found)
        return found


class ExponentialSmoothing(SmoothingForecaster, tag="exponential_smoothing"):
    """Follows each series' level, trend and season, giving recent values the most weight. It
    chooses for each series whether it has a trend, and a season that adds or multiplies."""

    trend: Literal["auto", "none", "damped", "linear"] = param(
        "auto",
        "Whether a trend goes on as it is, levels off or is absent. auto chooses by AICc.",
        search=("none", "damped", "auto"),
    )

    def summary(self) -> dict[str, Any]:
        return {"forms": dict(Counter(map(_name, self.forms_[self.forms_[:, LENGTH] > 0])))}

    def _candidates(self, seasons: list[int]) -> list[tuple[float, ...]]:
        trends = _TRENDS.values() if self.trend == "auto" else [_TRENDS[self.trend]]
        return [
            (period, multiplies, slope, 0.3, beta, 0.05 * (period > 1), phi)
            for period, multiplies in _seasonal_kinds(seasons)
            for slope, beta, phi in trends
        ]


class Theta(SmoothingForecaster, tag="theta"):
    """Smooths each seasonally adjusted series, and adds a part of its long-run slope. It is simple,
    and hard to beat on short monthly, quarterly and yearly series."""

    drift: float = param(
        0.5, "The share of the long-run slope that is carried on.", ge=0, le=1, search=(0, 0.5, 1)
    )

    def _candidates(self, seasons: list[int]) -> list[tuple[float, ...]]:
        return [(*kind, self.drift, 0.3, 0, 0, 1) for kind in _seasonal_kinds(seasons)]


def _seasonal_kinds(seasons: list[int]) -> list[tuple[int, bool]]:
    """List each period with whether it multiplies, starting with no season."""
    periods = [period for period in seasons if period > 1]
    return [
        (1, False),
        *((period, multiplies) for period in periods for multiplies in (True, False)),
    ]


def _stretches(panel: Panel, series: Ints, origins: Ints) -> tuple[Floats, Ints, Ints, int]:
    """Return the arguments by which the kernels find the values before each origin."""
    window = max(_WINDOW_STEPS, _WINDOW_SEASONS * panel.grid.seasons[-1])
    return read_only(panel.values), panel.bounds[series], panel.bounds[series] + origins, window


def _name(form: Floats) -> str:
    trend = "no" if not form[SLOPE] else "damped" if form[PHI] < 1 else "linear"
    kind = "multiplicative" if form[MULTIPLIES] else "additive"
    season = f"{kind} season of {form[PERIOD]:.0f}" if form[PERIOD] > 1 else "no season"
    return f"{trend} trend, {season}"
