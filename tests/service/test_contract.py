"""What every algorithm whose input is not one matrix must do, through its task."""

import orjson
import polars as pl
import pytest
from numpy.random import default_rng

from algorithms import catalogue, parallel
from algorithms.base import silent
from algorithms.errors import FitError
from algorithms.estimator import Estimator
from service.api.answering import to_json
from service.errors import InvalidError
from service.tables.cells import RowCells
from service.tables.rows.table import Table
from service.tasks import model_file, registry
from service.tasks.base import TrainingContext
from service.tasks.model import Options
from service.tasks.request import TrainRequest
from service.training import loop
from tests.tables.uploads import upload

pytestmark = pytest.mark.parametrize(
    ("name", "task"),
    [entry for entry in catalogue.entries() if not issubclass(catalogue.lookup(*entry), Estimator)],
)

# Each task's columns, with how many different values they have.
COLUMNS = {
    "recommendation": {"user": 300, "item": 60, "rating": 5},
    "sequence": {"sequence": 300, "observation": 6},
    "inference": {"a": 3, "b": 4, "c": 2},
    "link_prediction": {"head": 60, "relation": 3, "tail": 60},
    "policy": {"state": 12, "action": 3, "reward": 2, "next_state": 12},
}
QUICK = {"hmm": {"states": 3, "restarts": 2, "iterations": 5}, "knowledge_graph": {"iterations": 2}}
SEEDED = Options(seed=1)


def generated(task, count):
    rng = default_rng(count)
    if task == "forecast":
        rows = pl.int_range(count, eager=True)
        values = rng.poisson(20, count)
        return pl.DataFrame({"series": rows // 90, "time": rows % 90, "units": values})
    columns = COLUMNS[task].items()
    return pl.DataFrame({name: rng.integers(1, most + 1, count) for name, most in columns})


def stored(folder, frame):
    kept = upload(folder, frame.write_csv())
    return Table(pl.read_parquet(kept.path), kept.info.columns)


def train(folder, name, task, frame):
    """The path of the model's file, and the model as it was before it was saved."""
    table, items = stored(folder, frame), None
    body = {"dataset": "rows", "algorithm": name, "task": task, "params": QUICK.get(name, {})}
    if task == "recommendation":
        genres = {"item": range(1, 61), "genre": ["jazz", "rock", "folk"] * 20}
        items, body["items"] = stored(folder, pl.DataFrame(genres)), "items"
    if task == "forecast":
        body |= {"target": "units", "columns": {"time": "time", "series": "series"}}
    item_columns = items.columns if items else []
    context = TrainingContext(TrainRequest(**body), table.columns, len(table), item_columns, items)
    model = loop.train(registry.plan(context), table, silent).model
    model_file.save(model, path := folder / "model")
    return path, model


def questions(task, frame):
    rows = frame.head(6).to_dicts()
    if task == "forecast":
        return [row | {"time": row["time"] + 88} for row in rows]
    if task == "sequence":
        return [{"observations": frame["observation"][:end].to_list()} for end in range(1, 7)]
    if task in ("inference", "link_prediction"):
        return [row | {frame.columns[-1]: None} for row in rows[:3]] + rows[3:]
    return rows


def answers(model, rows):
    """An object for each row. A policy explores, so only its `values` must repeat."""
    outputs = orjson.loads(to_json(model.predict(RowCells(rows), SEEDED)))
    names = ["values"] if model.task == "policy" else sorted(outputs.keys() - model.shared_outputs)
    return [[outputs[name][row] for name in names] for row in range(len(rows))]


def leaves(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value]


def test_a_seed_gives_the_same_file_on_any_number_of_threads(tmp_path, name, task):
    files = []
    for threads in (1, 3):
        with parallel.using(threads=threads):
            files.append(train(tmp_path, name, task, generated(task, 9000))[0].read_bytes())
    assert files[0] == files[1]


def test_a_loaded_model_answers_as_before_and_a_row_alone_as_in_a_batch(tmp_path, name, task):
    frame = generated(task, 900)
    path, model = train(tmp_path, name, task, frame)
    loaded, rows = model_file.load(path), questions(task, frame)

    expected = answers(model, rows)

    assert answers(loaded, rows) == expected
    alone = [answers(loaded, [row]) for row in rows]
    assert leaves(alone) == pytest.approx(leaves(expected), rel=1e-3, abs=1e-5)


@pytest.mark.parametrize("case", ["one row", "three rows", "one row repeated"])
def test_a_tiny_table_gives_finite_answers_or_a_clear_error(tmp_path, name, task, case):
    frame = generated(task, 3 if case == "three rows" else 1)
    frame = pl.concat([frame] * 30) if case == "one row repeated" else frame
    try:
        _, model = train(tmp_path, name, task, frame)
    except (FitError, InvalidError):
        if case == "three rows":
            raise
        return
    assert None not in leaves(answers(model, questions(task, frame)))
