"""A team's year with default settings: append a month, retrain, and meet the next month."""

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

from tests.servers import unique
from tests.shared_data import public_file

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

FIRST_MONTHS = 4


@pytest.fixture(scope="module")
def months():
    flights = pl.read_csv(public_file("flights_2013.csv.gz"))
    return flights.with_columns(month=pl.col("departs").str.slice(5, 2)).partition_by(
        "month", include_key=False
    )


def damaged_exports(so_far):
    """The table so far, spoiled in each of the ways in which an export may be."""
    newest = pl.int_range(pl.len()) >= pl.len() - 4000
    flipped = 1 - pl.col("cancelled")
    return {
        "150 rows": so_far.sample(150, seed=1),
        "empty columns": so_far.with_columns(carrier=None, dest=None),
        "a leak": so_far.with_columns(distance=pl.col("distance") * flipped),
        "swapped labels": so_far.with_columns(cancelled=flipped),
        "one month swapped": so_far.with_columns(
            cancelled=pl.when(newest).then(flipped).otherwise("cancelled")
        ),
    }


def test_what_is_reported_holds_next_month_and_only_healthy_versions_go_live(server, months):
    name, gaps, recalls, promoted = unique("flights"), [], [], []
    server.upload(pl.concat(months[:FIRST_MONTHS]), name)
    server.train(name, target="cancelled", threshold={"recall": 0.8})
    for number, month in enumerate(months[FIRST_MONTHS:], FIRST_MONTHS + 1):
        live, truth = server.get(f"/models/{name}").json(), month["cancelled"].to_numpy() == 1
        answer = server.predict(name, month.drop("cancelled").to_dicts())
        flagged = np.array(answer["predictions"]) == 1
        auc = roc_auc_score(truth, np.array(answer["probabilities"])[:, 1])
        result = server.job("/evaluate", model=name, dataset=server.upload(month)["ref"])["result"]
        assert result["rows"] == len(month)
        assert result["metrics"]["roc_auc"] == pytest.approx(auc, abs=1e-4)
        assert result["metrics"]["recall"] == pytest.approx(flagged[truth].mean())
        gaps.append(live["metrics"]["test"]["roc_auc"] - auc)
        recalls.append(flagged[truth].mean())
        print(f"Month {number}: AUC gap {gaps[-1]:+.3f}, recall {recalls[-1]:.2f}")

        if number == 6:
            for damage, table in damaged_exports(pl.concat(months[:number])).items():
                job = server.job(f"/models/{name}/retrain", dataset=server.upload(table)["ref"])
                assert not job["result"]["promoted"], damage
        server.upload(month, name, append=True)
        result = server.job(f"/models/{name}/retrain")["result"]
        promoted.append(result["promoted"])

    assert np.mean(np.abs(gaps)) < 0.05
    assert np.mean(recalls) >= 0.7
    assert min(recalls) >= 0.55
    assert np.mean(promoted) >= 0.8
