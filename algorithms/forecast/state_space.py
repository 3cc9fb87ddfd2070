"""The kernels of exponential smoothing, in error-correction form (Hyndman and others, 2008).

With a level l, a trend b, a seasonal index s and the error e = y − ŷ, each step does

    ŷ = l + φ·b + s        l ← l + φ·b + α·e        b ← φ·b + α·β·e        s ← s + (1 − α)·γ·e

In a multiplicative season s is a factor, and the errors are divided to match. A missing value has
no error. The first states follow from the values, so a *form*, which is one row of numbers, is all
that must be kept of a series.
"""

import numpy as np

from algorithms.arrays import Floats, Ints
from algorithms.compiled import kernel

PERIOD, MULTIPLIES, SLOPE, ALPHA, BETA, GAMMA, PHI, LENGTH = range(8)
"""The columns of a form. The first trend is the share `SLOPE` of the least-squares slope, and
`LENGTH` is how many steps the form was fitted on."""

# The ranges of α, β, γ and φ. A parameter that starts outside its range is not fitted.
_LOWEST = (0.01, 0.001, 0.001, 0.8)
_HIGHEST = (0.99, 0.3, 0.5, 0.98)
_SEARCH_HALVINGS, _MAX_SWEEPS = 5, 20


@kernel
def seasonal_indices(y: Floats, period: int, multiplies: bool) -> tuple[Floats, float]:
    """Return the indices of a classical decomposition, and the share of them that was kept.

    They are shrunk towards no season by as much as noise explains (James and Stein, 1961).
    """
    indices, neutral = np.zeros(period), 1.0 if multiplies else 0.0
    counts, sums, half = np.zeros(period), np.zeros(len(y) + 1), period // 2
    filled, squares = y.copy(), 0.0
    for t in range(len(y)):
        if np.isnan(y[t]):
            filled[t] = filled[t - period] if t >= period else filled[t - 1]
        sums[t + 1] = sums[t] + filled[t]
    for t in range(half, len(y) - half if period > 1 else 0):
        if not np.isnan(y[t]):
            total = sums[t + half + 1] - sums[t - half]
            if period % 2 == 0:
                total -= (filled[t - half] + filled[t + half]) / 2
            deviation = y[t] * period / total - 1 if multiplies else y[t] - total / period
            indices[t % period] += deviation
            counts[t % period] += 1
            squares += deviation**2
    explained, seen, total, mean = 0.0, 0, 0.0, 0.0
    for phase in range(period):
        if counts[phase]:
            indices[phase] /= counts[phase]
            explained += counts[phase] * indices[phase] ** 2
            seen, total, mean = seen + 1, total + counts[phase], mean + indices[phase] / period
    kept = 1.0 if explained > 0 else 0.0
    if explained > 0 and total > seen:
        noise = (squares - explained) / (total - seen)
        kept = max(0.0, 1 - noise * max(seen - 3, 1) / explained)
    for phase in range(period):
        indices[phase] = neutral + kept * (indices[phase] - mean)
        if multiplies:
            indices[phase] = max(indices[phase], 1e-3)
    return indices, kept


@kernel
def _adjusted(y: Floats, indices: Floats, multiplies: bool) -> tuple[Floats, float]:
    """Return the values without their season, and their least-squares slope."""
    adjusted = np.empty(len(y))
    count = times = squares = total = products = 0.0
    for t in range(len(y)):
        index = indices[t % len(indices)]
        adjusted[t] = y[t] / index if multiplies else y[t] - index
        if not np.isnan(y[t]):
            count, times, squares = count + 1, times + t, squares + t * t
            total, products = total + adjusted[t], products + t * adjusted[t]
    if count < 4:
        return adjusted, 0.0
    return adjusted, (count * products - times * total) / (count * squares - times**2)


@kernel
def _smooth(
    y: Floats, adjusted: Floats, slope: float, form: Floats, season: Floats
) -> tuple[float, float, float]:
    """Run through the values, updating `season`. Return the deviance, the level and the trend.

    The deviance is −2 log likelihood, under additive or relative errors, whichever is likelier.
    """
    alpha, phi, multiplies = form[ALPHA], form[PHI], form[MULTIPLIES] > 0
    beta, gamma, trend = alpha * form[BETA], (1 - alpha) * form[GAMMA], slope * form[SLOPE]
    # The first level is what smoothing backwards in time would arrive at.
    level, weights, weight = 0.0, 0.0, 1.0
    for t in range(len(y)):
        if not np.isnan(y[t]):
            level, weights = level + weight * (adjusted[t] - trend * (t + 1)), weights + weight
            weight *= 1 - alpha
            if weight < 1e-3:
                break
    level /= weights

    count, squares, relative, logs, product, phase, is_positive = 0, 0.0, 0.0, 0.0, 1.0, 0, True
    for t in range(len(y)):
        trend *= phi
        level += trend
        if not np.isnan(y[t]):
            index = season[phase]
            expected = level * index if multiplies else level + index
            error = y[t] - expected
            count, squares = count + 1, squares + error**2
            is_positive = is_positive and expected > 0 and y[t] > 0
            if is_positive:
                relative += (error / expected) ** 2
                product *= expected  # One logarithm then serves many steps.
                if not 1e-100 < product < 1e100:
                    logs, product = logs + np.log(product), 1.0
            if multiplies:
                season[phase] += gamma * (y[t] / max(level, adjusted[t] / 3) - index)
                error /= index
            else:
                season[phase] += gamma * error
            level, trend = level + alpha * error, trend + beta * error
        phase = phase + 1 if phase + 1 < len(season) else 0
    deviance = count * np.log(squares + 1e-300)
    if is_positive:
        deviance = min(deviance, count * np.log(relative + 1e-300) + 2 * (logs + np.log(product)))
    return deviance, level, trend


