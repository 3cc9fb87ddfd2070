"""Models leave as files, and come in from other installations and from ONNX."""

import json

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

from fitserve import Client, HeldBackWarning
from tests.onnx_files import dense_layer, from_sklearn, run_onnx
from tests.servers import PATIENCE, eventually, fitserve, unique
from tests.service.lines import train_line
from tests.service.shop import ask, open_shop

FIT = {"target": "y", "algorithm": "logistic_regression"}


def customers(seed, count=300):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(count, 2)).round(2), columns=["a", "b"])
    table["plan"] = rng.choice(["basic", "plus", "pro"], count)
    table["area"] = rng.choice(["north", "south"], count)
    score = 2 * table.a - table.b + (table.plan == "pro") + rng.normal(0, 0.7, count)
    return table.assign(y=np.where(score > 0, "yes", "no"))


TABLE = customers(0)
NUMBERS = TABLE[["a", "b"]].to_numpy(np.float32)
ROWS = customers(1, 20).drop(columns="y").to_dict("records")


def export(server, ref, **query):
    answer = server.get(f"/models/{ref}/export", params=query)
    assert answer.status_code == 200, answer.text
    return answer.content


def import_job(server, content, name=None, **query):
    query |= {"name": name or unique(), "wait": PATIENCE}
    content = content if isinstance(content, bytes) else content.SerializeToString()
    return server.checked(server.post("/models/import", params=query, content=content), 200)


def imported(server, content, name=None, **query):
    job = import_job(server, content, name, **query)
    assert job["status"] == "succeeded", job["error"]
    return server.get(f"/models/{job['model']}").json()


def answers(server, model, rows=ROWS, **options):
    return server.predict(model, rows, **options) | {"model": None}


def onnx_logistic(labels=TABLE.y):
    return from_sklearn(LogisticRegression().fit(NUMBERS, labels), NUMBERS[:1])


@pytest.fixture(scope="module")
def trained(server):
    return server.train_on(TABLE, **FIT)


def test_a_model_moves_to_another_installation_and_outlasts_a_restart(
    server, trained, start_server
):
    other = start_server()
    model = imported(other, export(server, trained["ref"]), "churn")
    assert (model["ref"], model["aliases"], model["dataset"]) == ("churn:1", ["live"], None)
    assert (model["metrics"], model["summary"]) == (trained["metrics"], trained["summary"])
    other.stop()
    restarted = start_server(workers=0)
    assert answers(restarted, "churn", explain=True) == answers(server, trained, explain=True)


def test_an_imported_model_does_not_know_its_training_rows_and_can_be_retrained(server, trained):
    model = imported(server, export(server, trained["ref"]))
    result = server.job("/evaluate", model=model["ref"], dataset=trained["dataset"])["result"]
    assert (result["rows"], result["trained_rows"]) == (len(TABLE), 0)
    assert "imported" in model["warnings"][-1]
    assert len(model["warning_columns"]) == len(model["warnings"])
    assert "imported" in server.post("/diagnose", json={"model": model["ref"]}).json()["detail"]
    assert server.job(f"/models/{model['name']}/retrain")["status"] == "succeeded"


def test_an_alias_is_exported_with_what_it_learned_online(server):
    name = server.train_on(TABLE, **FIT, online=True)["name"]
    rows = [row | {"y": "no"} for row in ROWS]
    server.checked(server.post("/feedback", json={"model": name, "rows": rows}), 200, 202)
    eventually(lambda: server.predict(name, ROWS).get("feedback") == len(rows))
    learned, plain = (imported(server, export(server, ref)) for ref in (name, f"{name}:1"))
    found = [server.predict(one, ROWS)["probabilities"] for one in (learned, name, plain)]
    assert found[0] == found[1] != found[2]
    assert learned["learns_online"]


