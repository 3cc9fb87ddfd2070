import numpy as np
import polars as pl
import pytest

from tests.frames import churn, normal, numbers


def curve(count, seed=0):
    """y = x³ − 2x, with noise of deviation 0.3."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(-2, 2, count)
    return pl.DataFrame({"x": x, "y": x**3 - 2 * x + rng.normal(0, 0.3, count)})


def plane(count, width, seed=0):
    """y = 2·x0 − x1, with noise of deviation 1; the other columns are useless."""
    X = normal(count, width + 1, seed)
    return numbers(X[:, :-1], y=2 * X[:, 0] - X[:, 1] + X[:, -1])


def rings(count, seed=0):
    X = normal(count, 2, seed)
    return numbers(
        X, y=np.where(np.hypot(*X.T) + normal(count, 1, seed + 9)[:, 0] / 9 > 1.2, "out", "in")
    )


def train(server, table, **body):
    return server.train_on(table, **{"target": "y", **body})


def test_auto_takes_a_linear_model_where_nothing_is_clearly_better(server):
    model = train(server, plane(400, 3), search={"seconds": 600, "trials": 2})
    assert (model["task"], model["algorithm"]) == ("regression", "linear_regression")
    assert "5 folds" in model["summary"]["reason"]
    assert "gradient_boosting" in {entry["algorithm"] for entry in model["summary"]["leaderboard"]}


def test_auto_finds_what_a_line_cannot(server):
    model = train(server, rings(400), search={"seconds": 600, "trials": 2})
    assert model["task"] == "classification"
    assert model["metrics"]["test"]["accuracy"] > 0.85


def test_auto_gives_a_model_however_short_its_budget(server):
    model = train(server, churn(), target="churned", search={"seconds": 0.001}, split=None)
    assert model["metrics"]["train"]["roc_auc"] > 0.85
    assert "time budget" in model["summary"]["leaderboard"][-1]["error"]
    assert any("`search.seconds` ran out" in warning for warning in model["warnings"])


def test_a_search_finds_the_degree_and_test_rows_do_not_steer_it(server):
    table = curve(300).with_columns(split=pl.Series(["train", "train", "valid", "test"] * 75))
    flipped = table.with_columns(y=pl.when(split="test").then(-pl.col("x")).otherwise("y"))
    body = {"algorithm": "linear_regression", "search": {"params": {"polynomial": [1, 2, 3]}}}
    first, second = (train(server, each, **body) for each in (table, flipped))
    assert first["summary"]["coefficients"]["x^3"] == pytest.approx(1, abs=0.1)
    assert first["summary"]["coefficients"] == second["summary"]["coefficients"]


def test_successive_halving_gives_all_rows_only_to_the_best(server):
    search = {"params": {"l2": [0, 1, 10, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8]}}
    model = train(server, plane(20_000, 2), algorithm="linear_regression", search=search)
    assert [entry["rows"] for entry in model["summary"]["leaderboard"]] == [12_000] * 3 + [4000] * 6
    assert model["params"]["l2"] <= 10


def test_folds_measure_every_row_that_is_not_a_test_row(server):
    split = {"folds": 4, "test": 0}
    metrics = train(server, plane(400, 2), algorithm="linear_regression", split=split)["metrics"]
    assert metrics["validation"]["rmse"] == pytest.approx(1, abs=0.1)
    assert metrics["test"] is None


LINEAR = {"algorithm": "linear_regression"}
CASES = {
    "a line through a curve": (curve, 400, LINEAR, "high_bias"),
    "a line through rings": (rings, 600, {"algorithm": "logistic_regression"}, "high_bias"),
    "too much λ": (
        lambda n, s=0: plane(n, 2, s),
        400,
        LINEAR | {"params": {"l2": 1e4}},
        "high_bias",
    ),
    "a column left out": (
        lambda n, s=0: plane(n, 2, s),
        400,
        LINEAR | {"ignore": ["x0"]},
        "high_bias",
    ),
    "many useless columns": (lambda n, s=0: plane(n, 60, s), 110, LINEAR, "high_variance"),
    "degree 15 on few rows": (
        curve,
        28,
        LINEAR | {"preprocess": {"polynomial": 15}},
        "high_variance",
    ),
    "the true plane": (lambda n, s=0: plane(n, 2, s), 600, LINEAR, "good_fit"),
    "the true degree": (curve, 400, LINEAR | {"preprocess": {"polynomial": 3}}, "good_fit"),
    "a kernel on rings": (rings, 1000, {"algorithm": "svm"}, "good_fit"),
}


@pytest.mark.parametrize(("make", "rows", "body", "verdict"), CASES.values(), ids=CASES)
def test_the_verdict_is_right_and_the_first_remedy_helps_on_fresh_rows(
    server, make, rows, body, verdict
):
    model = train(server, make(rows), **body)
    result = server.job("/diagnose", model=model["ref"])["result"]
    assert result["verdict"] == verdict
    assert len(result["learning_curve"]) == 5
    assert result["validation_curve"]
    if verdict != "good_fit":
        remedy = next(remedy for remedy in result["remedies"] if remedy["request"])
        fresh = server.upload(make(2000, 5))["name"]
        before, after = (
            server.job("/evaluate", model=each["ref"], dataset=fresh)["result"]["metrics"]
            for each in (model, server.train(**remedy["request"]))
        )
        assert after[result["metric"]] < before[result["metric"]]
