"""The clustering task, which groups similar rows."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, Matrix
from algorithms.metrics.clustering import silhouette
from algorithms.preprocessing.pipeline import Pipeline
from algorithms.roles import Clusterer
from service.tables.rows.table import Table
from service.tasks.data import PreparedData
from service.tasks.metrics import Metric, Metrics
from service.tasks.model import Model, Options
from service.tasks.outputs import Declared, Output, Outputs
from service.tasks.tabular.feature_model import FeatureModel
from service.tasks.tabular.feature_task import FeatureTask

_SILHOUETTE_ROWS = 2000


class ClusteringModel(FeatureModel, tag="clustering_model"):
    task = "clustering"
    outputs: ClassVar[Declared] = {**Model.outputs, "distances": Output("distance")}
    options = frozenset()

    pipeline: Pipeline[Clusterer]

    def answer(self, X: Matrix, options: Options) -> Outputs:
        clusters, distances = self.pipeline.estimator.assign(X)
        return {"predictions": clusters, "distances": distances}

    def judge(self, X: Matrix, y: Array, weight: Floats) -> Metrics:
        clusters = self.pipeline.estimator.assign(X)[0]
        return {"inertia": self._inertia(X), "silhouette": silhouette(X, clusters, seed=0)}

    def measure(self, table: Table) -> Metrics:
        sample = self.labelled(table.sample(_SILHOUETTE_ROWS))
        return self.judge(*sample) | {"inertia": self.total(table, self._inertia)}

    def _inertia(self, X: Matrix, *_: Array) -> float:
        return float(np.square(self.pipeline.estimator.assign(X)[1], dtype=float).sum())


class Clustering(FeatureTask[ClusteringModel]):
    name = "clustering"
    model = ClusteringModel
    metrics = (Metric("silhouette"), Metric("inertia"))

    def baseline(
        self, data: PreparedData, model: ClusteringModel, train: Table, test: Table
    ) -> Metrics:
        """The baseline has one cluster, at the mean."""
        return {"inertia": model.scatter(train, test), "silhouette": None}

    def comparison_metrics(self, model: ClusteringModel) -> Sequence[Metric]:
        """Each version scales the rows in its own way, so their distances cannot be compared."""
        return []