def test_histories_leave_only_on_request_and_never_after_an_erasure(server):
    name = open_shop(server)["name"]
    refusal = server.checked(server.get(f"/models/{name}/export"), 422)
    assert "each user's id and history" in refusal["detail"]
    content = export(server, name, with_rows=True)
    copy = imported(server, content)["name"]
    ranked = [ask(server, model, user=3)["recommendations"] for model in (name, copy)]
    assert ranked[0] == ranked[1]

    assert server.delete(f"/models/{name}/users/3").is_success
    server.checked(server.get(f"/models/{name}:1/export?with_rows=true"), 409)
    imported(server, content, name, promote="true")
    assert ask(server, name, user=3)["source"] == "popular"
    assert server.job(f"/models/{name}/retrain", promote=True)["status"] == "succeeded"
    export(server, name, with_rows=True)


@pytest.mark.parametrize("algorithm", ["implicit_als", "content_based", "hybrid"])
def test_an_alias_is_exported_with_the_changes_to_its_items(server, algorithm):
    name = open_shop(server, algorithm)["name"]
    rows = [{"item_id": "jazz-0", "available": False}, {"item_id": "jazz-new", "genre": "jazz"}]
    server.checked(server.put(f"/models/{name}/items", json={"rows": rows}), 200)
    copy = imported(server, export(server, name, with_rows=True))["name"]
    body = {"user": 3, "candidates": ["jazz-0", "jazz-3", "jazz-new"], "include_seen": True}
    original, copied = (ask(server, model, **body)["recommendations"] for model in (name, copy))
    assert copied == original
    assert {entry["item"] for entry in copied} == {"jazz-3", "jazz-new"}


def test_keys_limit_who_exports_and_imports(keyed, key_with):
    model = keyed.train_on(TABLE, **FIT)
    path, name = f"/models/{model['name']}/export", model["name"]
    for headers in (key_with("predict"), key_with("admin", models=["other"])):
        assert keyed.get(path, headers=headers).status_code == 403
    content = keyed.get(path, headers=(writer := key_with("write"))).content
    for headers in (writer, key_with("admin", models=["other"])):
        answer = keyed.post(f"/models/import?name={name}", content=content, headers=headers)
        assert answer.status_code == 403


def test_a_repeated_import_with_one_idempotency_key_is_one_job(server, trained):
    request = {"content": export(server, trained["ref"]), "headers": {"idempotency-key": unique()}}
    path = f"/models/import?name={unique()}&wait={PATIENCE}"
    assert server.post(path, **request).json()["id"] == server.post(path, **request).json()["id"]


def test_the_sweep_keeps_the_file_of_a_waiting_import(store, tmp_path):
    from service.exchange.request import ModelImportRequest
    from service.jobs.payloads import ImportModelPayload

    (path := tmp_path / "upload").write_bytes(b"a model")
    blob = store.blobs.put(path, "imports")
    payload = ImportModelPayload(file=blob, options=ModelImportRequest(name="churn"))
    job = store.jobs.submit(payload.submission("churn"))
    store.blobs.sweep(-1)
    kept = store.blobs.path(blob)
    store.jobs.cancel(job.id)
    store.blobs.sweep(-1)
    assert not kept.exists()


def test_a_name_keeps_its_task_and_target(server, trained):
    job = import_job(server, export(server, trained["ref"]), train_line(server, 1)["name"])
    assert "choose another `name`" in job["error"]


def test_an_onnx_classifier_answers_and_is_measured_as_in_scikit_learn(server):
    forest = RandomForestClassifier(10, min_samples_leaf=9, random_state=0).fit(NUMBERS, TABLE.y)
    model = imported(server, from_sklearn(forest, NUMBERS[:1]), columns="a,b", target="y")
    new = customers(2)
    expected = forest.predict_proba(new[["a", "b"]].to_numpy(np.float32))
    answer = server.predict(model, new.to_dict("records"), explain=True)
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-6)
    assert (answer["classes"], model["algorithm"]) == (["no", "yes"], "onnx")

    body = {"model": model["ref"], "dataset": server.upload(new)["ref"]}
    metrics = server.job("/evaluate", **body)["result"]["metrics"]
    assert metrics["log_loss"] == pytest.approx(log_loss(new.y, expected.astype(float)), rel=1e-4)
    scored = server.job("/predict/batch", **body)["result"]["dataset"]
    rows = server.get(f"/datasets/{scored}/rows", params={"limit": 20}).json()["items"]
    assert [row["prediction"] for row in rows] == answer["predictions"][:20]
    assert server.get(f"/models/{model['ref']}/report").status_code == 200
    moved = imported(server, export(server, model["ref"]))
    assert answers(server, moved) == answers(server, model)


