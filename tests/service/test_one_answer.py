"""Invariants over the whole catalogue: a reference has one answer, and online learners learn."""

from contextlib import closing

import orjson
import polars as pl
import pytest

from algorithms import catalogue
from service.samples.tables import as_csv
from service.tasks.registry import tasks_of
from tests.frames import normal, numbers
from tests.servers import eventually, unique
from tests.service.every_task import TASKS, rows_for
from tests.service.test_erasure import download
from tests.service.test_feedback import store_of, tell


def can_learn_online(algorithm, task):
    """What the algorithm says of itself. Any classifier also serves multi-label."""
    native = task in catalogue.tasks_of(algorithm)
    estimator = catalogue.lookup(algorithm, task if native else "classification").build({})
    return getattr(getattr(estimator, "traits", estimator), "online", False) is True


ONLINE = [
    (algorithm, task)
    for algorithm in dict.fromkeys(name for name, _ in catalogue.entries())
    for task in tasks_of(algorithm)
    if can_learn_online(algorithm, task)
]
FOLLOW_FEEDBACK = {task for _, task in ONLINE} | {"recommendation"}


def taught(server, task, **changes):
    """A model of the task whose alias reflects some feedback, if it can, and the rows sent."""
    table, body, _ = TASKS[task]
    if changes.get("algorithm", body["algorithm"]) != body["algorithm"]:
        body = body | {"params": {}}
    body = body | changes
    online = can_learn_online(body["algorithm"], task)
    dataset = server.upload(as_csv(table), unique(table))
    model = server.train(dataset, **body, task=task, online=online)
    rows = server.get(f"/datasets/{dataset['ref']}/rows", params={"limit": 60}).json()["items"]
    if task == "recommendation":
        rows = [row | {"user_id": 1} for row in rows]
    told = tell(server, model["name"], rows)
    assert (told["applied"] != "next_training") == (online or task == "recommendation")
    if told["applied"] == "soon":
        eventually(lambda: has_learned(server, model["name"], task, told["feedback"]))
    return model, rows


def has_learned(server, name, task, position):
    """Whether the alias reflects that much of the log. A learn job that failed ends the wait."""
    with closing(store_of(server)) as store:
        assert [job.error for job in store.jobs.newest(None, 1, "failed", [name])] == []
    return server.predict(name, rows_for(task)).get("feedback") == position


def numbers_of(answer, task):
    """The name and the values of the output that shows the smallest change in a model."""
    names = ["probabilities", "scores", "distances", "log_likelihoods", "log_probabilities"]
    name = "values" if task == "policy" else next(filter(answer.get, names), "predictions")
    if task == "link_prediction":
        return name, answer[name][:1]
    rows = [row if isinstance(row, list) else [row] for row in answer[name]]
    return name, [value for row in rows for value in row]


@pytest.mark.parametrize("task", TASKS)
def test_every_route_gives_one_answer_for_one_reference(server, task):
    model, _ = taught(server, task)
    rows = rows_for(task)[:1] if task == "link_prediction" else rows_for(task)
    dataset = server.upload(pl.DataFrame(rows).write_ndjson())["ref"]
    answers = []
    for ref in (model["name"], model["ref"]):
        answer = server.predict(ref, rows)
        name, expected = numbers_of(answer, task)
        answers.append(expected)
        expected = pytest.approx(expected, rel=1e-6)

        body = {"dataframe_records": rows, "params": {"seed": 0}}
        scored = server.checked(server.post(f"/models/{ref}/invocations", json=body), 200)
        assert numbers_of(scored, task)[1] == expected

        body = {"inputs": [tensor(key, [row[key] for row in rows]) for key in rows[0]]}
        inferred = server.checked(server.post(f"/v2/models/{ref}/infer", json=body), 200)
        assert {one["name"]: one["data"] for one in inferred["outputs"]}[name] == expected

        batch = server.job("/predict/batch", model=ref, dataset=dataset)["result"]
        table = download(server, batch["dataset"])
        columns = [column for column in table.columns if column.startswith(name[:-3])]
        assert table[columns].to_numpy().ravel().tolist() == expected

        evaluation = server.job("/evaluate", model=ref, dataset=model["dataset"], rows="all")
        for other in (scored, inferred["parameters"], batch, evaluation["result"]):
            assert other.get("feedback") == answer.get("feedback")
        answers.append(evaluation["result"]["metrics"])
    with_feedback, alone = answers[:2], answers[2:]
    assert (with_feedback != alone) == (task in FOLLOW_FEEDBACK)
    if task in FOLLOW_FEEDBACK - {"policy"}:  # A policy's choices need not change with its values.
        assert with_feedback[1] != alone[1]


def tensor(name, cells):
    if all(isinstance(cell, list) for cell in cells):
        data = [orjson.dumps(cell).decode() for cell in cells]
        return {"name": name, "datatype": "BYTES", "shape": [len(cells)], "data": data}
    datatype = "BYTES" if any(isinstance(cell, str) for cell in cells) else "FP64"
    return {"name": name, "datatype": datatype, "shape": [len(cells)], "data": cells}


@pytest.mark.slow
@pytest.mark.parametrize(("algorithm", "task"), ONLINE)
def test_every_model_that_says_it_learns_online_can(server, algorithm, task):
    model, rows = taught(server, task, algorithm=algorithm)
    assert model["learns_online"]
    assert server.get(f"/models/{model['name']}/learning").json()["rows"] == len(rows)
    learned, trained = (server.predict(model[key], rows_for(task)) for key in ("name", "ref"))
    assert numbers_of(learned, task) != numbers_of(trained, task)


def test_rows_that_an_alias_has_learned_online_are_not_measured_as_new_ones(server):
    table = numbers(normal(300, 2), y=normal(300, 1, 1)[:, 0])
    model = server.train_on(table[:200], algorithm="linear_regression", target="y", online=True)
    tell(server, model["name"], table[200:240].to_dicts())
    eventually(lambda: server.predict(model["name"], table[:1].to_dicts()).get("feedback") == 40)
    later = server.upload(table[200:])["ref"]
    results = [server.job("/evaluate", model=model[key], dataset=later) for key in ("name", "ref")]
    assert [job["result"]["rows"] for job in results] == [60, 100]


def test_a_batch_job_cannot_write_its_answers_over_the_table_that_they_come_from(server):
    table = {"user": [1, 1, 2, 2], "item": ["a", "b", "a", "c"]}
    model, other = server.train_on(table, algorithm="item_neighbors"), server.upload(table)["name"]
    for path, body in [
        ("/predict/batch", {"dataset": other, "name": other}),
        ("/predict/batch", {"dataset": other, "name": model["name"]}),
        ("/recommend/batch", {"name": model["name"]}),
    ]:
        refusal = server.checked(server.post(path, json={"model": model["name"], **body}), 422)
        assert "newest version of the dataset" in refusal["detail"]
