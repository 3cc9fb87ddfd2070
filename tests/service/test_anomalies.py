import numpy as np
import polars as pl
import pytest

from tests.fleets import KINDS, fleet
from tests.frames import normal
from tests.service.test_erasure import download

DETECTORS = ["anomaly_ensemble", "gaussian_anomaly", "isolation_forest", "pca", "autoencoder"]
USUAL = {"cpu": 50, "heat": 60, "disk": 20, "region": "eu", "version": 3}


def machines(count=1500, strange=0):
    load, noise, disk = normal(count, 3).T
    is_strange = np.arange(count) < strange
    return pl.DataFrame(
        {
            "cpu": 50 + 5 * load,
            "heat": 60 + 4 * load + noise + 40 * is_strange,
            "disk": 20 + disk + 8 * is_strange,
            "region": np.random.default_rng(1).choice(["eu", "us"], count),
            "version": [3] * count,
            "fault": [1 if flag else None for flag in is_strange],
        }
    )


def train(server, table, **body):
    return server.train_on(table, task="anomaly", **body)


@pytest.mark.parametrize("algorithm", DETECTORS)
def test_strange_rows_are_flagged_and_the_column_is_named(server, algorithm):
    model = train(server, machines(), algorithm=algorithm)
    rows = [USUAL, USUAL | {"disk": None}, USUAL | {"disk": 400}, USUAL | {"version": 4}]
    answer = server.predict(model["ref"], rows, explain=True)
    assert answer["predictions"][0] is False
    assert answer["predictions"][2:] == [True, True]
    assert answer["predictions"] == [score > answer["threshold"] for score in answer["scores"]]
    blamed = [max(row, key=row.get) for row in answer["contributions"][2:]]
    assert blamed == ["disk", "version"]


@pytest.mark.parametrize("algorithm", DETECTORS)
def test_an_unseen_category_is_stranger_than_a_usual_one(server, algorithm):
    model = train(server, machines(), algorithm=algorithm)
    usual, unseen = server.predict(model["ref"], [USUAL, USUAL | {"region": "mars"}])["scores"]
    assert unseen > usual


@pytest.mark.parametrize(("threshold", "share"), [(None, 0.01), ({"share": 0.1}, 0.1)])
def test_without_labels_a_share_of_the_training_rows_is_flagged(server, threshold, share):
    model = train(server, machines(), algorithm="gaussian_anomaly", threshold=threshold)
    flags = server.predict(model["ref"], machines().to_dicts())["predictions"]
    assert np.mean(flags) == pytest.approx(share, abs=0.001)


def test_labels_choose_the_detector_and_a_threshold_that_survives_the_refit(server):
    table = machines(strange=45)
    model = train(server, table, target="fault")
    assert model["metrics"]["test"]["f1"] > 0.9
    assert model["metrics"]["baseline"]["average_precision"] == pytest.approx(0.03, abs=0.005)
    assert len({entry["algorithm"] for entry in model["summary"]["leaderboard"]}) >= 4
    flags = server.predict(model["ref"], table.to_dicts())["predictions"]
    assert np.mean(flags == (np.arange(1500) < 45)) > 0.995


def test_one_labelled_anomaly_is_said_to_be_too_few_to_measure_by(server):
    model = train(server, machines(200, strange=1), algorithm="gaussian_anomaly", target="fault")
    assert model["metrics"]["test"]["roc_auc"] is None
    assert "Too few" in " ".join(model["warnings"])


def asked(server, model, table, **options):
    rows = table.with_columns(pl.col("at").cast(pl.String)).to_dicts()
    return server.predict(model["ref"], rows, **options)


@pytest.fixture(scope="module")
def watcher(server):
    return train(server, fleet(6000, seed=2))


def test_the_default_flags_its_share_months_later_and_in_every_group(server, watcher):
    later = fleet(8000, first_day=200, seed=2)
    flagged = later.with_columns(flag=pl.Series(asked(server, watcher, later)["predictions"]))
    assert watcher["algorithm"] == "anomaly_ensemble"
    assert flagged["flag"].mean() == pytest.approx(0.01, abs=0.005)
    assert flagged.group_by("role").agg(pl.mean("flag"))["flag"].max() < 0.04


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_catches_each_kind_of_anomaly(server, watcher, kind):
    assert np.mean(asked(server, watcher, fleet(200, 200, kind, seed=2))["predictions"]) > 0.9


def test_a_reason_names_the_column_and_what_was_expected(server):
    model = train(server, machines())
    rows = [
        USUAL | {"disk": 30},
        USUAL | {"cpu": 55, "heat": 55},
        USUAL | {"version": 4},
        USUAL | {"region": "mars"},
    ]
    answer = server.predict(model["ref"], rows, explain=True)
    disk, pair, version, region = answer["reasons"]
    assert all(answer["predictions"])
    assert disk == {"column": "disk", "expected": pytest.approx(20, abs=0.3)}
    # These are the regressions of each on the other, by the way that `machines` makes them.
    expected = {"heat": 64, "cpu": 50 - 5 * 20 / 17}[pair["column"]]
    assert pair["expected"] == pytest.approx(expected, abs=1)
    assert version == {"column": "version", "expected": 3}
    assert region["column"] == "region"
    assert region["expected"] in ("eu", "us")


def test_a_reason_for_a_time_names_its_parts(server):
    table = fleet(1500).filter(pl.col("at").dt.hour().is_between(8, 9)).select("at", "disk")
    night = table[:1].with_columns(at=pl.datetime(2025, 9, 2, 3))
    [reason] = asked(server, train(server, table), night, explain=True)["reasons"]
    assert reason["column"] == "at"
    assert reason["expected"] in ("weekday 2, hour 8", "weekday 2, hour 9")


@pytest.mark.parametrize("preprocess", [{"pca": 3}, {"polynomial": 2}])
def test_an_expected_value_is_in_the_users_units_behind_preprocessing(server, preprocess):
    model = train(server, machines().select("cpu", "heat", "disk"), preprocess=preprocess)
    [reason] = server.predict(model["ref"], [USUAL | {"disk": 60}], explain=True)["reasons"]
    assert reason["column"] == "disk"
    assert reason["expected"] == pytest.approx(20, abs=3)


@pytest.mark.parametrize("table", [machines(30), machines().select("region")], ids=["few", "words"])
def test_a_table_with_little_to_summarise_gets_an_isolation_forest(server, table):
    assert train(server, table)["algorithm"] == "isolation_forest"


@pytest.mark.parametrize("region", ["eu", "mars"])
def test_a_batch_job_gives_the_same_reasons_as_columns(server, region):
    model = train(server, machines(400))
    rows = [USUAL | {"disk": 30}, USUAL | {"version": 4, "region": region}]
    reasons = server.predict(model, rows, explain=True)["reasons"]
    dataset = server.upload(pl.DataFrame(rows))["ref"]
    job = server.job("/predict/batch", model=model["ref"], dataset=dataset, explain=True)
    table = download(server, job["result"]["dataset"])
    assert table["reason_column"].to_list() == [reason["column"] for reason in reasons]
    for cell, reason in zip(table["reason_expected"], reasons, strict=True):
        assert type(reason["expected"])(cell) == reason["expected"]
