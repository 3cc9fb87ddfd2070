"""The published figures of Andrew Ng's Machine Learning course, exercises 1 and 2."""

import numpy as np
import pytest

from algorithms.features import Features
from algorithms.linear.links import IDENTITY, SIGMOID
from algorithms.linear.logistic import LogisticRegression
from algorithms.linear.objective import LinearObjective
from algorithms.linear.regression import LinearRegression
from algorithms.optimize.solvers import DIRECTIONS
from algorithms.rows import Block, Rows
from tests.shared_data import public_file


def exercise(name):
    table = np.loadtxt(public_file(f"coursera_{name}.csv"), delimiter=",", skiprows=1)
    return np.ascontiguousarray(table[:, :-1]), np.ascontiguousarray(table[:, -1])


def cost_and_gradient(X, y, link, theta, l2=0):
    block = Block(X, y, np.ones(len(y)))
    rows = Rows(block, Features.plain(X.shape[1]))
    objective = LinearObjective(
        rows=rows, sample=block, total_weight=len(y), link=link, outputs=1, lasso=0, ridge=l2
    )
    return objective.evaluate(np.array(theta, float))


def weights(model):
    return np.append(model.intercept_, model.coef_)


def test_the_cost_of_profit_lines():
    X, y = exercise("ex1data1")
    costs = [cost_and_gradient(X, y, IDENTITY, theta)[0] for theta in ([0, 0], [-1, 2])]
    assert costs == pytest.approx([32.072734, 54.242455])


def test_1500_batch_steps_from_zero():
    model = LinearRegression(solver="gradient_descent", learning_rate=0.01, iterations=1500)
    model.fit(*exercise("ex1data1"))
    assert weights(model) == pytest.approx([-3.630291, 1.166362])
    assert [model.cost_curve_[0], model.cost_] == pytest.approx([32.072734, 4.483388])
    assert model.stopped_ == "reached the iteration limit"


@pytest.mark.parametrize("solver", ["normal_equation", *DIRECTIONS])
def test_the_least_squares_optima(solver):
    profit = LinearRegression(solver=solver).fit(*exercise("ex1data1"))
    assert [*weights(profit), profit.cost_] == pytest.approx([-3.895781, 1.193034, 4.476971])
    houses = LinearRegression(solver=solver).fit(*exercise("ex1data2"))
    assert weights(houses) == pytest.approx([89597.9095, 139.210674, -8738.0191])
    assert houses.predict([[1650, 3]])[0] == pytest.approx(293_081.46)


def test_the_log_loss_and_its_gradient_at_zero():
    cost, gradient = cost_and_gradient(*exercise("ex2data1"), SIGMOID, [0, 0, 0])
    assert [cost, *gradient] == pytest.approx([0.693147, -0.1, -12.009217, -11.262842])


@pytest.mark.parametrize("solver", ["auto", *DIRECTIONS])
def test_the_admissions_optimum(solver):
    X, y = exercise("ex2data1")
    model = LogisticRegression(solver=solver, l2=0).fit(X, y)
    assert weights(model) == pytest.approx([-25.161334, 0.206232, 0.201472], rel=1e-5)
    assert model.cost_ == pytest.approx(0.203498, abs=1e-6)
    assert model.predict_proba([[45, 85]])[0, 1] == pytest.approx(0.776291, abs=1e-5)
    assert model.score(X, y) == 0.89


def test_the_regularised_fit_of_degree_six():
    X, y = exercise("ex2data2")
    powers = [(degree - second, second) for degree in range(1, 7) for second in range(degree + 1)]
    X = np.column_stack([X[:, 0] ** first * X[:, 1] ** second for first, second in powers])
    assert cost_and_gradient(X, y, SIGMOID, np.ones(28), l2=10)[0] == pytest.approx(3.164509)
    model = LogisticRegression(l2=1).fit(X, y)
    assert model.cost_ == pytest.approx(0.529003, abs=1e-6)
    assert model.score(X, y) == 98 / 118
