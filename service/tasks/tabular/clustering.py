"""Grouping similar rows."""

import numpy as np

from algorithms.arrays import Array, Matrix
from algorithms.metrics.clustering import silhouette
from service.tables.rows.table import Table
from service.tasks.model import Metrics, Options, Outputs
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.feature_task import FeatureTask

_SILHOUETTE_ROWS = 2000


class ClusteringModel(FeatureModel, tag="clustering_model"):
    task = "clustering"
    options = frozenset()

    def answer(self, X: Matrix, options: Options) -> Outputs:
        clusters, distances = self.pipeline.estimator.assign(X)
        return {"predictions": clusters, "distances": distances}

    def judge(self, X: Matrix, y: Array) -> Metrics:
        clusters = self.pipeline.estimator.assign(X)[0]
        return {"inertia": self._inertia(X, y), "silhouette": silhouette(X, clusters, seed=0)}

    def measure(self, table: Table) -> Metrics:
        sample = self.labelled(table.sample(_SILHOUETTE_ROWS))
        return self.judge(*sample) | {"inertia": self.total(table, self._inertia)}

    def _inertia(self, X: Matrix, y: Array) -> float:
        return float(np.square(self.pipeline.estimator.assign(X)[1], dtype=float).sum())


class Clustering(FeatureTask[ClusteringModel]):
    name = "clustering"
    model = ClusteringModel
    metrics = ("silhouette", "inertia")

    def baseline(self, model: ClusteringModel, train: Table, test: Table) -> Metrics:
        """One cluster, at the mean."""
        return {"inertia": model.scatter(train, test), "silhouette": None}
