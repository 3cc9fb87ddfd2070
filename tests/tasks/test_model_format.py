"""A model file means the same whatever the Python classes are called, or it is refused."""

import numpy as np
import polars as pl
import pytest

from algorithms.errors import DamagedModelError
from algorithms.stored import Stored, flatten, learned, restore, stored_as
from service.tables.cells import RowCells
from service.tables.matrix.encoder import Encoder
from service.tables.rules import Rule
from service.tables.schema import Column
from service.tasks import model_upgrade
from service.tasks.model_upgrade import add, drop, rename, upgrade
from tests.algorithms.saving import reloaded
from tools.stored_classes import LISTING, listing


class Gauge(Stored, tag="test_meter", version=3):
    limit: float = stored_as("threshold", default=0.5)

    mean_: float = learned(key="centre_")
    spread_: float = learned()


class WideGauge(Gauge):
    pass


def saved(**changes):
    fields = {"threshold": 0.9, "centre_": 1.0, "spread_": 2.0}
    return {"tag": "test_meter", "version": 3, "fields": fields} | changes


def test_the_tags_and_keys_are_those_of_the_listing():
    assert listing() == LISTING.read_text(), (
        "The model format changed. Keep the old tag or key, or add the change to"
        " service/tasks/model_upgrade.py and run `python -m tools.stored_classes`."
    )


def test_a_file_holds_tags_and_keys_and_no_python_names():
    gauge = restore(saved(), {})
    assert (type(gauge), gauge.limit, gauge.mean_) == (Gauge, 0.9, 1.0)
    assert flatten(gauge)[0] == saved()


def test_a_class_without_a_tag_is_stored_under_its_name():
    assert flatten(WideGauge())[0]["tag"] == "wide_gauge"
    assert type(reloaded(WideGauge())) is WideGauge


def test_two_classes_cannot_share_a_tag():
    with pytest.raises(TypeError, match="share the tag test_meter"):

        class Meter(Stored, tag="test_meter"):
            pass


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tag": "barometer"}, "holds a 'barometer'"),
        ({"version": 4}, "has version 4"),
        ({"version": 2}, "has version 2"),
        ({"fields": {"threshold": 0.9, "cutoff": 0.1}}, "unknown field 'cutoff'"),
        ({"fields": {"centre_": 1.0, "spread_": 2.0}}, "lacks the field 'threshold'"),
        ({"fields": {"threshold": 0.9, "centre_": 1.0}}, "lacks the field 'spread_'"),
        ({"fields": {"threshold": {"decimal": "0.9"}}}, "unknown kind"),
    ],
)
def test_what_this_release_would_misread_is_refused(changes, message):
    with pytest.raises(DamagedModelError, match=message):
        restore(saved(**changes), {})


def test_an_object_that_could_not_be_loaded_is_not_saved():
    gauge = Gauge()
    gauge.mean_ = 1.0
    with pytest.raises(TypeError, match="did not set 'spread_'"):
        flatten(gauge)


def test_changes_apply_in_order_to_subclasses_and_leave_unfitted_objects_unfitted(monkeypatch):
    changes = [
        rename("test_meter", cutoff="bound", middle_="centre_"),
        rename("test_meter", bound="threshold"),
        add("test_meter", spread_=np.ones(2)),
        drop("wide_gauge", "colour"),
    ]
    monkeypatch.setattr(model_upgrade, "_CHANGES", changes)
    old = [
        {"class": "WideGauge", "state": {"cutoff": 0.2, "colour": 1, "middle_": {"array": "7"}}},
        {"class": "WideGauge", "state": {"cutoff": 0.3, "colour": 1}},
    ]
    mean = np.arange(3.0)
    fitted, unfitted = restore(*upgrade(old, {"7": mean}))
    assert (fitted.limit, fitted.spread_.tolist()) == (0.2, [1, 1])
    assert np.shares_memory(fitted.mean_, mean)
    assert not fitted.spread_.flags.writeable
    assert vars(unfitted) == {"limit": 0.3}


@pytest.fixture
def encoder():
    frame = pl.DataFrame({"a": [1.0, 2.0], "b": [3.0, 4.0], "c": [5.0, 6.0]})
    rules = {name: Rule(type="number", missing=["-9"] * (name == "a")) for name in "abc"}
    columns = [Column.model_construct(name=n, type="number", rule=rules[n]) for n in rules]
    return Encoder.fit(frame, columns)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 2, 0], [2, 1, 0]])
def test_the_matrix_has_the_stored_order_of_columns(encoder, order):
    encoder.order = order
    loaded, row = reloaded(encoder), {"a": 10, "b": 11, "c": 12}
    matrix = loaded.encode(RowCells([row]))
    assert matrix.tolist() == [[10 + at for at in order]]
    assert loaded.features.names == ["abc"[at] for at in order]
    assert loaded.decode(matrix) == [row]
    narrow, positions = loaded.narrowed(["a", "c"])
    assert narrow.encode(RowCells([row])).tolist() == matrix[:, positions].tolist()


def test_an_order_that_repeats_a_column_is_refused(encoder):
    encoder.order = [0, 0, 1]
    with pytest.raises(DamagedModelError, match="column order"):
        reloaded(encoder)
