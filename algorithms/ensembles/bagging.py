"""Bagging: the mean of one algorithm fitted to many bootstrap samples."""

from collections import Counter
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.catalogue import Member
from algorithms.ensembles.members import build_member, fit_all, mean_explanation, total_parameters
from algorithms.estimator import Estimator, Explanation, Traits
from algorithms.features import Features
from algorithms.parameters import param
from algorithms.refit import InheritsChoices
from algorithms.roles import Classifier, Regressor
from algorithms.rows import Rows
from algorithms.stored import learned

# Averaging removes the variance that pruning would, without pruning's bias.
_UNPRUNED_TREE = {"algorithm": "decision_tree", "params": {"pruning": "none"}}


class _Bagging(Estimator, InheritsChoices, tag="bagging"):
    task: ClassVar[str]

    base: Member | None = param(
        None, "The algorithm that is fitted to each sample. By default, an unpruned decision tree."
    )
    bags: int = param(25, "How many samples, and so how many models.", ge=1, le=1000)
    sample_share: float = param(
        1.0, "The size of each sample, as a share of the rows.", gt=0, le=1, search=(0.25, 0.5, 1.0)
    )

    members_: list[Any] = learned()

    def check_params(self) -> None:
        self._unfitted_base()

    @property
    def traits(self) -> Traits:
        traits: Traits = self._unfitted_base().traits
        return replace(traits, streams=False, online=False)

    def _fit(self, rows: Rows, progress: Progress) -> None:
        block = rows.whole()
        unfitted = self._inherited_choice or [self._unfitted_base()] * self.bags
        usable = np.flatnonzero(block.weight)
        size = max(1, round(self.sample_share * len(usable)))
        # Rows are drawn by their weight, since a member that fits every row would ignore it.
        weight = block.weight[usable]
        shares = weight / weight.sum() if np.ptp(weight) else None

        def fit(number: int) -> Any:
            rng = np.random.default_rng([self.seed, number])
            # A row that is drawn twice becomes one row with twice the weight.
            draws = np.bincount(rng.choice(usable, size, p=shares))
            bag = block.take(np.flatnonzero(draws))
            bag = bag._replace(weight=weight.mean() * draws[draws > 0])
            member = unfitted[number].clone(seed=int(rng.integers(2**32)))
            classes = getattr(self, "classes_", None)
            return member.fit_rows(Rows(bag, rows.features, rows.validation), classes)

        self.members_ = fit_all(fit, self.bags, progress)

    def _unfitted_base(self) -> Any:
        return build_member(
            _UNPRUNED_TREE if self.base is None else self.base, self.task, self.seed
        )

    def explain(self, X: Matrix) -> Explanation | None:
        return mean_explanation(self.members_, np.full(self.bags, 1 / self.bags), X)

    def clone_for_refit(self) -> Self:
        return self.clone()._inheriting([member.clone_for_refit() for member in self.members_])

    def summary(self, features: Features) -> dict[str, Any]:
        importances: Counter[str] = Counter()
        for estimator in self.members_:
            importances.update(estimator.summary(features).get("importances", {}))
        means = {name: total / self.bags for name, total in importances.most_common()}
        return {"bags": self.bags} | ({"importances": means} if means else {})

    def parameter_count(self) -> int | None:
        return total_parameters(self.members_)


class BaggingClassifier(_Bagging, Classifier, tag="bagging_classifier"):
    """Averages the probabilities of one algorithm, fitted to many random samples of the rows."""

    task: ClassVar[str] = "classification"

    def probabilities(self, X: Matrix) -> Floats:
        return sum((member.probabilities(X) for member in self.members_), np.zeros(1)) / self.bags


class BaggingRegressor(_Bagging, Regressor, tag="bagging_regressor"):
    """Averages the predictions of one algorithm, fitted to many random samples of the rows."""

    task: ClassVar[str] = "regression"

    def values(self, X: Matrix) -> Floats:
        return sum((member.values(X) for member in self.members_), np.zeros(1)) / self.bags
