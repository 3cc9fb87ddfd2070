"""A summary of how standardised measurements are spread, alone and together."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from algorithms.anomaly.context import MIN_GROUP_ROWS
from algorithms.anomaly.density_kernels import impute_rows
from algorithms.anomaly.ensemble_kernels import CONDITIONAL, ProfileArrays, compress, detect
from algorithms.arrays import Floats, Ints
from algorithms.cluster.kmeans import KMeans
from algorithms.errors import DamagedModelError
from algorithms.stored import Stored, read_only

_MAX_PREDICTED = 64
_SAMPLE_ROWS = 8192
_TOLERANCE_ROWS = 2048
# The prototypes and the core's Gaussian are fitted to these shares of the rows, the most central.
_PROTOTYPED_SHARE, _CORE_SHARE = 0.9, 0.75
_CORE_RIDGE = 0.01
_EM_ROUNDS = 8
_MIN_COMPONENT_SHARE = 0.015
_MAX_GROUPS = 12
# A component's covariance is pulled towards the overall one as if by this many more rows.
_PRIOR_ROWS = 5
# A group's weights are pulled towards the overall ones as if by this many more rows.
_PRIOR_WEIGHT = 0.01
_RIDGE = 1e-3
# One in a hundred values of a normal distribution lies this many deviations above its mean.
_NORMAL_LIMIT = 2.33
_UNEXPLAINED = np.empty((0, 0, 0))


class Profile(Stored, tag="anomaly_profile"):
    """Each measurement's limits, prototypes of the rows, their core, and a mixture of Gaussians.

    All but the limits describe compressed deviations, so no long tail rules them.
    """

    limits: Floats
    """The inverse of each measurement's usual reach below its centre, and above it."""
    prototypes: Floats
    """The centres of small clusters of rows, which stand in for a row's neighbours."""
    shares: Floats
    """The share of the rows that each prototype stands for."""
    radius: float
    """The typical distance from a row to its prototype."""
    core_mean: Floats
    core_precision: Floats
    """A Gaussian of the most central rows, over the same measurements as the mixture."""
    term: int
    """The term of the context by which the measurements' relations differ most."""
    groups: Ints
    """The group of each of that term's cells. Those with few rows are all in group 0."""
    log_weights: Floats
    """For each group, the logarithm of each component's weight times its density at its mean."""
    means: Floats
    """Components by measurements. The mixture covers only the first of many measurements."""
    precisions: Floats
    tolerances: Floats
    """How much larger each measurement's worst errors are than a normal distribution's."""

    @classmethod
    def fit(
        cls,
        deviations: Floats,
        cells: Ints,
        numbers: int,
        prototypes: int,
        components: int,
        seed: int,
    ) -> Self:
        """Summarise shuffled rows, whose first `numbers` measurements are plain numbers.

        `cells` has each row's cell in the context's terms of at most one feature.
        """
        limits = np.zeros((2, deviations.shape[1]))
        limits[:, :numbers] = 1 / _reach(deviations[:, :numbers] * np.array([[[-1]], [[1]]]))
        values, width = compress(deviations[:_SAMPLE_ROWS]), min(numbers, _MAX_PREDICTED)
        values[:, :width], uncertainty = _imputed(values[:, :width])
        values = np.nan_to_num(values)
        ranks = _remoteness(values, prototypes, seed)
        centres, shares, radius = _prototypes(values[ranks < _PROTOTYPED_SHARE], prototypes, seed)
        values, floor = values[:, :width], uncertainty + _RIDGE * np.eye(width)
        core = values[ranks < _CORE_SHARE]
        term, groups = _find_groups(values, cells[:_SAMPLE_ROWS], floor)
        row_groups = groups[cells[:_SAMPLE_ROWS, term]]
        log_weights, means, precisions = _mixture(values, row_groups, floor, components, seed)
        profile = cls(
            limits=limits,
            prototypes=centres,
            shares=shares,
            radius=radius,
            core_mean=core.mean(axis=0),
            core_precision=np.linalg.inv(_covariance(core) + floor + _CORE_RIDGE * np.eye(width)),
            term=term,
            groups=groups,
            log_weights=log_weights,
            means=means,
            precisions=precisions,
            tolerances=np.ones(width),
        )
        sample = slice(_TOLERANCE_ROWS)
        errors = profile.explain(deviations[sample], cells[sample])[:, CONDITIONAL, :width]
        return replace(profile, tolerances=_reach(errors) / _NORMAL_LIMIT)

    def detect(self, deviations: Floats, cells: Ints) -> Floats:
        """Return the raw scores, as rows by detectors."""
        return detect(deviations, cells, self._arrays, _UNEXPLAINED)

    def explain(self, deviations: Floats, cells: Ints) -> Floats:
        """Return what is behind the raw scores, as rows by layers by measurements."""
        layers = np.zeros((len(deviations), 4, deviations.shape[1]))
        detect(deviations, cells, self._arrays, layers)
        return layers

    def verify(self) -> None:
        count, width = self.means.shape
        if not (
            self.limits.shape == (2, self.prototypes.shape[1])
            and 0 < len(self.shares) == len(self.prototypes)
            and width == len(self.tolerances) <= self.prototypes.shape[1]
            and self.core_mean.shape == (width,)
            and self.core_precision.shape == (width, width)
            and self.precisions.shape == (count, width, width)
            and self.log_weights.shape[1:] == (count,)
            and np.isin(np.append(self.groups, 0), np.arange(len(self.log_weights))).all()
        ):
            raise DamagedModelError("Its summaries are of different sizes.")

    @cached_property
    def _arrays(self) -> ProfileArrays:
        fields = (getattr(self, name) for name in ProfileArrays._fields)
        return ProfileArrays._make(read_only(one) if np.ndim(one) else one for one in fields)


