"""A cell means the same to a model on every route that can bring it."""

import numpy as np
import pytest

from tests.servers import unique
from tests.tables.workbooks import workbook


def csv(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(f'"{cell}"' for cell in row) for row in rows)])


def batch_answers(server, model, table):
    name = unique()
    dataset = server.upload(table)["ref"]
    job = server.job("/predict/batch", model=model["ref"], dataset=dataset, name=name)
    assert job["status"] == "succeeded", job["error"]
    return [row["prediction"] for row in server.get(f"/datasets/{name}/rows").json()["items"]]


def test_thousands_and_labels_are_read_by_the_models_rule_on_every_route(server):
    rng = np.random.default_rng(0)
    amounts, grades = rng.integers(2, 6000, 300) / 2, rng.choice(["1.1", "1.10", "A"], 300)
    german = [f"{amount:,.1f}".translate(str.maketrans(",.", ".,")) for amount in amounts]
    y = amounts / 10 + 500 * (grades == "1.10")
    table = csv(amount=german, grade=grades, y=y)
    model = server.train_on(table, algorithm="linear_regression", target="y")
    asked, truth = {"amount": ["1.200", "2.000"], "grade": ["1.10", "1.1"]}, [620, 200]
    rows = [{"amount": a, "grade": g} for a, g in zip(*asked.values(), strict=True)]

    assert server.predict(model, rows)["predictions"] == pytest.approx(truth, abs=5)
    assert batch_answers(server, model, csv(**asked)) == pytest.approx(truth, abs=5)
    labelled = server.upload(csv(**asked, y=truth))["ref"]
    job = server.job("/evaluate", model=model["ref"], dataset=labelled)
    assert job["result"]["metrics"]["rmse"] < 5


def test_a_workbooks_percentages_and_times_survive_requests_feedback_and_retraining(server):
    rng = np.random.default_rng(0)
    shares, hours = rng.integers(1, 90, 200), rng.integers(0, 24, 200)
    rows = [
        [(share / 100, "0%"), (hour / 24, "h:mm"), 10 * share + hour + 0.5]
        for share, hour in zip(shares.tolist(), hours.tolist(), strict=True)
    ]
    dataset = server.upload(workbook(data=[["share", "opens", "y"], *rows]))
    request = {"algorithm": "linear_regression", "target": "y", "name": unique()}
    model = server.train(dataset, **request)
    row = {"share": "12%", "opens": "18:00:00"}
    assert server.predict(model, [row])["predictions"] == pytest.approx([138.5], abs=1)
    assert server.predict(model, model["example"]["rows"])["predictions"]
    table = csv(share=["12%"], opens=["6 pm"])
    assert batch_answers(server, model, table) == pytest.approx([138.5], abs=1)

    feedback = {"model": model["name"], "rows": [row | {"y": 138.5}]}
    assert server.post("/feedback", json=feedback).is_success
    retrained = server.train(dataset, **request)
    added = server.get(f"/datasets/{retrained['dataset']}/rows", params={"cursor": 200})
    assert added.json()["items"] == [{"share": 12, "opens": "18:00:00", "y": 138.5}]


def test_an_empty_query_parameter_clears_an_inherited_option(server):
    name, table = unique(), "Report\na,b\n0,1\n2,3\n"
    server.upload(table, name, header_row=2, missing="0", decimal=",")
    assert server.upload(table, name)["columns"][0]["missing"] == 1
    cleared = server.upload(table, name, header_row="", missing="", decimal="")
    assert cleared["columns"][0]["missing"] == 0
    assert not any(cleared["options"].values())
