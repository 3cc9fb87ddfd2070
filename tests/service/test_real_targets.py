"""`weight`, `monotone`, `metric`, `interval` and `top` through HTTP and the command line."""

import csv
from itertools import product

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import balanced_accuracy_score

from tests.frames import normal, numbers
from tests.servers import eventually, unique
from tests.service.test_command_line import succeeding
from tests.service.test_feedback import tell


def deliveries(count=700, seed=0):
    """Minutes rise with distance on the whole, but not everywhere."""
    rng = np.random.default_rng(seed)
    km, bonus, zone = (
        rng.uniform(0, 10, count),
        rng.uniform(0, 5, count),
        rng.integers(3, size=count),
    )
    minutes = np.exp(2 + km / 5 + np.sin(2 * km + zone) / 3 - bonus / 9 + rng.normal(0, 0.4, count))
    zones, w = np.array(["north", "south", "east"])[zone], rng.uniform(1, 3, count)
    return pl.DataFrame({"km": km, "bonus": bonus, "zone": zones, "w": w, "minutes": minutes})


def rare_classes(count, classes, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(classes, count, p=[1 - 0.06 * (classes - 1), *[0.06] * (classes - 1)])
    return numbers(np.eye(3)[y] + rng.normal(size=(count, 3)), y=np.array(["a", "b", "c"])[y])


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(deliveries())["name"]


@pytest.fixture(scope="module")
def regressor(server, dataset):
    body = {"weight": "w", "monotone": {"KM": 1, "bonus": -1}, "metric": "mape"}
    return server.train(dataset, target="minutes", **body)


def assert_monotone(server, model, output):
    grid = list(product(np.arange(-1, 11, 0.25), [*np.arange(-1, 6, 0.5), None], ["north", "new"]))
    answer = server.predict(model, grid, columns=["km", "bonus", "zone"])
    values = np.reshape(output(answer), (48, 15, 2))
    for steps in np.diff(values, axis=0), -np.diff(values[:, :-1], axis=1):
        assert steps.min() > -1e-12
        assert steps.max() > 0


def test_auto_and_its_request_obey_monotone(server, regressor):
    again = server.train(**regressor["request"] | {"name": unique()})
    for model in regressor, again:
        assert_monotone(server, model, lambda answer: answer["predictions"])
    assert again["metrics"]["test"] == pytest.approx(regressor["metrics"]["test"])


@pytest.mark.parametrize("positive", ["late", "timely"])
def test_monotone_speaks_of_the_positive_class_in_an_average(server, positive):
    is_positive = pl.col("minutes") > 15
    other = pl.lit("late" if positive == "timely" else "timely")
    frame = deliveries().with_columns(
        minutes=pl.when(is_positive).then(pl.lit(positive)).otherwise(other)
    )
    members = ["gradient_boosting", {"algorithm": "gradient_boosting", "params": {"leaves": 4}}]
    model = server.train_on(
        frame,
        target="minutes",
        positive=positive,
        ignore=["w"],
        algorithm="averaging",
        params={"members": members, "temperature": 1.3},
        monotone={"km": 1, "bonus": -1},
    )
    at = ["late", "timely"].index(positive)
    assert_monotone(server, model, lambda answer: np.array(answer["probabilities"])[:, at])


def test_selection_may_drop_a_monotone_input(server, dataset):
    body = {"monotone": {"km": 1, "w": 1}, "preprocess": {"select": {"k": 1}}, "name": unique()}
    model = server.train(dataset, target="minutes", algorithm="gradient_boosting", **body)
    answers = server.predict(model, [{"km": km / 4} for km in range(40)])["predictions"]
    assert answers == sorted(answers)


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ({"monotone": {"km": 1}, "algorithm": "random_forest"}, "cannot obey"),
        ({"monotone": {"km": 1}, "algorithm": "averaging"}, "cannot obey"),
        ({"monotone": {"km": 1}, "online": True}, "online"),
        ({"monotone": {"km": 1}, "preprocess": {"polynomial": 2}}, "polynomial"),
        ({"monotone": {"km": 1}, "ignore": ["km"]}, "not an input"),
        ({"monotone": {"km": 1}, "target": "zone"}, "two classes"),
        ({"monotone": {"km": 2}}, "monotone"),
        ({"monotone": {"zone": 1}}, "needs numbers"),
        ({"weight": "zone"}, "needs numbers"),
        ({"weight": "minutes"}, "is the target"),
        ({"weight": "w", "features": ["km", "w"]}, "remove it from `features`"),
        ({"weight": "w", "task": "clustering", "target": None}, "does not apply"),
        ({"metric": "rmsl"}, "did you mean"),
        ({"metric": "mape", "target": "zone"}, "not a metric of classification"),
    ],
    ids=str,
)
def test_what_cannot_hold_is_refused_at_once(server, dataset, body, advice):
    body = {"dataset": dataset, "name": unique(), "target": "minutes"} | body
    assert advice in server.checked(server.post("/train", json=body), 422)["detail"]


