import numpy as np
import polars as pl
import pytest

from tests.frames import churn, customers, normal, numbers
from tests.service.lines import endless_training

LOGISTIC = {"algorithm": "logistic_regression", "target": "churned"}
LINEAR = {"algorithm": "linear_regression", "target": "y"}


@pytest.fixture(scope="module")
def dataset(server):
    return server.upload(customers())["name"]


def test_a_model_is_measured_beside_its_baseline_then_refitted_on_all_rows(server):
    model = server.train_on(churn(), **LOGISTIC)
    assert model["summary"]["rows"] == pytest.approx(
        {"train": 360, "validation": 120, "test": 120, "served": 600}, abs=1
    )
    assert model["metrics"]["test"]["roc_auc"] > 0.85
    assert model["metrics"]["baseline"]["roc_auc"] == 0.5
    assert [column["name"] for column in model["inputs"]] == ["plan", "months", "fee"]
    assert "'customer_id'" in model["warnings"][0]
    assert server.post("/predict", json=model["example"]).json()["model"] == model["ref"]


def test_a_multi_label_threshold_must_be_a_probability(server):
    labels = server.upload("x,a,b\n0.5,0,1\n1.5,1,0\n")
    body = {"dataset": labels["ref"], "target": ["a", "b"], "threshold": 50}
    assert "from 0 to 1" in server.checked(server.post("/train", json=body), 422)["detail"]


def test_coefficients_are_in_the_users_units(server, dataset):
    body = {"algorithm": "linear_regression", "target": "spend", "features": ["months", "fee"]}
    summary = server.train(dataset=dataset, name="spend", **body)["summary"]
    assert summary["coefficients"] == pytest.approx({"months": 3, "fee": 2}, abs=0.02)


@pytest.mark.parametrize(
    ("change", "status", "says"),
    [
        ({"dataset": "nowhere"}, 404, "'nowhere'"),
        ({"target": "churnd"}, 422, "did you mean 'churned'"),
        ({"target": None}, 422, "`target`"),
        ({"algorithm": "random_forrest"}, 422, "did you mean 'random_forest'"),
        ({"algorithm": "linear_regression"}, 422, "Regression needs numbers"),
        ({"target": "spend"}, 422, "use regression"),
        ({"params": {"l2": -1}}, 422, "'l2'"),
        ({"params": {"sover": "newton"}}, 422, "did you mean 'solver'"),
        ({"task": "clustering"}, 422, "not for clustering"),
        ({"features": ["churned"]}, 422, "is the target"),
        ({"positive": "yess"}, 422, "did you mean 'yes'"),
        ({"target": "plan", "threshold": 0.4}, 422, "two classes"),
        ({"split": {"validation": 0.6, "test": 0.5}}, 422, "leave some rows"),
        ({"split": {"time": "plan"}}, 422, "dates or numbers"),
        ({"search": {"metric": "rmse"}}, 422, "not a metric"),
        ({"algorithm": "random_forest", "online": True}, 422, "cannot learn `online`"),
        ({"algorithm": "kmeans"}, 422, "`target` does not apply"),
        ({"colour": "red"}, 422, "colour"),
    ],
)
def test_a_request_that_cannot_work_is_refused_at_once(server, dataset, change, status, says):
    answer = server.post("/train", json={"dataset": dataset, "name": "never", **LOGISTIC, **change})
    assert answer.status_code == status
    assert says in answer.json()["detail"]
    assert server.get("/models/never").status_code == 404


def test_a_name_keeps_its_task(server):
    model = server.train_on(churn(), **LOGISTIC)
    answer = server.post("/train", json={"dataset": model["name"], "algorithm": "kmeans"})
    assert answer.status_code == 409
    assert server.get(f"/models/{model['name']}").json()["ref"] == model["ref"]


@pytest.mark.parametrize("with_ids", [True, False])
def test_the_same_rows_appended_again_do_not_raise_the_held_out_figures(server, with_ids):
    noise = churn(2000).with_columns(pl.col("churned").shuffle(0))
    noise = noise if with_ids else noise.drop("customer_id")
    name = server.upload(noise)["name"]
    server.upload(noise, name=name, append=True)
    model = server.train(dataset=name, algorithm="random_forest", target="churned")
    assert model["metrics"]["test"]["roc_auc"] < 0.65


