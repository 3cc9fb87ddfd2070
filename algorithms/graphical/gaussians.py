"""Gaussian emissions, with one Gaussian for each state. A step with a NaN counts as missing."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.errors import DamagedModelError, FitError
from algorithms.graphical.chain import Emissions
from algorithms.graphical.chain_kernels import Likelihoods
from algorithms.numerics.moments import Moments

# Observations are clipped to this, so that sums of their squares stay finite.
_MAX_MAGNITUDE = 1e100
# Smaller likelihoods cannot change a result, but their denormal products are slow.
_MIN_LOG_LIKELIHOOD = -500.0


def as_steps(observations: Any) -> Floats:
    """Convert numbers, or rows of them, to steps by dimensions, and clip huge values."""
    steps = np.array(observations, float, order="C")
    np.clip(steps, -_MAX_MAGNITUDE, _MAX_MAGNITUDE, out=steps)
    return steps[:, None] if steps.ndim == 1 else steps


def _min_deviations(steps: Floats) -> Floats:
    """Return a floor for each dimension's deviation: a tenth of its small changes between steps.

    Without a floor, a state can collapse onto a repeated value. A share of the overall deviation
    would not serve, because one outlier, or regimes that lie far apart, make that huge.
    """
    changes = [column[column > 0] for column in np.abs(np.diff(steps, axis=0)).T]
    small = [np.quantile(change, 0.25) if len(change) else 1.0 for change in changes]
    return np.array([max(change / 10, 1e-40) for change in small])


class GaussianEmissions(Emissions, tag="gaussian_emissions"):
    """A Gaussian for each state. `covariances` holds full matrices even if `diagonal` is set."""

    means: Floats
    covariances: Floats
    diagonal: bool
    floor: Floats
    """The smallest standard deviation that learning may give each dimension."""

    @classmethod
    def pooled(cls, observations: Any, diagonal: bool) -> Self:
        """Return the emissions of a single state that covers all of `observations`."""
        steps = as_steps(observations)
        if not (known := steps[~np.isnan(steps).any(axis=1)]).size:
            raise FitError("The sequences hold no observation to learn from.")
        floor = _min_deviations(known)
        covariances = np.diag(known.var(axis=0) + floor**2)[None]
        means = known.mean(axis=0, keepdims=True)
        return cls(means=means, covariances=covariances, diagonal=diagonal, floor=floor)

    @property
    def state_count(self) -> int:
        return len(self.means)

    @property
    def free_parameters(self) -> int:
        count, width = self.means.shape
        return int(count * (width + (width if self.diagonal else width * (width + 1) // 2)))

    def take(self, states: Ints) -> Self:
        return replace(self, means=self.means[states], covariances=self.covariances[states])

    def encode(self, observations: Any) -> Floats:
        steps, width = as_steps(observations), self.means.shape[1]
        if len(steps) and steps.shape[1:] != (width,):
            raise FitError(f"Each observation needs {width} number(s).")
        return steps.reshape(-1, width)

    def likelihoods(self, steps: Array) -> Likelihoods:
        logs, shifts, index = self.log_likelihoods(steps)
        np.maximum(logs, _MIN_LOG_LIKELIHOOD, out=logs)
        return Likelihoods(np.exp(logs, out=logs), shifts, index)

    def log_likelihoods(self, steps: Array) -> Likelihoods:
        logs, shifts = np.empty((len(steps), self.state_count)), np.empty(len(steps))
        _log_densities(steps, *self._whitening, self.diagonal, logs, shifts)
        return Likelihoods(logs, shifts, np.arange(len(steps), dtype=np.int32))

    def accumulate(self, steps: Array, posteriors: Floats) -> tuple[Moments, ...]:
        if (missing := np.isnan(steps).any(axis=1)).any():
            steps, posteriors = steps[~missing], posteriors[~missing]
        # A negligible weight is set to 0, so that it cannot multiply the square of an outlier.
        weights = np.where(posteriors > 1e-100, posteriors, 0).T.copy()
        return tuple(Moments.of(steps, weight) for weight in weights)

    def solve(self, statistics: tuple[Moments, ...], smoothing: float) -> Self:
        means, covariances = self.means.copy(), self.covariances.copy()
        for state, moments in enumerate(statistics):
            if moments.weight > 1e-10:
                means[state], covariances[state] = moments.mean, self._floored(moments.covariance)
        return replace(self, means=means, covariances=covariances)

    def draw(self, states: Ints, rng: np.random.Generator) -> list[Any]:
        steps = rng.standard_normal((len(states), self.means.shape[1]))
        for state, root in enumerate(np.linalg.cholesky(self.covariances)):
            steps[states == state] = steps[states == state] @ root.T + self.means[state]
        return _as_list(steps)

    def forecast(self, probabilities: Floats) -> list[Any]:
        return _as_list(probabilities @ self.means)

    def verify(self) -> None:
        if self.means.ndim != 2 or self.covariances.shape != (*self.means.shape, len(self.floor)):
            raise DamagedModelError("Its covariances do not match its means.")

    def _floored(self, covariance: Floats) -> Floats:
        if self.diagonal:
            return np.diag(np.maximum(covariance.diagonal(), self.floor**2))
        units = np.outer(self.floor, self.floor)
        eigenvalues, axes = np.linalg.eigh(covariance / units)
        eigenvalues = np.maximum(eigenvalues, max(1, 1e-13 * eigenvalues[-1]))
        floored: Floats = (axes * eigenvalues) @ axes.T * units
        return floored

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats, Floats]:
        """The means, the inverse Cholesky factors, and the log density at each mean."""
        roots = np.linalg.cholesky(self.covariances)
        log_normalisers = -np.log(np.sqrt(2 * np.pi) * roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return self.means.copy(), np.linalg.inv(roots), log_normalisers


def _as_list(steps: Floats) -> list[Any]:
    listed: list[Any] = (steps[:, 0] if steps.shape[1] == 1 else steps).tolist()
    return listed


@kernel
def _log_densities(
    steps: Floats,
    means: Floats,
    whiteners: Floats,
    log_normalisers: Floats,
    diagonal: bool,
    logs: Floats,
    shifts: Floats,
) -> None:
    """Set `shifts` to each step's largest log density, and `logs` to each state's less that one.

    `means`, `whiteners` and `log_normalisers` are the arrays of `GaussianEmissions._whitening`.
    """
    for t in range(len(steps)):
        maximum = -np.inf
        for state in range(len(means)):
            distance = 0.0
            for i in range(steps.shape[1]):
                z = 0.0
                for j in range(i if diagonal else 0, i + 1):
                    z += whiteners[state, i, j] * (steps[t, j] - means[state, j])
                distance += z * z
            missing = distance != distance
            logs[t, state] = 0.0 if missing else log_normalisers[state] - 0.5 * min(distance, 1e290)
            maximum = max(maximum, logs[t, state])
        for state in range(len(means)):
            logs[t, state] -= maximum
        shifts[t] = maximum
