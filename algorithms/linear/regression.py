"""Linear regression: J = 1/2m · Σ(θᵀx − y)² + l2/2m · Σθ² + l1/m · Σ|θ|."""

import math
from typing import Any, Literal, Self

import numpy as np

from algorithms import memory
from algorithms.arrays import Floats, Matrix
from algorithms.base import Progress
from algorithms.errors import FitError
from algorithms.estimator import Explanation
from algorithms.features import Features
from algorithms.linear.links import IDENTITY
from algorithms.linear.model import L2_DESCRIPTION, L2_SEARCH_VALUES, LinearModel
from algorithms.linear.normal_equation import least_squares
from algorithms.linear.objective import LinearObjective
from algorithms.linear.outputs import contributions, in_user_units, outputs, require_shapes
from algorithms.optimize.solvers import Solver
from algorithms.parameters import param
from algorithms.roles import Regressor
from algorithms.rows import Block, Rows
from algorithms.stored import learned

# The normal equation is chosen up to the first width, and allowed up to the second.
_AUTO_MAX_WIDTH, _MAX_WIDTH = 1500, 10_000


class LinearRegression(LinearModel, Regressor, tag="linear_regression"):
    """Predicts a number as a weighted sum of the features, fitted by least squares."""

    solver: Literal["auto", "normal_equation", Solver] = param(
        "auto", "How to minimise the cost: auto is the normal equation, or lbfgs for wide data."
    )
    l2: float | None = param(
        None,
        f"{L2_DESCRIPTION} By default 0, or 1 when there are many features for the rows.",
        search=L2_SEARCH_VALUES,
        ge=0,
        le=1e15,
    )

    coef_: Floats = learned()
    intercept_: Floats = learned()
    """The intercept, as an array with no dimensions."""
    l2_: float = learned()
    noise_variance_: float = learned()
    """The mean squared residual, which is the maximum-likelihood estimate of the variance."""
    log_likelihood_: float = learned()
    """The log-likelihood of the training rows under Gaussian noise of that variance."""

    def _fit(self, rows: Rows, progress: Progress) -> None:
        coordinates, rows, sample = self._prepare(rows, IDENTITY)
        width = len(rows.features)
        underdetermined = width > _AUTO_MAX_WIDTH or (width > 50 and rows.count < 10 * width)
        self.l2_ = float(underdetermined) if self.l2 is None else self.l2

        # With the target standardised, a learning rate means the same in any unit.
        with np.errstate(all="ignore"):
            unit = float(sample.y.std()) or float(np.abs(sample.y).max()) or 1.0
        if not unit < 1e150:
            raise FitError("The target is too large to be squared: give it in a larger unit.")
        origin = 0.0 if self.solver == "gradient_descent" else float(sample.y.mean())

        def standardised(block: Block) -> Block:
            return block._replace(y=(block.y - origin) / unit)

        rows, l1 = rows.map(standardised, rows.features), self.l1 / unit
        if self.solver == "normal_equation" or (self.solver == "auto" and width <= _AUTO_MAX_WIDTH):
            _require_narrow(width)
            solution, weight = least_squares(rows, l1, self.l2_)
        else:
            weight = rows.total(lambda block: float(block.weight.sum()), 2**18)
            objective = LinearObjective(
                rows=rows,
                sample=standardised(sample),
                total_weight=weight,
                link=IDENTITY,
                outputs=1,
                lasso=l1,
                ridge=self.l2_,
            )
            solution = self._minimize(
                objective,
                np.zeros(objective.size),
                lambda fraction, cost=None: progress(fraction, cost and cost * unit**2),
            )
        self._keep_solution(solution, unit**2)
        coef, intercept = coordinates.coefficients(solution.theta * unit, 1)
        self.coef_, self.intercept_ = coef[0], np.array(intercept[0] + origin)

        penalty = self.l2_ / 2 * self.coef_ @ self.coef_ + self.l1 * np.abs(self.coef_).sum()
        # An exact fit leaves only rounding error, but still needs a finite likelihood.
        noise = max(2 * (self.cost_ - penalty / weight), 1e-16 * unit**2, 1e-300)
        self.noise_variance_ = float(noise)
        self.log_likelihood_ = -weight / 2 * (math.log(2 * math.pi * noise) + 1)
        progress(1.0, self.cost_)

    def values(self, X: Matrix) -> Floats:
        return outputs(X, self.coef_[None], self.intercept_[None], IDENTITY, 1).ravel()

    def partial_fit_rows(self, block: Block) -> None:
        coef, intercept, noise = self._online_update(
            block, IDENTITY, self.coef_[None], self.intercept_[None], self.l2_, self.noise_variance_
        )
        self.coef_, self.intercept_ = coef[0], np.array(intercept[0])
        # A variance of zero would clip every later residual to zero and end all learning.
        self.noise_variance_ = max(noise, 1e-30)

    def explain(self, X: Matrix) -> Explanation:
        parts = contributions(X, self.coef_[None], self.intercept_[None], self.center_)
        return Explanation(*parts, "prediction")

    def summary(self, features: Features) -> dict[str, Any]:
        return {
            **in_user_units(self.coef_[None], self.intercept_[None], features, []),
            "l2": self.l2_,
            "noise_variance": self.noise_variance_,
            "log_likelihood": self.log_likelihood_,
            **self._solver_summary(),
        }

    def clone_for_refit(self) -> Self:
        return self.clone(l2=self.l2_)

    def parameter_count(self) -> int:
        return self.n_features_in_ + 1

    def vc_dimension(self) -> int:
        """Return the VC dimension of comparing its predictions with a threshold."""
        return self.n_features_in_ + 1

    def verify(self) -> None:
        width = self.n_features_in_
        require_shapes(
            (self.coef_, (width,)), (self.intercept_, ()), (self.precision_, (width + 1,))
        )


def _require_narrow(width: int) -> None:
    advice = "use solver 'lbfgs'"
    if width > _MAX_WIDTH:
        raise FitError(
            f"The normal equation takes at most {_MAX_WIDTH:,} features, not {width:,}: {advice}."
        )
    memory.require(64 * width**2, "The normal equation", advice)