def _reach(values: Floats) -> Floats:
    """Find what one row in a hundred exceeds, but no less than in a normal distribution."""
    reach: Floats = np.quantile(np.nan_to_num(values), 0.99, axis=-2).clip(_NORMAL_LIMIT)
    return reach


def _covariance(values: Floats) -> Floats:
    centred = values - values.mean(axis=0)
    return np.asarray(centred.T @ centred / len(values))


def _imputed(values: Floats) -> tuple[Floats, Floats]:
    """Fill in missing values by EM under one Gaussian, and give their mean covariance too."""
    count, width = values.shape
    filled, uncertainty = np.nan_to_num(values), np.zeros((width, width))
    for _ in range(_EM_ROUNDS if np.isnan(values).any() else 0):
        mean = filled.mean(axis=0)
        covariance = _covariance(filled) + uncertainty
        filled, precision = values - mean, np.linalg.inv(covariance + _RIDGE * np.eye(width))
        uncertainty = np.zeros((width, width))
        impute_rows(filled, np.full(count, 1 / count), precision, uncertainty)
        filled += mean
    return filled, uncertainty


def _clusters(values: Floats, count: int, seed: int) -> Ints:
    """Divide the rows roughly, into at most `count` clusters."""
    if count < 2 or not values.any():
        return np.zeros(len(values), np.int64)
    model = KMeans(clusters=count, start="random", restarts=1, iterations=8, seed=seed)
    return np.asarray(model.fit(values).predict(values))


def _prototypes(values: Floats, most: int, seed: int) -> tuple[Floats, Floats, float]:
    """Return the means of the clusters that are large enough, their shares and their radius."""
    clusters = _clusters(values, min(most, len(values) // (2 * MIN_GROUP_ROWS)), seed)
    sizes = np.bincount(clusters)
    centres = np.eye(len(sizes))[:, clusters] @ values / sizes.clip(1)[:, None]
    squared = np.median(np.square(values - centres[clusters]).sum(axis=1))
    kept = sizes >= MIN_GROUP_ROWS
    return centres[kept], sizes[kept] / sizes[kept].sum(), float(np.sqrt(squared + _RIDGE))


def _remoteness(values: Floats, prototypes: int, seed: int) -> Floats:
    """Rank the rows from 0, the most central, towards 1, by their harmonic mean squared distance.

    Leaving out the remote rows keeps a cluster of anomalies from vouching for itself.
    """
    centres, shares, radius = _prototypes(values, prototypes, seed)
    closeness = 1 / (cdist(values, centres, "sqeuclidean") + radius**2) @ shares
    return np.argsort(np.argsort(-closeness, kind="stable")) / len(values)


def _min_component_rows(values: Floats) -> float:
    return float(max(2 * values.shape[1] + 20, _MIN_COMPONENT_SHARE * len(values)))


def _find_groups(values: Floats, cells: Ints, floor: Floats) -> tuple[int, Ints]:
    """Choose the term whose large cells most deserve a covariance each, by Akaike's criterion."""
    width, found = values.shape[1], []
    for column in cells.T:
        counts = np.bincount(column)
        largest = np.argsort(-counts, kind="stable")[:_MAX_GROUPS]
        largest = largest[counts[largest] >= _min_component_rows(values)]
        groups = np.zeros(len(counts), np.int64)
        groups[largest] = np.arange(1, len(largest) + 1)
        cost = 0.0
        for group in np.unique(groups[column]):
            part = values[groups[column] == group]
            if len(part) < _min_component_rows(values):
                covariance = values.T @ values / len(values)
            else:
                covariance = part.T @ part / len(part)
            cost += len(part) * np.linalg.slogdet(covariance + floor)[1] + width * (width + 3)
        found.append((cost, groups))
    term = int(np.argmin([cost for cost, _ in found]))
    return term, found[term][1]


def _mixture(
    values: Floats, groups: Ints, floor: Floats, most: int, seed: int
) -> tuple[Floats, Floats, Floats]:
    """Fit Gaussians by EM, with weights for each of the rows' `groups`.

    They start from `most` clusters, and from the groups if there are several. A small component is
    dropped, since it may be made of anomalies.
    """
    count, width = values.shape
    overall, in_group = _covariance(values), np.eye(groups.max() + 1)[groups]
    clusters = _clusters(values, min(most, count // (10 * width + 50)), seed)
    memberships = np.eye(clusters.max() + 1)[:, clusters]
    if np.ptp(groups):
        memberships = np.concatenate([memberships / 4, in_group.T])
    for _ in range(_EM_ROUNDS):
        sizes = memberships.sum(axis=1)
        kept = sizes >= min(_min_component_rows(values) / 2, sizes.max())
        memberships, sizes = memberships[kept], sizes[kept]
        means = memberships @ values / sizes[:, None]
        gaps = values - means[:, None]
        scatters = (gaps * memberships[:, :, None]).transpose(0, 2, 1) @ gaps
        covariances = (scatters + _PRIOR_ROWS * overall) / (sizes + _PRIOR_ROWS)[:, None, None]
        precisions = np.linalg.inv(covariances + floor)
        weights = (memberships @ in_group).T + _PRIOR_WEIGHT * sizes / count
        log_weights = np.log(weights / weights.sum(axis=1, keepdims=True))
        log_weights += np.linalg.slogdet(precisions)[1] / 2
        squares = np.einsum("krj,krj->kr", gaps @ precisions, gaps)
        memberships = softmax(log_weights[groups].T - squares / 2, axis=0)
    return log_weights, means, precisions
