"""Where to search next: Newton's method and three ways to do without its Hessian."""

from collections import deque

import numpy as np

from algorithms.arrays import Floats
from algorithms.optimize.objective import Objective, Point
from algorithms.optimize.quadratic import inverse, solve_lasso


class Direction:
    """Steepest descent on the scales of the objective's `curvature`; subclasses improve on it."""

    flatness = 0.9
    """The line search ends where the slope has fallen to this share."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._calls, self._measured_at = 0, np.inf
        self._free = np.empty(0, bool)

    def __call__(self, point: Point) -> Floats:
        """A step downhill, about as long as the way to the minimum."""
        # The curvature costs more than a step, and changes most while the cost is falling fast.
        fallen = self._measured_at - point.cost > 0.2 * abs(point.cost)
        stale = self._calls != 1 and self._calls.bit_count() <= 1 and (fallen or self._calls > 16)
        self._calls += 1
        if stale:
            self._curvature, self._measured_at = self._objective.curvature(point.theta), point.cost
        free = self._objective.free(point)
        if stale or not np.array_equal(free, self._free):
            self._free = free
            self._inverse = inverse(self._curvature[np.ix_(*[free] * self._curvature.ndim)])
            self._rescaled()
        step = self._propose(point.slope)
        if not step @ point.slope < 0:
            self.forget()
            step = -self._precondition(point.slope)
        return step

    def moved(self, step: Floats, change: Floats) -> None:
        """Learn from a step that was taken and the change of the gradient along it."""

    def forget(self) -> None:
        """Drop what was learned from earlier steps."""

    def _propose(self, slope: Floats) -> Floats:
        return -self._precondition(slope)

    def _rescaled(self) -> None:
        self.forget()

    def _precondition(self, vector: Floats) -> Floats:
        if self._objective.l1 is None:
            return self._inverse(vector)
        result = np.zeros_like(vector)
        result[self._free] = self._inverse(vector[self._free])
        return result


class Newton(Direction):
    """The step to the minimum of the cost's quadratic model, L1 penalty included."""

    def __call__(self, point: Point) -> Floats:
        hessian, l1 = self._objective.hessian(point.theta), self._objective.l1
        if l1 is None:
            return -inverse(hessian)(point.gradient)
        return solve_lasso(hessian, point.gradient, point.theta, l1) - point.theta


class ConjugateGradient(Direction):
    """Polak and Ribière's mix of the gradient with the previous direction."""

    flatness = 0.1

    def forget(self) -> None:
        self._previous: tuple[Floats, Floats, Floats] | None = None

    def _propose(self, slope: Floats) -> Floats:
        scaled = self._precondition(slope)
        step = -scaled
        if self._previous:
            old_slope, old_scaled, old_step = self._previous
            step += max(0, scaled @ (slope - old_slope) / (old_scaled @ old_slope)) * old_step
        self._previous = slope, scaled, step
        return step


class LimitedMemoryBFGS(Direction):
    """The inverse Hessian implied by the last few steps, applied by the two-loop recursion."""

    memory: int | None = 10

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective)
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=self.memory)

    def moved(self, step: Floats, change: Floats) -> None:
        self._history.append((step, change))

    def forget(self) -> None:
        self._history.clear()

    def _rescaled(self) -> None:
        """The history holds on any scale."""

    def _propose(self, slope: Floats) -> Floats:
        pairs = list(self._history)
        if not self._free.all():
            pairs = [(step * self._free, change * self._free) for step, change in pairs]
        known = [(step, change, bend) for step, change in pairs if (bend := step @ change) > 0]
        result, shares = -slope, []
        for step, change, bend in reversed(known):
            shares.append(step @ result / bend)
            result -= shares[-1] * change
        result = self._precondition(result)
        if known:
            _, change, bend = known[-1]
            result *= bend / (change @ self._precondition(change))
        for step, change, bend in known:
            result += (shares.pop() - change @ result / bend) * step
        return result


class BFGS(LimitedMemoryBFGS):
    """The inverse Hessian implied by every step so far, kept as those steps, not as a matrix."""

    memory = None