def test_rows_that_repeat_by_nature_are_on_every_side(server):
    a, b = np.random.default_rng(0).integers(2, size=(2, 400))
    table = pl.DataFrame({"a": a, "b": b, "y": a ^ b})
    model = server.train_on(table, algorithm="random_forest", target="y")
    assert model["metrics"]["test"]["accuracy"] == 1


def test_different_whole_numbers_are_a_feature_not_an_identifier(server):
    size = np.random.default_rng(0).choice(np.arange(800, 4500), 47, replace=False)
    model = server.train_on(pl.DataFrame({"size": size, "y": 130.5 * size}), **LINEAR)
    assert model["summary"]["coefficients"] == pytest.approx({"size": 130.5})


def test_a_split_column_is_obeyed_and_its_test_rows_are_never_fitted(server):
    x, side = np.linspace(0, 1, 90), np.tile(["train", "Train", "test"], 30)
    table = pl.DataFrame({"x": x, "part": side, "y": x + 100.0 * (side == "test")})
    model = server.train_on(table, **LINEAR)
    assert model["metrics"]["test"]["rmse"] == pytest.approx(100)
    assert server.predict(model["ref"], [{"x": 0.5}])["predictions"] == pytest.approx([0.5])


def test_a_time_split_measures_on_the_latest_rows(server):
    day = np.random.default_rng(0).permutation(100)
    table = numbers(normal(100, 1), day=day, y=50.0 * (day >= 80) + 1e-3 * day)
    model = server.train_on(table, **LINEAR, features=["x0"], split={"time": "day"})
    assert model["metrics"]["validation"]["rmse"] < 1
    assert model["metrics"]["test"]["rmse"] == pytest.approx(50, abs=1)


def test_a_group_split_keeps_a_group_from_measuring_itself(server):
    shop = np.repeat(np.arange(60), 10)
    X = normal(60, 3)[shop] + normal(600, 3, seed=1) / 100
    table = numbers(X, shop=shop, y=normal(60, 1, seed=2)[shop, 0])
    body = {"algorithm": "random_forest", "target": "y", "ignore": ["shop"]}
    assert server.train_on(table, **body)["metrics"]["test"]["r2"] > 0.9
    assert server.train_on(table, **body, split={"group": "shop"})["metrics"]["test"]["r2"] < 0.3


def test_no_split_gives_no_held_out_figures(server):
    metrics = server.train_on(churn(), **LOGISTIC, split=None)["metrics"]
    assert [part for part, values in metrics.items() if values] == ["train"]


def test_a_test_side_with_one_class_has_no_roc_auc(server):
    side = ["train"] * 8 + ["test"] * 2
    table = numbers(normal(10, 1), y=[0, 1] * 4 + [1, 1], split=side)
    model = server.train_on(table, algorithm="logistic_regression", target="y")
    assert model["metrics"]["test"]["roc_auc"] is None


def test_a_model_of_noise_or_one_that_needs_more_inputs_does_not_go_live(server):
    name = server.train_on(churn(), **LOGISTIC, ignore=["fee"])["name"]
    noise = server.upload(churn().with_columns(pl.col("churned").shuffle(0)))["name"]
    jobs = [
        server.job("/train", dataset=noise, name=name, **LOGISTIC, ignore=["fee"]),
        server.job("/train", dataset=name, **LOGISTIC),
        server.job("/train", dataset=name, **LOGISTIC, features=["months", "plan"]),
    ]
    assert [job["result"]["promoted"] for job in jobs] == [False, False, True]
    assert "not clearly better than" in jobs[0]["result"]["warnings"][-1]


def test_a_threshold_meets_its_goal_and_decides_the_predictions(server):
    model = server.train_on(churn(2000), **LOGISTIC, threshold={"recall": 0.97})
    assert model["metrics"]["validation"]["recall"] >= 0.97
    answer = server.predict(model["ref"], churn(200, seed=1).to_dicts())
    above = np.array(answer["probabilities"])[:, 1] > model["summary"]["threshold"]
    assert answer["predictions"] == np.where(above, "yes", "no").tolist()
    assert model["summary"]["threshold"] < 0.4


def test_a_rate_that_diverges_fails_the_job_and_publishes_nothing(server):
    name = server.upload(numbers(normal(50, 2), y=normal(50, 1, seed=1)[:, 0]))["name"]
    params = {"solver": "gradient_descent", "learning_rate": 50}
    job = server.job("/train", dataset=name, **LINEAR, params=params)
    assert job["status"] == "failed"
    assert "learning_rate" in job["error"]
    assert server.get(f"/models/{name}").status_code == 404


