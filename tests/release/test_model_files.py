"""Model files of release 0.1.0 load and predict as they did. This needs no server."""

import sqlite3
from contextlib import closing

import orjson
import pytest

from service.errors import InvalidError
from service.tables.cells import RowCells
from service.tasks import model_file
from service.tasks.model import Options
from tests.release.exchanges import differences

_FILES = """
    SELECT name || ':' || version, blob FROM models
    UNION ALL SELECT model, blob FROM checkpoints
"""


@pytest.fixture(scope="module")
def files(release):
    """The file behind each version, and behind each name that has an online checkpoint."""
    with closing(sqlite3.connect(release / "home/fitserve.db")) as database:
        return {ref: release / "home/blobs" / blob for ref, blob in database.execute(_FILES)}


def saved_again(path, folder):
    copy = folder / path.name
    model_file.save(model_file.load(path), copy)
    return copy


def wrong_predictions(model, exchange):
    options = dict(exchange["body"])
    reference, rows = options.pop("model"), options.pop("rows")
    outputs = model.predict(RowCells(rows), Options(**options))
    found = orjson.loads(
        orjson.dumps(
            outputs,
            lambda array: array.tolist(),
            orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_NON_STR_KEYS,
        )
    )
    added_by_the_route = ("model", "feedback", "warnings")
    expected = {k: v for k, v in exchange["answer"].items() if k not in added_by_the_route}
    return differences(found, expected, reference)


@pytest.mark.parametrize("save_again", [False, True], ids=["as released", "saved again"])
def test_every_model_file_gives_its_recorded_predictions(files, recorded, save_again, tmp_path):
    faults = []
    for reference, path in files.items():
        exchanges = [
            exchange
            for exchange in recorded["exchanges"]
            if exchange["path"] == "/predict" and exchange["body"]["model"] == reference
        ]
        assert exchanges, f"Nothing is recorded for {reference}."
        try:
            model = model_file.load(saved_again(path, tmp_path) if save_again else path)
            for exchange in exchanges:
                faults += list(wrong_predictions(model, exchange))[:2]
        except Exception as error:
            error.add_note(f"The model is {reference}.")
            raise
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(
    "found",
    [
        {"scores": [0.5001], "label": 1, "warnings": ["a"]},
        {"scores": [0.5, 0.5], "label": 1, "warnings": ["a"]},
        {"scores": [0.5], "label": True, "warnings": ["a"]},
        {"scores": [0.5], "label": 1, "warnings": []},
        {"scores": [0.5], "warnings": ["a"]},
    ],
)
def test_the_comparison_allows_new_fields_and_notices_any_other_change(found):
    recorded = {"scores": [0.5], "label": 1, "warnings": ["a"]}
    assert not list(differences(recorded | {"new": 1, "warnings": ["b"]}, recorded))
    assert len(list(differences(found, recorded))) == 1


def test_a_released_regressor_refuses_an_interval_and_advises_retraining(files):
    models = (model_file.load(path) for path in files.values())
    regressor = next(model for model in models if model.task == "regression")
    with pytest.raises(InvalidError, match="retrain it"):
        regressor.require_options(Options(interval=0.9))
