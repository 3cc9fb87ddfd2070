"""What the tasks with a target have in common: which algorithms to try, and what to warn of."""

from typing import Any, ClassVar

import numpy as np

from algorithms import catalogue
from algorithms.arrays import dense
from algorithms.features import Kind
from algorithms.selection.capacity import generalisation_bound
from algorithms.selection.leaks import leaky_features
from service.tables.rows.table import Table
from service.tasks.base import Candidate
from service.tasks.tabular.feature_task import FeatureTask, Fitted

_KERNEL_ROWS = 20_000
_KERNEL_COLUMNS = 200
_FOREST_ROWS = 300_000
_NETWORK_ROWS = 500
_LEAK_ROWS = 2000


class SupervisedTask(FeatureTask[Fitted]):
    accepts: ClassVar[frozenset[str]] = FeatureTask.accepts | {"target"}
    needs_target = True
    # The shortlist already varies what matters most, and averaging gains more than tuning.
    tuning_trials = 0

    def shortlist(self, table: Table) -> list[Candidate]:
        rows, width, classes = len(table), len(self.features), self.name != "regression"
        types = {column.type for column in self.features}
        candidates = [Candidate(self._linear, {"l2": l2}) for l2 in (30.0, 1.0, 0.03)]
        if classes:
            candidates.append(Candidate("naive_bayes"))
        if self.request.online:
            return candidates
        if "image" in types:
            return [Candidate("cnn" if classes else "mlp")]
        if "text" in types and width == 1:
            return [*candidates, Candidate("svm", {"kernel": "linear"})] if classes else candidates
        if width > rows:
            return [*candidates, Candidate(self._linear, {"l1": 1.0}), Candidate("random_forest")]
        if rows <= _KERNEL_ROWS and width <= _KERNEL_COLUMNS and "text" not in types:
            kernels = [Candidate("svm", {"kernel": "gaussian", "c": c}) for c in (1.0, 10.0)]
            candidates += kernels if classes else [Candidate("rbf_network")]
        if rows <= _FOREST_ROWS:
            candidates.append(Candidate("random_forest"))
        candidates += [Candidate("gradient_boosting", depth) for depth in ({"max_depth": 4}, {})]
        if rows >= _NETWORK_ROWS:
            candidates.append(Candidate("mlp"))
        return candidates

    def blend(self, candidates: list[Candidate]) -> Candidate | None:
        if self.request.online or self.name not in catalogue.tasks_of("averaging"):
            return None
        members = [{"algorithm": one.algorithm, "params": one.params} for one in candidates]
        return Candidate("averaging", {"members": members}, candidates[0].preprocess)

    def references(self) -> list[Candidate]:
        return [Candidate(self._linear), Candidate("gradient_boosting")]

    def review(self, model: Fitted, train: Table) -> dict[str, Any]:
        self._warn_of_leaks(model, train)
        estimator = model.pipeline.estimator
        capacity = {"parameters": estimator.parameter_count()}
        if (dimension := estimator.vc_dimension()) is not None:
            bound = generalisation_bound(dimension, len(train))
            capacity |= {"vc_dimension": dimension, "generalisation_bound": bound}
        return {"capacity": capacity}

    @property
    def _linear(self) -> str:
        return "linear_regression" if self.name == "regression" else "logistic_regression"

    def _warn_of_leaks(self, model: Fitted, train: Table) -> None:
        features = model.encoder.features
        plain = np.flatnonzero(~np.isin(features.kinds, (Kind.COUNT, Kind.PIXEL)))
        if len(self.features) < 2 or len(self.targets) > 1 or not len(plain):
            return
        drawn = np.random.default_rng(0).choice(len(train), min(len(train), _LEAK_ROWS), False)
        sample = train.take(drawn)
        sample = sample.where(self.coding.known(sample))
        X, y = dense(sample.encoded(model.encoder)[:, plain]), self.coding.encode(sample.cells())
        found = plain[leaky_features(X, y, classes=self.coding.classes is not None)]
        for name in dict.fromkeys(features.inputs[at] for at in features.sources[found]):
            self.warnings.append(
                f"{name!r} alone gives the target away. If it is only known afterwards, the "
                "metrics are too good to be true: add it to `ignore`."
            )
