"""The weighted mean of the predictions of different algorithms."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self, get_args

import numpy as np
from pydantic import Field

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress, stage
from algorithms.catalogue import CATALOGUE, Member
from algorithms.ensembles.members import build_member, mean_explanation, total_parameters
from algorithms.ensembles.weighting import calibrate
from algorithms.errors import ParameterError
from algorithms.estimator import Estimator, Explanation, Scale, Traits
from algorithms.features import Features
from algorithms.parameters import param
from algorithms.preprocessing.pipeline import Pipeline, Preparation
from algorithms.roles import Classifier, Regressor
from algorithms.rows import Rows
from algorithms.selection.permutation import permutation_importances
from algorithms.stored import learned

_MAX_MEMBERS = 50


class _Averaging(Estimator, tag="averaging"):
    """Takes raw rows, because each member needs its own preprocessing of them."""

    task: ClassVar[str]
    linear: ClassVar[str]
    output: ClassVar[str]

    members: tuple[Member, ...] | None = param(
        None,
        "The algorithms to average. Beside its `algorithm` and `params`, each may have a `scale` "
        "as in `preprocess`. By default, a linear model, a forest and boosting.",
    )
    weights: tuple[Annotated[float, Field(ge=0, le=1e9)], ...] | None = param(
        None, "How much each member counts. By default, all the same."
    )

    members_: list[Pipeline] = learned()
    shares_: Floats = learned()
    importances_: Floats | None = learned()
    """For each feature, its share of how much shuffling the columns changes the predictions."""

    def check_params(self) -> None:
        if self.members is not None and not 0 < len(self.members) <= _MAX_MEMBERS:
            raise ParameterError(f"Give from 1 to {_MAX_MEMBERS} `members`.")
        count = len(self._pipelines())
        if self.weights is not None and (len(self.weights) != count or not any(self.weights)):
            raise ParameterError(f"Give {count} `weights`, one a member, not all zero.")

    @property
    def traits(self) -> Traits:
        return Traits(raw=True, sparse=True, tf_idf=False)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        self.members_, classes = self._pipelines(), getattr(self, "classes_", None)
        count = len(self.members_)
        for number, pipeline in enumerate(self.members_):
            pipeline.fit_rows(rows, classes, stage(progress, number / count, (number + 1) / count))
        weights = np.ones(count) if self.weights is None else np.array(self.weights, float)
        self.shares_ = weights / weights.sum()
        self.importances_ = permutation_importances(self._mean, rows, self.seed)

    def explain(self, X: Matrix) -> Explanation | None:
        return mean_explanation(self.members_, self.shares_, X)

    def with_monotone(self, directions: Mapping[str, int]) -> Self:
        """An average is monotone if all its members are."""
        return self._with_members(lambda member: member.with_monotone(directions))

    def with_loss(self, loss: str) -> Self:
        return self._with_members(lambda member: member.with_loss(loss))

    def clone_for_refit(self) -> Self:
        return self.clone(members=tuple(pipeline.clone_for_refit() for pipeline in self.members_))

    def summary(self, features: Features) -> dict[str, Any]:
        names = {
            tasks[self.task][1]: name for name, tasks in CATALOGUE.items() if self.task in tasks
        }
        shares = self.importances_
        return ({} if shares is None else {"importances": features.by_input(shares)}) | {
            "members": [
                {
                    "algorithm": names.get(type(pipeline.estimator).__name__),
                    "weight": share,
                    "summary": pipeline.estimator.summary(pipeline.features),
                }
                for pipeline, share in zip(self.members_, self.shares_.tolist(), strict=True)
            ]
        }

    def parameter_count(self) -> int | None:
        return total_parameters([pipeline.estimator for pipeline in self.members_])

    def _with_members(self, change: Callable[[Estimator], Estimator]) -> Self:
        members = (replace(one, estimator=change(one.estimator)) for one in self._pipelines())
        return self.clone(members=tuple(members))

    def _pipelines(self) -> list[Pipeline]:
        """Build the unfitted members. One that is given as a `Pipeline` keeps its preprocessing."""
        pipelines = []
        for spec in self.members or (self.linear, "random_forest", "gradient_boosting"):
            preparation = Preparation()
            if isinstance(spec, Pipeline):
                spec, preparation = spec.estimator, spec.preparation
            elif isinstance(spec, Mapping) and "scale" in spec:
                if spec["scale"] not in (scales := get_args(Scale)):
                    raise ParameterError(f"A member's `scale` is one of {', '.join(scales)}.")
                preparation = Preparation(scale=spec["scale"])
                spec = {key: spec[key] for key in spec if key != "scale"}
            estimator = build_member(spec, self.task, self.seed)
            pipelines.append(Pipeline(estimator=estimator, preparation=preparation))
        return pipelines

    def _mean(self, X: Matrix) -> Floats:
        (prepare, output, share), *others = self._predictors
        total: Floats = share * output(prepare(X))
        for prepare, output, share in others:
            total += share * output(prepare(X))
        return total

    @cached_property
    def _predictors(self) -> list[tuple[Any, Any, float]]:
        """Each member's preprocessing, output method and share, looked up once for all requests."""
        return [
            (pipeline.prepare, getattr(pipeline.estimator, self.output), share)
            for pipeline, share in zip(self.members_, self.shares_.tolist(), strict=True)
        ]


class AveragingClassifier(_Averaging, Classifier, tag="averaging_classifier"):
    """Averages the probabilities of different algorithms, whose errors partly cancel."""

    task: ClassVar[str] = "classification"
    linear: ClassVar[str] = "logistic_regression"
    output: ClassVar[str] = "probabilities"

    temperature: float = param(
        1.0,
        "What the mean probabilities' logarithms are divided by. Above 1 makes them less sure.",
        ge=0.05,
        le=20,
    )
    smoothing: float = param(
        0.0, "The share of the probability that is spread evenly over the classes.", ge=0, le=1
    )

    def probabilities(self, X: Matrix) -> Floats:
        mean = self._mean(X)
        if self._is_calibrated:
            calibrate(mean, float(self.temperature), float(self.smoothing))
        return mean

    def explain(self, X: Matrix) -> Explanation | None:
        return None if self._is_calibrated else super().explain(X)

    @property
    def _is_calibrated(self) -> bool:
        return self.temperature != 1 or self.smoothing > 0


class AveragingRegressor(_Averaging, Regressor, tag="averaging_regressor"):
    """Averages the predictions of different algorithms, whose errors partly cancel."""

    task: ClassVar[str] = "regression"
    linear: ClassVar[str] = "linear_regression"
    output: ClassVar[str] = "values"

    def values(self, X: Matrix) -> Floats:
        return self._mean(X)
