import io

import numpy as np
import polars as pl
import pytest

from tests.frames import churn, customers, normal, numbers

ROW = {"plan": "basic", "months": 3, "fee": 29.9}


def train(server, table, **body):
    return server.train_on(table, **body)["ref"]


@pytest.fixture(scope="module", params=["logistic_regression", "random_forest"])
def model(server, request):
    return train(server, churn(), algorithm=request.param, target="churned")


def test_a_classifier_answers_with_labels_and_probabilities(server, model):
    answer = server.predict(model, [ROW, {"plan": "pro", "months": 58, "fee": 40}])
    assert list(answer) == ["model", "predictions", "classes", "probabilities"]
    assert (answer["predictions"], answer["classes"]) == (["yes", "no"], ["no", "yes"])
    assert np.sum(answer["probabilities"], axis=1) == pytest.approx([1, 1])


def test_cells_are_matched_by_name_in_any_order(server):
    z, a = normal(30, 2).T
    table = pl.DataFrame({"z": z, "a": a, "y": 10 * z + a})
    model = train(server, table, algorithm="linear_regression", target="y")
    answer = server.predict(model, [{"a": 1, "z": 2}, {"z": 2, "other": "x", " A": "1"}])
    assert answer["predictions"] == pytest.approx([21, 21])


def test_arrays_are_typed_by_their_columns(server, model):
    arrays = server.predict(model, [["29.9", "Basic ", 3]], columns=["fee", "plan", "months"])
    assert arrays == server.predict(model, [ROW])


def test_a_body_is_read_alike_with_and_without_options(server):
    ids = [2**70, 2**70 + 1]
    table = {"shop": [str(id) for id in ids] * 20, "x": normal(40, 1)[:, 0], "y": [0.0, 9.5] * 20}
    dataset = server.upload(table, types="shop:category")
    model = server.train(dataset, algorithm="linear_regression", target="y")
    rows = [{"shop": ids[at % 2], "x": x} for at, x in enumerate(normal(100, 1)[:, 0].tolist())]
    plain = server.predict(model, rows)
    assert plain == server.predict(model, rows, explain=False)
    assert plain["predictions"] == pytest.approx([0, 9.5] * 50, abs=0.5)


def test_a_missing_value_and_an_unseen_category_get_finite_answers(server, model):
    answer = server.predict(model, [ROW | {"months": None}, ROW | {"plan": "green"}])
    assert np.isfinite(answer["probabilities"]).all()
    assert "'green'" in answer["warnings"][0]


@pytest.mark.parametrize(
    ("rest", "says"),
    [
        ('"rows": [1, 2, 3]', "must be an object"),
        ('"rows": []', "rows"),
        ('"rows": [{"plan": "pro", "fee": 1}]', "'months'"),
        ('"rows": [{"plan": "pro", "fee": 1, "months": 1e999}]', "row 0, column 'months'"),
        ('"rows": [{"plan": "pro", "fee": 1, "months": "abc"}]', "row 0, column 'months'"),
        ('"rows": [{}], "explian": true', "explian"),
        ('"rows": [{}], "reconstruct": true', "`reconstruct` does not apply"),
    ],
)
def test_a_bad_request_is_a_422_that_names_the_cause(server, model, rest, says):
    answer = server.post("/predict", content=f'{{"model": "{model}", {rest}}}')
    assert answer.status_code == 422
    assert says in answer.json()["detail"]


@pytest.mark.parametrize("labels", [["007", "7"], [False, True], [2**53 + 1, 2**53 + 3]])
def test_labels_keep_their_type_and_spelling(server, labels):
    x = np.linspace(-1, 1, 40)
    table = pl.DataFrame({"x": x, "y": [labels[int(value > 0)] for value in x]})
    model = train(server, table, algorithm="logistic_regression", target="y")
    predictions = server.predict(model, [{"x": -1}, {"x": 1}])["predictions"]
    assert repr(predictions) == repr(labels)


def test_a_batch_job_gives_the_answers_of_a_request(server, model):
    fresh = churn(10_000, seed=1)
    body = {"model": model, "dataset": server.upload(fresh)["name"], "keep": ["customer_id"]}
    name = server.job("/predict/batch", **body)["result"]["dataset"]
    content = server.get(f"/datasets/{name}/download", params={"format": "parquet"}).content
    answers, expected = (
        pl.read_parquet(io.BytesIO(content)),
        server.predict(model, fresh.to_dicts()),
    )
    assert answers.columns == ["customer_id", "prediction", "probability_no", "probability_yes"]
    assert answers["customer_id"].to_list() == fresh["customer_id"].to_list()
    assert answers["prediction"].to_list() == expected["predictions"]
    np.testing.assert_allclose(answers[:, 2:], expected["probabilities"], atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "target"),
    [
        ("linear_regression", "spend"),
        ("random_forest", "spend"),
        ("gradient_boosting", "spend"),
        ("logistic_regression", "churned"),
        ("naive_bayes", "churned"),
        ("decision_tree", "churned"),
        ("gradient_boosting", "churned"),
    ],
)
def test_base_plus_contributions_is_the_output(server, algorithm, target):
    model = train(server, customers(), algorithm=algorithm, target=target, features=list(ROW))
    answer = server.predict(model, customers(20, seed=1).to_dicts(), explain=True)
    totals = np.add(answer["base"], [sum(row.values()) for row in answer["contributions"]])
    if answer["explained"] == "log_odds":
        totals = 1 / (1 + np.exp(-totals))
    output = answer["predictions"] if target == "spend" else np.array(answer["probabilities"])[:, 1]
    np.testing.assert_allclose(totals, output, rtol=1e-4, atol=1e-5)
    assert list(answer["contributions"][0]) == list(ROW)