def test_auto_is_fitted_for_the_metric(server, dataset, regressor):
    usual = server.train(dataset, target="minutes", weight="w", name=unique())
    fresh = deliveries(2000, seed=1)
    y = fresh["minutes"].to_numpy()
    aimed, plain = (
        np.abs(1 - server.predict(model, fresh.to_dicts())["predictions"] / y).mean()
        for model in (regressor, usual)
    )
    assert aimed < 0.95 * plain
    assert regressor["summary"]["metric"] == "mape"


def test_a_diagnosis_keeps_the_metric_and_suggests_only_what_can_obey(server, regressor):
    result = server.job("/diagnose", model=regressor["ref"])["result"]
    assert result["metric"] == "mape"
    requests = [remedy["request"] for remedy in result["remedies"] if remedy["request"]]
    assert requests
    for request in requests:
        assert (request["weight"], request["monotone"]) == ("w", {"KM": 1, "bonus": -1})
        assert request["algorithm"] in ("gradient_boosting", "averaging")
        assert "polynomial" not in request.get("preprocess", {})


def test_a_new_metric_judges_the_live_version_too(server, dataset):
    body = {"target": "minutes", "algorithm": "gradient_boosting", "name": unique()}
    server.train(dataset, **body)
    weak = server.train(dataset, **body, metric="rmsle", params={"iterations": 3})
    assert not weak["promoted"]
    assert "rmsle" in weak["promotion"]
    assert server.train(dataset, **body, metric="mape")["promoted"]


@pytest.mark.parametrize("classes", [2, 3])
def test_balanced_accuracy_gives_rare_classes_their_due(server, classes):
    dataset, fresh = server.upload(rare_classes(1500, classes, 0)), rare_classes(2000, classes, 1)
    body = {"target": "y", "algorithm": "logistic_regression"}
    plain, aimed = (
        balanced_accuracy_score(fresh["y"], server.predict(model, fresh.to_dicts())["predictions"])
        for metric in (None, "balanced_accuracy")
        for model in [server.train(dataset, **body, metric=metric)]
    )
    assert aimed > plain + 0.1


def test_evaluation_uses_the_weights_if_the_rows_have_them(server, regressor):
    fresh = deliveries(300, seed=2)
    predicted = server.predict(regressor, fresh.to_dicts())["predictions"]
    errors = np.abs(1 - predicted / fresh["minutes"].to_numpy())
    weighted, plain = (
        server.job("/evaluate", model=regressor["ref"], dataset=server.upload(rows)["ref"])[
            "result"
        ]
        for rows in (fresh, fresh.drop("w"))
    )
    assert weighted["metrics"]["mape"] == pytest.approx(np.average(errors, weights=fresh["w"]))
    assert plain["metrics"]["mape"] == pytest.approx(errors.mean())
    assert (len(weighted["warnings"]), len(plain["warnings"])) == (0, 1)


def test_promotion_weighs_the_rows_of_both_versions_alike(server):
    def table(seed):
        X, heavy = normal(900, 2, seed), np.arange(900) % 3 == 0
        y = np.where(heavy, 1, -1) * X[:, 0] + X[:, 1] / 10
        return numbers(X[:, :1], y=y, w=np.where(heavy, 100, 1))

    body = {"target": "y", "algorithm": "linear_regression", "name": unique()}
    server.train_on(table(0), **body, features=["x0"])
    compared = server.train_on(table(1), **body, weight="w")["comparison"]["new_rows"]
    assert compared["live"]["rmse"] > 1.1
    assert compared["new"]["rmse"] < 0.5


