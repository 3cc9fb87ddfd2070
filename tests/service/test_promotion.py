"""Safe promotion: nothing worse goes live, and healthy retrainings do."""

import numpy as np
import polars as pl
import pytest

from tests.frames import churn, normal, numbers
from tests.servers import unique

LOGISTIC = {"algorithm": "logistic_regression", "target": "y"}
LINEAR = {"algorithm": "linear_regression", "target": "y"}
WEIGHTS = np.linspace(1.6, 0.4, 10)


def classes(count, seed, weights=WEIGHTS, shift=0.0):
    """Ten number columns whose weighted sum gives the odds of `y`. The best AUC is about 0.93."""
    X = normal(count, 10, seed)
    noise = np.random.default_rng([seed, 1]).logistic(size=count)
    return numbers(X, y=np.where(X @ weights + shift > noise, "yes", "no"))


def amounts(count, seed, level=100.0):
    X = normal(count, 4, seed)
    return numbers(X[:, :3], y=level + X @ [8, 5, 3, 3])


def swapped(table):
    return table.with_columns(pl.col("y").replace({"yes": "no", "no": "yes"}))


def retrain(server, live, table, append=False, **body):
    """Train the live model's name again on another upload, and give the job's result."""
    server.upload(table, live["name"], **({"append": True} if append else {}))
    job = server.job(f"/models/{live['name']}/retrain", **body)
    assert job["status"] == "succeeded", job["error"]
    result, version = job["result"], server.get(f"/models/{job['model']}").json()
    for field in ("promoted", "promotion", "comparison"):
        assert version[field] == result[field]
    is_live = server.get(f"/models/{live['name']}").json()["ref"] == job["model"]
    assert is_live == result["promoted"]
    return result


def scaled(table):
    return table.with_columns(pl.exclude("y") * 100)


DAMAGE = {
    "150 rows": (classes(150, 1), False, "150 rows|against"),
    "seven empty columns": (
        classes(3000, 1).with_columns(pl.lit(None).alias(f"x{at}") for at in range(7)),
        False,
        "leave empty",
    ),
    "a leak in a column that it already had": (
        classes(3000, 1).with_columns(x9=(pl.col("y") == "yes") * 1.5),
        False,
        "'x9' alone gives the target away",
    ),
    "swapped labels": (swapped(classes(3000, 1)), False, "contradict"),
    "the same rows with swapped labels": (swapped(classes(3000, 0)), False, "contradict"),
    "swapped labels in appended rows": (swapped(classes(1000, 1)), True, "contradict|against"),
    "a hundred times the scale": (scaled(classes(3000, 1)), False, "against|contradict"),
    "a new class": (
        classes(3000, 1).with_columns(
            y=pl.when(pl.col("x0") > 2.5).then(pl.lit("Y")).otherwise("y")
        ),
        False,
        "classes 'Y'",
    ),
    "outcomes that are not yet filled in": (
        classes(600, 1).with_columns(y=pl.lit("no")),
        True,
        "the same class|contradict",
    ),
    "most rows of one class lost": (
        classes(6000, 1).filter((pl.col("y") == "no") | (pl.int_range(pl.len()) % 15 == 0)),
        False,
        "more than drift",
    ),
    "columns mixed up": (
        classes(3000, 1).with_columns(x0=-pl.col("x0"), x9=pl.col("x1"), x1=pl.col("x9")),
        False,
        "more than drift|contradict",
    ),
    "shuffled labels": (classes(3000, 1).with_columns(pl.col("y").shuffle(0)), False, "baseline"),
}


@pytest.mark.parametrize(("table", "append", "reason"), DAMAGE.values(), ids=DAMAGE)
def test_a_version_trained_on_damaged_rows_is_held_back_with_the_reason(
    server, table, append, reason
):
    live = server.train_on(classes(3000, 0), **LOGISTIC)
    result = retrain(server, live, table, append)
    assert not result["promoted"]
    assert pl.Series([result["promotion"]]).str.contains(reason).item(), result["promotion"]


@pytest.mark.parametrize("columns", [["y"], ["x0", "x1", "x2"], ["x0", "x1", "x2", "y"]])
def test_a_hundred_appended_rows_in_another_unit_do_not_go_live(server, columns):
    live = server.train_on(amounts(3000, 0), **LINEAR)
    damaged = amounts(100, 1).with_columns(pl.col(columns) * 100)
    assert not retrain(server, live, damaged, append=True)["promoted"]


def dated(table):
    return table.with_columns(at=pl.datetime(2024, 1, 1) + pl.duration(hours=pl.row_index()))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda table: table.with_columns(x0="x5", x5="x0"),
        lambda table: table.filter((pl.col("y") == "no") | (pl.row_index() % 4 == 0)),
        lambda table: table.with_columns(
            y=pl.when(pl.row_index() < 2800).then("y").otherwise(pl.lit("no"))
        ),
    ],
    ids=["two columns swapped", "rows of one class lost", "the latest outcomes not filled in"],
)
def test_an_export_that_rewrites_the_past_is_not_taken_for_drift(server, spoil):
    table = dated(classes(4000, 0))
    live = server.train_on(table[:2800], **LOGISTIC)
    assert not retrain(server, live, spoil(table))["promoted"]
    healthy = retrain(server, live, table[500:])
    assert (healthy["promoted"], healthy["comparison"]["history_kept"]) == (True, 1)


