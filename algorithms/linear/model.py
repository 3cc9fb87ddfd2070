"""What linear and logistic regression share: their parameters, solvers and online updates."""

from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from algorithms import memory
from algorithms.arrays import Floats, as_matrix
from algorithms.base import Progress
from algorithms.errors import FitError, ParameterError
from algorithms.estimator import Estimator, Traits
from algorithms.linear.centering import FitCoordinates, centered
from algorithms.linear.flat_rows import FlatBlock
from algorithms.linear.links import IDENTITY
from algorithms.linear.objective import MAX_HESSIAN_SIZE, LinearObjective
from algorithms.linear.online import kalman_update
from algorithms.optimize.objective import Solution
from algorithms.optimize.solvers import DIRECTIONS, minimize
from algorithms.parallel import chunks
from algorithms.parameters import param
from algorithms.rows import Block, Rows
from algorithms.stored import learned

L2_SEARCH_VALUES = (1000.0, 100.0, 10.0, 1.0, 0.1, 0.01)
L2_DESCRIPTION = "λ of the penalty λ/2m · Σθ²: more gives a simpler model."

_SAMPLE_CELLS, _SAMPLE_ROWS = 2**20, 16_384
_MAX_NEWTON_PARAMETERS = 5000
# Online updates remember about this many rows, so that the model can follow a drift.
_MEMORY_ROWS = 2048


