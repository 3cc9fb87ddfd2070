"""The weighted mean of the predictions of different algorithms."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress, stage
from algorithms.catalogue import CATALOGUE, Member
from algorithms.ensembles.members import build_member, mean_explanation, total_parameters
from algorithms.errors import ParameterError
from algorithms.estimator import Estimator, Explanation, Traits
from algorithms.features import Features
from algorithms.parameters import param
from algorithms.preprocessing.pipeline import Pipeline, Preparation
from algorithms.roles import Classifier, Regressor
from algorithms.rows import Rows
from algorithms.stored import learned

_MAX_MEMBERS = 50


class _Averaging(Estimator, tag="averaging"):
    """Takes raw rows, because each member needs its own preprocessing of them."""

    task: ClassVar[str]
    linear: ClassVar[str]

    members: tuple[Member, ...] | None = param(
        None, "The algorithms to average. By default, a linear model, a forest and boosting."
    )
    weights: tuple[Annotated[float, Field(ge=0, le=1e9)], ...] | None = param(
        None, "How much each member counts. By default, all the same."
    )

    members_: list[Pipeline] = learned()
    shares_: Floats = learned()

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

    def explain(self, X: Matrix) -> Explanation | None:
        return mean_explanation(self.members_, self.shares_, X)

    def clone_for_refit(self) -> Self:
        return self.clone(members=tuple(pipeline.clone_for_refit() for pipeline in self.members_))

    def summary(self, features: Features) -> dict[str, Any]:
        names = {
            tasks[self.task][1]: name for name, tasks in CATALOGUE.items() if self.task in tasks
        }
        return {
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

    def _pipelines(self) -> list[Pipeline]:
        """Build the unfitted members. One that is given as a `Pipeline` keeps its preprocessing."""
        pipelines = []
        for spec in self.members or (self.linear, "random_forest", "gradient_boosting"):
            preparation = Preparation()
            if isinstance(spec, Pipeline):
                spec, preparation = spec.estimator, spec.preparation
            estimator = build_member(spec, self.task, self.seed)
            pipelines.append(Pipeline(estimator=estimator, preparation=preparation))
        return pipelines

    def _mean(self, X: Matrix, output: Callable[[Any, Matrix], Floats]) -> Floats:
        pairs = zip(self.members_, self.shares_, strict=True)
        return sum(
            (share * output(pipeline.estimator, pipeline.prepare(X)) for pipeline, share in pairs),
            np.zeros(1),
        )


class AveragingClassifier(_Averaging, Classifier, tag="averaging_classifier"):
    """Averages the probabilities of different algorithms, whose errors partly cancel."""

    task: ClassVar[str] = "classification"
    linear: ClassVar[str] = "logistic_regression"

    def probabilities(self, X: Matrix) -> Floats:
        return self._mean(X, lambda estimator, prepared: estimator.probabilities(prepared))


class AveragingRegressor(_Averaging, Regressor, tag="averaging_regressor"):
    """Averages the predictions of different algorithms, whose errors partly cancel."""

    task: ClassVar[str] = "regression"
    linear: ClassVar[str] = "linear_regression"

    def values(self, X: Matrix) -> Floats:
        return self._mean(X, lambda estimator, prepared: estimator.values(prepared))