def test_a_worse_algorithm_does_not_replace_a_better_one_but_the_reverse_does(server):
    X = normal(2000, 2)
    table = numbers(X, y=np.where(X[:, 0] * X[:, 1] + X[:, 0] / 2 > 0, "yes", "no"))
    live = server.train_on(table, algorithm="gradient_boosting", target="y")
    result = server.job("/train", dataset=live["name"], **LOGISTIC)["result"]
    assert not result["promoted"]
    compared = result["comparison"]["live_held_out_rows"]
    assert compared["live"] == live["metrics"]["test"]
    assert compared["new"] == pytest.approx(result["metrics"]["test"])
    assert (compared["rows"], compared["worse"]) == (400, ["roc_auc", "log_loss"])

    forced = server.job("/train", dataset=live["name"], **LOGISTIC, promote=True)["result"]
    again = server.job("/train", dataset=live["name"], algorithm="gradient_boosting", target="y")
    assert forced["promoted"]
    assert again["result"]["promoted"]


HEALTHY = {
    "fresh rows": lambda seed: (classes(1500, seed), False),
    "appended rows": lambda seed: (classes(300, seed), True),
    "drifting weights": lambda seed: (classes(1500, seed, np.roll(WEIGHTS, seed)), False),
    "a drifting rate": lambda seed: (classes(1500, seed, shift=0.7 * seed), False),
}


@pytest.mark.parametrize("make", HEALTHY.values(), ids=HEALTHY)
def test_healthy_retrainings_go_live(server, make):
    live = server.train_on(classes(1500, 0), **LOGISTIC)
    results = [retrain(server, live, *make(seed)) for seed in range(1, 5)]
    assert [result["promotion"] for result in results if not result["promoted"]] == []
    assert all(result["comparison"]["new_rows"] for result in results)


def test_a_regression_follows_a_level_that_drifts(server):
    live = server.train_on(amounts(1500, 0), **LINEAR)
    result = retrain(server, live, amounts(1500, 1, level=107))
    assert result["promoted"]
    assert "taken for drift" in result["promotion"]
    assert result["comparison"]["new_rows"]["better"] == ["rmse"]
    assert result["comparison"]["live_held_out_rows"]["worse"] == ["rmse"]


def test_swapped_labels_are_noticed_when_the_live_dataset_is_gone(server):
    live = server.train_on(classes(1500, 0), **LOGISTIC)
    assert server.delete(f"/datasets/{live['dataset']}").status_code == 204
    result = retrain(server, live, swapped(classes(1500, 1)))
    assert (result["promoted"], result["comparison"]["live_held_out_rows"]) == (False, None)


def test_an_unmeasured_version_is_held_back(server):
    live = server.train_on(classes(500, 0), **LOGISTIC)
    result = retrain(server, live, classes(500, 1), split=None)
    assert "no held-out figures" in result["promotion"]


def test_an_anomaly_model_of_another_unit_is_held_back(server):
    live = server.train_on(amounts(1000, 0), algorithm="gaussian_anomaly")
    assert not retrain(server, live, amounts(1000, 1).select(pl.all() * 100))["promoted"]
    assert retrain(server, live, amounts(1000, 2))["promoted"]


def test_a_first_version_obeys_promote_false(server):
    model = server.train_on(classes(300, 0), **LOGISTIC, promote=False)
    name = model["name"]
    refusal = server.post("/predict", json={"model": name, "rows": model["example"]["rows"]})
    assert (model["aliases"], refusal.status_code) == ([], 404)
    assert f"{name}:1" in refusal.json()["detail"]
    assert model["ref"] in [one["ref"] for one in server.get("/models?limit=1000").json()["items"]]
    assert server.get(f"/models/{model['ref']}/report").status_code == 200
    assert server.post("/train", json={"dataset": name, "algorithm": "kmeans"}).status_code == 409
    assert server.job(f"/models/{name}/retrain")["result"]["promoted"]


def test_a_deleted_model_does_not_come_back_with_its_training(start_server):
    working = start_server()
    live = working.train_on(classes(300, 0), **LOGISTIC)
    working.stop()
    idle = start_server(workers=0)
    job = idle.post(f"/models/{live['name']}/retrain").json()
    assert idle.delete(f"/models/{live['name']}?all=true").status_code == 204
    assert idle.get(f"/jobs/{job['id']}").json()["status"] == "cancelled"


def test_a_retraining_keeps_the_threshold_and_the_positive_class(server):
    body = {"algorithm": "logistic_regression", "target": "churned"}
    first = server.train_on(churn(2000), **body, threshold={"recall": 0.95}, positive="no")
    second = server.train(first["name"], **body)
    assert second["request"]["threshold"] == {"recall": 0.95}
    assert second["summary"]["positive"] == "no"
    assert second["metrics"]["test"]["recall"] > 0.9
    assert server.train(first["name"], **body, threshold=None)["summary"]["threshold"] == 0.5


def test_retrain_repeats_the_request_and_not_its_outcome(server):
    name = unique()
    server.upload(amounts(300, 0), name)
    search = {"params": {"l2": [0.1, 1000]}}
    first = server.train(f"{name}:1", **LINEAR, search=search, ignore=["x2"])
    server.upload(amounts(300, 1), name, append=True)
    second = server.get(f"/models/{server.job(f'/models/{name}/retrain', seed=3)['model']}").json()
    assert second["dataset"] == f"{name}:2"
    assert second["submitted"] == first["submitted"] | {"dataset": name, "name": name, "seed": 3}
    assert len(second["summary"]["leaderboard"]) == 2
    assert server.post(f"/models/{unique()}/retrain").status_code == 404
