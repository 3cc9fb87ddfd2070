"""`POST /evaluate`: which rows it measures, and that its figures are those of `/predict`."""

import numpy as np
import polars as pl
import pytest

from tests.frames import churn

LOGISTIC = {"algorithm": "logistic_regression", "target": "churned"}


def tickets(count, seed, first_id=0):
    """Categories and whole numbers of which many combinations recur, and some are rare."""
    rng = np.random.default_rng(seed)
    columns = {name: rng.geometric(0.55, count) for name in ("a", "b", "c", "d", "e")}
    late = rng.logistic(size=count) < columns["a"] - 3
    ids = np.arange(count) + first_id
    return pl.DataFrame({"ticket_id": ids, **columns, "churned": np.where(late, "yes", "no")})


def evaluate(server, table, **body):
    job = server.job("/evaluate", dataset=server.upload(table)["name"], **body)
    assert job["status"] == "succeeded", job["error"]
    return job["result"]


def log_loss(server, model, table):
    answer = server.predict(model, table.drop("churned").to_dicts())
    truth = [answer["classes"].index(label) for label in table["churned"]]
    return -np.log(np.array(answer["probabilities"])[range(len(table)), truth]).mean()


def test_training_rows_are_left_out_unless_all_are_asked_for(server):
    model, fresh = server.train_on(churn(), **LOGISTIC), churn(300, seed=1)
    mixed = pl.concat([churn()[100:150], fresh])
    result = evaluate(server, mixed, model=model["ref"])
    assert (result["rows"], result["trained_rows"]) == (300, 50)
    assert result["metrics"]["log_loss"] == pytest.approx(log_loss(server, model, fresh))
    result = evaluate(server, mixed, model=model["ref"], rows="all")
    assert (result["rows"], result["trained_rows"]) == (350, 50)
    assert result["metrics"]["log_loss"] == pytest.approx(log_loss(server, model, mixed))


@pytest.mark.parametrize("ids", ["new", "counted from 0 again", "none"])
def test_equal_cells_are_no_proof_that_a_row_was_trained_on(server, ids):
    dropped = ["ticket_id"] if ids == "none" else []
    model = server.train_on(tickets(6000, 0).drop(dropped), **LOGISTIC)
    month = tickets(4000, 1, first_id=6000 * (ids == "new")).drop(dropped)
    result = evaluate(server, month, model=model["ref"])
    assert (result["rows"], result["trained_rows"]) == (4000, 0)
    assert result["metrics"]["log_loss"] == pytest.approx(log_loss(server, model, month))


def test_ids_or_the_order_of_rows_show_which_equal_rows_were_trained_on(server):
    old, new = tickets(3000, 0), tickets(1000, 1, first_id=3000)
    both = pl.concat([old, new])
    shuffled = both.sample(fraction=1, shuffle=True, seed=0)
    for trained, table in [(old, shuffled), (old.drop("ticket_id"), both.drop("ticket_id"))]:
        result = evaluate(server, table, model=server.train_on(trained, **LOGISTIC)["ref"])
        assert (result["rows"], result["trained_rows"]) == (1000, 3000)


def test_several_versions_are_measured_on_the_rows_that_none_trained_on(server):
    first = server.train_on(churn(), **LOGISTIC)
    second, fresh = server.train_on(churn(seed=1), **LOGISTIC), churn(200, seed=2)
    table = pl.concat([churn()[:30], churn(seed=1)[:40], fresh])
    result = evaluate(server, table, models=[first["name"], second["ref"]])
    assert (result["rows"], result["trained_rows"]) == (200, 70)
    for measured, model in zip(result["models"], (first, second), strict=True):
        assert measured["model"] == model["ref"]
        assert measured["metrics"]["log_loss"] == pytest.approx(log_loss(server, model, fresh))
    assert server.post("/evaluate", json={"dataset": first["name"]}).status_code == 422


def test_labels_that_the_model_does_not_know_are_named(server):
    model, fresh = server.train_on(churn(), **LOGISTIC), churn(100, seed=1)
    dotted = server.upload(fresh.with_columns(pl.col("churned") + "."))["name"]
    job = server.job("/evaluate", model=model["ref"], dataset=dotted)
    assert job["status"] == "failed"
    assert "'yes.'" in job["error"]
    assert "'yes'" in job["error"]
    partly = fresh.with_columns(fresh["churned"].scatter([0], "maybe"))
    assert "'maybe'" in evaluate(server, partly, model=model["ref"])["warnings"][0]


def test_rows_without_a_label_are_not_counted_as_measured(server):
    model, fresh = server.train_on(churn(), **LOGISTIC), churn(100, seed=1)
    blanked = fresh.with_columns(fresh["churned"].scatter(range(40), None))
    result = evaluate(server, blanked, model=model["ref"])
    assert (result["rows"], result["warnings"]) == (
        60,
        ["Rows with an empty target were left out: 40."],
    )
    assert result["metrics"]["log_loss"] == pytest.approx(log_loss(server, model, fresh[40:]))
