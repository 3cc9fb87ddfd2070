"""A Gaussian over columns of numbers, any of which may be missing or constant."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from algorithms.anomaly.density_kernels import impute_rows
from algorithms.arrays import Floats
from algorithms.blockwise import all_finite
from algorithms.numerics.distances import squared_norms
from algorithms.numerics.moments import MAX_ONLINE_DEVIATIONS, ColumnMoments, Moments
from algorithms.stored import Stored


class Gaussian(Stored, tag="normal_distribution"):
    """A Gaussian whose columns are independent, unless it has their `joint` moments."""

    columns: ColumnMoments
    floors: Floats
    """The minimum standard deviation of each column. It is above 0 for a constant column."""
    ridge: float
    """What is added to the diagonal of the correlation matrix to keep it invertible."""
    joint: Moments | None = None

    @cached_property
    def mean(self) -> Floats:
        return self.joint.mean if self.joint else self.columns.mean[0]

    @cached_property
    def deviations(self) -> Floats:
        variances = self.joint.covariance.diagonal() if self.joint else self.columns.variance[0]
        deviations: Floats = np.maximum(np.sqrt(np.maximum(variances, 0)), self.floors)
        return deviations

    @cached_property
    def precision(self) -> Floats:
        """The inverse of the correlation matrix, which is empty for independent columns."""
        return np.ascontiguousarray(linalg.inv(self._correlation)) if self.joint else np.eye(0)

    @property
    def entropy(self) -> float:
        """The mean of −log density."""
        independent = np.log(self.deviations * np.sqrt(2 * np.pi * np.e)).sum()
        return float(
            independent + (np.linalg.slogdet(self._correlation)[1] / 2 if self.joint else 0)
        )

    def expected_moments(self, values: Floats, weight: Floats) -> Moments:
        """Compute the expected moments of `values`, some of which are missing: EM's E-step."""
        if all_finite(values):
            return Moments.of(values, weight)
        Z, imputed_scatter = (values - self.mean) / self.deviations, np.zeros((len(self.mean),) * 2)
        impute_rows(
            Z,
            weight,
            self.precision if self.joint else np.eye(len(imputed_scatter)),
            imputed_scatter,
        )
        filled = np.where(np.isnan(values), Z * self.deviations + self.mean, values)
        moments = Moments.of(filled, weight)
        moments.scatter += imputed_scatter * np.outer(self.deviations, self.deviations)
        return moments

    def updated(self, values: Floats, weight: Floats) -> Self:
        """Return the Gaussian after learning from more rows, whose outliers are clipped first."""
        reach = MAX_ONLINE_DEVIATIONS * self.deviations
        values, joint = np.clip(values, self.mean - reach, self.mean + reach), self.joint
        if joint:
            # A row can also be an outlier by breaking a correlation.
            Z = (values - self.mean) / self.deviations
            impute_rows(Z, weight, self.precision, np.zeros_like(self.precision))
            radii = np.sqrt(squared_norms(Z @ linalg.cholesky(self.precision, lower=True)))
            max_radius = np.sqrt(len(reach)) + MAX_ONLINE_DEVIATIONS
            values = (
                self.mean
                + (values - self.mean) * (max_radius / np.maximum(radii, max_radius))[:, None]
            )
            joint += self.expected_moments(values, weight)
        columns = self.columns + ColumnMoments.of(values, weight)
        return type(self)(columns=columns, floors=self.floors, ridge=self.ridge, joint=joint)

    @cached_property
    def _correlation(self) -> Floats:
        assert self.joint
        correlation: Floats = self.joint.covariance / self.deviations / self.deviations[:, None]
        np.fill_diagonal(correlation, 1 + self.ridge)
        return correlation