def test_an_onnx_pipeline_takes_its_columns_and_categories_by_name(server):
    steps = (
        (StandardScaler(), ["a", "b"]),
        (OneHotEncoder(handle_unknown="ignore"), ["plan", "area"]),
    )
    inputs = TABLE.drop(columns="y").astype({"a": "f4", "b": "f4", "plan": object, "area": object})
    pipeline = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    model = imported(server, from_sklearn(pipeline.fit(inputs, TABLE.y), inputs[:1]), target="y")
    rows = [*ROWS, ROWS[0] | {"plan": "north"}]
    answer = server.predict(model, rows)
    expected = pipeline.predict_proba(pd.DataFrame(rows))
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)
    assert "'plan' has categories that the model has not seen" in answer["warnings"][0]
    missing = server.post("/predict", json={"model": model["ref"], "rows": [ROWS[0] | {"a": None}]})
    assert "missing values" in server.checked(missing, 422)["detail"]


def test_an_onnx_regressor_answers_as_in_scikit_learn(server):
    booster = GradientBoostingRegressor(n_estimators=10).fit(NUMBERS, NUMBERS @ [1, 3])
    model = imported(server, from_sklearn(booster, NUMBERS[:1]), columns="a,b")
    expected = booster.predict(np.float32([[row["a"], row["b"]] for row in ROWS]))
    assert server.predict(model, ROWS)["predictions"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("layer", "classes", "expected"),
    [
        (dense_layer([[1, 0, 0], [0, 1, 0]], rows=1), "z,x,y", np.exp([2, 0, 1])),
        (dense_layer([[1], [0]]), "0,1", [1, np.e]),
        (dense_layer([[1], [0]], then="Sigmoid"), "true,false", [np.e, 1]),
    ],
)
def test_a_networks_logits_become_probabilities_of_sorted_classes(server, layer, classes, expected):
    model = imported(server, layer, columns="a,b", classes=classes)
    found = server.predict(model, [{"a": 1, "b": 2}] * 2)["probabilities"]
    np.testing.assert_allclose(found, [expected / np.sum(expected)] * 2, atol=1e-6)


def with_external_weights():
    weights = (model := dense_layer([[1], [0]])).graph.initializer[0]
    weights.ClearField("raw_data")
    weights.data_location = TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="weights.bin")
    return model


@pytest.mark.parametrize(
    ("make", "columns", "reason"),
    [
        (lambda: b"a,b\n1,2\n", "a,b", "neither an exported model nor a whole ONNX file"),
        (lambda: onnx_logistic()[:-40], "a,b", "neither an exported model nor a whole ONNX file"),
        (with_external_weights, "a,b", "external files"),
        (lambda: dense_layer([[1], [0]], then="Gelu", domain="com.microsoft"), "a,b", "custom"),
        (lambda: dense_layer([[1], [0]], then="Absent"), "a,b", "cannot be used"),
        (lambda: dense_layer([[1], [0]]), "a", "has 2 columns, and `columns` names 1"),
        (lambda: dense_layer([[1], [0]], rows=8), "a,b", "dynamic first axis"),
        (lambda: dense_layer([[1, 2], [0, 1]]), "a,b", "task=classification"),
        (lambda: from_sklearn(LinearSVC().fit(NUMBERS, TABLE.y), NUMBERS[:1]), "a,b", "proba"),
    ],
)
def test_a_file_that_cannot_be_served_is_refused_with_the_reason(server, make, columns, reason):
    job = import_job(server, make(), name := unique(), columns=columns)
    assert reason in job["error"]
    assert server.get(f"/models/{name}").status_code == 404


