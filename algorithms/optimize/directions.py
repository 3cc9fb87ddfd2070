"""Search directions: Newton's method, and three methods that do without the exact Hessian."""

from collections import deque

import numpy as np

from algorithms.arrays import Floats
from algorithms.optimize.objective import Objective, Point
from algorithms.optimize.quadratic import inverse, solve_lasso


class Direction:
    """Steepest descent, preconditioned by the objective's `approximate_hessian`.

    Subclasses improve on it by overriding `_propose`.
    """

    wolfe_curvature = 0.9
    """The line search may end where the slope has fallen to this share of its first value."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._calls, self._cost_at_refresh = 0, np.inf
        self._free = np.empty(0, bool)

    def __call__(self, point: Point) -> Floats:
        """Return a step downhill that is about as long as the distance to the minimum."""
        # The preconditioner costs more than a step, so it is refreshed only on calls 0, 2, 4, 8 and
        # so on, and at first only if the cost is falling fast.
        fallen = self._cost_at_refresh - point.cost > 0.2 * abs(point.cost)
        stale = self._calls != 1 and self._calls.bit_count() <= 1 and (fallen or self._calls > 16)
        self._calls += 1
        if stale:
            self._hessian = self._objective.approximate_hessian(point.theta)
            self._cost_at_refresh = point.cost
        free = self._objective.free_variables(point)
        if stale or not np.array_equal(free, self._free):
            self._free = free
            self._inverse = inverse(self._hessian[np.ix_(*[free] * self._hessian.ndim)])
            self._on_new_preconditioner()
        step = self._propose(point.subgradient)
        if not step @ point.subgradient < 0:
            self.reset()
            step = -self._precondition(point.subgradient)
        return step

    def update(self, step: Floats, gradient_change: Floats) -> None:
        """Learn from a step that was taken, and from how the gradient changed along it."""

    def reset(self) -> None:
        """Drop what was learned from earlier steps."""

    def _propose(self, gradient: Floats) -> Floats:
        return -self._precondition(gradient)

    def _on_new_preconditioner(self) -> None:
        self.reset()

    def _precondition(self, vector: Floats) -> Floats:
        if self._objective.l1 is None:
            return self._inverse(vector)
        result = np.zeros_like(vector)
        result[self._free] = self._inverse(vector[self._free])
        return result


class Newton(Direction):
    """Steps to the minimum of the cost's quadratic model, including the L1 penalty."""

    def __call__(self, point: Point) -> Floats:
        hessian, l1 = self._objective.hessian(point.theta), self._objective.l1
        if l1 is None:
            return -inverse(hessian)(point.gradient)
        return solve_lasso(hessian, point.gradient, point.theta, l1) - point.theta


class ConjugateGradient(Direction):
    """Mixes the gradient with the previous direction, by the formula of Polak and Ribière."""

    wolfe_curvature = 0.1

    def reset(self) -> None:
        self._previous: tuple[Floats, Floats, Floats] | None = None

    def _propose(self, gradient: Floats) -> Floats:
        scaled = self._precondition(gradient)
        step = -scaled
        if self._previous:
            old_gradient, old_scaled, old_step = self._previous
            beta = scaled @ (gradient - old_gradient) / (old_scaled @ old_gradient)
            step += max(0, beta) * old_step
        self._previous = gradient, scaled, step
        return step


class LimitedMemoryBFGS(Direction):
    """Applies the inverse Hessian that the last few steps imply, by the two-loop recursion."""

    memory: int | None = 10

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=self.memory)

    def update(self, step: Floats, gradient_change: Floats) -> None:
        self._history.append((step, gradient_change))

    def reset(self) -> None:
        self._history.clear()

    def _on_new_preconditioner(self) -> None:
        """Keep the history, which is valid under any preconditioner."""

    def _propose(self, gradient: Floats) -> Floats:
        pairs = list(self._history)
        if not self._free.all():
            pairs = [(step * self._free, change * self._free) for step, change in pairs]
        known = [(step, change, dot) for step, change in pairs if (dot := step @ change) > 0]
        result, alphas = -gradient, []
        for step, gradient_change, curvature in reversed(known):
            alphas.append(step @ result / curvature)
            result -= alphas[-1] * gradient_change
        result = self._precondition(result)
        if known:
            _, gradient_change, curvature = known[-1]
            result *= curvature / (gradient_change @ self._precondition(gradient_change))
        for step, gradient_change, curvature in known:
            result += (alphas.pop() - gradient_change @ result / curvature) * step
        return result


class BFGS(LimitedMemoryBFGS):
    """Uses every step so far. The inverse Hessian is kept as those steps, not as a matrix."""

    memory = None