def test_feedback_is_learned_by_its_weight(server):
    X = normal(400, 2)
    table = numbers(X[:, :1], y=X[:, 0] + X[:, 1] / 10, w=np.ones(400))
    body = {"target": "y", "algorithm": "linear_regression", "weight": "w", "online": True}
    name = server.train_on(table, **body)["name"]
    refused = server.post("/feedback", json={"model": name, "rows": [{"x0": 0, "y": 1, "w": -1}]})
    assert "negative" in server.checked(refused, 422)["detail"]
    heavy = [{"x0": x, "y": x + 2, "w": 8} for x in X[:100, 0]]
    tell(server, name, [*heavy, {"x0": 0, "y": 900, "w": 0}, {"x0": 0.5, "y": 2.5}])
    eventually(lambda: server.predict(name, [{"x0": 0}]).get("feedback") == 102)
    assert 0.5 < server.predict(name, [{"x0": 0}])["predictions"][0] < 2.5
    job = server.job(f"/models/{name}/retrain", promote=True)
    assert server.predict(job["model"], [{"x0": 0}])["predictions"][0] == pytest.approx(4 / 3, 0.05)


def test_feedback_that_the_metric_cannot_take_is_refused(server, regressor):
    rows = deliveries(1).with_columns(minutes=0).to_dicts()
    refused = server.post("/feedback", json={"model": regressor["name"], "rows": rows})
    assert "mape cannot take a target of 0" in server.checked(refused, 422)["detail"]


def test_intervals_are_the_same_in_a_request_and_in_a_batch(server, regressor, tmp_path):
    fresh = deliveries(1500, seed=3)
    answer = server.predict(regressor, fresh.to_dicts(), interval=0.9)
    y = fresh["minutes"].to_numpy()
    assert np.mean((answer["lower"] <= y) & (y <= answer["upper"])) == pytest.approx(0.9, abs=0.07)
    fresh.write_csv(file := tmp_path / "fresh.csv")
    printed = succeeding(server, "predict", regressor["ref"], file, "--interval", "0.9")
    table = pl.read_csv(printed.encode())
    assert table.columns == ["prediction", "lower", "upper"]
    assert table["upper"].to_list() == pytest.approx(answer["upper"])


def test_top_gives_the_likeliest_classes_in_order(server, tmp_path):
    table, file = rare_classes(300, 3, 0), tmp_path / f"{unique()}.csv"
    table.with_columns(w=1).write_csv(file)
    options = "--algorithm", "logistic_regression", "--weight", "w", "--metric", "accuracy"
    succeeding(server, "train", file, "--target", "y", *options)
    rows = table.drop("y").to_dicts()
    full, two, many = (
        server.predict(file.stem, rows, top=top, explain=True) for top in (None, 2, 9)
    )
    assert "probabilities" not in two
    assert two["contributions"] == full["contributions"]
    for probabilities, top, every in zip(
        full["probabilities"], two["top"], many["top"], strict=True
    ):
        ranked = sorted(zip(probabilities, full["classes"], strict=True), reverse=True)
        assert every == [{"label": label, "probability": p} for p, label in ranked]
        assert top == every[:2]
    body = {"dataframe_records": rows, "params": {"top": 2}}
    answer = server.checked(server.post(f"/models/{file.stem}/invocations", json=body), 200)
    assert answer["top"] == two["top"]
    printed = succeeding(server, "predict", file.stem, file, "--top", "2")
    first = next(csv.DictReader(printed.splitlines()))
    assert first["top_2_label"] == two["top"][0][1]["label"]
    assert float(first["top_1_probability"]) == pytest.approx(two["top"][0][0]["probability"])


def test_options_that_cannot_be_met_are_refused(server, dataset, regressor):
    body = {"algorithm": "linear_regression", "target": "minutes", "split": None, "name": unique()}
    unmeasured = server.train(dataset, **body)
    for model, options, advice in [
        (unmeasured, {"interval": 0.9}, "retrain it"),
        (regressor, {"interval": 0.9999}, "at most 0.99"),
        (regressor, {"interval": 90}, "less than 1"),
        (regressor, {"top": 2}, "does not apply"),
    ]:
        for path, rows in (
            ("", {"rows": deliveries(1).to_dicts()}),
            ("/batch", {"dataset": dataset}),
        ):
            refused = server.post(f"/predict{path}", json={"model": model["ref"]} | rows | options)
            assert advice in server.checked(refused, 422)["detail"]