def test_warnings_name_a_giveaway_a_rare_class_and_unlabelled_rows(server):
    labels = churn()["churned"].scatter([0, 1], "maybe").scatter([2, 3, 4], None)
    table = churn().with_columns(
        labels, refund=labels.replace_strict({"yes": 5, "no": 0, "maybe": 1})
    )
    warnings = " ".join(server.train_on(table, **LOGISTIC)["warnings"])
    assert "'refund' alone gives the target away" in warnings
    assert "too rare to measure: 'maybe'" in warnings
    assert "empty target were left out: 3" in warnings


@pytest.mark.parametrize("method", ["filter", "forward", "l1"])
def test_after_selection_the_model_asks_only_for_what_it_kept(server, method):
    X = normal(300, 8)
    table = numbers(X, y=2 * X[:, 3] - X[:, 6])
    model = server.train_on(table, **LINEAR, preprocess={"select": {"method": method, "k": 2}})
    answer = server.predict(model["ref"], [{"x3": 1, "x6": 5}], explain=True)
    assert answer["predictions"] == pytest.approx([-3])
    assert list(answer["contributions"][0]) == ["x3", "x6"]


def test_the_catalogue_gives_each_algorithms_tasks_and_parameters(server):
    listed = {entry["name"]: entry for entry in server.get("/algorithms").json()["items"]}
    assert listed["random_forest"]["tasks"] == ["classification", "regression", "multilabel"]
    assert listed["random_forest"]["params"]["properties"]["trees"]["default"] == 100
    assert all(entry["description"] for entry in listed.values())


def test_the_catalogue_has_the_parameters_that_a_task_reads_itself(server):
    items = server.get("/algorithms").json()["items"]
    params = {entry["name"]: entry["params"]["properties"] for entry in items}
    assert params["theta"].keys() == {"seed", "drift", "gaps", "season"}
    assert params["theta"]["gaps"]["enum"] == ["auto", "zero", "unknown"]
    assert "event_weights" in params["ease"]
    assert {name: rules["x-tasks"] for name, rules in params["auto"].items()} == {
        "event_weights": ["recommendation"],
        "gaps": ["forecast"],
        "season": ["forecast"],
    }


@pytest.mark.parametrize("split", [None, {}])
def test_a_large_table_with_a_handful_of_labels_is_measured_on_them(server, split):
    x = np.tile([-3.0, 3.0], 100_000) + normal(200_000, 1)[:, 0] / 10
    table = pl.DataFrame({"x": x, "y": ["low", "high"] * 5 + [None] * 199_990})
    model = server.train_on(table, algorithm="self_training", target="y", split=split)
    assert model["metrics"]["train"]["accuracy"] == 1


@pytest.mark.parametrize("algorithm", ["gradient_boosting", "mlp"])
def test_the_served_model_reports_why_the_measured_one_stopped(server, algorithm):
    table, body = churn(1500), {"algorithm": algorithm, "target": "churned"}
    measured, served = (server.train_on(table, **body, refit=refit) for refit in (False, True))
    assert served["summary"]["stopped"] == measured["summary"]["stopped"]
    assert "stopped falling" in served["summary"]["stopped"]


def test_a_clustering_baseline_keeps_its_digits_far_from_zero(server):
    table = pl.DataFrame({"x": 1.7e12 + np.tile([0.25, 10.25], 100)})
    body = {"params": {"clusters": 2}, "preprocess": {"scale": "none"}}
    model = server.train_on(table, algorithm="kmeans", **body)
    assert model["metrics"]["baseline"]["inertia"] == pytest.approx(40 * 25, rel=0.1)


def test_a_model_whose_first_training_is_unfinished_names_its_job(server):
    body = endless_training(server)
    name, job = body["dataset"], server.checked(server.post("/train", json=body), 202)["id"]

    def details():
        asked = server.post("/predict", json={"model": name, "rows": [{"x": 1}]})
        answers = asked, server.get(f"/models/{name}"), server.get(f"/models/{name}/monitor")
        return [server.checked(answer, 404)["detail"] for answer in answers]

    try:
        assert all(f"/jobs/{job}" in detail for detail in details())
    finally:
        server.post(f"/jobs/{job}/cancel")
    assert all("There is no model named" in detail for detail in details())