def test_safe_promotion_compares_an_imported_version_with_the_live_one(server):
    name = server.train_on(TABLE, **FIT)["name"]
    reversed_labels = onnx_logistic(TABLE.y.map({"yes": "no", "no": "yes"}))
    assert "roc_auc" in imported(server, reversed_labels, name, columns="a,b")["promotion"]
    assert "not be sending" in imported(server, onnx_logistic(), name, columns="a,c")["promotion"]
    assert imported(server, onnx_logistic(), name, columns="a,b")["promoted"]

    # The live version is now one with no rows of its own.
    assert "`dataset`" in imported(server, onnx_logistic(), name, columns="a,b")["promotion"]
    new = {"columns": "a,b", "dataset": server.upload(customers(3))["name"]}
    assert not imported(server, reversed_labels, name, **new)["promoted"]
    assert imported(server, onnx_logistic(), name, **new)["comparison"]["new_rows"]["rows"] == 300


def test_a_trained_version_shadows_an_onnx_one_and_then_replaces_it(server):
    name = imported(server, dense_layer([[0], [-1]]), columns="a,b", target="y", classes="no,yes")[
        "name"
    ]
    dataset = server.upload(TABLE)
    server.train(dataset, name=name, **FIT, promote=False)
    for trial, answering in [({"shadow": 2}, 1), ({"canary": {"version": 2, "share": 1}}, 2)]:
        server.checked(server.put(f"/models/{name}/aliases/live", json={"version": 1} | trial), 200)
        assert server.predict(name, ROWS)["model"] == f"{name}:{answering}"
    assert server.train(dataset, name=name, **FIT, features=["a", "b"])["promoted"]


@pytest.mark.parametrize("format", ["fitserve", "onnx"])
def test_an_imported_model_is_monitored_for_drift_and_outcomes(server, trained, format):
    reference = {"dataset": server.upload(customers(4))["ref"]} if format == "onnx" else {}
    name = imported(server, export(server, trained["ref"], format=format), **reference)["name"]
    table, ids = customers(5).assign(plan="pro"), list(range(300))
    table["a"] *= 100
    server.predict(name, table.drop(columns="y").to_dict("records"), ids=ids)
    outcomes = {"model": name, "ids": ids, "rows": table[["y"]].to_dict("records")}
    server.checked(server.post("/feedback", json=outcomes), 200)
    report = server.get(f"/models/{name}/monitor").json()
    assert (report["drifted"], report["performance"]["rows"]) == (["a", "plan"], 300)


def test_our_own_onnx_file_runs_alone_and_comes_back_with_its_threshold(server):
    model = server.train_on(TABLE, **FIT, threshold=0.9)
    content = export(server, model["ref"], format="onnx")
    expected = server.predict(model, ROWS)["predictions"]
    assert run_onnx(content, ROWS)["predictions"].tolist() == expected
    again = imported(server, content)
    assert (again["target"], server.predict(again, ROWS)["predictions"]) == ("y", expected)


def test_the_client_exports_and_imports(server, trained, tmp_path):
    with Client(server.url) as client:
        for path in (tmp_path / "churn.fitserve", tmp_path / "churn.onnx"):
            client.export_model(trained, path)
            model = client.import_model(path, name := unique())
            assert (model["algorithm"] == "onnx") == (path.suffix == ".onnx")
        with pytest.warns(HeldBackWarning):
            client.import_model(path, name)
        assert client.import_model(path, name, promote=True)["aliases"] == ["live"]


@pytest.mark.slow
def test_the_commands_export_and_import(server, trained, tmp_path):
    path, name = str(tmp_path / "churn.onnx"), unique()
    assert fitserve("export", trained["ref"], path, url=server.url).returncode == 0
    command = "import", path, "--name", name, "--onnx", "target=left"
    done = fitserve(*command, "--json", url=server.url)
    assert json.loads(done.stdout)["target"] == "left"
    held = fitserve(*command, url=server.url)
    assert (held.returncode, "Traceback" in held.stderr) == (3, False)
