import numpy as np
import polars as pl
import pytest

from tests.frames import normal

DETECTORS = ["gaussian_anomaly", "isolation_forest", "pca", "autoencoder"]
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
