"""Emissions of real vectors, from one Gaussian a state. A step with a NaN counts as missing."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from algorithms.arrays import Array, Floats, Ints
from algorithms.compiled import kernel
from algorithms.errors import DamagedModelError, FitError
from algorithms.graphical.chain import Emissions, Likelihoods
from algorithms.numerics.moments import Moments

# Sums of its square stay finite.
_WILDEST = 1e100
# Smaller likelihoods cannot change a result, but their denormal products are slow.
_NEGLIGIBLE_LOG = -500.0


def as_steps(observations: Any) -> Floats:
    """Numbers, or rows of numbers, as steps by dimensions."""
    steps = np.array(observations, float, order="C")
    np.clip(steps, -_WILDEST, _WILDEST, out=steps)
    return steps[:, None] if steps.ndim == 1 else steps


def _narrowest_deviations(steps: Floats) -> Floats:
    """A tenth of each dimension's small changes between steps.

    Without such a floor, a state collapses on a repeated value. A share of the overall deviation
    would not do: one wild value, or regimes far apart, make that huge.
    """
    changes = [column[column > 0] for column in np.abs(np.diff(steps, axis=0)).T]
    small = [np.quantile(change, 0.25) if len(change) else 1.0 for change in changes]
    return np.array([max(change / 10, 1e-40) for change in small])


class GaussianEmissions(Emissions, tag="gaussian_emissions"):
    """`covariances` is states by dimensions by dimensions, even when `diagonal`."""

    means: Floats
    covariances: Floats
    diagonal: bool
    floor: Floats
    """The smallest deviation that learning gives each dimension."""

    @classmethod
    def pooled(cls, observations: Any, diagonal: bool) -> Self:
        """One state as wide as all of `observations`."""
        steps = as_steps(observations)
        if not (known := steps[~np.isnan(steps).any(axis=1)]).size:
            raise FitError("The sequences hold no observation to learn from.")
        floor = _narrowest_deviations(known)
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
        np.maximum(logs, _NEGLIGIBLE_LOG, out=logs)
        return Likelihoods(np.exp(logs, out=logs), shifts, index)

    def log_likelihoods(self, steps: Array) -> Likelihoods:
        logs, shifts = np.empty((len(steps), self.state_count)), np.empty(len(steps))
        _log_densities(steps, *self._whitening, self.diagonal, logs, shifts)
        return Likelihoods(logs, shifts, np.arange(len(steps), dtype=np.int32))

    def accumulate(self, steps: Array, posteriors: Floats) -> tuple[Moments, ...]:
        if (missing := np.isnan(steps).any(axis=1)).any():
            steps, posteriors = steps[~missing], posteriors[~missing]
        # A weight that stands for zero must not multiply the square of a wild value.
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
        return _listed(steps)

    def forecast(self, chances: Floats) -> list[Any]:
        return _listed(chances @ self.means)

    def verify(self) -> None:
        if self.means.ndim != 2 or self.covariances.shape != (*self.means.shape, len(self.floor)):
            raise DamagedModelError("Its covariances do not match its means.")

    def _floored(self, covariance: Floats) -> Floats:
        if self.diagonal:
            return np.diag(np.maximum(covariance.diagonal(), self.floor**2))
        units = np.outer(self.floor, self.floor)
        spreads, axes = np.linalg.eigh(covariance / units)
        floored: Floats = (axes * np.maximum(spreads, max(1, 1e-13 * spreads[-1]))) @ axes.T * units
        return floored

    @cached_property
    def _whitening(self) -> tuple[Floats, Floats, Floats]:
        """The means, the inverse Cholesky factors, and the log density at each mean."""
        roots = np.linalg.cholesky(self.covariances)
        peaks = -np.log(np.sqrt(2 * np.pi) * roots.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return self.means.copy(), np.linalg.inv(roots), peaks


def _listed(steps: Floats) -> list[Any]:
    listed: list[Any] = (steps[:, 0] if steps.shape[1] == 1 else steps).tolist()
    return listed


@kernel
def _log_densities(
    steps: Floats,
    means: Floats,
    whiteners: Floats,
    peaks: Floats,
    diagonal: bool,
    logs: Floats,
    shifts: Floats,
) -> None:
    """Each step's log density under each state, less the largest, which goes to `shifts`."""
    for t in range(len(steps)):
        top = -np.inf
        for state in range(len(means)):
            distance = 0.0
            for i in range(steps.shape[1]):
                z = 0.0
                for j in range(i if diagonal else 0, i + 1):
                    z += whiteners[state, i, j] * (steps[t, j] - means[state, j])
                distance += z * z
            missing = distance != distance
            logs[t, state] = 0.0 if missing else peaks[state] - 0.5 * min(distance, 1e290)
            top = max(top, logs[t, state])
        for state in range(len(means)):
            logs[t, state] -= top
        shifts[t] = top