@pytest.mark.parametrize("chain", [False, True])
def test_multi_label_answers_with_the_labels_that_apply(server, chain):
    X = normal(300, 2)
    table = numbers(X, warm=(X[:, 0] > 0).astype(int), dry=X[:, 1] > 0)
    model = train(
        server, table, algorithm="logistic_regression", target=["warm", "dry"], chain=chain
    )
    answer = server.predict(model, [[2, 2], [2, -2], [-2, -2]], columns=["x0", "x1"])
    assert answer["predictions"] == [["dry", "warm"], ["warm"], []]
    feedback = {"model": model, "rows": [{"x0": 0, "x1": 0, "warm": 7, "dry": True}]}
    assert "'warm'" in server.checked(server.post("/feedback", json=feedback), 422)["detail"]


def test_clusters_are_counted_and_their_centres_are_in_the_users_units(server):
    centres = np.array([[100, 0], [200, 0], [150, 9]])
    table = numbers(np.repeat(centres, 80, axis=0) + normal(240, 2) * [3, 0.3])
    model = server.train_on(table, algorithm="kmeans")
    answer = server.predict(model["ref"], centres.tolist(), columns=["x0", "x1"])
    found = [model["summary"]["centers"][cluster]["x0"] for cluster in answer["predictions"]]
    assert found == pytest.approx(centres[:, 0], abs=2)
    assert max(answer["distances"]) < 0.1
    assert model["summary"]["elbow"]
    assert model["metrics"]["test"]["inertia"] < model["metrics"]["baseline"]["inertia"] / 20


def test_a_projection_reconstructs_rows_in_the_users_units(server):
    t = normal(200, 1)[:, 0]
    model = train(server, pl.DataFrame({"cm": 170 + 10 * t, "kg": 70 + 5 * t}), algorithm="pca")
    answer = server.predict(model, [{"cm": 190, "kg": 80}], reconstruct=True)
    assert len(answer["predictions"][0]) == 1
    assert answer["reconstructions"] == [pytest.approx({"cm": 190, "kg": 80})]


def test_words_of_a_text_column_are_learned(server):
    rng = np.random.default_rng(0)
    spam = rng.random(300) < 0.5
    filler = [" ".join(f"word{n}" for n in rng.integers(200, size=8)) for _ in spam]
    texts = [
        f"{words} {'prize' if flag else 'lunch'}" for words, flag in zip(filler, spam, strict=True)
    ]
    table = pl.DataFrame({"text": texts, "length": rng.random(300), "spam": spam})
    for algorithm in ("logistic_regression", "naive_bayes", "random_forest"):
        model = train(server, table, algorithm=algorithm, target="spam")
        rows = [{"text": text, "length": 0.5} for text in ("A PRIZE!", "lunch today?")]
        assert server.predict(model, rows)["predictions"] == [True, False]


def test_labels_in_another_letter_case_are_measured_as_the_same(server, model):
    table = churn(100, seed=5)
    metrics = [
        server.job("/evaluate", model=model, dataset=server.upload(one)["ref"])["result"]["metrics"]
        for one in (table, table.with_columns(pl.col("churned").str.to_uppercase()))
    ]
    assert metrics[0] == metrics[1]


def test_a_column_of_ids_is_refused_as_a_target(server):
    body = {"dataset": server.upload(churn(100))["ref"], "target": "customer_id"}
    assert "recurring classes" in server.checked(server.post("/train", json=body), 422)["detail"]


@pytest.mark.parametrize(
    ("unit", "preprocess", "clipped"),
    [(1, {}, 1e20), (1, {}, -1e308), (1e-12, {}, 1e6), (1, {"polynomial": 3}, 1e7)],
)
def test_a_number_so_large_that_it_is_clipped_gets_a_warning(server, unit, preprocess, clipped):
    x = np.arange(60) / 7
    table = {"x": x * unit, "other": np.cos(x), "y": 2 * x - 3}
    model = train(server, table, algorithm="linear_regression", target="y", preprocess=preprocess)
    usual = [{"x": 100 * unit, "other": None}]
    assert "warnings" not in server.predict(model, usual)
    asked = [*usual, {"x": clipped, "other": 0}]
    for options in ({}, {"explain": True}):
        assert server.predict(model, asked, **options)["warning_columns"] == [["x"]]
    dataset = server.upload(pl.DataFrame(asked, strict=False))["ref"]
    batch = server.job("/predict/batch", model=model, dataset=dataset)
    assert batch["result"]["warning_columns"] == [["x"]]


def test_a_job_on_a_dataset_that_lacks_inputs_is_refused_with_all_their_names(server, model):
    body = {"model": model, "dataset": server.upload({" Months": [1, 2], "z": [1, 2]})["ref"]}
    for path, lacking in [
        ("/predict/batch", "'plan', 'fee'"),
        ("/evaluate", "'plan', 'fee', 'churned'"),
    ]:
        assert lacking in server.checked(server.post(path, json=body), 422)["detail"]
