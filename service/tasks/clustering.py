"""Grouping similar rows."""

import numpy as np

from algorithms.arrays import Array, Matrix
from algorithms.metrics.clustering import silhouette
from service.tasks.feature_model import FeatureModel
from service.tasks.feature_task import FeatureTask
from service.tasks.model import Metrics, Options, Outputs
from service.tasks.table import Table


class ClusteringModel(FeatureModel):
    task = "clustering"
    options = frozenset()

    def answer(self, X: Matrix, options: Options) -> Outputs:
        clusters, distances = self.pipeline.estimator.assign(X)
        return {"predictions": clusters, "distances": distances}

    def judge(self, X: Matrix, y: Array) -> Metrics:
        clusters, distances = self.pipeline.estimator.assign(X)
        return {
            "inertia": float(np.square(distances, dtype=float).sum()),
            "silhouette": silhouette(X, clusters, seed=0),
        }


class Clustering(FeatureTask[ClusteringModel]):
    name = "clustering"
    model = ClusteringModel
    metrics = ("silhouette", "inertia")

    def baseline(self, model: ClusteringModel, train: Table, test: Table) -> Metrics:
        """One cluster, at the mean."""
        return {"inertia": model.scatter(train, test), "silhouette": None}


TASK = Clustering
