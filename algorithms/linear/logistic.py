"""Logistic regression: J = −1/m · Σ log p(y | x) + l2/2m · Σθ² + l1/m · Σ|θ|.

Two classes share one sigmoid. More classes take a softmax, or one sigmoid each against all the
others.
"""

from typing import Any, Literal

import numpy as np

from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.class_weights import (
    ClassWeight,
    class_factors,
    class_totals,
    class_weight_param,
    reweighted,
)
from algorithms.estimator import Explanation
from algorithms.features import Features
from algorithms.linear.links import IDENTITY, SIGMOID, SOFTMAX
from algorithms.linear.model import L2_DESCRIPTION, L2_SEARCH_VALUES, LinearModel
from algorithms.linear.objective import LinearObjective
from algorithms.linear.outputs import contributions, in_user_units, outputs, require_shapes
from algorithms.optimize.objective import Solution
from algorithms.optimize.solvers import Solver
from algorithms.parameters import param
from algorithms.roles import Classifier
from algorithms.rows import Block, Rows
from algorithms.stored import learned

# This is the score of a class without rows. It is finite, so that feedback can still raise it.
_ABSENT_SCORE = -20.0


class LogisticRegression(LinearModel, Classifier, tag="logistic_regression"):
    """Gives each class a probability from a weighted sum of the features."""

    solver: Literal["auto", Solver] = param(
        "auto", "How to minimise the cost: auto is newton for small data, otherwise lbfgs."
    )
    l2: float = param(1.0, L2_DESCRIPTION, search=L2_SEARCH_VALUES, ge=0, le=1e15)
    multiclass: Literal["softmax", "one_vs_all"] = param(
        "softmax", "For more than two classes: one joint model, or one for each class."
    )
    class_weight: ClassWeight = class_weight_param()

    coef_: Floats = learned()
    """Classes by features. Two classes have a single row, in favour of the second."""
    intercept_: Floats = learned()
    link_: int = learned()
    class_factors_: Floats = learned()
    """What `class_weight` multiplies the weight of each class's rows by."""

    def _fit(self, rows: Rows, progress: Progress) -> None:
        classes = len(self.classes_)
        totals = class_totals(rows, classes)
        self.class_factors_ = class_factors(self.class_weight, self.classes_, totals)
        if self.class_weight is not None:
            rows, totals = reweighted(rows, self.class_factors_), totals * self.class_factors_
        self.link_ = SOFTMAX if classes > 2 and self.multiclass == "softmax" else SIGMOID

        # A class without rows has no optimum: its score would fall for ever.
        present = np.flatnonzero(totals)
        if len(present) < classes:
            codes = np.maximum(np.cumsum(totals > 0) - 1, 0).astype(np.int32)
            rows = rows.map(lambda block: block._replace(y=codes[block.y]), rows.features)
        coordinates, rows, sample = self._prepare(rows, self.link_)

        fitted = present if classes != 2 else np.array([0])
        self.coef_ = np.zeros((1 if classes == 2 else classes, self.n_features_in_))
        self.intercept_ = np.full(len(self.coef_), _ABSENT_SCORE)
        if len(present) == 1:
            scores_absent_class = classes == 2 and present[0] == 0
            self.intercept_[fitted] = _ABSENT_SCORE if scores_absent_class else -_ABSENT_SCORE
            self._keep_solution(Solution(self.intercept_, 0.0, [0.0], 0, "converged"))
            return
        objective = LinearObjective(
            rows=rows,
            sample=sample,
            total_weight=float(totals.sum()),
            link=self.link_,
            outputs=len(fitted),
            lasso=self.l1,
            ridge=self.l2,
        )
        solution = self._minimize(objective, np.zeros(objective.size), progress)
        coef, intercept = coordinates.coefficients(solution.theta, len(fitted))
        if self.link_ == SOFTMAX:
            # A softmax ignores a constant added to every class, so solvers leave an arbitrary one.
            intercept -= intercept.mean()
        self.coef_[fitted], self.intercept_[fitted] = coef, intercept
        self._keep_solution(solution)
        progress(1.0, self.cost_)

    def probabilities(self, X: Matrix) -> Floats:
        return outputs(X, self.coef_, self.intercept_, self.link_, len(self.classes_))

    def decision_function(self, X: Any) -> Floats:
        """Return each class's score or, for two classes, the log-odds of the second."""
        scores = outputs(self._checked(X), self.coef_, self.intercept_, IDENTITY, len(self.coef_))
        return scores.ravel() if len(self.coef_) == 1 else scores

    def partial_fit_rows(self, block: Block) -> None:
        if len(self.classes_) > 1:
            block = block._replace(weight=block.weight * self.class_factors_[block.y])
            updated = self._online_update(block, self.link_, self.coef_, self.intercept_, self.l2)
            self.coef_, self.intercept_, _ = updated

    def explain(self, X: Matrix) -> Explanation:
        coef, intercept = self.coef_, self.intercept_
        if len(self.classes_) == 2:
            coef, intercept = np.concatenate([-coef, coef]), np.append(-intercept, intercept)
        return Explanation(*contributions(X, coef, intercept, self.center_), "log_odds")

    def summary(self, features: Features) -> dict[str, Any]:
        labels = self.classes_.tolist()
        summary = in_user_units(self.coef_, self.intercept_, features, labels)
        summary |= self._solver_summary()
        return summary | {"in_favour_of": labels[1]} if len(labels) == 2 else summary

    def parameter_count(self) -> int:
        return self.coef_.size + self.intercept_.size

    def vc_dimension(self) -> int | None:
        return self.n_features_in_ + 1 if len(self.classes_) == 2 else None

    def verify(self) -> None:
        width, classes = self.n_features_in_, len(self.classes_)
        scores = 1 if classes == 2 else classes
        require_shapes(
            (self.coef_, (scores, width)),
            (self.intercept_, (scores,)),
            (self.precision_, (width + 1,)),
        )