@kernel
def _fit_form(y: Floats, count: int, form: Floats) -> float:
    """Fit a form's parameters in place by compass search, and return its AICc."""
    indices, kept = seasonal_indices(y, int(form[PERIOD]), form[MULTIPLIES] > 0)
    adjusted, slope = _adjusted(y, indices, form[MULTIPLIES] > 0)
    best = _smooth(y, adjusted, slope, form, indices.copy())[0]
    reach, halvings = 0.25, 0
    for _ in range(_MAX_SWEEPS):
        before = best
        for at in range(4):
            start, low, high = form[ALPHA + at], _LOWEST[at], _HIGHEST[at]
            for sign in (-1, 1):
                value = min(max(start + sign * reach * (high - low), low), high)
                if low <= start <= high and value != start:
                    form[ALPHA + at] = value
                    deviance = _smooth(y, adjusted, slope, form, indices.copy())[0]
                    if deviance < best:
                        best = deviance
                        break
                    form[ALPHA + at] = start
        if best > before - 0.01:
            reach, halvings = reach / 2, halvings + 1
            if halvings == _SEARCH_HALVINGS:
                break
    free = 2 + kept * (form[PERIOD] - 1) + (form[SLOPE] > 0)
    free += (form[BETA] > 0) + (form[GAMMA] > 0) + (form[PHI] < 1)
    return float(best + 2 * free * count / max(count - free - 1, 0.01))


@kernel
def _latest(values: Floats, first: int, stop: int, window: int) -> tuple[Floats, int, bool]:
    """Return a series' last steps from a value on, their count of values, and if all are over 0."""
    start = max(first, stop - window)
    while start < stop and np.isnan(values[start]):
        start += 1
    while start > first and (start == stop or np.isnan(values[start])):
        start -= 1
    y, count, is_positive = values[start:stop].copy(), 0, True
    for value in y:
        count, is_positive = count + (not np.isnan(value)), is_positive and not value <= 0
    return y, count, is_positive


@kernel
def choose_forms(
    values: Floats, firsts: Ints, stops: Ints, window: int, candidates: Floats, chosen: Floats
) -> None:
    """Fit each candidate to each stretch of `values`, and put the lowest in AICc in `chosen`.

    The first candidate must suit any series. A season needs two whole cycles.
    """
    for row in range(len(firsts)):
        y, count, is_positive = _latest(values, firsts[row], stops[row], window)
        best = np.inf
        for at in range(len(candidates)):
            form = candidates[at].copy()
            if at == 0 or (len(y) >= 2 * form[PERIOD] and (is_positive or not form[MULTIPLIES])):
                criterion = _fit_form(y, count, form)
                if at == 0 or criterion < best:
                    best, form[LENGTH] = criterion, stops[row] - firsts[row]
                    for column in range(len(form)):
                        chosen[row, column] = form[column]


@kernel
def extrapolate(
    values: Floats,
    firsts: Ints,
    stops: Ints,
    window: int,
    forms: Floats,
    bounds: Ints,
    ahead: Ints,
    found: Floats,
) -> None:
    """Smooth each stretch by its form, and forecast its steps `ahead`, which `bounds` divides."""
    for row in range(len(firsts)):
        y, _, is_positive = _latest(values, firsts[row], stops[row], window)
        form = forms[row].copy()
        # A series may have reached zero since its form was chosen.
        form[MULTIPLIES] = multiplies = form[MULTIPLIES] > 0 and is_positive
        season, _ = seasonal_indices(y, int(form[PERIOD]), multiplies)
        adjusted, slope = _adjusted(y, season, multiplies)
        _, level, trend = _smooth(y, adjusted, slope, form, season)
        for query in range(bounds[row], bounds[row + 1]):
            steps, phi = ahead[query] + 1.0, form[PHI]
            base = level + trend * (steps if phi == 1 else phi * (1 - phi**steps) / (1 - phi))
            index = season[(len(y) + ahead[query]) % len(season)]
            found[query] = base * index if multiplies else base + index
