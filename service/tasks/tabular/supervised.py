"""What the tasks with a target have in common: which algorithms to try, and what to warn of."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import ClassVar

import numpy as np

from algorithms.arrays import Array, Floats, dense
from algorithms.errors import ParameterError
from algorithms.metrics.regression import RegressionLoss
from algorithms.selection.capacity import generalisation_bound
from algorithms.selection.leaks import leaky_features
from service.tables.matrix.encoder import Encoder
from service.tables.rows.table import Table
from service.tables.schema import Column
from service.tasks.base import Candidate, Predictions, Report
from service.tasks.data import PreparedData
from service.tasks.metrics import Metrics
from service.tasks.splits import TRAIN
from service.tasks.tabular import shortlists
from service.tasks.tabular.feature_task import FeatureTask, Fitted
from service.wording import about

_LEAK_ROWS = 2000
# A baseline under a split by time uses this share of the training rows, the latest.
_RECENT_SHARE = 0.25


class SupervisedTask(FeatureTask[Fitted]):
    """A task whose every labelled row has a loss, so that models can be compared row by row."""

    accepts: ClassVar[frozenset[str]] = FeatureTask.accepts | {"target", "weight"}
    needs_target = True
    # The shortlist already varies what matters most, and averaging gains more than tuning.
    tuning_trials = 0
    linear_algorithm: ClassVar[str] = "logistic_regression"

    @property
    def numeric_loss(self) -> RegressionLoss:
        """The loss of a predicted number, if the target is one."""
        return RegressionLoss()

    def measure(self, data: PreparedData, model: Fitted, table: Table) -> Metrics:
        return self._comparable(data, model).measure(table)

    def predictions(self, model: Fitted, table: Table) -> Predictions:
        """The model's probabilities or numbers for the labelled rows, or for a sample of many."""
        return model.sampled(table, model.pipeline.estimator.probabilities)

    def row_losses(self, predictions: Predictions) -> Floats:
        """Return each row's weighted loss, from which the standard error of a gap is estimated."""
        y, outputs, weight = predictions
        losses: Floats = self._row_losses(y, outputs) * weight / weight.mean()
        return losses

    def trivial_metrics(self, data: PreparedData, train: Table, test: Table) -> Metrics:
        """The metrics on `test` of a model of `train` that ignores the inputs."""
        raise NotImplementedError

    def baseline(self, data: PreparedData, model: Fitted, train: Table, test: Table) -> Metrics:
        return self.trivial_metrics(data, train, test)

    def measure_predictions(self, data: PreparedData, predictions: Predictions) -> Metrics:
        """The metrics of outputs that come from no single model, such as an average's."""
        raise NotImplementedError

    def shortlist(self, data: PreparedData) -> list[Candidate]:
        rows, classes = data.split.count(TRAIN), len(data.target.classes or ())
        if self.request.online:
            return shortlists.online(self.linear_algorithm, classes)
        return self._supporting_monotone(
            shortlists.portfolio(self.linear_algorithm, classes, rows, self.features)
        )

    def references(self) -> list[Candidate]:
        """Return a linear model and a boosted one, as reference points for other candidates."""
        return self._supporting_monotone(
            [Candidate(self.linear_algorithm), Candidate("gradient_boosting")]
        )

    def report(self, data: PreparedData, model: Fitted) -> Report:
        estimator = model.pipeline.estimator
        capacity = {"parameters": estimator.parameter_count()}
        if (dimension := estimator.vc_dimension()) is not None:
            bound = generalisation_bound(dimension, len(data.train))
            capacity |= {"vc_dimension": dimension, "generalisation_bound": bound}
        used = {input.name for input in model.inputs}
        inputs = [column for column in self.features if column.name in used]
        leaks = self.leaking_columns(data, inputs) if len(self.features) > 1 else []
        warnings = [
            about(
                [name],
                f"{name!r} alone gives the target away. If it is only known afterwards, the"
                " metrics are too good to be true: add it to `ignore`.",
            )
            for name in leaks
        ]
        return Report({"capacity": capacity}, warnings, leaks)

    def leaking_columns(self, data: PreparedData, columns: Sequence[Column]) -> list[str]:
        """The names of those `columns` that tell the target all by themselves."""
        plain = [column for column in columns if column.type not in ("text", "image")]
        if len(self.targets) > 1 or not plain:
            return []
        rows, target = len(data.train), data.target
        sample = data.train.take(
            np.random.default_rng(0).choice(rows, min(rows, _LEAK_ROWS), False)
        )
        sample = sample.where(target.known(sample)).whole()
        encoder = Encoder.fit(sample.frame, plain)
        X, y = dense(encoder.encode(sample.cells())), target.encode(sample.cells())
        found = encoder.features.sources[leaky_features(X, y, classes=target.classes is not None)]
        return [plain[at].name for at in np.unique(found)]

    def _row_losses(self, y: Array, outputs: Floats) -> Floats:
        raise NotImplementedError

    def _comparable(self, data: PreparedData, model: Fitted) -> Fitted:
        """A copy of `model`, which may be another training's, that measures as this one does."""
        model = copy(model)
        model.target = replace(model.target, weights=data.target.weights)
        return model

    def _supporting_monotone(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those of the `candidates` that can obey `monotone`, or else plain boosting."""
        if not self.monotone:
            return candidates
        obeying = []
        for candidate in candidates:
            with suppress(ParameterError):
                self.build(candidate)
                obeying.append(candidate)
        return obeying or [Candidate("gradient_boosting")]

    def _baseline_rows(self, data: PreparedData, train: Table) -> Table:
        """Return the rows that the baseline is fitted on: under a split by time, the latest."""
        if train is not data.train or not data.split.in_time_order:
            return train
        recent = data.table.where(data.split.thinned(_RECENT_SHARE))
        return recent if data.target.known(recent).any() else train