class LinearModel(Estimator, tag="linear_model"):
    """An estimator whose score for each output is a weighted sum of the features."""

    flexibility: ClassVar[str] = "l2"

    solver: Any = param("auto", "Declared by each subclass.")
    l1: float = param(
        0.0, "λ of the penalty λ/m · Σ|θ|, which sets weak coefficients to zero.", ge=0, le=1e15
    )
    iterations: int | None = param(
        None, "The most steps, or for gradient descent, passes over the rows.", ge=1, le=10**6
    )
    tolerance: float | None = param(
        None, "Stop when less than this share of the cost is left to gain.", ge=0, le=1
    )
    learning_rate: float | None = param(
        None, "The first step size of gradient descent; by default, a safe one.", gt=0, le=1e6
    )
    half_life: float | None = param(
        None,
        "c2 of the rate c1/(t + c2): the steps after which it has halved. By default the rate "
        "falls on batches and is constant on all rows.",
        gt=0,
    )
    batch_size: int | None = param(
        None, "Rows a step: by default all for gradient_descent, 1 for sgd, otherwise 32.", ge=1
    )
    momentum: float = param(
        0.9, "How much of the last step momentum, nesterov and adam keep.", ge=0, lt=1
    )

    center_: Floats = learned()
    """A typical row, from which explanations and online updates measure."""
    precision_: Floats = learned()
    """The diagonal of the loss's Hessian over recent rows, with the intercept first.

    The larger an entry is, the less an online update moves that coefficient.
    """
    cost_: float = learned()
    cost_curve_: list[float] = learned()
    n_iter_: int = learned()
    stopped_: str = learned()

    @property
    def traits(self) -> Traits:
        return Traits(sparse=True, streams=True, online=True)

    def check_params(self) -> None:
        if self.solver in ("auto", "normal_equation", *DIRECTIONS):
            for name in ("learning_rate", "half_life", "batch_size"):
                if getattr(self, name) is not None:
                    raise ParameterError(
                        f"Solver {self.solver!r} takes no {name}: leave it out, or choose a "
                        "solver such as 'gradient_descent' or 'adam'."
                    )

    def _prepare(self, rows: Rows, link: int) -> tuple[FitCoordinates, Rows, Block]:
        """Choose the coordinates to fit in. Return them, and the rows and a sample in them."""
        size = max(_SAMPLE_CELLS // len(rows.features), _SAMPLE_ROWS // 2)
        # A small table is used whole, because that needs no copy.
        size = min(size, _SAMPLE_ROWS) if rows.count > _SAMPLE_ROWS else rows.count
        sample = rows.sample(size, self.seed)
        # Batch gradient descent follows the textbook, in which the steps depend on where zero lies.
        coordinates = FitCoordinates(rows, sample, centre=self.solver != "gradient_descent")
        self.center_ = coordinates.center
        share = min(1, _MEMORY_ROWS / len(sample.y))
        squares = np.append(sample.weight.sum(), coordinates.scatter)
        self.precision_ = share * _max_hessian(link) * squares
        return coordinates, coordinates.rows(rows), coordinates.block(sample)

    def _minimize(self, objective: LinearObjective, start: Floats, progress: Progress) -> Solution:
        """Run the solver from `start`, choosing it and its tolerance if they are left open."""
        solver: Any = self.solver
        small = objective.size <= MAX_HESSIAN_SIZE
        tolerance = 1e-9 if small else 1e-5
        if solver == "auto":
            cheap = objective.count * objective.size**2 < 1e7
            solver = "newton" if small and (cheap or objective.lasso) else "lbfgs"
            if small and solver == "lbfgs":
                # This leaves each coefficient within a small part of its standard error.
                tolerance = min(1e-6, 0.01 / objective.count)
            if small and objective.count > 4 * len(objective.sample.y):
                # A sample's optimum is cheap to find, and only a few steps from that of all rows.
                start = minimize(objective.on_sample(), start, solver, tolerance=1e-3).theta
        if solver == "newton" and objective.size > _MAX_NEWTON_PARAMETERS:
            raise FitError(
                f"Newton's method takes at most {_MAX_NEWTON_PARAMETERS:,} parameters, not "
                f"{objective.size:,}: use solver 'lbfgs'."
            )
        vectors = {"newton": 8 * objective.size, "bfgs": 2 * (self.iterations or 1000)}
        memory.require(
            8 * objective.size * vectors.get(solver, 32),
            f"Solver {solver!r}",
            "use fewer features or classes, or solver 'adam'",
        )
        return minimize(
            objective,
            start,
            solver,
            iterations=self.iterations,
            tolerance=tolerance if self.tolerance is None else self.tolerance,
            learning_rate=self.learning_rate,
            half_life=self.half_life,
            batch_size=self.batch_size,
            momentum=self.momentum,
            seed=self.seed,
            progress=progress,
        )

    def _keep_solution(self, solution: Solution, unit: float = 1.0) -> None:
        """Store how the solver's run went, with its costs multiplied by `unit`."""
        self.cost_ = solution.cost * unit
        self.cost_curve_ = [cost * unit for cost in solution.curve]
        self.n_iter_, self.stopped_ = solution.iterations, solution.stopped

    def _solver_summary(self) -> dict[str, Any]:
        """Return the part of the summary that tells how the solver's run went."""
        return {
            "cost": self.cost_,
            "cost_curve": self.cost_curve_,
            "iterations": self.n_iter_,
            "stopped": self.stopped_,
        }

    def _online_update(
        self, block: Block, link: int, coef: Floats, intercept: Floats, l2: float, noise: float = 1
    ) -> tuple[Floats, Floats, float]:
        """Return the coefficients, intercepts and noise variance after learning from `block`."""
        weights = np.column_stack([intercept + coef @ self.center_, coef])
        precision, max_hessian = self.precision_.copy(), _max_hessian(link)
        for part in chunks(len(block.y), 256):
            X, y, weight = block.take(part)
            X = sparse.csr_array(centered(X, self.center_))
            X = as_matrix(sparse.hstack([np.ones((len(y), 1)), X]), keep_sparse=True)
            rows = FlatBlock.of(X, y, weight)
            noise = kalman_update(rows, link, max_hessian, noise, max(l2, 1.0), precision, weights)
            precision *= _MEMORY_ROWS / max(precision[0] / max_hessian, _MEMORY_ROWS)
        self.precision_ = precision
        coef = np.ascontiguousarray(weights[:, 1:])
        return coef, weights[:, 0] - coef @ self.center_, noise


def _max_hessian(link: int) -> float:
    """Return the largest second derivative that the loss has by one score."""
    return 1.0 if link == IDENTITY else 0.25
