"""A Gaussian over columns of numbers, any of which may be missing or constant."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from algorithms.anomaly.density_kernels import complete_rows
from algorithms.arrays import Floats
from algorithms.blockwise import all_finite
from algorithms.numerics.distances import squared_norms
from algorithms.numerics.moments import MAX_ONLINE_DEVIATIONS, ColumnMoments, Moments
from algorithms.stored import Stored


class Normal(Stored, tag="normal_distribution"):
    """Independent columns, unless `joint` is given."""

    columns: ColumnMoments
    floors: Floats
    """The least deviation of each column: above 0 for those that never varied."""
    ridge: float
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
        """The inverse of the correlation matrix; empty for independent columns."""
        return np.ascontiguousarray(linalg.inv(self._correlation)) if self.joint else np.eye(0)

    @property
    def entropy(self) -> float:
        """The mean of −log density."""
        alone = np.log(self.deviations * np.sqrt(2 * np.pi * np.e)).sum()
        return float(alone + (np.linalg.slogdet(self._correlation)[1] / 2 if self.joint else 0))

    def expected_moments(self, values: Floats, weight: Floats) -> Moments:
        """The moments of `values`, with what is missing as this Gaussian expects it."""
        if all_finite(values):
            return Moments.of(values, weight)
        Z, doubt = (values - self.mean) / self.deviations, np.zeros((len(self.mean),) * 2)
        complete_rows(Z, weight, self.precision if self.joint else np.eye(len(doubt)), doubt)
        filled = np.where(np.isnan(values), Z * self.deviations + self.mean, values)
        moments = Moments.of(filled, weight)
        moments.scatter += doubt * np.outer(self.deviations, self.deviations)
        return moments

    def updated(self, values: Floats, weight: Floats) -> Self:
        """After more rows, of which wild ones are first drawn in towards the mean."""
        reach = MAX_ONLINE_DEVIATIONS * self.deviations
        values, joint = np.clip(values, self.mean - reach, self.mean + reach), self.joint
        if joint:
            # A row can also be wild by breaking a correlation.
            Z = (values - self.mean) / self.deviations
            complete_rows(Z, weight, self.precision, np.zeros_like(self.precision))
            radii = np.sqrt(squared_norms(Z @ linalg.cholesky(self.precision, lower=True)))
            most = np.sqrt(len(reach)) + MAX_ONLINE_DEVIATIONS
            values = self.mean + (values - self.mean) * (most / np.maximum(radii, most))[:, None]
            joint += self.expected_moments(values, weight)
        columns = self.columns + ColumnMoments.of(values, weight)
        return type(self)(columns=columns, floors=self.floors, ridge=self.ridge, joint=joint)

    @cached_property
    def _correlation(self) -> Floats:
        assert self.joint
        correlation: Floats = self.joint.covariance / self.deviations / self.deviations[:, None]
        np.fill_diagonal(correlation, 1 + self.ridge)
        return correlation
