from typing import get_args

import numpy as np
import pytest
from scipy import optimize

from algorithms.errors import FitError
from algorithms.optimize.objective import Objective, gradient_error
from algorithms.optimize.quadratic import solve, solve_lasso
from algorithms.optimize.solvers import DIRECTIONS, Solver, minimize
from algorithms.optimize.steps import Optimizer, UpdateRule


class Bowl(Objective):
    """½(θ − c)ᵀA(θ − c) + 1."""

    def __init__(self, matrix, center, l1=None):
        self.matrix, self.center, self.l1 = np.array(matrix, float), np.array(center, float), l1

    def evaluate(self, theta):
        gradient = self.matrix @ (theta - self.center)
        return gradient @ (theta - self.center) / 2 + 1, gradient

    def hessian(self, theta):
        return self.matrix

    def lipschitz_constant(self, batch_size):
        return np.linalg.eigvalsh(self.matrix)[-1]


class Rosenbrock(Objective):
    def evaluate(self, theta):
        return optimize.rosen(theta), optimize.rosen_der(theta)

    def hessian(self, theta):
        return optimize.rosen_hess(theta)


PROBLEMS = {
    "tilted bowl": (Bowl([[3, 1, 0], [1, 2, 0.5], [0, 0.5, 1]], [1, -2, 0.5]), [1, -2, 0.5]),
    # Along separate axes, L1 moves each coordinate l1/a towards zero and stops there.
    "bowl with L1": (Bowl(np.diag([2, 1, 4]), [1, -0.3, -2], np.full(3, 0.5)), [0.75, 0, -1.875]),
}


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("solver", get_args(Solver))
def test_every_solver_finds_the_minimum(solver, problem):
    objective, minimum = PROBLEMS[problem]
    decay = {"half_life": 50} if solver in ("rmsprop", "adadelta") else {}
    solution = minimize(objective, np.full(3, 0.5), solver, iterations=5000, **decay)
    np.testing.assert_allclose(solution.theta, minimum, atol=1e-3)
    assert (solution.theta == 0).tolist() == [value == 0 for value in minimum]
    assert solution.stopped == "converged"
    assert solution.curve[0] > solution.curve[-1] == solution.cost
    assert len(solution.curve) <= 200


@pytest.mark.parametrize("solver", DIRECTIONS)
def test_line_searches_follow_a_curved_valley(solver):
    solution = minimize(Rosenbrock(), [-1.2, 1, 0], solver)
    np.testing.assert_allclose(solution.theta, 1, atol=1e-4)
    assert solution.iterations < 100


@pytest.mark.parametrize("solver", ["gradient_descent", "adam", "lbfgs", "newton"])
def test_the_iteration_limit_is_not_called_convergence(solver):
    solution = minimize(Rosenbrock(), [-1.2, 1], solver, iterations=3, learning_rate=1e-12)
    assert (solution.stopped, solution.iterations) == ("reached the iteration limit", 3)


def test_a_wrong_gradient_is_not_called_convergence():
    class Backwards(Rosenbrock):
        def evaluate(self, theta):
            return optimize.rosen(theta) + 1e-3, -optimize.rosen_der(theta)

    assert minimize(Backwards(), [-1.2, 1], "lbfgs").stopped == "no step lowered the cost"


@pytest.mark.parametrize("rate", [2.02, 1e6])
def test_a_rate_that_diverges_fails_with_advice(rate):
    with pytest.raises(FitError, match=r"diverged at learning_rate .*: try"):
        minimize(Bowl([[1]], [1]), [0], "gradient_descent", learning_rate=rate, iterations=50)


def test_the_gradient_check_tells_right_from_wrong():
    theta = np.array([0.3, -1.0, 2.0])
    assert gradient_error(Rosenbrock().evaluate, theta) < 1e-8
    assert gradient_error(lambda t: (optimize.rosen(t), 1.01 * optimize.rosen_der(t)), theta) > 1e-3


def textbook_steps(rule, gradients, rate, momentum=0.9):
    theta, first, second = np.zeros((3, gradients.shape[1]))
    for t, g in enumerate(gradients, 1):
        if rule in ("momentum", "nesterov"):
            first = momentum * first + g
            move = first if rule == "momentum" else g + momentum * first
        elif rule == "adadelta":
            second = 0.9 * second + 0.1 * g**2
            move = g * np.sqrt(first + 1e-6) / np.sqrt(second + 1e-6)
            first = 0.9 * first + 0.1 * move**2
        elif rule == "adam":
            first, second = momentum * first + (1 - momentum) * g, 0.999 * second + 0.001 * g**2
            move = first / (1 - momentum**t) / np.sqrt(second / (1 - 0.999**t))
        else:
            second = second + g**2 if rule == "adagrad" else 0.99 * second + 0.01 * g**2
            move = g if rule == "sgd" else g / np.sqrt(second)
        theta = theta - rate(t - 1) * move
    return theta


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rule", get_args(UpdateRule))
def test_step_rules_follow_their_formulas_at_the_rate_c1_over_t_plus_c2(rule, dtype):
    gradients = np.random.default_rng(0).normal(size=(20, 37))
    theta = np.zeros(37, dtype)
    optimizer = Optimizer(rule, theta, 0.1, half_life=5)
    for gradient in gradients.astype(dtype):
        optimizer.step(theta, gradient)
    expected = textbook_steps(rule, gradients, lambda t: 0.5 / (t + 5))
    np.testing.assert_allclose(theta, expected, rtol=1e-4, atol=1e-5)


def test_a_singular_system_gets_the_shortest_solution():
    np.testing.assert_allclose(solve(np.ones((2, 2)), np.array([4.0, 4.0])), [2, 2])


@pytest.mark.parametrize("seed", range(10))
def test_the_lasso_meets_its_optimality_conditions_on_correlated_variables(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rng.integers(5, 60), 1)) + 0.02 * rng.normal(size=(1, 20))
    X = X + 0.02 * rng.normal(size=X.shape)
    gradient, l1 = -X.T @ (X @ rng.normal(size=20)), np.full(20, 10 ** rng.uniform(-3, 0))
    theta = solve_lasso(X.T @ X, gradient, np.zeros(20), l1)
    slope = gradient + X.T @ X @ theta
    np.testing.assert_allclose(slope[theta != 0], -(l1 * np.sign(theta))[theta != 0], atol=1e-6)
    assert (np.abs(slope) <= l1 + 1e-6).all()
