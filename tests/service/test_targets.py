"""What a target is taken for, and what a model may answer for it."""

import numpy as np
import polars as pl
import pytest

from tests.frames import normal, numbers

RNG = np.random.default_rng(0)
TARGETS = {
    "a count with 18 values": ("y", np.minimum(RNG.poisson(8, 2000), 17), "regression"),
    "a small count": ("y", RNG.poisson(1.2, 2000), "regression"),
    "a count by its name": ("num_children", RNG.integers(4, size=2000), "regression"),
    "25 account codes": ("y", RNG.choice(RNG.choice(6000, 25) + 3000, 2000), "classification"),
    "codes by their name": ("account_code", RNG.integers(1, 26, 2000), "classification"),
    "digits": ("y", RNG.integers(10, size=2000), "classification"),
    "round prices": ("price", RNG.choice(np.arange(1000, 6000, 250), 2000), "regression"),
}


@pytest.mark.parametrize(("name", "values", "task"), TARGETS.values(), ids=TARGETS)
def test_a_count_is_a_number_and_a_code_is_a_class(server, name, values, task):
    table = numbers(normal(2000, 1), **{name: values})
    model = server.train_on(table, algorithm="decision_tree", target=name)
    assert model["task"] == task
    assert any(f"so the task is {task}" in warning for warning in model["warnings"])


def test_a_name_keeps_its_task_when_the_guess_would_change(server):
    body = {"algorithm": "decision_tree", "target": "y"}
    first = server.train_on(numbers(normal(600, 1), y=np.arange(600) % 8), **body)
    server.upload(numbers(normal(600, 1), y=np.arange(600) % 21), first["name"])
    assert first["task"] == server.train(first["name"], **body)["task"] == "classification"


def test_a_price_is_never_negative_and_its_explanation_still_adds_up(server):
    X = normal(500, 2)
    body = {"algorithm": "linear_regression", "target": "y"}
    model = server.train_on(numbers(X, y=np.exp(X[:, 0] + X[:, 1] / 3)), **body)
    rows = [{"x0": -3, "x1": -1}, {"x0": 1, "x1": 0}]
    answer = server.predict(model, rows, explain=True)
    assert answer["predictions"][0] == 0 < answer["predictions"][1]
    totals = [sum(parts.values()) for parts in answer["contributions"]]
    assert np.add(answer["base"], totals) == pytest.approx(answer["predictions"])
    signed = server.train_on(numbers(X, y=X[:, 0]), **body)
    assert server.predict(signed, rows)["predictions"][0] == pytest.approx(-3)


def test_two_kinds_of_id_that_chain_every_row_still_leave_rows_to_measure_on(server):
    rng, X = np.random.default_rng(0), normal(4000, 2)
    ids = {name: rng.integers(200, size=4000) for name in ("customer_id", "product_id")}
    table = numbers(X, **ids, y=X[:, 0] * X[:, 1] > 0)
    model = server.train_on(table, algorithm="decision_tree", target="y")
    assert model["summary"]["rows"]["test"] == pytest.approx(800, abs=50)
    assert model["metrics"]["test"]["accuracy"] > 0.9


def test_a_diagnosis_never_advises_a_leak_nor_finds_bias_in_a_perfect_model(server):
    X = normal(600, 3)
    body = {"algorithm": "logistic_regression", "target": "y"}
    table = numbers(X[:, :2], y=X[:, 0] + X[:, 2] > 0).with_columns(refund=pl.col("y") * 9.5)
    gapped = numbers(X[:, :2] + np.sign(X[:, :2]) / 5, y=X[:, 0] > 0)
    for model in (
        server.train_on(table, **body, ignore=["refund"]),
        server.train_on(gapped, **body),
    ):
        result = server.job("/diagnose", model=model["ref"])["result"]
        assert result["verdict"] == "good_fit"
        assert not any("refund" in remedy["advice"] for remedy in result["remedies"])
